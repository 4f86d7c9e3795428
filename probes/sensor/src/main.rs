//! The sensor: it loads the probes, starts the workload, and reports on both.
//!
//! As process 1 it is a guest's init. Otherwise it records one cgroup on the kernel that it runs on,
//! with the wire as its standard input.

mod bounds;
mod cgroup;
mod control;
mod decode;
mod governor;
mod init;
mod load;
mod losses;
mod pump;
mod ring;
mod session;
mod streams;
mod workload;

use std::fs::File;
use std::os::fd::AsFd;
use std::path::PathBuf;

use anyhow::{Result, bail};
use nix::time::{ClockId, clock_gettime};
use porthole_abi::wire::claim;

use cgroup::Cgroup;

fn main() -> Result<()> {
    let args: Vec<PathBuf> = std::env::args_os().skip(1).map(PathBuf::from).collect();
    match &args[..] {
        _ if std::process::id() == 1 && args != [PathBuf::from("hook")] => {
            session::serve(init::boot()?, PathBuf::from(init::WORKLOAD_CGROUP))
        }
        [verb, cgroup] if verb == "record" => {
            nix::sys::prctl::set_name(c"porthole-sensor")?;
            let wire = File::from(std::io::stdin().as_fd().try_clone_to_owned()?);
            session::serve(wire, cgroup.clone())
        }
        [verb] if verb == "hook" => {
            claim::read(std::io::stdin()).and_then(claim::send).map_err(|error| {
                eprintln!("porthole: {error}");
                std::process::exit(2)
            })
        }
        [verb, cgroup] if verb == "clean" => Ok(Cgroup::at(cgroup.clone()).destroy()?),
        _ => bail!("this is Porthole's sensor; in a guest, its one command is `porthole hook`"),
    }
}

/// The clock that the probes stamp their records with, in nanoseconds.
fn monotonic_ns() -> u64 {
    let now = clock_gettime(ClockId::CLOCK_MONOTONIC).expect("Linux has a monotonic clock");
    std::time::Duration::from(now).as_nanos() as u64
}
