//! Copies a guest's side of a connection to the record. That side never has a key.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};

use porthole_ingest::News;
use porthole_schema::Stream;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::scene::Link;

/// Of a request's head, and so of what hyper reads at once.
pub const HEAD_LIMIT: usize = 128 << 10;

pub struct Tee<S> {
    pub inner: S,
    pub link: Arc<Link>,
    pub stream: Stream,
    pub latest: Arc<Latest>,
}

/// The last bytes that the client has sent since its last request began.
#[derive(Default)]
pub struct Latest(Mutex<Vec<u8>>);

impl Latest {
    pub fn take(&self) -> Vec<u8> {
        std::mem::take(&mut self.0.lock().expect("no holder panics"))
    }

    fn add(&self, bytes: &[u8]) {
        let mut latest = self.0.lock().expect("no holder panics");
        if latest.len() > 4 * HEAD_LIMIT {
            latest.drain(..2 * HEAD_LIMIT);
        }
        latest.extend(bytes);
    }
}

impl<S> Tee<S> {
    fn copy(&self, is_outgoing: bool, bytes: &[u8]) {
        if !bytes.is_empty() {
            self.link.tell(News::Moved { stream: self.stream, is_outgoing, bytes: bytes.to_vec() });
        }
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Tee<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        ready!(self.link.shared.notices.poll_room(context));
        let start = buffer.filled().len();
        ready!(Pin::new(&mut self.inner).poll_read(context, buffer))?;
        self.copy(true, &buffer.filled()[start..]);
        self.latest.add(&buffer.filled()[start..]);
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Tee<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        ready!(self.link.shared.notices.poll_room(context));
        let written = ready!(Pin::new(&mut self.inner).poll_write(context, bytes))?;
        self.copy(false, &bytes[..written]);
        Poll::Ready(Ok(written))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_shutdown(context)
    }
}
