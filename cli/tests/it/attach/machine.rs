//! A guest as its user would start it: plain QEMU, and an image with the exported sensor in it.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::process::{ChildStdout, Stdio};

use super::{Owned, image};
use crate::lab::{self, Lab, PORTHOLE, wait_until};

pub struct Machine {
    pub vmm: Owned,
    screen: BufReader<ChildStdout>,
}

/// Writes `initramfs` in the workspace.
pub fn build_image(lab: &Lab, modules: &[&str]) {
    image::build(PORTHOLE.as_ref(), &lab::kernel_folder(), modules, &lab.workspace());
}

impl Machine {
    /// Its monitor is `NAME.monitor`, in the workspace.
    pub fn start(lab: &Lab, name: &str, options: &str) -> Self {
        let mut qemu = image::qemu(&lab::kernel_folder(), &lab.workspace(), options);
        qemu.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = qemu
            .args(["-monitor", &format!("unix:{name}.monitor,server=on,wait=off")])
            .spawn()
            .unwrap();
        wait_until("QEMU has started", || lab.workspace().join(format!("{name}.monitor")).exists());
        Self { screen: BufReader::new(child.stdout.take().unwrap()), vmm: Owned(child) }
    }

    /// What it prints until it has booted, or has run a line.
    pub fn await_prompt(&mut self) -> String {
        let mut said = String::new();
        while !said.contains("<done") {
            assert!(self.screen.read_line(&mut said).unwrap() > 0, "the guest has gone: {said}");
        }
        assert!(said.contains("<done 0>"), "{said}");
        said
    }

    pub fn begin(&mut self, line: &str) {
        writeln!(self.vmm.0.stdin.as_ref().unwrap(), "{line}").unwrap();
    }

    pub fn run(&mut self, line: &str) -> String {
        self.begin(line);
        self.await_prompt()
    }

    pub fn pid(&self) -> String {
        self.vmm.0.id().to_string()
    }
}

/// Returns once each has been carried out, and says whether the guest then runs.
pub fn order(lab: &Lab, name: &str, orders: &[&str]) -> bool {
    let mut monitor = UnixStream::connect(lab.workspace().join(format!("{name}.monitor"))).unwrap();
    orders.iter().chain(&["info status"]).for_each(|order| writeln!(monitor, "{order}").unwrap());
    let mut lines = BufReader::new(monitor).lines().map(Result::unwrap);
    lines.find(|line| line.contains("VM status")).unwrap().contains("running")
}
