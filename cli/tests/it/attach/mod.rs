//! `porthole attach`, on sandboxes that the tests start by hand.

mod bundle;
mod containers;
mod guests;
pub mod image;
pub mod machine;
mod parity;
mod wire;

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::lab::{Lab, wait_until};

/// A process that does not outlive its test.
pub struct Owned(pub Child);

impl Drop for Owned {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub struct Attached {
    pub process: Owned,
    said: Arc<Mutex<String>>,
    listener: Option<std::thread::JoinHandle<()>>,
}

impl Attached {
    /// Returns once it is ready.
    pub fn start(lab: &Lab, options: &[&str]) -> Self {
        Self::until_ready(lab.porthole(&["attach"]).args(options))
    }

    pub fn until_ready(command: &mut Command) -> Self {
        let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
        let (stderr, said) =
            (BufReader::new(child.stderr.take().unwrap()), Arc::<Mutex<String>>::default());
        let shared = said.clone();
        let listen = move || {
            for line in stderr.lines().map_while(Result::ok) {
                eprintln!("{line}");
                *shared.lock().unwrap() += &format!("\n{line}");
            }
        };
        let attached =
            Self { process: Owned(child), said, listener: Some(std::thread::spawn(listen)) };
        attached.await_words("\nready");
        attached
    }

    pub fn await_words(&self, words: &str) {
        wait_until(words, || {
            let has_ended = self.listener.as_ref().unwrap().is_finished();
            let said = self.said.lock().unwrap();
            assert!(
                said.contains(words) || !has_ended,
                "it ended without saying {words:?}: {said}"
            );
            said.contains(words)
        });
    }

    pub fn said(&self) -> String {
        self.said.lock().unwrap().clone()
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.process.0.id() as i32), signal).unwrap();
    }

    /// It must exit with 0. Gives all that it said.
    pub fn await_end(mut self) -> String {
        let status = self.process.0.wait().unwrap();
        self.listener.take().unwrap().join().unwrap();
        let said = self.said.lock().unwrap().clone();
        assert!(status.success(), "{status}: {said}");
        said
    }

    pub fn detach(self) -> String {
        self.signal(Signal::SIGTERM);
        self.await_end()
    }
}

pub fn await_rows(lab: &Lab, from: &str) {
    wait_until(from, || lab.count(from) > 0);
}
