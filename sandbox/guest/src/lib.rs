//! Starts a sensor, in a new guest or on this kernel, or finds one that runs, and gives the wire to it.

mod accel;
mod boot;
mod compressed;
mod error;
mod export;
pub mod file_server;
mod image;
mod initramfs;
mod kernel;
mod local;
mod plan;
mod program;
mod qemu;
mod sandbox;
mod share;
mod skeleton;
mod socket;
mod switchboard;

pub use accel::{Accel, kvm_verdict};
pub use boot::{Card, Guest};
pub use error::{Error, Result};
pub use export::export_sensor;
pub use kernel::{Kernel, config as kernel_config};
pub use local::{container_cgroup, local_obstacle, start_local};
pub use plan::{Plan, Request, User};
pub use program::{program_of_process, with_version};
pub use qemu::Qemu;
pub use sandbox::Sandbox;
pub use share::{Share, WORKSPACE};
pub use socket::{Listener, next_caller, peer_of};
pub use switchboard::{Call, Channel, Ring, Switchboard};

static SENSOR: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/sensor"));

/// How slow work talks to whoever waits for it.
pub trait Progress {
    fn note(&self, message: &str);
    fn cancelled(&self) -> bool;
}
