//! Tells a container's runtime from its workload, and notes what the workload starts with.

use std::cell::RefCell;
use std::fs;
use std::path::Path;
use std::rc::Rc;

use porthole_abi::kernel::{Call, Confinement, Exec, Found, Header, tag};
use porthole_abi::recent::Recent;
use porthole_abi::slot;
use porthole_abi::wire::{Container, What};
use rustix::fs::{Stat, fstat, stat};

use super::record::Fields;
use super::strangers::namespace_of;
use super::{Batch, Watched, unwatched};
use crate::census::{Resident, exe_of, status_field, text_of};

const RUNTIMES: [&str; 4] = ["runc", "crun", "youki", "docker-runc"];
const ENGINE_SOCKETS: [&str; 5] =
    ["docker.sock", "containerd.sock", "crio.sock", "podman.sock", "cri-dockerd.sock"];
/// Where a folder that is mounted may have one.
const SOCKET_FOLDERS: [&str; 5] = ["", "containerd", "crio", "podman", "run"];

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Role {
    #[default]
    Workload,
    /// It came from outside the cgroup, so its next exec may be a container's start.
    Entrant,
    /// It came from outside as a runtime, and is setting the container up.
    Runtime { is_init: bool },
    /// What the runtime's init forks is a hook, which has the runtime's privileges.
    Hook,
}

impl Role {
    pub fn is_runtime(self) -> bool {
        matches!(self, Self::Runtime { .. })
    }

    pub fn of_child(self, inner_pid: u32) -> Self {
        match self {
            Self::Runtime { is_init: true } | Self::Hook => Self::Hook,
            Self::Runtime { .. } => Self::Runtime { is_init: inner_pid == 1 },
            other => other,
        }
    }
}

/// What is known of the start that a process, and those that it forks, are preparing.
pub type Draft = Rc<RefCell<Container>>;

/// The starts that have been reported, with their mount namespaces.
pub struct Starts(Recent<(u64, Container), ()>);

fn name_of(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or_default()
}

fn runtime_in(argv: &[u8]) -> Option<String> {
    let argv = String::from_utf8_lossy(argv);
    let mut words = argv.split('\0');
    match (words.next()?, words.next()) {
        ("/proc/self/exe", Some("init")) => Some("runc".to_owned()),
        (program, _) => RUNTIMES.contains(&name_of(program)).then(|| program.to_owned()),
    }
}

/// By the process that stays beside a container, or else by runc's own notes.
fn runtime_behind(parent_pid: u32, pid: u32) -> Option<String> {
    let parent = String::from_utf8(exe_of(parent_pid).unwrap_or_default()).ok()?;
    let is_in_state = |entry: fs::DirEntry| {
        let state = fs::read(entry.path().join("state.json")).unwrap_or_default();
        serde_json::from_slice::<serde_json::Value>(&state)
            .is_ok_and(|it| it["init_process_pid"] == pid)
    };
    match name_of(&parent) {
        name if RUNTIMES.contains(&name) => Some(parent),
        name if name.starts_with("containerd-shim-runc") => Some("runc".to_owned()),
        "conmon" => {
            let argv = text_of(parent_pid, "cmdline")?;
            argv.split('\0')
                .skip_while(|it| !["-r", "--runtime"].contains(it))
                .nth(1)
                .map(str::to_owned)
        }
        _ => fs::read_dir("/run/runc").ok()?.flatten().any(is_in_state).then(|| "runc".to_owned()),
    }
}

/// A mount's device, the folder of that device which it shows, and its place.
fn mounts(listed: &str) -> impl Iterator<Item = [&str; 3]> {
    listed
        .lines()
        .filter_map(|line| Vec::from_iter(line.split(' ').skip(2).take(3)).try_into().ok())
}

/// The engine's socket that a path of the host is, or has in it.
fn engine_socket_in(source: &Path) -> bool {
    let is_socket = |path: &Path| {
        fs::metadata(path)
            .is_ok_and(|it| std::os::unix::fs::FileTypeExt::is_socket(&it.file_type()))
    };
    ENGINE_SOCKETS.iter().any(|name| {
        source.ends_with(name)
            || SOCKET_FOLDERS.iter().any(|folder| is_socket(&source.join(folder).join(name)))
    })
}

/// Other mounts alone, as a service may have, make no container.
fn has_own_root(process: &Watched) -> bool {
    let identity = |about: Stat| (about.st_dev, about.st_ino);
    process.root.as_ref().is_some_and(|root| fstat(root).map(identity) != stat("/").map(identity))
}

/// For one that came from outside the cgroup.
pub fn note_stranger(found: &Found, argv: Option<&[u8]>, process: &mut Watched) {
    let runtime =
        argv.and_then(runtime_in).map(|named| runtime_behind(found.parent_pid, 0).unwrap_or(named));
    process.role = if runtime.is_some() {
        Role::Runtime { is_init: found.inner_pid == 1 }
    } else {
        Role::Entrant
    };
    process.draft = Some(Rc::new(Container { runtime, ..Container::default() }.into()));
}

/// A container can end before its mounts are read, so the runtime's own calls are read too.
pub fn note_call(call: &Call, fields: Fields, process: &Watched) {
    let is_bind = slot::name(call.slot) == "mount" && call.args[3] & libc::MS_BIND != 0;
    let is_new = call.result == 0 && call.args[3] & libc::MS_REMOUNT == 0;
    let source =
        fields.text(tag::TEXT).filter(|it| is_bind && is_new && !it.starts_with(b"/proc/"));
    let (Some(source), Some(draft)) = (source.map(String::from_utf8_lossy), &process.draft) else {
        return;
    };
    match Path::new(&*source) {
        path if path == Path::new("/") => draft.borrow_mut().host_root = Some(source.into()),
        path if path.is_absolute() && engine_socket_in(path) => {
            draft.borrow_mut().engine_socket = Some(source.into())
        }
        _ => {}
    }
}

fn read_mounts(listed: &str, container: &mut Container) {
    let own = text_of(std::process::id(), "mountinfo").unwrap_or_default();
    let own_root = mounts(&own).filter(|[.., place]| *place == "/").last();
    for [device, folder, place] in mounts(listed) {
        if own_root.is_some_and(|own| own[..2] == [device, folder]) {
            container.host_root = Some(place.to_owned());
        }
        let on_host = mounts(&own).filter(|own| own[0] == device).find_map(|[_, shown, at]| {
            Some(Path::new(at).join(Path::new(folder).strip_prefix(shown).ok()?))
        });
        if ENGINE_SOCKETS.contains(&name_of(folder))
            || on_host.is_some_and(|it| engine_socket_in(&it))
        {
            container.engine_socket = Some(place.to_owned());
        }
    }
}

impl Starts {
    pub fn new() -> Self {
        Self(Recent::new(1024))
    }

    /// It could call itself a runtime, so it is recorded either way.
    pub fn note_resident(
        &mut self,
        header: &Header,
        resident: &Resident,
        process: &mut Watched,
        batch: &mut Batch,
    ) {
        let named = runtime_in(&resident.argv);
        let is_waiting = named.is_some();
        let runtime = runtime_behind(resident.parent_pid, resident.pid).or(named);
        let is_container = runtime.is_some() || has_own_root(process);
        (process.role, process.draft) =
            (Role::Entrant, Some(Rc::new(Container { runtime, ..Container::default() }.into())));
        if let Some(status) =
            text_of(resident.pid, "status").filter(|_| is_container && !is_waiting)
        {
            let number =
                |name| status_field(&status, name).and_then(|it| u64::from_str_radix(it, 16).ok());
            let is_hosts_root =
                text_of(resident.pid, "uid_map").is_none_or(|it| it.contains("4294967295"));
            let confinement = Confinement {
                capabilities: number("CapBnd").filter(|_| is_hosts_root).unwrap_or(0),
                seccomp_mode: number("Seccomp").unwrap_or(0),
            };
            self.report(header, &confinement, process, batch);
        }
    }

    /// Reports a start, if this is one.
    pub fn is_workloads_exec(
        &mut self,
        header: &Header,
        exec: &Exec,
        argv: &[u8],
        process: &mut Watched,
        batch: &mut Batch,
    ) -> bool {
        let has_runtime = process.draft.as_ref().is_some_and(|it| it.borrow().runtime.is_some());
        match process.role {
            _ if exec.errno != 0 => {}
            Role::Workload | Role::Hook => {}
            // runc runs itself again, before it has begun.
            Role::Runtime { is_init: false }
                if argv.ends_with(b"\0init\0") && runtime_in(argv).is_some() =>
            {
                return false;
            }
            Role::Entrant if !has_runtime && !has_own_root(process) => {}
            _ => self.report(header, &exec.confinement, process, batch),
        }
        true
    }

    fn report(
        &mut self,
        header: &Header,
        confinement: &Confinement,
        process: &mut Watched,
        batch: &mut Batch,
    ) {
        let saw_mounts = std::mem::take(&mut process.role).is_runtime();
        let mut container = process.draft.take().map(|it| it.borrow().clone()).unwrap_or_default();
        match text_of(header.pid, "mountinfo").filter(|it| !it.is_empty()) {
            Some(listed) => read_mounts(&listed, &mut container),
            None if saw_mounts => {}
            None => batch.push(
                header,
                unwatched("lifecycle", "a container ended before its mounts could be read"),
            ),
        }
        (container.capabilities, container.has_seccomp) =
            (confinement.capabilities, confinement.seccomp_mode != 0);
        // A namespace's number is used again once it has gone, so a first process is always news.
        let key =
            namespace_of(&header.pid.to_string()).map(|namespace| (namespace, container.clone()));
        if process.is_first || key.as_ref().is_none_or(|key| self.0.get(key).is_none()) {
            batch.push(header, What::Container(Box::new(container)));
        }
        key.into_iter().for_each(|key| self.0.insert(key, ()));
    }
}
