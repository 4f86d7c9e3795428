//! A process that does not outlive the benchmark.

use std::process::Child;

pub struct Owned(pub Child);

impl Drop for Owned {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}
