//! What an agent was told, the tools that it called, and what came of each. Routine calls share a line.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use porthole_query::{Engine, Error};
use serde::Deserialize;
use serde_json::Value;

use super::family::Family;
use super::files::Usage;
use crate::words::{Section, WIDTH, brief, clock, counted, number};

const LINES: usize = 30;
const NAMED: usize = 2;

/// A prompt, an answer or a tool call.
#[derive(Deserialize)]
struct Step {
    seq: i64,
    ts: i64,
    /// `Prompt`, `Answer` or a tool's name.
    name: String,
    text: Option<String>,
    call_id: Option<String>,
    is_claimed: bool,
    is_error: bool,
}

#[derive(Deserialize)]
struct Outcome {
    call_id: Option<String>,
    process_id: Option<String>,
    text: String,
}

/// By the call.
#[derive(Default)]
struct Effects {
    processes: usize,
    peers: BTreeSet<String>,
    findings: BTreeSet<String>,
}

const STEPS: &str = "
    select min(seq) as seq, cast(min(ts) as bigint) as ts, min(tool) as name, min(case event when 'call' then left(text, 2000) end) as text,
        call_id, bool_and(witness = 'agent') as is_claimed, bool_or(is_error) as is_error
    from calls group by call_id
    union all
    select seq, cast(ts as bigint), 'Prompt', left(text, 2000), null, witness = 'agent', false from messages where role = 'user'
    union all
    (select seq, cast(ts as bigint), 'Answer', left(text, 2000), null, witness = 'agent', false from messages
    where role = 'assistant' and text != '' order by seq desc limit 1)
    order by ts, seq";
const PEERS: &str = "
    select distinct call_id, null as process_id,
        concat(coalesce(domain, remote_ip), ':' || remote_port, case verdict when 'denied' then ' (denied)' end) as text
    from connections where call_id is not null and direction = 'out' and remote_ip is not null and remote_port != 53";
const FINDINGS: &str = "select distinct null as call_id, process_id, concat(upper(severity), ' ', rule) as text from findings where status = 'active'";

pub fn steps(engine: &Engine, family: &Family, usage: &Usage) -> Result<Section, Error> {
    let (steps, mut effects) = (engine.rows::<Step>(STEPS)?, HashMap::<String, Effects>::new());
    if steps.iter().any(|step| step.call_id.is_some()) {
        for id in family.processes.iter().filter_map(|it| it.call_id.clone()) {
            effects.entry(id).or_default().processes += 1;
        }
        for Outcome { call_id, text, .. } in engine.rows(PEERS)? {
            effects.entry(call_id.unwrap_or_default()).or_default().peers.insert(text);
        }
        for Outcome { process_id, text, .. } in engine.rows(FINDINGS)? {
            let process =
                process_id.and_then(|id| family.by_id.get(&id)).map(|&it| &family.processes[it]);
            effects
                .entry(process.and_then(|it| it.call_id.clone()).unwrap_or_default())
                .or_default()
                .findings
                .insert(text);
        }
    }
    let story = Turns { effects, usage };
    // Steps of less than this weight share a line with their like. At the last, only findings keep theirs.
    let fold =
        |least| Vec::from_iter(steps.chunk_by(|a, b| story.weight(a).max(story.weight(b)) < least));
    let groups = (0..4).map(fold).find(|groups| groups.len() <= LINES).unwrap_or_else(|| fold(4));
    let lines = groups.iter().take(LINES).map(|group| story.line(group)).collect();
    Ok(Section::of("Prompts and tool calls", lines, groups.len(), "tool_calls"))
}

struct Turns<'a> {
    effects: HashMap<String, Effects>,
    usage: &'a Usage,
}

impl Turns<'_> {
    fn weight(&self, step: &Step) -> u8 {
        let Some(id) = &step.call_id else { return 3 };
        match self.effects.get(id) {
            Some(effects) if !effects.findings.is_empty() => 4,
            Some(effects) if !effects.peers.is_empty() => 2,
            _ => self.usage.changed_by_call.contains_key(id).into(),
        }
    }

    fn line(&self, group: &[Step]) -> String {
        let (first, ids) =
            (&group[0], Vec::from_iter(group.iter().filter_map(|it| it.call_id.as_deref())));
        let what = match group {
            [Step { name, text, call_id, is_claimed, is_error, .. }] => {
                let text = text.as_deref().map_or("(its text is not kept)".into(), gist);
                let marks = [(*is_claimed, " (claimed)"), (*is_error, " (failed)")];
                let marks = String::from_iter(marks.iter().filter(|it| it.0).map(|it| it.1));
                format!(
                    "{}{}: {text}{marks}",
                    if call_id.is_some() { "  " } else { "" },
                    brief(name, 64)
                )
            }
            _ => {
                let mut counts = BTreeMap::<&str, usize>::new();
                group.iter().for_each(|step| *counts.entry(&step.name).or_default() += 1);
                let counts =
                    counts.iter().map(|(name, count)| format!("{} {name}", number(*count)));
                format!(
                    "  {} steps ({})",
                    number(group.len()),
                    brief(&Vec::from_iter(counts).join(", "), WIDTH / 2)
                )
            }
        };
        let effects = || ids.iter().filter_map(|id| self.effects.get(*id));
        let changed = ids.iter().filter_map(|id| self.usage.changed_by_call.get(*id)).flatten();
        let (processes, read) =
            (effects().map(|it| it.processes).sum(), self.usage.read_by_calls(&ids));
        let outcome = [
            (processes > 0).then(|| counted(processes, "process", "processes")),
            (read > 0).then(|| format!("{} read", counted(read, "file", "files"))),
            some("changed ", changed.filter(|path| self.usage.outcome(path).is_some())),
            some("reached ", effects().flat_map(|it| &it.peers)),
            some("", effects().flat_map(|it| &it.findings)),
        ];
        let outcome = Vec::from_iter(outcome.into_iter().flatten()).join(", ");
        format!(
            "{} #{:<5} {what}{}{outcome}",
            clock(first.ts),
            first.seq,
            if outcome.is_empty() { "" } else { "  -> " }
        )
    }
}

fn some<'a>(verb: &str, names: impl Iterator<Item = &'a String>) -> Option<String> {
    let names = BTreeSet::from_iter(names);
    let named =
        Vec::from_iter(names.iter().take(NAMED).map(|name| brief(name, WIDTH / 2))).join(" and ");
    let more = if names.len() > NAMED {
        format!(" (+{})", number(names.len() - NAMED))
    } else {
        String::new()
    };
    (!names.is_empty()).then(|| format!("{verb}{named}{more}"))
}

/// A tool's only argument stands without its name.
fn gist(text: &str) -> String {
    match serde_json::from_str(text) {
        Ok(Value::Object(arguments)) if arguments.len() == 1 => {
            brief(arguments.values().next().and_then(Value::as_str).unwrap_or(text), WIDTH)
        }
        _ => brief(text, WIDTH),
    }
}
