//! What each table's rows mean as steps.

use arrow::array::{AsArray, RecordBatch};
use porthole_schema::Cells;

use super::{Cited, Digest, LIMIT, Measure, Name, SESSION};
use crate::general;
use crate::step::Kind;

/// The tables that are read, in the order that they must come in. Each has the columns that it needs
/// beside `session_id`, `seq`, `ts` and `process_id`.
pub const TABLES: [(&str, &str); 9] = [
    ("lifecycle", "event, parent_id, call_id"),
    ("execs", "exe, script, cmdline, cwd, parent_id, call_id, errno"),
    ("calls", "event, call_id, tool"),
    ("dns", "name, answers"),
    ("files", "op, path, new_path, access, errno"),
    ("connections", "direction, domain, remote_ip, remote_port, local_port, socket_path, errno"),
    ("traffic", "bytes_out, bytes_in"),
    ("syscall_counts", "name, count"),
    ("syscalls", "name"),
];
/// `ENOENT`, `EEXIST` and `ENOTDIR`. Programs try many places for a file, and only one that is refused was meant.
const MISSING: [i64; 3] = [2, 17, 20];
const PATHS_REMEMBERED: usize = 1 << 17;
/// Enough to tell which module Python runs.
const CMDLINE_BYTES: usize = 96;

pub struct Birth {
    session: usize,
    row: Cited,
    parent: u32,
    call: Option<u32>,
    exec: Option<Box<Exec>>,
}

struct Exec {
    exe: String,
    script: Option<String>,
    cmdline: String,
    cwd: Option<String>,
}

impl Digest {
    /// Of `syscalls`, a process's rows must come in order.
    pub fn read(&mut self, table: &str, batch: &RecordBatch) {
        let cells = Cells(batch);
        if !matches!(table, "lifecycle" | "execs") {
            self.settle();
        }
        match table {
            "lifecycle" | "execs" => self.births(cells, table == "execs"),
            "calls" => self.tool_calls(cells),
            "dns" => self.lookups(cells),
            "files" => self.files(cells),
            "connections" => self.connections(cells),
            "traffic" => self.traffic(cells),
            "syscall_counts" => self.syscall_counts(cells),
            "syscalls" => self.sequences(cells),
            _ => {}
        }
    }

    /// Gives `take` each row's number, its session's place, and the row.
    fn each(
        &mut self,
        cells: Cells,
        mut take: impl FnMut(&mut Self, usize, usize, Cited) -> Option<()>,
    ) {
        let (sessions, processes, mut last) =
            (cells.texts("session_id"), cells.texts("process_id"), None);
        for (number, (&seq, &ts)) in cells.seqs().iter().zip(cells.times()).enumerate() {
            let ids = (sessions(number), processes(number));
            let known = last.filter(|(last_ids, _)| *last_ids == ids).map(|it| it.1);
            let places = known.unwrap_or_else(|| {
                let session = self.session_ids.get_index_of(ids.0?)?;
                Some((session, self.traces[session].process(ids.1)))
            });
            last = Some((ids, places));
            places.and_then(|(session, process)| {
                take(self, number, session, Cited { seq, ts, process })
            });
        }
    }

    fn measure(&mut self, session: usize, measure: Measure, amount: i64, row: Cited) {
        if self.counts(row) {
            self.traces[session].volumes.add(measure, amount.max(0) as u64, row);
        }
    }

    fn births(&mut self, cells: Cells, are_execs: bool) {
        let [parents, calls] = ["parent_id", "call_id"].map(|it| cells.texts(it));
        self.each(cells, |digest, number, session, row| {
            let text = |column| cells.texts(column)(number);
            let exec = match are_execs {
                false => (text("event")? == "process_start").then_some(None)?,
                true => (cells.ints("errno")(number)? == 0).then_some(Some(Box::new(Exec {
                    exe: text("exe")?.to_owned(),
                    script: text("script").map(str::to_owned),
                    cmdline: text("cmdline")
                        .map(|it| it[..it.floor_char_boundary(CMDLINE_BYTES)].to_owned())?,
                    cwd: text("cwd").map(str::to_owned),
                })))?,
            };
            let (parent, call) = (
                digest.traces[session].process(parents(number)),
                calls(number).map(|it| digest.word(it)),
            );
            digest.births.extend((row.process != SESSION).then_some(Birth {
                session,
                row,
                parent,
                call,
                exec,
            }));
            Some(())
        });
    }

    /// Applies the forks and execs that have been read.
    pub(crate) fn settle(&mut self) {
        let mut births = std::mem::take(&mut self.births);
        births.sort_unstable_by_key(|it| (it.session, it.row.seq));
        for Birth { session, row, parent, call, exec } in births {
            let trace = &mut self.traces[session];
            let inherited = trace.processes[parent as usize].program_before(row.seq);
            let own = &mut trace.processes[row.process as usize];
            if own.parent == SESSION && own.start.is_none() && parent != row.process {
                (own.parent, own.programs[0].1) = (parent, inherited);
            }
            own.call = call.or(own.call);
            let Some(exec) = exec else { continue };
            let workspace = trace
                .workspace
                .get_or_insert(exec.cwd.filter(|it| general::is_workspace(it)))
                .as_deref();
            let names = [
                general::called(&exec.exe, exec.script.as_deref(), &exec.cmdline, workspace),
                general::program(&exec.exe, workspace),
            ];
            let program = names.map(|it| self.word(&it));
            let start = self.add(session, row, Kind::Start, program);
            let own = &mut self.traces[session].processes[row.process as usize];
            own.programs.push((row.seq, program));
            own.start = start;
            self.measure(session, Measure::Programs, 1, row);
        }
    }

    fn tool_calls(&mut self, cells: Cells) {
        let [events, ids, tools] = ["event", "call_id", "tool"].map(|it| cells.texts(it));
        self.each(cells, |digest, number, session, row| {
            let [id, tool] =
                [ids(number)?, tools(number).filter(|_| events(number) == Some("call"))?]
                    .map(|it| digest.word(it));
            // A call has a row from each of its sources.
            (!digest.traces[session].tools.contains_key(&id)).then_some(())?;
            let step =
                digest.add(session, Cited { process: SESSION, ..row }, Kind::Tool, [tool; 2])?;
            digest.traces[session].tools.insert(id, step);
            digest.measure(session, Measure::ToolCalls, 1, row);
            Some(())
        });
    }

    fn lookups(&mut self, cells: Cells) {
        let (names, answers) = (cells.texts("name"), cells.0["answers"].as_list::<i32>());
        self.each(cells, |digest, number, session, _| {
            let (name, known) = (
                names(number)?,
                Some(&mut digest.traces[session].names).filter(|it| it.len() < LIMIT)?,
            );
            for address in answers.value(number).as_string::<i32>().iter().flatten() {
                known.entry(address.to_owned()).or_insert_with(|| name.to_owned());
            }
            Some(())
        });
    }

    fn general_path(&mut self, session: usize, path: &str) -> Name {
        let (root, rest) = general::rooted(path, self.traces[session].workspace());
        let known = self.paths.get(root).and_then(|it| it.get(rest)).copied();
        [known.unwrap_or_else(|| {
            let word = self.word(&general::path((root, rest)));
            let known = self.paths.entry(root).or_default();
            if known.len() >= PATHS_REMEMBERED {
                known.clear();
            }
            known.insert(rest.into(), word);
            word
        }); 2]
    }

    fn files(&mut self, cells: Cells) {
        let ([ops, paths, new_paths, accesses], errnos) =
            (["op", "path", "new_path", "access"].map(|it| cells.texts(it)), cells.ints("errno"));
        self.each(cells, |digest, number, session, row| {
            let (kind, measure) = match (ops(number)?, accesses(number)) {
                ("open", None) | ("chdir", _) => return None,
                ("open", Some("r")) => (Kind::Read, Measure::Reads),
                ("unlink" | "rmdir", _) => (Kind::Write, Measure::Deletions),
                _ => (Kind::Write, Measure::Writes),
            };
            errnos(number).is_none_or(|it| !MISSING.contains(&it)).then_some(())?;
            let path = digest.general_path(session, new_paths(number).or(paths(number))?);
            digest.measure(session, measure, 1, row);
            digest.add(session, row, kind, path).map(drop)
        });
    }

    /// The host's rows repeat the guest's, unless nothing watches the guest.
    fn is_own_witness(&self, session: usize, row: Cited) -> bool {
        row.process != SESSION || self.traces[session].workspace.is_none()
    }

    fn connections(&mut self, cells: Cells) {
        let [directions, domains, ips, sockets] =
            ["direction", "domain", "remote_ip", "socket_path"].map(|it| cells.texts(it));
        let [ports, own_ports, errnos] =
            ["remote_port", "local_port", "errno"].map(|it| cells.ints(it));
        self.each(cells, |digest, number, session, row| {
            let trace =
                Some(&digest.traces[session]).filter(|_| digest.is_own_witness(session, row))?;
            let peer = match (sockets(number), ips(number)) {
                (Some(_), _) if errnos(number).is_some_and(|it| MISSING.contains(&it)) => {
                    return None;
                }
                (Some(path), _) => general::path(general::rooted(path, trace.workspace())),
                _ if directions(number)? == "in" => general::peer("a caller", own_ports(number)),
                (_, ip) => general::peer(
                    domains(number).or(trace.names.get(ip?).map(String::as_str)).or(ip)?,
                    ports(number),
                ),
            };
            let peer = digest.word(&peer);
            digest.measure(session, Measure::Connections, sockets(number).is_none().into(), row);
            digest.add(session, row, Kind::Connect, [peer; 2]).map(drop)
        });
    }

    fn traffic(&mut self, cells: Cells) {
        let [sent, received] = ["bytes_out", "bytes_in"].map(|it| cells.ints(it));
        self.each(cells, |digest, number, session, row| {
            digest.is_own_witness(session, row).then_some(())?;
            digest.measure(session, Measure::BytesOut, sent(number)?, row);
            digest.measure(session, Measure::BytesIn, received(number)?, row);
            Some(())
        });
    }

    fn syscall_counts(&mut self, cells: Cells) {
        let (names, counts) = (cells.texts("name"), cells.ints("count"));
        self.each(cells, |digest, number, session, row| {
            let call = digest.word(names(number)?);
            digest.measure(session, Measure::Calls(call), counts(number)?, row);
            digest.add(session, row, Kind::Syscall, [call; 2]).map(drop)
        });
    }

    fn sequences(&mut self, cells: Cells) {
        let (names, mut triples) =
            (cells.texts("name"), foldhash::HashMap::<[u32; 3], u32>::default());
        self.each(cells, |digest, number, session, row| {
            let call = digest.word(names(number)?);
            let last = &mut digest.traces[session].processes[row.process as usize].last_calls;
            let [first, second] =
                std::mem::replace(last, [last[usize::from(last[1] != Some(call))], Some(call)]);
            let triple = [first?, second.filter(|it| *it != call)?, call];
            let word = *triples
                .entry(triple)
                .or_insert_with(|| digest.word(&triple.map(|it| digest.text(it)).join(" ")));
            digest.add(session, row, Kind::Sequence, [word; 2]).map(drop)
        });
    }
}
