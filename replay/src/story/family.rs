//! A session's processes, and who started whom.

use foldhash::HashMap;
use porthole_query::{Engine, Error};
use porthole_schema::Cells;
use porthole_schema::text::shorten;

use crate::words::WIDTH;

#[derive(Default)]
pub struct Process {
    pub id: String,
    /// It comes earlier in the list.
    pub parent: Option<usize>,
    parent_id: Option<String>,
    pub exe: Option<String>,
    /// The `seq` and the command line of its first exec, and of its last if that is another.
    pub first: Option<(i64, String)>,
    pub last: Option<(i64, String)>,
    pub exit_code: Option<i64>,
    pub signal: Option<i64>,
    pub call_id: Option<String>,
}

pub struct Family {
    /// In the order in which they started.
    pub processes: Vec<Process>,
    pub by_id: HashMap<String, usize>,
}

impl Family {
    pub fn read(engine: &Engine) -> Result<Self, Error> {
        let mut all = HashMap::<String, Process>::default();
        let lives = "select process_id, parent_id, call_id, exit_code, signal from lifecycle where process_id is not null";
        for batch in engine.query(lives)?.batches {
            let batch = batch?;
            let [ids, parents, calls] =
                ["process_id", "parent_id", "call_id"].map(|it| Cells(&batch).texts(it));
            let [codes, signals] = ["exit_code", "signal"].map(|it| Cells(&batch).ints(it));
            for row in 0..batch.num_rows() {
                let process = all.entry(ids(row).unwrap_or_default().to_owned()).or_default();
                process.note(parents(row), calls(row));
                (process.exit_code, process.signal) =
                    (process.exit_code.or(codes(row)), process.signal.or(signals(row)));
            }
        }
        let execs = "select seq, process_id, parent_id, call_id, exe, cmdline from execs where errno = 0 and process_id is not null";
        for batch in engine.query(execs)?.batches {
            let batch = batch?;
            let [ids, parents, calls, exes, commands] =
                ["process_id", "parent_id", "call_id", "exe", "cmdline"]
                    .map(|it| Cells(&batch).texts(it));
            for (row, &seq) in Cells(&batch).seqs().iter().enumerate() {
                let process = all.entry(ids(row).unwrap_or_default().to_owned()).or_default();
                process.note(parents(row), calls(row));
                let command =
                    Some((seq, shorten(commands(row).unwrap_or_default(), WIDTH + 1).into_owned()));
                if command > process.first.clone().max(process.last.clone()) {
                    process.exe = exes(row).map(str::to_owned);
                }
                let mut known = [process.first.take(), process.last.take(), command];
                known.sort();
                let mut known = known.into_iter().flatten();
                (process.first, process.last) = (known.next(), known.next_back());
            }
        }
        let mut processes = Vec::from_iter(all.into_iter().map(|(id, it)| Process { id, ..it }));
        processes.sort_unstable_by(|a, b| (a.id.len(), &a.id).cmp(&(b.id.len(), &b.id)));
        let by_id = HashMap::from_iter(
            processes.iter().enumerate().map(|(index, it)| (it.id.clone(), index)),
        );
        for (index, process) in processes.iter_mut().enumerate() {
            process.parent = process
                .parent_id
                .as_ref()
                .and_then(|id| by_id.get(id).copied())
                .filter(|&parent| parent < index);
        }
        Ok(Self { processes, by_id })
    }

    /// The ids of those that `is_chosen`, and of all that they started.
    pub fn with_descendants(&self, is_chosen: impl Fn(&Process) -> bool) -> Vec<String> {
        let mut chosen = Vec::<bool>::new();
        for process in &self.processes {
            chosen.push(is_chosen(process) || process.parent.is_some_and(|parent| chosen[parent]));
        }
        self.processes.iter().zip(chosen).filter(|it| it.1).map(|it| it.0.id.clone()).collect()
    }
}

impl Process {
    fn note(&mut self, parent_id: Option<&str>, call_id: Option<&str>) {
        self.parent_id = self.parent_id.take().or_else(|| parent_id.map(str::to_owned));
        self.call_id = self.call_id.take().or_else(|| call_id.map(str::to_owned));
    }
}
