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
        let mut family = Self { processes: Vec::new(), by_id: HashMap::default() };
        let lives = "select process_id, parent_id, call_id, exit_code, signal from lifecycle where process_id is not null";
        for batch in engine.query(lives)?.batches {
            let batch = batch?;
            let [ids, parents, calls] =
                ["process_id", "parent_id", "call_id"].map(|it| Cells(&batch).texts(it));
            let [codes, signals] = ["exit_code", "signal"].map(|it| Cells(&batch).ints(it));
            for row in 0..batch.num_rows() {
                let process = family.process(ids(row).unwrap_or_default());
                process.note(parents(row), calls(row));
                (process.exit_code, process.signal) =
                    (process.exit_code.or(codes(row)), process.signal.or(signals(row)));
            }
        }
        let execs = "select seq, process_id, parent_id, call_id, exe, cmdline from execs where errno = 0 and process_id is not null
            union all select seq, process_id, parent_id, call_id, exe, '(already running) ' || command from lifecycle where event = 'process_start' and command is not null";
        for batch in engine.query(execs)?.batches {
            let batch = batch?;
            let [ids, parents, calls, exes, commands] =
                ["process_id", "parent_id", "call_id", "exe", "cmdline"]
                    .map(|it| Cells(&batch).texts(it));
            for (row, &seq) in Cells(&batch).seqs().iter().enumerate() {
                let process = family.process(ids(row).unwrap_or_default());
                process.note(parents(row), calls(row));
                process.ran(seq, exes(row), commands(row).unwrap_or_default());
            }
        }
        let Self { processes, by_id } = &mut family;
        // They come nearly in order already, which this sort makes use of.
        processes.sort_by(|a, b| (a.id.len(), &a.id).cmp(&(b.id.len(), &b.id)));
        for (index, process) in processes.iter_mut().enumerate() {
            *by_id.get_mut(&process.id).expect("each has its entry") = index;
            let parent = process
                .parent_id
                .as_ref()
                .filter(|id| (id.len(), *id) < (process.id.len(), &process.id));
            process.parent = parent.and_then(|id| by_id.get(id).copied());
        }
        Ok(family)
    }

    fn process(&mut self, id: &str) -> &mut Process {
        let index = self.by_id.get(id).copied().unwrap_or_else(|| {
            self.by_id.insert(id.to_owned(), self.processes.len());
            self.processes.push(Process { id: id.to_owned(), ..Process::default() });
            self.processes.len() - 1
        });
        &mut self.processes[index]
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
    fn ran(&mut self, seq: i64, exe: Option<&str>, command: &str) {
        let mut command = Some((seq, shorten(command, WIDTH + 1).into_owned()));
        if command > self.first && command > self.last {
            self.exe = exe.map(str::to_owned);
        }
        if self.first.is_none() || command < self.first {
            std::mem::swap(&mut self.first, &mut command);
        }
        self.last = self.last.take().max(command);
    }

    fn note(&mut self, parent_id: Option<&str>, call_id: Option<&str>) {
        self.parent_id = self.parent_id.take().or_else(|| parent_id.map(str::to_owned));
        self.call_id = self.call_id.take().or_else(|| call_id.map(str::to_owned));
    }
}
