//! Execs, each put together from up to four messages.
//!
//! The raw entry always comes. The entry with the arguments, and the message that the program is
//! loaded, are dropped if a text in them is not UTF-8. An older gVisor loads the program and then
//! reports the call's outcome. A newer one reports success first, whatever the load comes to.

use porthole_abi::ARGV_LIMIT;
use porthole_abi::wire::{Bytes, Channel, Exec, Standard, What};

use super::messages::{ContainerStart, Context, Execve, Ids, Loaded};
use super::paths::{self, Located};
use super::processes::Actor;
use super::unwatched;

const WAITING_LIMIT: usize = 256;
const NO_OUTCOME: &str = "gVisor did not say how an exec ended: each such has the errno ECANCELED";

pub struct Attempt {
    actor: Actor,
    ids: Ids,
    cwd: Located,
    streams: [Standard; 2],
    exe: Located,
    requested: Option<Vec<u8>>,
    argv: Vec<u8>,
    /// `None` until the arguments are known.
    argv_bytes: Option<u64>,
    sha256: Option<[u8; 32]>,
    fileless: bool,
    has_returned: bool,
}

impl Attempt {
    pub fn new(actor: Actor, context: &Context, streams: [Standard; 2]) -> Self {
        Self {
            actor,
            ids: context.ids.unwrap_or_default(),
            cwd: Located::walked(&context.cwd),
            streams,
            exe: Located::UNREADABLE,
            requested: None,
            argv: Vec::new(),
            argv_bytes: None,
            sha256: None,
            fileless: false,
            has_returned: false,
        }
    }

    /// A container's first program. gVisor does not say where in `PATH` it found a bare name.
    pub fn begin_container(mut self, start: &ContainerStart, batch: &mut Vec<u8>) {
        let name: &[u8] = start.argv.first().map(Vec::as_slice).unwrap_or_default();
        if name.contains(&b'/') {
            self.exe = Located::joined(&start.cwd, name);
        }
        self.cwd = Located::walked(&start.cwd);
        self.requested = paths::requested(name).map(<[u8]>::to_vec);
        self.set_argv(&start.argv);
        self.succeed(&start.environment, batch);
    }

    fn set_argv(&mut self, words: &[Vec<u8>]) {
        let argv = ended_by_nuls(words);
        self.argv_bytes = Some(argv.len() as u64);
        self.argv = argv[..argv.len().min(ARGV_LIMIT)].to_vec();
    }

    fn succeed(&self, environment: &[Vec<u8>], batch: &mut Vec<u8>) {
        let (channel, environment) = (Channel::Environment, ended_by_nuls(environment));
        let bytes = Bytes(&environment);
        self.actor.report(What::Content { channel, outgoing: false, bytes, missing: 0 }, batch);
        self.report(0, batch);
    }

    fn report(&self, errno: u32, batch: &mut Vec<u8>) {
        let exec = Exec {
            exe: self.exe.bytes(),
            source: self.exe.source,
            requested: self.requested.as_deref().map(Bytes),
            script: None,
            cwd: self.cwd.bytes().unwrap_or_default(),
            argv: Bytes(&self.argv),
            argv_bytes: self.argv_bytes,
            uid: self.ids.uid,
            euid: self.ids.euid,
            gid: self.ids.gid,
            egid: self.ids.egid,
            errno,
            sha256: self.sha256,
            inode: None,
            stdin: self.streams[0],
            stdout: self.streams[1],
            fileless: self.fileless,
            path_cut: self.exe.cut || self.cwd.cut,
        };
        self.actor.report(What::Exec(exec), batch);
    }
}

fn ended_by_nuls(words: &[Vec<u8>]) -> Vec<u8> {
    words.iter().flat_map(|word| word.iter().copied().chain([0])).collect()
}

#[derive(Default)]
pub struct Execs {
    /// Oldest first, and at most one for each thread.
    waiting: Vec<Attempt>,
    /// Whether this gVisor was seen to load before it returns, so that its success means one.
    loads_first: bool,
    has_warned: bool,
}

impl Execs {
    pub fn entered(&mut self, attempt: Attempt, batch: &mut Vec<u8>) {
        self.give_up(|actor| actor.is_thread(attempt.actor), batch);
        if self.waiting.len() >= WAITING_LIMIT {
            let oldest = self.waiting[0].actor;
            self.give_up(|actor| actor.is_thread(oldest), batch);
        }
        self.waiting.push(attempt);
    }

    pub fn named(&mut self, mut attempt: Attempt, cwd: &[u8], call: &Execve, batch: &mut Vec<u8>) {
        // This takes the place of its own raw entry.
        self.waiting.retain(|it| {
            !it.actor.is_thread(attempt.actor) || it.argv_bytes.is_some() || it.has_returned
        });
        attempt.exe = match (call.fd_path.is_empty(), call.name.is_empty()) {
            (true, _) => Located::joined(cwd, &call.name),
            (false, true) => Located::walked(&call.fd_path),
            (false, false) => Located::joined(&call.fd_path, &call.name),
        };
        attempt.requested = paths::requested(&call.name).map(<[u8]>::to_vec);
        attempt.set_argv(&call.argv);
        self.entered(attempt, batch);
    }

    pub fn loaded(&mut self, mut attempt: Attempt, loaded: &Loaded, batch: &mut Vec<u8>) {
        if let Some(asked) = self.take(attempt.actor) {
            self.loads_first = !asked.has_returned;
            (attempt.exe, attempt.requested) = (asked.exe, asked.requested);
        }
        let unlinked = loaded.path.strip_suffix(b" (deleted)");
        if loaded.path.starts_with(b"/") {
            attempt.exe = Located::walked(unlinked.unwrap_or(&loaded.path));
        }
        attempt.fileless = unlinked.is_some();
        attempt.sha256 = loaded.sha256.as_slice().try_into().ok();
        attempt.set_argv(&loaded.argv);
        attempt.succeed(&loaded.environment, batch);
    }

    pub fn returned(&mut self, actor: Actor, errno: u32, batch: &mut Vec<u8>) {
        let Some(attempt) = self.take(actor) else { return };
        if errno != 0 || self.loads_first {
            attempt.report(errno, batch);
        } else {
            self.waiting.push(Attempt { has_returned: true, ..attempt });
        }
    }

    /// Reports the execs of threads that have gone on, or ended, with no word of the outcome.
    pub fn give_up(&mut self, is_over: impl Fn(Actor) -> bool, batch: &mut Vec<u8>) {
        for attempt in self.waiting.extract_if(.., |it| is_over(it.actor)) {
            attempt.report(libc::ECANCELED as u32, batch);
            if !std::mem::replace(&mut self.has_warned, true) {
                attempt.actor.report(unwatched("execs", NO_OUTCOME), batch);
            }
        }
    }

    fn take(&mut self, actor: Actor) -> Option<Attempt> {
        let at = self.waiting.iter().position(|it| it.actor.is_thread(actor))?;
        Some(self.waiting.remove(at))
    }
}
