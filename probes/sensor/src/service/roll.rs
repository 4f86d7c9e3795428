//! The living processes, as of the last batch that a host has. A new session begins with them.

use std::collections::BTreeMap;

use porthole_abi::wire::{Bytes, Event, Events, What};

use crate::census::ARGV_KEPT;
use crate::decode::{Batch, push_running};

/// Processes whose end was lost would otherwise stay for ever.
const LIVING_LIMIT: usize = 1 << 17;

#[derive(Clone, Default)]
pub struct Roll {
    living: BTreeMap<u64, Living>,
    /// The time of the last event.
    reached: u64,
}

#[derive(Clone, Default)]
struct Living {
    pid: u32,
    parent: u64,
    inner_pid: u32,
    program: std::sync::Arc<(Option<Vec<u8>>, Vec<u8>)>,
}

impl Roll {
    pub fn apply(&mut self, batch: &[u8]) {
        let program = |exe: Option<Bytes>, argv: Bytes| {
            (exe.map(|it| it.0.to_vec()), argv.0[..argv.0.len().min(ARGV_KEPT)].to_vec()).into()
        };
        for Event { ts, process, pid, what } in Events::new(batch).flatten() {
            self.reached = ts;
            match what {
                What::Started { parent, inner_pid } => {
                    let program =
                        self.living.get(&parent).map(|it| it.program.clone()).unwrap_or_default();
                    self.living.insert(process, Living { pid, parent, inner_pid, program });
                }
                What::Running { parent, inner_pid, exe, argv } => {
                    self.living.insert(
                        process,
                        Living { pid, parent, inner_pid, program: program(exe, argv) },
                    );
                }
                What::Exec(exec) if exec.errno == 0 => {
                    let living =
                        self.living.entry(process).or_insert(Living { pid, ..Living::default() });
                    living.program = program(exec.exe, exec.argv);
                }
                What::Ended { .. } => drop(self.living.remove(&process)),
                _ => {}
            }
            if self.living.len() > LIVING_LIMIT {
                self.living.pop_first();
            }
        }
    }

    pub fn call(&self, has_environments: bool) -> Batch {
        let mut batch = Batch::default();
        for (&process, &Living { pid, parent, inner_pid, ref program }) in &self.living {
            let (exe, argv) = (program.0.as_deref().map(Bytes), Bytes(&program.1));
            let parent = if self.living.contains_key(&parent) { parent } else { 0 };
            let what = What::Running { parent, inner_pid, exe, argv };
            push_running(
                Event { ts: self.reached, process, pid, what },
                has_environments,
                &mut batch,
            );
        }
        batch
    }
}
