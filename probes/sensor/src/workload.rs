//! Starts the command, and ends whatever it leaves behind.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sys::signal::{Signal, kill};
use nix::sys::stat::{Mode, umask};
use nix::sys::termios::{OutputFlags, SetArg, tcgetattr, tcsetattr};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;
use porthole_abi::wire::{Command, Stream, Terminal, WindowSize};

use crate::bounds::Shackles;
use crate::cgroup::Cgroup;
use crate::load::Probes;

const KILL_PATIENCE: Duration = Duration::from_secs(30);

/// The sensor's ends of the workload's standard streams.
pub struct Streams {
    pub input: File,
    pub outputs: Vec<(Stream, File)>,
    pub terminal: Option<File>,
}

/// The workload's ends of its standard streams.
pub struct Ends {
    standard: [OwnedFd; 3],
    terminal: Option<OwnedFd>,
}

pub fn open_streams(command: &Command) -> io::Result<(Streams, Ends)> {
    let pty = command.terminal.as_ref().map(open_terminal).transpose()?;
    let on_terminal = command.terminal.map_or([false; 3], |terminal| terminal.streams);
    let open = |index: usize| -> io::Result<(File, OwnedFd)> {
        let (ours, theirs): (OwnedFd, OwnedFd) = match &pty {
            Some((master, slave)) if on_terminal[index] => {
                (master.try_clone()?.into(), slave.try_clone()?)
            }
            _ if index == 0 => io::pipe().map(|(reader, writer)| (writer.into(), reader.into()))?,
            _ => io::pipe().map(|(reader, writer)| (reader.into(), writer.into()))?,
        };
        // Or the workload could not open `/dev/stdout`.
        let (uid, gid) = command.ids.unzip();
        std::os::unix::fs::fchown(&theirs, uid, gid)?;
        Ok((ours.into(), theirs))
    };
    let ((input, stdin), (out, stdout), (err, stderr)) = (open(0)?, open(1)?, open(2)?);
    let (master, slave) = pty.unzip();
    let outputs = [
        (!on_terminal[1]).then_some((Stream::Stdout, out)),
        (!on_terminal[2]).then_some((Stream::Stderr, err)),
        master.as_ref().map(File::try_clone).transpose()?.map(|master| (Stream::Terminal, master)),
    ];
    let streams =
        Streams { input, outputs: outputs.into_iter().flatten().collect(), terminal: master };
    Ok((streams, Ends { standard: [stdin, stdout, stderr], terminal: slave }))
}

fn open_terminal(terminal: &Terminal) -> io::Result<(File, OwnedFd)> {
    let pty = nix::pty::openpty(None, None)?;
    for end in [&pty.master, &pty.slave] {
        fcntl(end, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
    }
    // The caller's terminal is raw only when it is the input. Otherwise it adds its own returns.
    if !terminal.streams[0] {
        let mut modes = tcgetattr(&pty.slave)?;
        modes.output_flags.remove(OutputFlags::OPOST);
        tcsetattr(&pty.slave, SetArg::TCSANOW, &modes)?;
    }
    resize(&pty.master, terminal.size)?;
    Ok((pty.master.into(), pty.slave))
}

pub fn resize(terminal: impl AsFd, size: WindowSize) -> io::Result<()> {
    let size = rustix::termios::Winsize {
        ws_row: size.rows,
        ws_col: size.columns,
        ws_xpixel: 0,
        ws_ypixel: 0,
    };
    Ok(rustix::termios::tcsetwinsize(terminal, size)?)
}

/// Starts the command in a session of its own. `members` is its cgroup's `cgroup.procs`.
pub fn start(
    command: &Command,
    ends: Ends,
    mut members: File,
    shackles: Shackles,
) -> io::Result<Pid> {
    let text = OsStr::from_bytes;
    let (name, args) = command.argv.split_first().ok_or(nix::Error::ENOENT)?;
    // Searched here, so that the record has the one exec and not a failed one for each folder.
    let program = match name.contains(&b'/') {
        true => PathBuf::from(text(name)),
        false => {
            let path =
                command.env.iter().find(|(key, _)| key == b"PATH").map(|(_, path)| text(path));
            which::which_in(text(name), path, text(&command.cwd)).map_err(|_| nix::Error::ENOENT)?
        }
    };
    let Ends { standard: [stdin, stdout, stderr], terminal } = ends;
    let mut process = std::process::Command::new(program);
    process
        .arg0(text(name))
        .args(args.iter().map(|arg| text(arg)))
        .env_clear()
        .envs(command.env.iter().map(|(key, value)| (text(key), text(value))))
        .current_dir(text(&command.cwd))
        .stdin(stdin)
        .stdout(stdout)
        .stderr(stderr);
    if let Some((uid, gid)) = command.ids {
        process.uid(uid).gid(gid);
    }
    let mask = Mode::from_bits_truncate(command.umask);
    let prepare = move || {
        umask(mask);
        nix::unistd::setsid()?;
        if let Some(terminal) = &terminal {
            rustix::process::ioctl_tiocsctty(terminal)?;
        }
        shackles.put_on()?;
        // Last, since watching starts here.
        members.write_all(b"0")
    };
    // SAFETY: `prepare` makes only system calls, and allocates nothing.
    unsafe { process.pre_exec(prepare) };
    Ok(Pid::from_raw(process.spawn()?.id() as i32))
}

/// Reaps orphans until the command ends, and gives its status as `wait` does.
pub fn wait_for(command: Pid) -> io::Result<i32> {
    loop {
        let mut status = 0;
        // SAFETY: it writes only `status`. nix's wrapper fails on a real-time signal.
        match nix::Error::result(unsafe { libc::waitpid(-1, &mut status, libc::__WALL) }) {
            Ok(pid) if pid == command.as_raw() => return Ok(status),
            Ok(_) | Err(nix::Error::EINTR) => {}
            Err(error) => return Err(error.into()),
        }
    }
}

/// Kills every descendant, also those that left the cgroup.
pub fn kill_all(cgroup: &Cgroup, probes: Option<&Probes>) {
    let _ = cgroup.kill();
    let Some(probes) = probes else { return };
    for process in probes.processes.keys().flatten().filter_map(|tgid| probes.process(tgid)) {
        if let Ok(pid @ 2..) = i32::try_from(process.pid) {
            let _ = kill(Pid::from_raw(pid), Signal::SIGKILL);
        }
    }
}

/// Kills and reaps what the command left, and says whether all of it has gone.
pub fn end_the_rest(cgroup: &Cgroup, probes: Option<&Probes>) -> bool {
    let deadline = Instant::now() + KILL_PATIENCE;
    while Instant::now() < deadline {
        match waitpid(None, Some(WaitPidFlag::WNOHANG | WaitPidFlag::__WALL)) {
            Err(nix::Error::ECHILD) => return true,
            Ok(WaitStatus::StillAlive) => {
                kill_all(cgroup, probes);
                std::thread::sleep(Duration::from_millis(2));
            }
            _ => {}
        }
    }
    false
}
