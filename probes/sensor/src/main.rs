//! The sensor: it loads the probes, starts the workload, and reports on both.
//!
//! As process 1 it is a guest's init. Otherwise it records one cgroup on the kernel that it runs on,
//! with the wire as its standard input, or it is a service in a guest that something else started.

mod bounds;
mod census;
mod cgroup;
mod control;
mod decode;
mod freezer;
mod governor;
mod init;
mod load;
mod losses;
mod pump;
mod ring;
mod service;
mod session;
mod streams;
mod tool_calls;
mod workload;

use std::fs::File;
use std::os::fd::AsFd;
use std::path::PathBuf;

use anyhow::{Result, bail};
use nix::time::{ClockId, clock_gettime};

use cgroup::Cgroup;

/// A guest's init gets the words of the kernel's command line that are not these.
const VERBS: [&str; 4] = ["hook", "mcp", "serve", "check"];
const USAGE: &str = "this is Porthole's sensor, for use inside a guest. Its commands:
  serve [--background] [--port DEVICE] [--ring-size MIB] [--backlog MIB] [--no-hooks]
         Record this whole machine, for `porthole attach` on its host
  check  Say whether this kernel takes the probes, and how a host can be reached
  thaw   Undo a pause that a sensor was killed in
  hook   Record what a coding agent tells its hook, from standard input
  mcp [--name NAME] -- CMD...
         Run a stdio MCP server, under the policy's rules for tools";

fn main() -> Result<()> {
    let args: Vec<PathBuf> = std::env::args_os().skip(1).map(PathBuf::from).collect();
    match &args[..] {
        _ if std::process::id() == 1
            && args.first().is_none_or(|it| !VERBS.iter().any(|verb| it == *verb)) =>
        {
            session::serve(init::boot()?, PathBuf::from(init::WORKLOAD_CGROUP))
        }
        [verb, cgroup] if verb == "record" => {
            nix::sys::prctl::set_name(c"porthole-sensor")?;
            let wire = File::from(std::io::stdin().as_fd().try_clone_to_owned()?);
            session::serve(wire, cgroup.clone())
        }
        [verb] if verb == "hook" => tool_calls::hook(),
        [verb, words @ ..] if verb == "mcp" => tool_calls::wrap_server(words),
        [verb, cgroup] if verb == "clean" => Ok(Cgroup::at(cgroup.clone()).destroy()?),
        [verb, options @ ..] if verb == "serve" => {
            service::serve(&service::Options::parse(options)?)
        }
        [verb] if verb == "check" => service::check(),
        [verb] if verb == "thaw" => Ok(freezer::thaw_machine()?),
        _ => bail!("{USAGE}"),
    }
}

/// The clock that the probes stamp their records with, in nanoseconds.
fn monotonic_ns() -> u64 {
    let now = clock_gettime(ClockId::CLOCK_MONOTONIC).expect("Linux has a monotonic clock");
    std::time::Duration::from(now).as_nanos() as u64
}

fn random() -> u64 {
    use std::hash::BuildHasher;
    std::hash::RandomState::new().hash_one(monotonic_ns())
}
