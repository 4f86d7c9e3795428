//! Each process's program and parent, which are stamped on its rows.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use porthole_abi::recent::Recent;
use porthole_schema::{SessionId, text};

use crate::Error;

const CMDLINE_LIMIT: usize = 32 << 10;
/// Past half of this, command lines are kept short.
const MEMORY_LIMIT: usize = 1 << 30;
const SHORT_CMDLINE: usize = 256;
/// Processes whose end was lost would otherwise stay for ever. The oldest is forgotten.
const LIVING_LIMIT: usize = 1 << 20;
/// A socket can close long after its process has ended.
const ENDED_KEPT: usize = 2048;

pub struct Program {
    pub exe: Option<String>,
    pub cmdline: String,
    memory: Arc<AtomicUsize>,
}

impl Program {
    pub fn bytes(&self) -> usize {
        self.exe.as_ref().map_or(0, String::len) + self.cmdline.len()
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        self.memory.fetch_sub(self.bytes(), Ordering::Relaxed);
    }
}

#[derive(Clone)]
pub struct Process {
    pub serial: u64,
    /// Its nearest ancestor that is no shell running a hook.
    pub asker: u64,
    pub id: String,
    pub program: Option<Arc<Program>>,
    pub parent_id: Option<String>,
    /// As it was at the fork.
    pub parent_program: Option<Arc<Program>>,
}

pub struct Processes {
    session: SessionId,
    living: BTreeMap<u64, Arc<Process>>,
    ended: Recent<u64, Arc<Process>>,
    memory: Arc<AtomicUsize>,
}

impl Processes {
    pub fn new(session: SessionId) -> Self {
        Self {
            session,
            living: BTreeMap::new(),
            ended: Recent::new(ENDED_KEPT),
            memory: Arc::default(),
        }
    }

    /// A process whose start was lost is known by its id alone.
    pub fn get(&mut self, serial: u64) -> Arc<Process> {
        match self.living.get(&serial).or_else(|| self.ended.get(&serial)) {
            Some(process) => process.clone(),
            None => Arc::new(Process {
                serial,
                asker: 0,
                id: self.session.process(serial),
                program: None,
                parent_id: None,
                parent_program: None,
            }),
        }
    }

    pub fn start(&mut self, serial: u64, parent: u64) -> Result<(), Error> {
        if parent >= serial {
            return Err(Error::Impossible("a parent"));
        }
        let of_parent = self.get(parent);
        let program = of_parent.program.clone();
        let runs_hook = program.as_ref().is_some_and(|it| {
            it.cmdline.len() < SHORT_CMDLINE && it.cmdline.contains("porthole hook")
        });
        let parent_id = (parent != 0).then(|| self.session.process(parent));
        self.keep(
            serial,
            Process {
                serial,
                asker: if runs_hook { of_parent.asker } else { parent },
                id: self.session.process(serial),
                program: program.clone(),
                parent_id,
                parent_program: program,
            },
        );
        Ok(())
    }

    pub fn exec(&mut self, serial: u64, exe: Option<&str>, cmdline: &str) -> Result<(), Error> {
        let cmdline = match self.memory.load(Ordering::Relaxed) {
            MEMORY_LIMIT.. => return Err(Error::TooManyProcesses(MEMORY_LIMIT >> 20)),
            used if used > MEMORY_LIMIT / 2 => text::shorten(cmdline, SHORT_CMDLINE),
            _ => text::shorten(cmdline, CMDLINE_LIMIT),
        };
        let program = Program {
            exe: exe.map(str::to_owned),
            cmdline: cmdline.into_owned(),
            memory: self.memory.clone(),
        };
        self.memory.fetch_add(program.bytes(), Ordering::Relaxed);
        let old = self.get(serial);
        self.keep(serial, Process { program: Some(Arc::new(program)), ..Process::clone(&old) });
        Ok(())
    }

    pub fn end(&mut self, serial: u64) {
        if let Some(process) = self.living.remove(&serial) {
            self.ended.insert(serial, process);
        }
    }

    fn keep(&mut self, serial: u64, process: Process) {
        if self.living.len() >= LIVING_LIMIT {
            self.living.pop_first();
        }
        self.living.insert(serial, Arc::new(process));
    }
}
