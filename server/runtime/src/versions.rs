//! Keeps the workspace's files: all of them at the start, and then each version.

use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use porthole_detect::Vault;
use porthole_guest::Progress;
use porthole_ingest::SharedSecrets;
use porthole_query::{Engine, literal};
use porthole_schema::{Keep, SessionId, Stream, now_ns, text};
use porthole_store::{Store, Tree};
use porthole_workspace::{Archivist, Content, Report, Scope, Tracker, Watch, hear};
use serde::Deserialize;

use crate::Error;
use crate::journal::Journal;
use crate::recorder::Settings;

const STORE_EVERY: Duration = Duration::from_millis(100);
/// Past this, the workload waits for its files to be stored.
const BACKLOG_BYTES: usize = 256 << 20;
const REPORT_BYTES: usize = 512;
/// How long a version waits for the events before it, which may name a secret in it.
const LONGEST_WAIT_NS: i64 = 2_000_000_000;
const SLOW: Duration = Duration::from_secs(3);

/// Drop it after the session's last commit.
pub struct Versions {
    tracker: Tracker,
    filing: Filing,
    is_local: bool,
    /// A guest's file server has the other end. Shutting it ends [`Self::follow`].
    socket: Arc<UnixStream>,
    far_end: UnixStream,
}

struct Filing {
    archivist: Archivist,
    secrets: SharedSecrets,
    /// How many of them the archivist knows.
    known: usize,
}

/// A report, the time at which it was made, and whether only the last look found it.
type Waiting = (Report, i64, bool);

fn bytes_of(report: &Report) -> usize {
    match report {
        Report::Is {
            content: Content::Whole(bytes) | Content::Longer { tail: bytes, .. }, ..
        } => REPORT_BYTES + bytes.len(),
        _ => REPORT_BYTES,
    }
}

impl Versions {
    /// Stores the workspace as it is, and adds its rows. `root` is where the workload has it.
    /// If it `is_local`, no file server tells of changes.
    pub fn start(
        run: &Settings,
        is_local: bool,
        session: &SessionId,
        root: &[u8],
        secrets: &SharedSecrets,
        progress: &dyn Progress,
        journal: &Journal,
    ) -> Result<Option<Self>, Error> {
        let (policy, started_at) = (run.policy.clone(), now_ns());
        let keep = policy.content.streams.get(&Stream::File).copied().unwrap_or_default();
        let Some(folder) = run.workspace.as_ref().filter(|_| keep != Keep::None) else {
            return Ok(None);
        };
        let folder = folder.canonicalize()?;
        let mut vault = Vault::new(secrets.lock().vault.keys());
        vault.personal = policy.content.mask;
        let mut masks =
            Vec::from_iter(secrets.lock().vault.secrets().iter().map(|it| it.fingerprint.clone()));
        masks.sort();
        let basis = [
            env!("CARGO_PKG_VERSION"),
            &text::from_bytes(folder.as_os_str().as_bytes()),
            &masks.join(" "),
            &vault.personal.join(" "),
        ];
        let basis = vault.keys().fingerprint(basis.join("\0").as_bytes());

        let (blobs, root) = (run.store.blob_writer(session)?, text::from_bytes(root).into_owned());
        let earlier = last_tree(run.store, &basis).unwrap_or_default();
        let mut archivist = Archivist::new(blobs, vault, root, basis, policy.workspace.limit);
        let earlier = archivist.still_stored(earlier);
        let watch = is_local.then(Watch::new).and_then(|watch| {
            let unwatched = |why| {
                archivist.gap(
                    "unwatched",
                    "",
                    format!(
                        "it cannot be watched, so it is read only at the start and the end: {why}"
                    ),
                )
            };
            watch.map_err(unwatched).ok()
        });
        let own = vec![run.store.root().into(), run.store.keys().into()];
        let scope = Scope { settings: policy.workspace, keeps_bytes: keep == Keep::Full, own };
        let mut tracker = Tracker::new(&folder, scope, watch)?;
        let (mut filing, mut slow_at) =
            (Filing { archivist, secrets: secrets.clone(), known: 0 }, Some(Instant::now() + SLOW));
        tracker.start(earlier, || progress.cancelled(), &mut |report| {
            if slow_at.take_if(|at| Instant::now() > *at).is_some() {
                progress.note("storing the workspace's files; a later session reads only those that have changed, and --ignore leaves some out");
            }
            filing.take(report);
        });
        if progress.cancelled() {
            filing.archivist.gap("cut", "", "a signal came before all of it was read".into());
        }
        journal.add_at_once(filing.archivist.whole(started_at));
        let (socket, far_end) = UnixStream::pair()?;
        Ok(Some(Self { tracker, filing, is_local, socket: socket.into(), far_end }))
    }

    /// For a guest's file server.
    pub fn notices(&self) -> std::io::Result<OwnedFd> {
        Ok(self.far_end.try_clone()?.into())
    }

    /// Call what it gives once the sandbox has gone.
    pub fn ender(&self) -> impl FnOnce() + use<> {
        let socket = self.socket.clone();
        move || drop(socket.shutdown(Shutdown::Both))
    }

    /// Every event before `read_until` has been read.
    pub fn follow(&mut self, read_until: &AtomicI64, journal: &Journal) {
        let (Self { tracker, filing, is_local, socket, .. }, backlog) =
            (self, &AtomicUsize::new(0));
        let (reports, waiting) = mpsc::channel();
        std::thread::scope(|scope| {
            scope.spawn(move || filing.file(&waiting, backlog, read_until, journal));
            let tell = move |report: Report, is_late| {
                while backlog.load(SeqCst) > BACKLOG_BYTES {
                    std::thread::sleep(Duration::from_millis(2));
                }
                backlog.fetch_add(bytes_of(&report), SeqCst);
                let _ = reports.send((report, now_ns(), is_late));
            };
            match is_local {
                true => Watch::follow(tracker, socket, &mut |report| tell(report, false)),
                false => hear(tracker, socket, &mut |report| tell(report, false)),
            }
            tracker.look_at_all(&mut |report| tell(report, true));
        });
    }
}

impl Filing {
    fn take(&mut self, report: Report) -> bool {
        let new = self.secrets.lock().vault.secrets()[self.known..].to_vec();
        self.known += new.len();
        self.archivist.learn(&new);
        self.archivist.take(report)
    }

    fn file(
        &mut self,
        waiting: &Receiver<Waiting>,
        backlog: &AtomicUsize,
        read_until: &AtomicI64,
        journal: &Journal,
    ) {
        while let Ok(first) = waiting.recv() {
            let (due, mut count) = (Instant::now() + STORE_EVERY, 0);
            let mut next = Ok::<_, RecvTimeoutError>(first);
            while let Ok((report, made_at, is_late)) = next {
                while read_until.load(SeqCst) < made_at
                    && now_ns() - made_at < LONGEST_WAIT_NS
                    && backlog.load(SeqCst) < BACKLOG_BYTES / 2
                {
                    std::thread::sleep(Duration::from_millis(5));
                }
                let (bytes, path) =
                    (bytes_of(&report), text::from_bytes(report.path()).into_owned());
                if self.take(report) && is_late {
                    let why = "when it changed is not known: it was still open, or was changed from outside";
                    self.archivist.gap("unwatched", &path, why.into());
                }
                backlog.fetch_sub(bytes, SeqCst);
                count += 1;
                let left = due.checked_duration_since(Instant::now());
                next =
                    left.map_or(Err(RecvTimeoutError::Timeout), |left| waiting.recv_timeout(left));
            }
            let push = self.archivist.rows();
            journal.add(|rows| {
                push(rows);
                Ok::<_, std::convert::Infallible>(count * REPORT_BYTES)
            });
        }
        journal.add_at_once(self.archivist.whole(now_ns()));
    }
}

/// The last that a session with the same basis stored.
fn last_tree(store: &Store, basis: &str) -> Option<Tree> {
    #[derive(Deserialize)]
    struct Last {
        digest: String,
    }
    let sql = format!(
        "select digest from versions where basis = {} and digest is not null order by position desc, seq desc limit 1",
        literal(basis)
    );
    let engine = Engine::open(store).ok()?;
    engine.snapshot().blobs.tree(&engine.rows::<Last>(&sql).ok()?.pop()?.digest.parse().ok()?).ok()
}
