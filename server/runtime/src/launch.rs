//! What the sensor is told to start.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use nix::sys::stat::{Mode, umask};
use porthole_abi::wire::{Bounds, Command, Launch, Machine, claim};
use porthole_guest::{Plan, User, WORKSPACE};
use porthole_network::Network;
use porthole_policy::Policy;
use porthole_schema::SessionId;

use crate::gateway::Planned;
use crate::{Error, Run, content, terminal};

/// `plan` is the guest's, unless the run is local.
pub fn build(
    run: &Run,
    session: &SessionId,
    user: &User,
    plan: Option<&Plan>,
    network: Option<&Network>,
    gateway: Option<&Planned>,
) -> Result<Launch, Error> {
    let terminal = run.feed.as_ref().map_or_else(terminal::describe, |feed| feed.terminal);
    let mut variables: BTreeMap<OsString, OsString> = match plan {
        Some(plan) => plan.environment().into_iter().collect(),
        None => std::env::vars_os().filter(|(key, _)| key != "PORTHOLE_TOKEN").collect(),
    };
    let for_terminal = ["TERM", "COLORTERM"]
        .map(OsString::from)
        .into_iter()
        .filter(|_| terminal.is_some() && run.feed.is_none());
    for variable in for_terminal.chain(run.variables.iter().cloned()) {
        let mut parts = variable.as_bytes().splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
        let key = parts.next().filter(|key| !key.is_empty());
        let key = key.ok_or_else(|| Error::Request("--env takes NAME or NAME=VALUE".to_owned()))?;
        if let Some(value) = parts.next().map(OsStr::to_owned).or_else(|| std::env::var_os(key)) {
            variables.insert(key.to_owned(), value);
        }
    }
    variables.extend(gateway.into_iter().flat_map(Planned::variables));
    variables.insert(claim::SESSION_VARIABLE.into(), session.as_str().into());
    let workspace = run.workspace.as_deref().map(folder).transpose()?;
    let cwd = match (plan, workspace) {
        (Some(_), Some(_)) => PathBuf::from(WORKSPACE),
        (Some(_), None) => user.home.clone(),
        (None, Some(workspace)) => workspace,
        (None, None) => folder(".".as_ref())?,
    };
    if let Some(stale) = variables.get_mut(OsStr::new("PWD")).filter(|_| plan.is_none()) {
        *stale = cwd.clone().into();
    }
    let mask = umask(Mode::S_IRWXG | Mode::S_IRWXO);
    umask(mask);
    let command = Command {
        argv: run.argv.iter().cloned().map(OsString::into_vec).collect(),
        env: variables.into_iter().map(|(key, value)| (key.into_vec(), value.into_vec())).collect(),
        cwd: cwd.into_os_string().into_vec(),
        ids: (plan.is_some() || run.user.is_some()).then_some((user.uid, user.gid)),
        umask: mask.bits(),
        terminal,
    };
    gateway.iter().try_for_each(|it| it.check_command(&command))?;
    let machine = plan.zip(run.guest.as_ref()).map(|(plan, options)| Machine {
        interface: network.map(|it| it.interface.clone()),
        bounds: run.policy.as_ref().map(|policy| bounds(policy, &user.home)).unwrap_or_default(),
        loads_probes: options.loads_probes,
        gateway: gateway.map(Planned::for_guest),
        ..plan.machine()
    });
    let workspace = (plan.is_none() || run.workspace.is_some()).then_some(&command.cwd[..]);
    let capture = content::capture(&run.policy.clone().unwrap_or_default(), workspace);
    Ok(Launch { command, recording: run.recording, capture, machine })
}

pub fn own_variables() -> Vec<(Vec<u8>, Vec<u8>)> {
    std::env::vars_os().map(|(key, value)| (key.into_vec(), value.into_vec())).collect()
}

fn bounds(Policy { limits, deny, .. }: &Policy, home: &Path) -> Bounds {
    let in_guest = |path: &String| {
        path.strip_prefix("~/")
            .map_or_else(|| path.clone(), |rest| home.join(rest).display().to_string())
    };
    Bounds {
        millicpus: limits.cpus.map(|cpus| (cpus * 1000.0).round() as u32),
        memory: limits.memory,
        processes: limits.processes,
        disk: limits.disk,
        syscalls: deny.syscall_numbers(),
        hidden: deny.paths.iter().map(in_guest).collect(),
        read_only: deny.writes.iter().map(in_guest).collect(),
    }
}

pub fn folder(path: &Path) -> Result<PathBuf, Error> {
    let unusable = |why: String| {
        Error::Request(format!("cannot use {} as the workspace: {why}", path.display()))
    };
    let resolved = path.canonicalize().map_err(|error| unusable(error.to_string()))?;
    if resolved.is_dir() { Ok(resolved) } else { Err(unusable("it is not a folder".to_owned())) }
}
