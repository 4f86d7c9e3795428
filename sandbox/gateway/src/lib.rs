//! A proxy on the host for a guest's HTTP: it records it, holds its keys, and rules on its tool calls.
//! `docs/gateway.md` describes it.

mod answer;
mod authority;
mod body;
mod boundary;
mod calls;
mod connection;
mod desk;
mod exchange;
mod keys;
mod mcp;
mod questions;
mod recorded;
mod refusal;
mod scene;
mod screen;
mod scrub;
mod tee;
mod trust;
mod upstream;
mod websocket;

use std::collections::BTreeSet;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use porthole_ingest::{Notices, SharedSecrets};
use porthole_network::Diverted;
use porthole_policy::Policy;
use tokio::runtime::Runtime;
use tokio::sync::Semaphore;

pub use answer::BROKE_OFF;
pub use authority::Authority;
pub use boundary::FindProtected;
pub use keys::{Key, Keys};
pub use questions::{Answer, Question, Questions};
pub use recorded::{Exchange, Recording};
pub use upstream::is_usable_proxy;

const CONNECTIONS_LIMIT: u32 = 1024;
/// At the end, how long servers get to take what the guest has sent.
const LINGER: Duration = Duration::from_secs(2);

pub struct Settings {
    pub policy: Policy,
    pub keys: Keys,
    pub authority: Authority,
    pub secrets: SharedSecrets,
    pub protected: FindProtected,
    pub questions: Arc<Questions>,
    /// What answers in place of the servers.
    pub recording: Option<Arc<Recording>>,
    pub note: fn(&str),
}

/// What all of a session's connections have.
struct Shared {
    settings: Settings,
    notices: Arc<Notices>,
    upstream: upstream::Upstream,
    approvals: calls::Approvals,
    connections: Arc<Semaphore>,
    /// The bytes of bodies that wait for a decision.
    held: Arc<AtomicUsize>,
    /// The servers whose clients have turned the certificate down.
    distrustful: Mutex<BTreeSet<String>>,
}

pub struct Gateway {
    shared: Arc<Shared>,
    runtime: Runtime,
}

/// What the network is to hand over under a policy.
pub fn diverted(policy: &Policy, is_replay: bool) -> Diverted {
    let hosts = policy.gateway_hosts().cloned().collect();
    Diverted { hosts, has_desk: policy.tools != Default::default(), takes_all: is_replay }
}

/// The network's end, and the gateway's.
pub fn door() -> io::Result<(OwnedFd, OwnedFd)> {
    use nix::sys::socket::{AddressFamily, SockFlag, SockType, socketpair};
    Ok(socketpair(AddressFamily::Unix, SockType::SeqPacket, None, SockFlag::SOCK_CLOEXEC)?)
}

impl Gateway {
    pub fn start(settings: Settings, door: OwnedFd) -> io::Result<Self> {
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        let runtime = builder.worker_threads(2).thread_name("gateway").enable_all().build()?;
        let (notices, approvals, held, distrustful) = Default::default();
        let shared = Arc::new(Shared {
            upstream: upstream::Upstream::new(&settings.policy),
            settings,
            notices,
            approvals,
            connections: Semaphore::new(CONNECTIONS_LIMIT as usize).into(),
            held,
            distrustful,
        });
        let (own, handle) = (shared.clone(), runtime.handle().clone());
        std::thread::spawn(move || connection::take_all(&door, &own, &handle));
        Ok(Self { shared, runtime })
    }

    pub fn notices(&self) -> Arc<Notices> {
        self.shared.notices.clone()
    }

    /// Call it once the network has ended. Every flow is then closed in the notices.
    pub fn finish(self) {
        self.shared.settings.questions.close();
        let all = self.shared.connections.acquire_many(CONNECTIONS_LIMIT);
        let _ = self.runtime.block_on(async { tokio::time::timeout(LINGER, all).await });
        self.runtime.shutdown_timeout(LINGER);
    }
}
