//! Takes each connection that the network hands over, ends its TLS, and serves it.

use std::convert::Infallible;
use std::io::{self, IoSliceMut};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto::Builder;
use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg};
use porthole_abi::wire::desk;
use porthole_abi::wire::network::Handover;
use porthole_ingest::{News, Ruled};
use porthole_schema::Stream;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::runtime::Handle;
use tokio_rustls::TlsAcceptor;

use crate::refusal::Refusal;
use crate::scene::{Link, Scene, with_port};
use crate::tee::{HEAD_LIMIT, Latest, Tee};
use crate::{Shared, exchange};

const TLS_HANDSHAKE: u8 = 0x16;
const HANDSHAKE_PATIENCE: Duration = Duration::from_secs(120);
/// A client that leaves sooner than this, with no request, did not like what it saw.
const AT_ONCE: Duration = Duration::from_secs(3);

/// `None` once the network has ended.
fn next(door: &OwnedFd) -> Option<(Handover, OwnedFd)> {
    loop {
        let (mut words, mut control) = ([0; 1024], nix::cmsg_space!(RawFd));
        let mut parts = [IoSliceMut::new(&mut words)];
        let message = match recvmsg::<()>(
            door.as_raw_fd(),
            &mut parts,
            Some(&mut control),
            MsgFlags::MSG_CMSG_CLOEXEC,
        ) {
            Err(nix::Error::EINTR) => continue,
            other => other.ok().filter(|it| it.bytes > 0)?,
        };
        // With no descriptor to spare, the stream is closed, and its connection refused.
        let Ok(Some(ControlMessageOwned::ScmRights(passed))) =
            message.cmsgs().map(|mut all| all.next())
        else {
            continue;
        };
        // SAFETY: the kernel has just given it to this process.
        let (stream, length) = (unsafe { OwnedFd::from_raw_fd(*passed.first()?) }, message.bytes);
        return Some((postcard::from_bytes(&words[..length]).ok()?, stream));
    }
}

pub fn take_all(door: &OwnedFd, shared: &Arc<Shared>, runtime: &Handle) {
    while let Some((Handover { flow, ends, host }, stream)) = next(door) {
        let Ok(permit) = shared.connections.clone().try_acquire_owned() else { continue };
        let (shared, port) = (shared.clone(), ends.peer.port());
        let link = Arc::new(Link { shared, flow, host, port, _permit: permit });
        runtime.spawn(async move {
            let mut guest = UnixStream::from_std(stream.into())?;
            let is_desk = ends.peer == desk::ADDRESS;
            if !is_desk && !is_read(&link) {
                return pass_through(&link, guest).await;
            }
            let policy = &link.shared.settings.policy;
            let may_block = !policy.gateway.block.is_empty() || policy.tools != Default::default();
            link.tell(News::Opened { ends, host: link.host.clone(), may_block });
            guest.write_all(&[1]).await?;
            if is_desk { crate::desk::serve(link, guest).await } else { carry(link, guest).await }
        });
    }
}

/// The network also hands over a named host's other ports, if the policy allows them.
fn is_read(Link { shared, host, port, .. }: &Link) -> bool {
    let policy = &shared.settings.policy;
    let is_passed = policy.gateway.pass.iter().any(|it| it.fits(host, *port));
    shared.settings.recording.is_some()
        || (!is_passed && policy.gateway_hosts().any(|it| it.fits(host, *port)))
}

async fn pass_through(link: &Arc<Link>, mut guest: UnixStream) -> io::Result<()> {
    match link.shared.upstream.tunnel(&link.host, link.port).await {
        Ok(mut server) => {
            guest.write_all(&[1]).await?;
            tokio::io::copy_bidirectional(&mut guest, &mut server).await?;
        }
        Err(refusal) => drop(Scene::new(link, true, &link.host, "").refuse(refusal)),
    }
    Ok(())
}

async fn carry(link: Arc<Link>, guest: UnixStream) -> io::Result<()> {
    let mut guest = BufReader::new(guest);
    match guest.fill_buf().await?.first() {
        None => {}
        Some(&TLS_HANDSHAKE) => {
            let server =
                link.shared.settings.authority.server_for(&link.host).map_err(io::Error::other)?;
            let handshake = TlsAcceptor::from(server).accept(guest);
            match tokio::time::timeout(HANDSHAKE_PATIENCE, handshake).await? {
                Err(why) => note_distrust(&link, &format!("broke off its TLS handshake ({why})")),
                Ok(guest) => {
                    let start = Instant::now();
                    if !serve(&link, guest, Stream::Tls).await && start.elapsed() < AT_ONCE {
                        note_distrust(&link, "hung up once it had seen the certificate");
                    }
                }
            }
        }
        Some(_) => drop(serve(&link, guest, Stream::Net).await),
    }
    Ok(())
}

fn note_distrust(link: &Arc<Link>, what: &str) {
    let server =
        with_port(if link.host == "127.0.0.1" { "localhost" } else { &link.host }, link.port);
    let reason = format!(
        "a client of {server} {what}. If it pins certificates or has its own roots, `--pass-through {server}` carries that host unread, and with no key"
    );
    if link.shared.distrustful.lock().expect("no holder panics").insert(server) {
        (link.shared.settings.note)(&reason);
    }
    let ruled =
        Ruled { subject: "tls", verdict: "failed", reason: Some(reason), ..Ruled::default() };
    Scene::new(link, true, &link.host, "").rule(ruled);
}

/// Says whether the client sent anything like a request.
async fn serve<S>(link: &Arc<Link>, guest: S, stream: Stream) -> bool
where
    S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
{
    let (latest, has_asked, is_tls) =
        (Arc::<Latest>::default(), AtomicBool::new(false), stream == Stream::Tls);
    let guest =
        TokioIo::new(Tee { inner: guest, link: link.clone(), stream, latest: latest.clone() });
    let service = service_fn(|request| {
        has_asked.store(true, SeqCst);
        let answer = exchange::answer(link.clone(), is_tls, request, latest.take());
        async { Ok::<_, Infallible>(answer.await) }
    });
    let mut builder = Builder::new(TokioExecutor::new());
    builder
        .http1()
        .half_close(true)
        .preserve_header_case(true)
        .auto_date_header(false)
        .max_buf_size(HEAD_LIMIT);
    builder.http2().auto_date_header(false).max_header_list_size(HEAD_LIMIT as u32);
    let failure = builder.serve_connection_with_upgrades(guest, service).await.err();
    let mistake = failure
        .as_ref()
        .and_then(|it| it.downcast_ref::<hyper::Error>())
        .filter(|it| it.is_parse());
    if let Some(why) = mistake {
        let refusal = Refusal::malformed(format!("it is not well-formed HTTP: {why}"));
        Scene::new(link, is_tls, &link.host, "").refuse(refusal);
    }
    mistake.is_some() || has_asked.load(SeqCst)
}
