//! What a session did, as steps that another session's can be set against.
//!
//! Processes that run side by side take turns in any order, so steps are matched by what they are
//! and how often they came, and not by their place.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use serde::Deserialize;

use super::Loaded;
use super::files::{Changed, essence};
use crate::Result;
use crate::terminal::What;
use crate::words::{WIDTH, base_name, brief, number};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Kind {
    Ran,
    Failed,
    Reached,
    Called,
    Wrote,
    Printed,
    Ended,
}

impl Kind {
    pub fn word(self) -> &'static str {
        ["ran", "failed:", "reached", "called", "wrote", "printed", "ended with"][self as usize]
    }
}

pub struct Step {
    pub ts: i64,
    pub seq: i64,
    pub kind: Kind,
    pub text: String,
    /// What else must match.
    detail: String,
}

#[derive(Deserialize)]
struct Row {
    ts: i64,
    seq: i64,
    text: Option<String>,
}

/// One stream's text, and the number of lines that had ended when each of its rows did.
#[derive(Default)]
struct Output {
    text: String,
    rows: Vec<(usize, i64, i64)>,
}

pub struct Conduct {
    steps: Vec<Step>,
    /// The names that it made as `mkstemp` and `mkdtemp` do.
    temporary: HashSet<String>,
    outputs: [Output; 3],
}

const STREAMS: [&str; 3] = ["stdout", "stderr", "tty"];
const QUERIES: [(Kind, &str); 4] = [
    (Kind::Ran, "select ts, seq, cmdline as text from execs where errno = 0"),
    (
        Kind::Failed,
        "select ended.ts, ended.seq, concat(cmdline, coalesce(' [signal ' || signal, ' [exit ' || exit_code), ']') as text
        from (select * from lifecycle where event = 'process_end' and (signal is not null or exit_code != 0)) as ended
        join (select process_id, last_value(cmdline order by seq) as cmdline from execs where errno = 0 group by process_id) using (process_id)",
    ),
    (
        Kind::Reached,
        "select min(ts) as ts, min(seq) as seq, text from (
            select ts, seq, concat_ws(' ', case direction when 'in' then 'from' end, protocol, coalesce(domain, remote_ip, socket_path),
                -- The kernel hands out the high ports of loopback at random.
                case when direction = 'out' and not (remote_ip in ('127.0.0.1', '::1') and remote_port >= 32768) then 'port ' || remote_port end,
                nullif(verdict, 'allowed'), 'errno ' || nullif(errno, 0)) as text
            from flows where coalesce(socket_path, '') != '/var/run/nscd/socket'
        ) group by text",
    ),
    (Kind::Called, "select ts, seq, concat_ws(' ', tool, arguments) as text from tool_calls"),
];
/// `O_EXCL`, or a folder for its owner alone.
const TEMPORARY: &str = "select ts, seq, path as text from files where errno = 0 and ((op = 'open' and created and flags & 128 != 0) or (op = 'mkdir' and mode = 448))";

/// The number of the first line that differs, and its text on each side that has it.
pub fn first_difference(texts: [&str; 2]) -> Option<(usize, [Option<&str>; 2])> {
    let [mut a, mut b] = texts.map(|text| text.split_inclusive('\n'));
    let pairs = std::iter::repeat_with(|| [a.next(), b.next()]).take_while(|it| *it != [None; 2]);
    (1..).zip(pairs).find(|(_, [a, b])| a != b)
}

impl Conduct {
    /// Of the files, it has only those that end up `changed`.
    pub(super) fn read(loaded: &Loaded, changed: &[Changed]) -> Result<Self> {
        let (Loaded { since, until, tape, files, .. }, session) = (loaded, loaded.side.session);
        let rows = |sql: &str| {
            session.engine.rows::<Row>(&format!(
                "select cast(ts as bigint) as ts, seq, text from ({sql}) where cast(ts as bigint) between {} and {until}",
                since.max(&(i64::MIN + 1))
            ))
        };
        let root = files.as_ref().map(|it| it.root.as_str()).filter(|root| root.len() > 1);
        let general = |text: &str| {
            root.map_or(text.into(), |root| text.replace(root, "/workspace"))
                .replace(session.id.as_str(), "SESSION")
        };
        let mut steps = Vec::new();
        for (kind, sql) in QUERIES {
            let step = |Row { ts, seq, text }| Step {
                ts,
                seq,
                kind,
                text: general(&text.unwrap_or_default()),
                detail: String::new(),
            };
            steps.extend(rows(sql)?.into_iter().map(step));
        }
        if let Some(files) = files.as_ref().filter(|_| !changed.is_empty()) {
            let paths = HashSet::<&str>::from_iter(changed.iter().map(|it| it.path));
            for it in session
                .changes(&files.root, *until)?
                .into_iter()
                .filter(|it| it.ts >= *since && paths.contains(&*it.path))
            {
                let detail = it.entry().as_ref().map(essence).unwrap_or_default();
                let text =
                    if detail.is_empty() { format!("{} (removed)", it.path) } else { it.path };
                steps.push(Step { ts: it.ts, seq: it.seq, kind: Kind::Wrote, text, detail });
            }
        }
        if let Some(ts) = session.ended_at.filter(|end| end <= until) {
            let seq =
                session.engine.snapshot().session(session.id.as_str())?.map_or(0, |it| it.last_seq);
            let text =
                session.exit_code.map_or("no exit code".into(), |code| format!("exit {code}"));
            steps.push(Step { ts, seq, kind: Kind::Ended, text, detail: String::new() });
        }
        let mut outputs = <[Output; 3]>::default();
        for piece in tape.pieces.iter().filter(|it| (*since..=*until).contains(&it.ts)) {
            if let What::Shown(stream, range) = &piece.what {
                let output = &mut outputs[STREAMS.iter().position(|it| it == stream).unwrap_or(0)];
                let lines = output.rows.last().map_or(0, |it| it.0)
                    + tape.stored(range).matches('\n').count();
                output.rows.push((lines, piece.ts, piece.seq));
                output.text += &general(tape.stored(range));
            }
        }
        let temporary = rows(TEMPORARY)?
            .into_iter()
            .filter_map(|it| Some(base_name(&it.text?).to_owned()))
            .collect();
        Ok(Self { steps, temporary, outputs })
    }

    /// Each side's steps that the other lacks, in order.
    pub fn apart(mut both: [Self; 2]) -> [Vec<Step>; 2] {
        let random = HashSet::<String>::from_iter(
            both[0].temporary.symmetric_difference(&both[1].temporary).cloned(),
        );
        let is_in_name = |it: char| it.is_alphanumeric() || "._-".contains(it);
        let general = |text: &str| -> String {
            let words = text.split_inclusive(|it| !is_in_name(it)).map(|word| {
                let name = word.trim_end_matches(|it| !is_in_name(it));
                if random.contains(name) {
                    word.replacen(name, "(temporary)", 1).into()
                } else {
                    Cow::Borrowed(word)
                }
            });
            words.collect()
        };
        for side in both.iter_mut().filter(|_| !random.is_empty()) {
            side.steps
                .iter_mut()
                .filter(|it| it.kind != Kind::Wrote)
                .for_each(|it| it.text = general(&it.text));
            side.outputs.iter_mut().for_each(|it| it.text = general(&it.text));
        }
        let mut printed = [Vec::new(), Vec::new()];
        for (index, stream) in STREAMS.into_iter().enumerate() {
            let outputs = both.each_ref().map(|it| &it.outputs[index]);
            let Some((line, sides)) = first_difference(outputs.map(|it| it.text.as_str())) else {
                continue;
            };
            for ((side, output), steps) in sides.into_iter().zip(outputs).zip(&mut printed) {
                steps.extend(side.map(|text| {
                    let (_, ts, seq) = output.rows
                        [output.rows.partition_point(|it| it.0 < line).min(output.rows.len() - 1)];
                    Step {
                        ts,
                        seq,
                        kind: Kind::Printed,
                        text: format!("{stream}, line {line}: {text}"),
                        detail: String::new(),
                    }
                }));
            }
        }
        let key = |step: &Step| (step.kind, step.text.clone(), step.detail.clone());
        let mut counts = both.each_ref().map(|it| {
            let mut counts = HashMap::<_, usize>::new();
            it.steps.iter().for_each(|step| *counts.entry(key(step)).or_default() += 1);
            counts
        });
        counts.reverse();
        let mut sides = both.into_iter().zip(counts).zip(printed).map(
            |((Self { mut steps, .. }, mut others), printed)| {
                steps.sort_by_key(|it| (it.ts, it.seq));
                steps.retain(|step| {
                    others
                        .get_mut(&key(step))
                        .filter(|left| **left > 0)
                        .map(|left| *left -= 1)
                        .is_none()
                });
                steps.extend(printed);
                steps.sort_by_key(|it| (it.ts, it.seq));
                steps
            },
        );
        [(); 2].map(|()| sides.next().unwrap_or_default())
    }
}

/// A step that came more than once has one line.
pub fn lines<'a>(steps: impl Iterator<Item = (char, &'a Step)>) -> Vec<String> {
    let (mut order, mut counts) = (Vec::new(), HashMap::<_, usize>::new());
    for key in steps.map(|(sign, step)| (sign, step.text.as_str())) {
        *counts.entry(key).or_insert_with(|| {
            order.push(key);
            0
        }) += 1;
    }
    let line = |key: &(char, &str)| {
        let times = if counts[key] > 1 {
            format!(" ({} times)", number(counts[key]))
        } else {
            String::new()
        };
        format!("{} {}{times}", key.0, brief(key.1, WIDTH))
    };
    order.iter().map(line).collect()
}
