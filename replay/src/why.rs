//! Walks back from a row to its causes: through parents, files, pipes, peers, tool calls and prompts.

use std::collections::HashSet;

use porthole_query::literal;
use porthole_schema::Evidence;
use porthole_schema::text::printable;
use serde::Deserialize;

use crate::words::{WIDTH, brief, clock};
use crate::{Event, Recorded, Result};

/// Each takes a few queries.
const PROCESSES_LIMIT: usize = 40;
/// Of one kind, for one process.
const CAUSES_LIMIT: usize = 4;
/// The host dates a version by a call's start, and the guest its row by that call's return.
const RETURN_NS: i64 = 20_000_000;
const RENAMES_LIMIT: usize = 8;
const TAKEN: &str = "it had taken the output of";
const STARTED: &str = "started by";
const DEEPEST_INDENT: usize = 16;

/// A row that may be a cause.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Row {
    seq: i64,
    ts: i64,
    text: Option<String>,
    process_id: Option<String>,
    parent_id: Option<String>,
    call_id: Option<String>,
    /// A program, or the name that a file had before.
    path: Option<String>,
    script: Option<String>,
    stdin_kind: Option<String>,
    stdin_inode: Option<u64>,
    stdout_inode: Option<u64>,
    evidence: Option<Vec<Evidence>>,
}

/// A step of the walk. The first is the row that was asked about.
pub struct Cause {
    /// The step that this one explains.
    pub effect: Option<usize>,
    /// How, as in `started by`.
    pub words: String,
    /// It may hold anything that a workload chose.
    pub text: String,
    pub seq: i64,
    pub ts: i64,
    depth: usize,
    line: String,
}

struct Walk<'a> {
    session: &'a Recorded,
    causes: Vec<Cause>,
    /// Processes and calls.
    told: HashSet<String>,
}

impl Recorded {
    /// It is safe to print.
    pub fn why(&self, seq: i64) -> Result<String> {
        let causes = self.causes(seq)?;
        let line = |it: &Cause| {
            format!("{}{}\n", "  ".repeat(it.depth.min(DEEPEST_INDENT)), printable(&it.line))
        };
        let none = if causes.len() == 1 { "  no process is known to have caused it\n" } else { "" };
        Ok(String::from_iter(causes.iter().map(line)) + none)
    }

    /// Each comes after its effect.
    pub fn causes(&self, seq: i64) -> Result<Vec<Cause>> {
        let event = self.event(seq)?;
        let mut walk = Walk { session: self, causes: Vec::new(), told: HashSet::new() };
        walk.cite(0, "", &event);
        let mut starts = vec![event.clone()];
        if event.kind == "findings" {
            let evidence = walk.rows("evidence", &format!("findings where seq = {seq}"))?;
            let own = evidence
                .into_iter()
                .filter_map(|it| it.evidence)
                .flatten()
                .filter(|it| it.session_id == self.id.as_str());
            starts = self.events(&Vec::from_iter(own.map(|it| it.seq)))?;
            starts.reverse();
        }
        for start in starts.iter().take(CAUSES_LIMIT) {
            let depth = 1 + usize::from(start.seq != seq);
            if start.seq != seq {
                walk.cite(1, "rests on", start);
            }
            walk.event(&start.kind, start.seq, start.process_id.clone(), start.ts, depth)?;
        }
        Ok(walk.causes)
    }
}

fn at_or_before(ts: i64) -> String {
    format!("cast(ts as bigint) <= {ts}")
}

impl Walk<'_> {
    fn rows(&self, columns: &str, from: &str) -> Result<Vec<Row>> {
        Ok(self
            .session
            .engine
            .rows(&format!("select seq, cast(ts as bigint) as ts, {columns} from {from}"))?)
    }

    fn add(
        &mut self,
        depth: usize,
        words: &str,
        text: String,
        (seq, ts): (i64, i64),
        line: String,
    ) {
        // A parent is told at its child's depth.
        let deepest = depth + usize::from(words.starts_with(STARTED));
        let effect = self.causes.iter().rposition(|it| it.depth < deepest);
        self.causes.push(Cause { effect, words: words.to_owned(), text, seq, ts, depth, line });
    }

    fn cite(&mut self, depth: usize, words: &str, event: &Event) {
        let text = brief(event.summary.as_deref().unwrap_or_default(), WIDTH);
        let line = format!("{words} {}", event.line()).trim_start().to_owned();
        self.add(depth, words, text, (event.seq, event.ts), line);
    }

    fn say(&mut self, depth: usize, words: &str, row: &Row) {
        let text = brief(row.text.as_deref().unwrap_or_default(), WIDTH);
        let line = format!("{words} {text}  ({} #{})", clock(row.ts), row.seq);
        self.add(depth, words, text, (row.seq, row.ts), line);
    }

    fn event(
        &mut self,
        table: &str,
        seq: i64,
        process: Option<String>,
        ts: i64,
        depth: usize,
    ) -> Result<()> {
        let own = |columns| {
            Ok::<_, crate::Error>(
                self.rows(columns, &format!("{table} where seq = {seq}"))?
                    .pop()
                    .unwrap_or_default(),
            )
        };
        match (table, process) {
            ("calls", _) => self.call(&own("call_id")?.call_id.unwrap_or_default(), depth),
            ("files" | "connections", Some(process)) => {
                let call = own("call_id")?.call_id;
                self.process(&process, ts, "by", depth)?;
                call.map_or(Ok(()), |call| self.call(&call, depth))
            }
            (_, Some(process)) => self.process(&process, ts, "by", depth),
            ("versions", None) => self.writer(
                &own("path")?.path.unwrap_or_default(),
                None,
                ts.saturating_add(RETURN_NS),
                depth,
            ),
            ("io", None)
                if own("flow_id as text")?.text.is_none()
                    && own("direction as text")?.text.as_deref() == Some("out") =>
            {
                // The host passes output on, and cannot see who wrote it.
                let from = format!(
                    "execs where errno = 0 and {} and (stdout_kind = 'tty' or stdout_inode in (select stdout_inode from execs where parent_id is null))
                    order by seq desc limit 1",
                    at_or_before(ts)
                );
                let last = self.rows("process_id", &from)?.pop().and_then(|it| it.process_id);
                last.map_or(Ok(()), |it| {
                    self.process(
                        &it,
                        ts,
                        "perhaps by the last program that was given this output,",
                        depth,
                    )
                })
            }
            ("connections" | "dns" | "traffic" | "io" | "sightings", None) => {
                let flow = literal(&own("flow_id as text")?.text.unwrap_or_default());
                let dialled = self.rows("process_id", &format!("connections where flow_id = {flow} and process_id is not null order by seq limit 1"))?;
                dialled.iter().try_for_each(|it| {
                    self.process(
                        it.process_id.as_deref().unwrap_or_default(),
                        it.ts.max(ts),
                        "by",
                        depth,
                    )
                })
            }
            _ => Ok(()),
        }
    }

    /// What it was given by `ts`, and then its parent's causes, and so on.
    fn process(&mut self, id: &str, ts: i64, words: &str, depth: usize) -> Result<()> {
        let (mut next, mut words) = (Some((id.to_owned(), ts)), words);
        while let Some((id, ts)) = next {
            let (own, by_then) = (format!("process_id = {}", literal(&id)), at_or_before(ts));
            let born = self
                .rows(
                    "parent_id, call_id, 'a fork of ' || coalesce(exe, 'its parent') as text",
                    &format!("lifecycle where event = 'process_start' and {own}"),
                )?
                .pop();
            let columns = "cmdline as text, parent_id, call_id, exe as path, script, stdin_kind, stdin_inode, stdout_inode";
            let execs = self.rows(columns, &format!("execs where errno = 0 and {own} and {by_then} order by seq desc limit {CAUSES_LIMIT}"))?;
            let Some(last) = execs.first().or(born.as_ref()) else { break };
            if self.told.contains(&id) || self.told.len() >= PROCESSES_LIMIT {
                let reason = if self.told.contains(&id) {
                    "(see above)"
                } else {
                    "(`--why` that row goes on)"
                };
                self.say(depth, &format!("{words} {reason}"), last);
                break;
            }
            self.told.insert(id.clone());
            self.say(depth, words, last);
            execs.iter().skip(1).for_each(|exec| self.say(depth + 1, "which before was", exec));
            self.pipes(&id, last, ts, depth + 1)?;
            self.files(&id, &execs, ts, depth + 1)?;
            self.peers(&own, ts, depth + 1)?;
            let inherited = |parent: &str| {
                self.rows(
                    "call_id",
                    &format!(
                        "execs where process_id = {} and call_id = {} limit 1",
                        literal(parent),
                        literal(last.call_id.as_deref().unwrap_or_default())
                    ),
                )
            };
            if let Some(call) = &last.call_id
                && inherited(last.parent_id.as_deref().unwrap_or_default())?.is_empty()
            {
                self.call(call, depth + 1)?;
            }
            if words == TAKEN {
                break;
            }
            (next, words) = (
                last.parent_id.clone().map(|parent| (parent, born.as_ref().unwrap_or(last).ts)),
                STARTED,
            );
        }
        Ok(())
    }

    fn pipes(&mut self, id: &str, exec: &Row, ts: i64, depth: usize) -> Result<()> {
        let mut writers = Vec::new();
        if let (Some("pipe"), Some(pipe)) = (exec.stdin_kind.as_deref(), exec.stdin_inode) {
            // A pipe that it only inherited is told of where it was first given.
            let parent = literal(exec.parent_id.as_deref().unwrap_or_default());
            let is_inherited = !self.rows("process_id", &format!("execs where process_id = {parent} and stdin_inode = {pipe} and stdin_kind = 'pipe' limit 1"))?.is_empty();
            let from = format!(
                "execs where errno = 0 and stdout_kind = 'pipe' and stdout_inode = {pipe} and process_id != {} order by seq limit {CAUSES_LIMIT}",
                literal(id)
            );
            if !is_inherited {
                writers = Vec::from_iter(
                    self.rows("process_id", &from)?
                        .into_iter()
                        .map(|it| ("its input was piped from", it)),
                );
            }
        }
        // A child's output that goes neither to another program nor where its own does is read by it.
        let children = format!(
            "execs where errno = 0 and parent_id = {} and stdout_kind = 'pipe' and stdout_inode != {} and {}
            and stdout_inode not in (select stdin_inode from execs where stdin_kind = 'pipe' and stdin_inode is not null)
            order by seq desc limit 2",
            literal(id),
            exec.stdout_inode.unwrap_or(0),
            at_or_before(ts)
        );
        if exec.stdout_inode.is_some() || exec.stdin_kind.is_some() {
            writers.extend(self.rows("process_id", &children)?.into_iter().map(|it| (TAKEN, it)));
        }
        writers.into_iter().try_for_each(|(words, it)| {
            self.process(&it.process_id.unwrap_or_default(), ts.max(it.ts), words, depth)
        })
    }

    /// Those that it ran or read, and that the session itself had written.
    fn files(&mut self, id: &str, execs: &[Row], ts: i64, depth: usize) -> Result<()> {
        let (own, by_then) = (literal(id), at_or_before(ts));
        let ran =
            execs.iter().flat_map(|it| [&it.path, &it.script]).flatten().map(|path| literal(path));
        let ran = Vec::from_iter(ran.chain([literal("")])).join(", ");
        let given = execs
            .iter()
            .filter(|it| it.stdin_kind.as_deref() == Some("file"))
            .find_map(|it| it.stdin_inode)
            .unwrap_or(0);
        // An interpreter opens its script only after its exec.
        let words =
            execs.iter().take(1).flat_map(|it| it.text.as_deref().unwrap_or_default().split(' '));
        let named = Vec::from_iter(words.take(16).chain([""]).map(literal)).join(", ");
        let began = execs.first().map_or(ts, |it| it.ts);
        // Each comes with the time at which it was opened, or run.
        let written = format!(
            "(select max(seq) as seq, max(taken_at) as ts, text from (
                select seq, written_at, text, least({ts}, coalesce(opened_at, {began})) as taken_at from (
                    select seq, cast(ts as bigint) as written_at, inode, coalesce(new_path, path) as text from files
                    where errno = 0 and (new_path is not null or access in ('w', 'rw')) and process_id != {own} and {by_then}
                ) as written left join (
                    select path as opened, cast(max(ts) as bigint) as opened_at from files
                    where process_id = {own} and errno = 0 and access in ('r', 'rw') and not created and ({by_then} or requested_path in ({named}))
                    group by path
                ) on opened = text
                where not starts_with(text, '/dev/') and (opened is not null or text in ({ran}) or inode = {given})
            ) where written_at <= taken_at group by text) order by seq desc limit {CAUSES_LIMIT}"
        );
        for file in self.rows("text", &written)? {
            let path = file.text.clone().unwrap_or_default();
            let was_run = execs.iter().any(|it| [&it.path, &it.script].contains(&&file.text));
            let (words, text) = (if was_run { "it ran" } else { "it read" }, brief(&path, WIDTH));
            let line = format!("{words} {text}");
            self.add(depth, words, text, (file.seq, file.ts), line);
            self.writer(&path, Some(id), file.ts, depth + 1)?;
        }
        Ok(())
    }

    /// The last to write a file by `ts`, under this name or an earlier one.
    fn writer(&mut self, path: &str, but: Option<&str>, ts: i64, depth: usize) -> Result<()> {
        let (mut path, mut before, others) =
            (literal(path), i64::MAX, literal(but.unwrap_or_default()));
        // For a row of `versions`, whatever changed the path is its cause.
        let others_too = if but.is_some() {
            "'truncate'"
        } else {
            "'truncate', 'mkdir', 'symlink', 'mknod', 'chmod', 'utime', 'unlink', 'rmdir', 'rename'"
        };
        for _ in 0..RENAMES_LIMIT {
            let from = format!(
                "files where errno = 0 and (new_path = {path} or (path = {path} and (access in ('w', 'rw') or op in ({others_too}))))
                and {} and seq < {before} and process_id != {others} order by seq desc limit 1",
                at_or_before(ts)
            );
            let columns = "process_id, call_id, inode as stdout_inode, case when new_path is not null then path end as text";
            let Some(write) = self.rows(columns, &from)?.pop() else { break };
            if let Some(earlier) = &write.text {
                self.say(depth, "which was renamed or linked from", &write);
                (path, before) = (literal(earlier), write.seq);
                continue;
            }
            // A shell opens the file, and the program that it starts writes to it.
            let (inode, opener) =
                (write.stdout_inode.unwrap_or(0), write.process_id.clone().unwrap_or_default());
            let redirected = format!(
                "execs where errno = 0 and stdout_kind = 'file' and stdout_inode = {inode} and seq > {} and {} order by seq limit 1",
                write.seq,
                at_or_before(ts)
            );
            let writer = self.rows("process_id", &redirected)?.pop().and_then(|it| it.process_id);
            self.process(&writer.unwrap_or(opener), ts, "written by", depth)?;
            return write.call_id.map_or(Ok(()), |call| self.call(&call, depth));
        }
        Ok(())
    }

    fn peers(&mut self, own: &str, ts: i64, depth: usize) -> Result<()> {
        let from = format!(
            "(select min(seq) as seq, min(ts) as ts, concat(coalesce(domain, remote_ip), case direction when 'out' then ':' || remote_port end) as text
            from connections where {own} and errno = 0 and remote_ip is not null and remote_port != 53 and cast(ts as bigint) < {ts} group by 3)
            order by seq desc limit 2"
        );
        self.rows("text", &from)?.iter().for_each(|peer| self.say(depth, "it had talked to", peer));
        Ok(())
    }

    fn call(&mut self, id: &str, depth: usize) -> Result<()> {
        let from = format!(
            "calls where event = 'call' and call_id = {} order by seq limit 1",
            literal(id)
        );
        let call = self.rows("concat_ws(' ', tool, left(text, 1000)) as text", &from)?.pop();
        let Some(call) = call.filter(|_| self.told.insert(format!("call {id}"))) else {
            return Ok(());
        };
        self.say(depth, "for the tool call", &call);
        let earlier = [
            (
                "which followed the result of",
                "concat_ws(' ', tool || ':', left(text, 1000)) as text",
                "calls where event = 'result'",
            ),
            ("after the prompt", "left(text, 1000) as text", "messages where role = 'user'"),
        ];
        for (words, columns, from) in earlier {
            let last = self.rows(
                columns,
                &format!("{from} and {} order by seq desc limit 1", at_or_before(call.ts)),
            )?;
            last.iter().for_each(|row| self.say(depth + 1, words, row));
        }
        Ok(())
    }
}
