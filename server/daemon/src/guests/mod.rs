//! The sandboxes that a server records, each on a thread of its own.

mod folder;
mod routes;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use porthole_feed::api::{Guest, GuestStatus};
use porthole_guest::Channel;
use porthole_policy::Policy;
use porthole_runtime::{Attach, Leash, Naming, Outcome, Target};
use tokio::sync::watch;

use crate::Error;
use crate::server::Server;
pub use routes::GuestRoutes;

/// A guest takes a dozen threads, and each of those four of the kernel's maps of memory.
const MAPS_PER_GUEST: u64 = 48;
const OTHER_MAPS: u64 = 8000;
const NAME_BYTES: usize = 256;
const LABELS_BYTES: usize = 64 << 10;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Key {
    Added(String),
    Found(PathBuf),
}

#[derive(Clone, PartialEq)]
enum State {
    Starting,
    Recording,
    Ended,
    Failed { why: String, is_usage: bool },
}

struct Entry {
    key: Key,
    guest: Guest,
    leash: Leash,
    state: watch::Sender<State>,
}

pub struct Guests {
    all: Mutex<BTreeMap<Key, Arc<Entry>>>,
    /// Where each that was added is kept, for the next start.
    kept: PathBuf,
    limit: u64,
    is_closed: AtomicBool,
}

static NOTE: OnceLock<fn(&str)> = OnceLock::new();
thread_local!(static SPEAKER: RefCell<String> = RefCell::default());

/// Says which guest it is about, if its own thread says it.
fn note(words: &str) {
    NOTE.get()
        .into_iter()
        .for_each(|note| SPEAKER.with_borrow(|speaker| note(&format!("{speaker}{words}"))));
}

impl State {
    fn is_over(&self) -> bool {
        matches!(self, Self::Ended | Self::Failed { .. })
    }
}

impl Entry {
    fn status(&self) -> GuestStatus {
        let (state, problem) = match self.state.borrow().clone() {
            State::Starting => ("starting", String::new()),
            State::Recording => ("recording", String::new()),
            State::Ended => ("ended", String::new()),
            State::Failed { why, .. } => ("failed", why),
        };
        GuestStatus {
            guest: Some(self.guest.clone()),
            session_id: self.leash.session().map(|it| it.to_string()).unwrap_or_default(),
            is_of_folder: matches!(self.key, Key::Found(_)),
            state: state.into(),
            problem,
        }
    }
}

impl Guests {
    pub fn new(private: &Path) -> Result<Self, Error> {
        let (kept, maps) =
            (private.join("guests"), procfs::sys::vm::max_map_count().unwrap_or(65_530));
        porthole_store::make_parent(&kept.join("any"))?;
        Ok(Self {
            all: Mutex::default(),
            kept,
            limit: maps.saturating_sub(OTHER_MAPS) / MAPS_PER_GUEST,
            is_closed: AtomicBool::default(),
        })
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<Key, Arc<Entry>>> {
        self.all.lock().expect("no holder panics")
    }

    fn file_of(&self, name: &str) -> PathBuf {
        self.kept.join(format!("{:.32}.json", blake3::hash(name.as_bytes()).to_hex().as_str()))
    }

    pub fn release_all(&self) {
        let all = self.lock();
        self.is_closed.store(true, SeqCst);
        all.values().for_each(|entry| entry.leash.release());
    }

    pub fn have_all_ended(&self) -> bool {
        self.lock().values().all(|entry| entry.state.borrow().is_over())
    }

    fn forget(&self, entry: &Arc<Entry>) {
        let mut all = self.lock();
        if all.get(&entry.key).is_some_and(|it| Arc::ptr_eq(it, entry)) {
            all.remove(&entry.key);
            if let Key::Added(name) = &entry.key {
                let _ = std::fs::remove_file(self.file_of(name));
            }
        }
    }
}

/// Goes on with those that were added before a restart, and watches the folder.
pub fn take_up(server: &Arc<Server>) -> Result<(), Error> {
    NOTE.get_or_init(|| server.note);
    for path in server.guests.kept.read_dir()?.flatten().map(|it| it.path()) {
        match std::fs::read(&path).ok().and_then(|it| serde_json::from_slice::<Guest>(&it).ok()) {
            Some(guest) if is_still_there(&guest, &path) => {
                let name = guest.name.clone();
                if let Err(why) = start(server, Key::Added(name.clone()), guest, None) {
                    server.tell_of_failure("guest", &format!("{name}: {}", why.message()));
                }
            }
            _ => std::fs::remove_file(path)?,
        }
    }
    Ok(server.spawn(folder::watch).map(drop)?)
}

fn is_still_there(guest: &Guest, file: &Path) -> bool {
    [&guest.cgroup, &guest.serial].iter().all(|path| path.is_empty() || Path::new(path).exists())
        && (guest.pid == 0 || ran_before(guest.pid, file))
}

/// Whether a process was running when a file was written. A later one has only been given its number.
fn ran_before(pid: u32, file: &Path) -> bool {
    const CLOCKS_DIFFER_BY: u64 = 3;
    let started = || {
        let ticks =
            procfs::process::Process::new(pid as i32).and_then(|it| it.stat()).ok()?.starttime;
        Some(procfs::boot_time_secs().ok()? + ticks / procfs::ticks_per_second())
    };
    started()
        .zip(file.metadata().ok())
        .is_some_and(|(started, file)| started <= file.ctime() as u64 + CLOCKS_DIFFER_BY)
}

fn plan(server: &Server, guest: &Guest) -> Result<Attach, String> {
    let given = |text: &String| Some(text.clone()).filter(|it| !it.is_empty());
    let path = |text: &String| match given(text).map(PathBuf::from) {
        Some(path) if path.is_relative() => {
            Err(format!("{} is not an absolute path", path.display()))
        }
        path => Ok(path),
    };
    let targets = [
        path(&guest.vsock)?.map(|it| Target::Guest(Channel::Vsock(it))),
        path(&guest.serial)?.map(|it| Target::Guest(Channel::Serial(it))),
        (3..u32::MAX)
            .contains(&guest.vsock_cid)
            .then_some(Target::Guest(Channel::VsockCid(guest.vsock_cid))),
        path(&guest.cgroup)?.map(Target::Cgroup),
        path(&guest.gvisor)?.map(Target::Gvisor),
    ];
    let [target] = Vec::from_iter(targets.into_iter().flatten()).try_into().map_err(
        |_| "give exactly one of vsock, serial, vsock_cid (3 or more), cgroup and gvisor",
    )?;
    let labels_bytes: usize = guest.labels.iter().map(|(key, value)| key.len() + value.len()).sum();
    let mistakes = [
        (
            !(1..=NAME_BYTES).contains(&guest.name.len()) || guest.name == "last",
            "a name has from 1 to 256 bytes, and is not `last`",
        ),
        (
            guest.owner.len().max(guest.profile.len()) > NAME_BYTES,
            "an owner or a profile has at most 256 bytes",
        ),
        (
            labels_bytes > LABELS_BYTES || guest.labels.contains_key(""),
            "labels have at most 64 KiB, and each has a key",
        ),
        (
            guest.pid == 1 || (guest.pid != 0 && !matches!(target, Target::Guest(_))),
            "`pid` is that of a guest's VMM",
        ),
        (
            !guest.tap.is_empty() && matches!(target, Target::Gvisor(_)),
            "gVisor's sandboxes have no tap",
        ),
        (
            !guest.netns.is_empty() && guest.tap.is_empty(),
            "`netns` is that of a tap, and there is none",
        ),
    ];
    mistakes.iter().find(|it| it.0).map_or(Ok(()), |it| Err(it.1))?;
    let settings = server.settings();
    let policy = match (
        settings.policies.get(given(&guest.policy).as_deref().unwrap_or("default")),
        given(&guest.policy),
    ) {
        (None, Some(name)) => return Err(format!("the server's [policies] have no `{name}`")),
        (policy, _) => policy.cloned(),
    };
    let labels = guest.labels.clone().into_iter().collect();
    Ok(Attach {
        store: server.store.clone(),
        target,
        tap: given(&guest.tap),
        namespace: path(&guest.netns)?,
        vmm: Some(guest.pid).filter(|it| *it != 0),
        workspace: None,
        naming: Naming {
            name: given(&guest.name),
            owner: given(&guest.owner),
            labels,
            profile: given(&guest.profile),
            trace: given(&guest.traceparent)
                .map(|it| it.parse())
                .transpose()
                .map_err(|why| format!("the traceparent: {why}"))?,
        },
        recording: settings.recording,
        policy,
        protected: Vec::new(),
        model: server.model.clone(),
        shortfall: None,
    })
}

fn start(
    server: &Arc<Server>,
    key: Key,
    guest: Guest,
    shortfall: Option<String>,
) -> Result<Arc<Entry>, tonic::Status> {
    let (attach, guests) = (
        Attach { shortfall, ..plan(server, &guest).map_err(tonic::Status::invalid_argument)? },
        &server.guests,
    );
    let mut all = guests.lock();
    if guests.is_closed.load(SeqCst) {
        return Err(tonic::Status::unavailable("the server is stopping"));
    }
    if all.get(&key).is_some_and(|it| !it.state.borrow().is_over()) {
        return Err(tonic::Status::already_exists(format!(
            "a guest is called `{}` already",
            guest.name
        )));
    }
    if all.len() as u64 >= guests.limit
        && all.values().filter(|it| !it.state.borrow().is_over()).count() as u64 >= guests.limit
    {
        let why = format!(
            "the server has {} guests already; with a higher vm.max_map_count it takes more",
            guests.limit
        );
        return Err(tonic::Status::resource_exhausted(why));
    }
    let entry = Arc::new(Entry {
        key: key.clone(),
        guest,
        leash: Leash::default(),
        state: watch::Sender::new(State::Starting),
    });
    let own = entry.clone();
    server.spawn(move |server| {
        SPEAKER.set(format!("{}: ", own.guest.name));
        let recorded =
            std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| record(server, &own, attach)));
        let end = recorded.unwrap_or_else(|_| State::Failed {
            why: "its recorder broke down".into(),
            is_usage: false,
        });
        match &end {
            State::Failed { why, .. } => server
                .tell_of_failure("guest", &format!("{} is not recorded: {why}", own.guest.name)),
            _ if matches!(own.key, Key::Added(_)) && !server.guests.is_closed.load(SeqCst) => {
                server.guests.forget(&own)
            }
            _ => {}
        }
        own.state.send_replace(end);
    })?;
    all.insert(key, entry.clone());
    Ok(entry)
}

fn record(server: &Server, entry: &Entry, attach: Attach) -> State {
    let ready = |what: &str| {
        note(what);
        entry.state.send_replace(State::Recording);
    };
    let report = |Outcome { session, rows, complete, problems, judgement, .. }: Outcome| {
        problems
            .iter()
            .chain(judgement.failures.iter().map(|it| &it.reason))
            .for_each(|it| note(it));
        let caveat = if complete { "" } else { ", NOT complete" };
        note(&format!(
            "session {session} has ended: {rows} rows{caveat}, findings: {}",
            judgement.active().count()
        ));
    };
    let follow = |attach: &Attach| {
        attach.record_among((&server.commons, &entry.leash), &ready, &report, note)
    };
    let followed = follow(&attach).or_else(|why| {
        let asks_more = attach.tap.is_some() || attach.vmm.is_some() || attach.policy.is_some();
        if !asks_more
            || matches!(entry.key, Key::Added(_))
            || *entry.state.borrow() != State::Starting
        {
            return Err(why);
        }
        // Nobody waits to hear of the mistake, and a part of the record is better than none.
        let shortfall =
            format!("neither its tap nor its VMM is watched, and no egress is enforced: {why}");
        server.tell_of_failure("guest", &format!("{}: {shortfall}", entry.guest.name));
        let policy = attach.policy.clone().map(|it| Policy {
            names_egress: false,
            egress: Default::default(),
            ..it
        });
        follow(&Attach {
            tap: None,
            namespace: None,
            vmm: None,
            policy,
            shortfall: Some(shortfall),
            ..attach
        })
    });
    followed.map_or_else(
        |why| State::Failed { why: why.to_string(), is_usage: why.is_usage() },
        |()| State::Ended,
    )
}
