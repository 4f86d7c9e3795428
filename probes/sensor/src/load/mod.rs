//! Loads the probes into the running kernel, and attaches them.

mod adoption;
pub mod calls;
mod layout;
pub mod tls;
pub mod uring;

use std::os::fd::{AsFd, AsRawFd};
use std::sync::Mutex;

use anyhow::{Context, Result, bail};
use aya::maps::{Array, HashMap, Map, MapData};
use aya::programs::{Program, ProgramError};
use aya::{Btf, Ebpf, EbpfLoader, Endianness};
use aya_log::EbpfLogger;
use bytemuck::{bytes_of, cast_slice};
use porthole_abi::kernel::{
    Process, Settings, Switches, URING_OPCODES, UringAction, scope, stream,
};
use porthole_abi::wire::{Capture, Recording};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter, TargetArch};

use crate::census::Resident;
use crate::cgroup::Cgroup;
use crate::ring::Ring;
use layout::KernelTypes;

static OBJECT: &[u8] = aya::include_bytes_aligned!("../../../ebpf/probes.o");
pub const BTF_PATH: &str = "/sys/kernel/btf/vmlinux";

/// A program, and the names that its target has had. The first that the kernel has is taken.
type Targets = (&'static str, &'static [&'static str]);

const TRACEPOINTS: &[Targets] = &[
    ("on_exit", &["sched_process_exit"]),
    ("on_fork", &["sched_process_fork"]),
    ("on_exec", &["sched_process_exec"]),
    ("on_tcp_state", &["inet_sock_set_state"]),
    ("on_tcp_destroyed", &["tcp_destroy_sock"]),
    ("on_syscall", &["sys_exit"]),
];
const URING_TRACEPOINTS: &[Targets] = &[
    ("on_uring_submit", &["io_uring_submit_req", "io_uring_submit_sqe"]),
    ("on_uring_complete", &["io_uring_complete"]),
];
/// Stands in for the hook on renames.
const RENAME_TRACEPOINT: Targets = ("on_rename", &["sys_enter"]);
const RENAME_HOOK: &str = "security_path_rename";
/// The one hook that is not named after its target.
const OPEN_HOOK: Targets = ("file_opened", &["do_filp_open", "do_file_open"]);

pub type ProcessTable = HashMap<MapData, u32, [u8; size_of::<Process>()]>;

/// Which processes are watched, with all their descendants.
pub enum Scope {
    /// The id of a cgroup that the sensor has made.
    OwnCgroup(u64),
    /// The same, where the sensor is init.
    OwnGuest(u64),
    Processes(Vec<u32>),
    Cgroup(Cgroup),
    Machine,
}

pub struct Probes {
    pub scope: Scope,
    /// Those that were running before the probes, in the order of their serial numbers.
    pub residents: Mutex<Vec<Resident>>,
    pub listed_at: u64,
    switches: Mutex<(Switches, Array<MapData, [u8; size_of::<Switches>()]>)>,
    ebpf: Mutex<Ebpf>,
    pub vital: Ring,
    pub bulk: Ring,
    pub alarm: Ring,
    pub processes: ProcessTable,
    pub counters: Array<MapData, u64>,
    pub writes: Array<MapData, u32>,
    /// Which programs are attached, in words.
    pub description: String,
}

pub type Logger = EbpfLogger<&'static dyn log::Log>;

impl Probes {
    pub fn attach(
        recording: &Recording,
        capture: &Capture,
        scope: Scope,
    ) -> Result<(Self, Logger)> {
        let raw = std::fs::read(BTF_PATH).with_context(|| {
            format!("cannot read {BTF_PATH}: Porthole needs Linux 6.1 or later, built with BTF")
        })?;
        let types = KernelTypes::parse(&raw)?;
        let layout = types.layout()?;
        let has_uring = types.find("io_kiocb.opcode").is_some();
        let uring_actions = match has_uring {
            true => uring::actions(&types)?,
            false => [UringAction::IGNORED; URING_OPCODES],
        };

        let ring_bytes = u64::from(recording.ring_bytes);
        let (kind, cgroup_id) = match scope {
            Scope::OwnCgroup(id) => (scope::OWN_CGROUP, id),
            Scope::OwnGuest(id) => (scope::OWN_GUEST, id),
            Scope::Processes(_) => (scope::LISTED, 0),
            Scope::Cgroup(_) => (scope::CGROUP, 0),
            Scope::Machine => (scope::MACHINE, 0),
        };
        let settings = Settings {
            cgroup_id,
            scope: kind,
            cookie: crate::random(),
            wake_at: (ring_bytes / 16).min(256 << 10),
            alarm_at: ring_bytes / 2,
            shed_at: ring_bytes - ring_bytes / 8,
        };
        let mut ebpf = loader()
            .btf(None)
            .override_global("LAYOUT", bytes_of(&layout), true)
            .override_global("SETTINGS", bytes_of(&settings), true)
            .override_global("ACTIONS", cast_slice::<_, u8>(&calls::actions()), true)
            .override_global("URING_ACTIONS", cast_slice::<_, u8>(&uring_actions), true)
            .map_max_entries("VITAL", recording.ring_bytes)
            .map_max_entries("BULK", recording.ring_bytes)
            .map_max_entries("PROCESSES", recording.max_processes)
            .map_max_entries(
                "LISTED",
                if kind < scope::LISTED { 1 } else { recording.max_processes },
            )
            .load(OBJECT)
            .context("the kernel refused the probes' maps")?;

        let tracepoints = [TRACEPOINTS, URING_TRACEPOINTS, &[RENAME_TRACEPOINT]].concat();
        let tracepoints = tracepoints.iter().flat_map(|it| it.1);
        let mut targets = Vec::from_iter(tracepoints.map(|it| format!("btf_trace_{it}")));
        targets.extend(hooks(&mut ebpf).map(|it| it.0.to_owned()));
        targets.extend(OPEN_HOOK.1.iter().map(|it| it.to_string()));
        let btf = Btf::parse(&types.only(&targets), Endianness::default())?;
        let refused = recording.hooks.then(|| attach_hooks(&mut ebpf, &btf));
        let sees_renames =
            refused.as_ref().is_some_and(|refused| !refused.iter().any(|name| name == RENAME_HOOK));
        let uring_tracepoints = if has_uring { URING_TRACEPOINTS } else { &[] };
        let stand_in = (!sees_renames).then_some(&RENAME_TRACEPOINT);
        for &(name, targets) in uring_tracepoints.iter().chain(stand_in).chain(TRACEPOINTS) {
            let program = ebpf.program_mut(name).context("the probes lack a program")?;
            attach(program, targets, &btf)
                .with_context(|| format!("the kernel refused the probe on {}", targets[0]))?;
        }
        let description = match refused {
            None => "tracepoints; hooks are switched off".to_owned(),
            Some(refused) if refused.is_empty() => "tracepoints and hooks".to_owned(),
            Some(refused) if refused.len() == hooks(&mut ebpf).count() => {
                "tracepoints; this kernel refuses hooks".to_owned()
            }
            Some(refused) => format!("tracepoints and hooks, except {}", refused.join(", ")),
        };

        let logger = EbpfLogger::init(&mut ebpf)?;
        // The rings stay in `ebpf`, for the programs that are loaded later.
        let [vital, bulk, alarm] = ["VITAL", "BULK", "ALARM"].map(|name| ring(ebpf.map(name)));
        let mut map = |name| ebpf.take_map(name).context("the probes lack a map");
        let mut probes = Self {
            scope,
            residents: Mutex::default(),
            listed_at: crate::monotonic_ns(),
            switches: (Switches::OFF, map(".data.switches")?.try_into()?).into(),
            vital: vital?,
            bulk: bulk?,
            alarm: alarm?,
            processes: map("PROCESSES")?.try_into()?,
            counters: map("COUNTERS")?.try_into()?,
            writes: map("WRITES")?.try_into()?,
            description,
            ebpf: ebpf.into(),
        };
        probes.tune(recording.all_syscalls, capture)?;
        probes.adopt(settings.cookie)?;
        drop((btf, types));
        drop(raw);
        // SAFETY: it only gives back free pages, here the many that the kernel's BTF took.
        unsafe { libc::malloc_trim(0) };
        Ok((probes, logger))
    }

    pub fn switch(&self, change: impl FnOnce(&mut Switches)) -> Result<()> {
        let (switches, map) = &mut *self.switches.lock().expect("no holder panics");
        change(switches);
        Ok(map.set(0, bytemuck::cast::<_, [u8; size_of::<Switches>()]>(*switches), 0)?)
    }

    pub fn tune(&self, all_syscalls: bool, capture: &Capture) -> Result<()> {
        self.switch(|it| (it.all_syscalls, it.streams) = (all_syscalls.into(), streams(capture)))
    }

    /// Whether something else starts the workload.
    pub fn adopts(&self) -> bool {
        !matches!(self.scope, Scope::OwnCgroup(_) | Scope::OwnGuest(_))
    }

    pub fn sees_whole_machine(&self) -> bool {
        matches!(self.scope, Scope::OwnGuest(_) | Scope::Machine)
    }

    /// How often the kernel skipped a tracepoint's program because it was already running.
    pub fn skipped_runs(&self) -> u64 {
        let ebpf = self.ebpf.lock().expect("no holder panics");
        let skipped = |&(name, _): &Targets| -> Option<u64> {
            let fd = ebpf.program(name)?.fd().ok()?.as_fd().as_raw_fd();
            let info = std::fs::read_to_string(format!("/proc/self/fdinfo/{fd}")).ok()?;
            info.lines()
                .find_map(|line| line.strip_prefix("recursion_misses:"))?
                .trim()
                .parse()
                .ok()
        };
        TRACEPOINTS.iter().chain(URING_TRACEPOINTS).filter_map(skipped).sum()
    }

    /// The watched process whose thread group id is `tgid`.
    pub fn process(&self, tgid: u32) -> Option<Process> {
        self.processes.get(&tgid, 0).ok().map(|bytes| bytemuck::pod_read_unaligned(&bytes))
    }
}

/// A verifier's log ends with its reason, and can be longer than a frame.
pub fn in_brief(error: &anyhow::Error) -> String {
    let message = format!("{error:#}");
    let lines: Vec<&str> = message.lines().collect();
    match &lines[..] {
        [first, .., _, _, _, _, _, _] => [&[*first], &lines[lines.len() - 6..]].concat(),
        all => all.to_vec(),
    }
    .join("\n")
}

fn streams(capture: &Capture) -> u32 {
    let wanted = [
        (stream::NET, capture.net),
        (stream::HELLO, capture.net || capture.tls),
        (stream::PIPE, capture.pipes),
        (stream::ENVIRONMENT, capture.environments),
    ];
    wanted.into_iter().map(|(stream, is_wanted)| u32::from(is_wanted) << stream).sum()
}

/// aya begins by parsing all of the kernel's BTF, for relocations that the probes do not have.
/// That would be a quarter of the sensor's start, so it begins in a thread that can open no file.
fn loader<'a>() -> EbpfLoader<'a> {
    let blind = || {
        let opens = [libc::SYS_open, libc::SYS_openat].map(|call| (call, Vec::new()));
        let missing = SeccompAction::Errno(libc::ENOENT as u32);
        let filter =
            SeccompFilter::new(opens.into(), SeccompAction::Allow, missing, TargetArch::x86_64);
        // If the kernel has no seccomp, it is only slower.
        let _ = filter.and_then(BpfProgram::try_from).map(|it| seccompiler::apply_filter(&it));
        EbpfLoader::new()
    };
    std::thread::scope(|scope| scope.spawn(blind).join().expect("it does not panic"))
}

fn ring(map: Option<&Map>) -> Result<Ring> {
    let Some(Map::RingBuf(data)) = map else { bail!("the probes lack a ring") };
    Ok(Ring::map(data.fd().as_fd(), data.info()?.max_entries() as usize)?)
}

fn hooks(ebpf: &mut Ebpf) -> impl Iterator<Item = (&str, &mut Program)> {
    ebpf.programs_mut()
        .filter(|(_, program)| matches!(program, Program::FEntry(_) | Program::FExit(_)))
}

/// Attaches each fentry program that this kernel takes, and gives the names of the others.
fn attach_hooks(ebpf: &mut Ebpf, btf: &Btf) -> Vec<String> {
    let mut refused = Vec::new();
    for (name, program) in hooks(ebpf) {
        let own_name = [name];
        let targets = if name == OPEN_HOOK.0 { OPEN_HOOK.1 } else { &own_name };
        if attach(program, targets, btf).is_err() {
            refused.push(name.to_owned());
        }
    }
    refused.sort_unstable();
    refused
}

fn attach(program: &mut Program, targets: &[&str], btf: &Btf) -> Result<(), ProgramError> {
    let mut attach_to = |target: &str| match program {
        Program::BtfTracePoint(it) => it.load(target, btf).and_then(|()| it.attach().map(drop)),
        Program::FEntry(it) => it.load(target, btf).and_then(|()| it.attach().map(drop)),
        Program::FExit(it) => it.load(target, btf).and_then(|()| it.attach().map(drop)),
        _ => Err(ProgramError::UnexpectedProgramType),
    };
    let mut result = attach_to(targets[0]);
    for target in &targets[1..] {
        if matches!(result, Err(ProgramError::Btf(_))) {
            result = attach_to(target);
        }
    }
    result
}
