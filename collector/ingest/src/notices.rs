//! What the gateway has carried and decided, on its way to the rows.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::{Mutex, MutexGuard};
use std::task::{Context, Poll, Waker};

use porthole_abi::recent::Recent;
use porthole_abi::wire::network::Ends;
use porthole_schema::{Stream, now_ns};

/// Past this the gateway waits, so that nothing passes unrecorded.
const WAITING_LIMIT: usize = 64 << 20;
const NOTICE_BYTES: usize = 256;

/// On the gateway's own answer to a request that no server got.
pub const BLOCKED_HEADER: &str = "porthole-blocked";

pub enum News {
    Opened {
        ends: Ends,
        host: String,
        /// Whether the policy looks into requests.
        may_block: bool,
    },
    Moved {
        stream: Stream,
        is_outgoing: bool,
        bytes: Vec<u8>,
    },
    Ruled(Box<Ruled>),
    Closed,
}

/// A row of `rulings`.
#[derive(Clone, Default)]
pub struct Ruled {
    pub subject: &'static str,
    pub verdict: &'static str,
    pub name: Option<String>,
    pub url: Option<String>,
    pub reason: Option<String>,
    pub detail: Option<String>,
    pub question_id: Option<String>,
    pub actor: Option<String>,
}

pub(crate) struct Notice {
    pub ts: i64,
    /// The judge's number for it.
    pub flow: u64,
    pub news: News,
}

#[derive(Default)]
pub struct Notices(Mutex<Queue>);

struct Queue {
    notices: VecDeque<Notice>,
    bytes: usize,
    waiting: Vec<Waker>,
    /// The flows that the guest has yet to report, by its port and its peer.
    unclaimed: Recent<(u16, SocketAddr), u64>,
}

impl Default for Queue {
    fn default() -> Self {
        let (notices, bytes, waiting) = Default::default();
        Self { notices, bytes, waiting, unclaimed: Recent::new(1 << 15) }
    }
}

impl News {
    fn bytes(&self) -> usize {
        NOTICE_BYTES
            + match self {
                Self::Moved { bytes, .. } => bytes.len(),
                Self::Ruled(it) => it.detail.as_ref().map_or(0, String::len),
                _ => 0,
            }
    }
}

impl Notices {
    fn lock(&self) -> MutexGuard<'_, Queue> {
        self.0.lock().expect("no holder panics")
    }

    pub fn push(&self, flow: u64, news: News) {
        let mut queue = self.lock();
        if let News::Opened { ends: Ends { guest, peer, .. }, .. } = news {
            queue.unclaimed.insert((guest.port(), peer), flow);
        }
        queue.bytes += news.bytes();
        queue.notices.push_back(Notice { ts: now_ns(), flow, news });
    }

    pub fn poll_room(&self, context: &Context) -> Poll<()> {
        let mut queue = self.lock();
        if queue.bytes < WAITING_LIMIT {
            return Poll::Ready(());
        }
        queue.waiting.push(context.waker().clone());
        Poll::Pending
    }

    /// All before this time have been taken.
    pub(crate) fn taken_until(&self) -> i64 {
        self.lock().notices.front().map_or_else(now_ns, |it| it.ts)
    }

    pub(crate) fn claim(&self, own_port: u16, peer: SocketAddr) -> Option<u64> {
        self.lock().unclaimed.remove(&(own_port, peer))
    }

    /// The oldest, if it is due or too much is waiting.
    pub(crate) fn take_if(&self, is_due: impl FnOnce(&Notice) -> bool) -> Option<Notice> {
        let mut queue = self.lock();
        let is_crowded = queue.bytes > WAITING_LIMIT / 2;
        let notice = queue.notices.pop_front_if(|it| is_crowded || is_due(it))?;
        queue.bytes -= notice.news.bytes();
        queue.waiting.drain(..).for_each(Waker::wake);
        Some(notice)
    }
}
