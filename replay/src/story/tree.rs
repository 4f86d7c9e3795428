//! The programs that ran, as a tree that is folded to fit.

use foldhash::HashMap;
use porthole_schema::text::shorten;

use super::family::{Family, Process};
use super::files::Usage;
use crate::words::{Section, WIDTH, counted, number};

const LINES: usize = 40;
const FEWEST_LINES: usize = 16;
/// From this many runs of one program under one parent, they may share a line.
const CROWD: usize = 4;

/// A process that ran a program. One that only forked is left out, and its children move up.
struct Node<'a> {
    process: &'a Process,
    /// Those that only forked from it.
    forks: Vec<&'a Process>,
    children: Vec<usize>,
}

struct Line {
    depth: usize,
    /// It stands for these, and if it `is_folded`, for all that they started.
    nodes: Vec<usize>,
    is_folded: bool,
}

/// It leaves room for the `taken` lines of the tool calls.
pub fn programs(family: &Family, usage: &Usage, taken: usize) -> Section {
    let ((nodes, roots), room) = (grow(family), LINES.saturating_sub(taken).max(FEWEST_LINES));
    let draw = |depth, crowd| {
        let mut lines = Vec::new();
        draw(&nodes, &roots, 0, (depth, crowd), &mut lines);
        lines
    };
    let whole = (nodes.len() <= room).then_some((room, usize::MAX));
    let attempts = whole.into_iter().chain((1..=6).rev().map(|depth| (depth, CROWD)));
    let lines = attempts
        .map(|(depth, crowd)| draw(depth, crowd))
        .find(|lines| lines.len() <= room)
        .unwrap_or_else(|| draw(1, 2));
    let shown = lines.iter().take(room).map(|line| line.text(&nodes, usage)).collect();
    let mut section = Section::of("Programs", shown, lines.len(), "execs");
    section.heading += &format!(" ({})", counted(family.processes.len(), "process", "processes"));
    section
}

fn grow(family: &Family) -> (Vec<Node<'_>>, Vec<usize>) {
    let (mut nodes, mut roots) = (Vec::<Node>::new(), Vec::new());
    let mut stands_for = Vec::<Option<usize>>::new();
    for process in &family.processes {
        let parent = process.parent.and_then(|parent| stands_for[parent]);
        if process.first.is_some() {
            let index = nodes.len();
            parent.map_or(&mut roots, |parent| &mut nodes[parent].children).push(index);
            nodes.push(Node { process, forks: Vec::new(), children: Vec::new() });
            stands_for.push(Some(index));
        } else {
            parent.into_iter().for_each(|parent| nodes[parent].forks.push(process));
            stands_for.push(parent);
        }
    }
    (nodes, roots)
}

fn draw(
    nodes: &[Node],
    siblings: &[usize],
    depth: usize,
    limits: (usize, usize),
    lines: &mut Vec<Line>,
) {
    let (deepest, crowd) = limits;
    let mut runs = HashMap::<Option<&str>, Vec<usize>>::default();
    for &index in siblings {
        runs.entry(nodes[index].process.exe.as_deref()).or_default().push(index);
    }
    for &index in siblings {
        let Node { process, children, .. } = &nodes[index];
        match runs.get(&process.exe.as_deref()).map(Vec::len) {
            None => {}
            Some(count) if count >= crowd => {
                lines.extend(runs.remove(&process.exe.as_deref()).map(|nodes| Line {
                    depth,
                    nodes,
                    is_folded: true,
                }));
            }
            Some(_) => {
                let is_folded = depth == deepest && !children.is_empty();
                lines.push(Line { depth, nodes: vec![index], is_folded });
                if !is_folded {
                    draw(nodes, children, depth + 1, limits, lines);
                }
            }
        }
    }
}

impl Line {
    fn text(&self, nodes: &[Node], usage: &Usage) -> String {
        let (indent, first) = ("  ".repeat(self.depth), nodes[self.nodes[0]].process);
        let what = match self.nodes.len() {
            1 => command(first),
            runs => format!(
                "{} runs of {}",
                number(runs),
                shorten(first.exe.as_deref().unwrap_or("?"), WIDTH)
            ),
        };
        if !self.is_folded {
            return format!("{indent}{what}");
        }
        let (mut waiting, mut ids) = (self.nodes.clone(), Vec::new());
        while let Some(index) = waiting.pop() {
            let Node { process, forks, children } = &nodes[index];
            ids.extend(forks.iter().chain([process]).map(|it| it.id.as_str()));
            waiting.extend(children);
        }
        let (processes, read) =
            (counted(ids.len(), "process", "processes"), usage.read_by_processes(&ids));
        format!("{indent}{what}: {processes}, {} read", counted(read, "file", "files"))
    }
}

fn command(process: &Process) -> String {
    let commands = match (&process.first, &process.last) {
        (Some((_, first)), Some((_, last))) => {
            format!("{}  => {}", shorten(first, WIDTH / 2), shorten(last, WIDTH))
        }
        (only, _) => only.as_ref().map(|it| shorten(&it.1, WIDTH).into_owned()).unwrap_or_default(),
    };
    match (process.exit_code, process.signal) {
        (_, Some(signal)) => format!("{commands}  [signal {signal}]"),
        (Some(code @ 1..), _) => format!("{commands}  [exit {code}]"),
        _ => commands,
    }
}
