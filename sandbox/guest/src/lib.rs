//! Starts a sensor, in a new guest or on this kernel, and gives the wire to it.

mod accel;
mod boot;
mod compressed;
mod error;
pub mod file_server;
mod image;
mod initramfs;
mod kernel;
mod local;
mod plan;
mod qemu;
mod sandbox;
mod share;
mod skeleton;

pub use accel::{Accel, kvm_verdict};
pub use boot::{Card, Guest};
pub use error::{Error, Result};
pub use kernel::Kernel;
pub use local::{local_obstacle, start_local};
pub use plan::{Plan, Request, User};
pub use qemu::Qemu;
pub use sandbox::Sandbox;
pub use share::{Share, WORKSPACE};

static SENSOR: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/sensor"));

/// How slow work talks to whoever waits for it.
pub trait Progress {
    fn note(&self, message: &str);
    fn cancelled(&self) -> bool;
}
