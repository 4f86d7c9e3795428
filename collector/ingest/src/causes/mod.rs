//! Which tool call caused a process, a file operation or a connection. `docs/content.md` has the rules.

mod claims;

use std::collections::VecDeque;
use std::sync::Arc;

use porthole_abi::recent::Recent;
use serde_json::Value;

pub use claims::Hints;

const OPEN_LIMIT: usize = 64;
const STRINGS_LIMIT: usize = 16;
const COMPARED_BYTES: usize = 16 << 10;
/// A shorter text is part of too many others.
const SHORTEST_PART: usize = 4;
const COMMAND_KEYS: [&str; 8] =
    ["args", "argv", "cmd", "code", "command", "commands", "input", "script"];

#[derive(Clone)]
pub struct Link {
    pub call_id: Arc<str>,
    pub how: &'static str,
    pub claim: Option<&'static str>,
    /// Whether it rests on more than the time.
    is_firm: bool,
}

pub struct Work<'a> {
    pub tool: &'a str,
    pub arguments: &'a Value,
    pub hints: Hints,
    /// The agent's process, or 0.
    pub runner: u64,
    /// An MCP server's process or else 0, and the flow that reaches it.
    pub server: Option<(u64, Option<u64>)>,
}

#[derive(Default)]
struct Open {
    id: Arc<str>,
    /// These two are [`bare`].
    commands: Vec<String>,
    others: Vec<String>,
    claim: Option<&'static str>,
    runner: u64,
    server: Option<(u64, Option<u64>)>,
    has_process: bool,
}

pub struct Causes {
    open: VecDeque<Open>,
    /// By process.
    links: Recent<u64, Link>,
    /// The process that accepted each flow, where both ends are the workload's.
    pub served_by: Recent<u64, u64>,
}

impl Default for Causes {
    fn default() -> Self {
        Self { open: VecDeque::new(), links: Recent::new(1 << 16), served_by: Recent::new(4096) }
    }
}

/// Without what a shell's quoting adds or takes away.
fn bare(text: &str) -> String {
    text.chars()
        .filter(|it| !it.is_whitespace() && !"\"'\\".contains(*it))
        .take(COMPARED_BYTES)
        .collect()
}

impl Open {
    fn gather(&mut self, value: &Value, is_command: bool) {
        match value {
            _ if self.commands.len() + self.others.len() >= STRINGS_LIMIT => {}
            Value::String(text) => if is_command { &mut self.commands } else { &mut self.others }
                .extend(Some(bare(text)).filter(|it| !it.is_empty())),
            Value::Array(words) if is_command && words.iter().all(Value::is_string) => {
                self.commands
                    .push(bare(&String::from_iter(words.iter().filter_map(Value::as_str))));
            }
            Value::Array(items) => items.iter().for_each(|item| self.gather(item, false)),
            Value::Object(members) => {
                let (commands, others): (Vec<_>, Vec<_>) =
                    members.iter().partition(|it| COMMAND_KEYS.contains(&it.0.as_str()));
                commands.into_iter().for_each(|(_, value)| self.gather(value, true));
                others.into_iter().for_each(|(_, value)| self.gather(value, false));
            }
            _ => {}
        }
    }

    /// How well an exec fits: first by the kind of likeness, then by its length.
    fn fit(&self, cmdline: &str, words: &[String]) -> Option<(u8, usize)> {
        let of_command = |command: &String| match command.len().min(cmdline.len()) {
            length if command == cmdline || words.contains(command) => Some((3, length)),
            ..SHORTEST_PART => None,
            length if cmdline.contains(command) => Some((2, length)),
            length => command.contains(cmdline).then_some((1, length)),
        };
        let of_other = self
            .others
            .iter()
            .filter(|it| it.len() >= SHORTEST_PART && words.contains(it))
            .map(|it| (0, it.len()));
        self.commands.iter().filter_map(of_command).chain(of_other).max()
    }

    fn link(&self, how: &'static str, is_firm: bool) -> Link {
        Link { call_id: self.id.clone(), how, claim: self.claim.filter(|_| is_firm), is_firm }
    }
}

impl Causes {
    pub fn open(&mut self, id: &Arc<str>, work: Work) {
        if !self.is_open(id) {
            let mut call = Open { id: id.clone(), runner: work.runner, ..Open::default() };
            call.gather(work.arguments, work.arguments.is_string());
            self.open.drain(..self.open.len().saturating_sub(OPEN_LIMIT - 1));
            self.open.push_back(call);
        }
        for call in self.open.iter_mut().filter(|it| it.id == *id) {
            call.server = work.server.or(call.server);
            call.claim = claims::of(&work).or(call.claim);
        }
    }

    pub fn is_open(&self, id: &str) -> bool {
        self.open.iter().any(|it| *it.id == *id)
    }

    pub fn close(&mut self, id: &str) {
        self.open.retain(|it| *it.id != *id);
    }

    /// A call that an agent has left unanswered explains nothing more by its time alone.
    pub fn asks_again(&mut self, agent: u64) {
        self.open.iter_mut().filter(|it| it.runner == agent).for_each(|it| it.runner = 0);
    }

    fn served(&mut self, process: u64) -> Vec<&Open> {
        let mut serves = |(server, flow): (u64, Option<u64>)| {
            server == process || flow.is_some_and(|it| self.served_by.get(&it) == Some(&process))
        };
        self.open.iter().filter(|it| process != 0 && it.server.is_some_and(&mut serves)).collect()
    }

    pub fn forked(&mut self, child: u64, parent: u64) -> Option<Link> {
        let of_server = match self.served(parent)[..] {
            [] => None,
            [only] => Some(Some(only.link("server", true))),
            // Its exec may tell which.
            _ => Some(None),
        };
        let of_agent = match Vec::from_iter(
            self.open.iter().filter(|it| it.runner == parent && parent != 0 && it.server.is_none()),
        )[..]
        {
            [only] => Some(only.link("only_call", false)),
            _ => None,
        };
        let inherited = |links: &mut Recent<u64, Link>| {
            Some(Link { how: "parent", ..links.get(&parent)?.clone() })
        };
        let link = of_server.unwrap_or_else(|| of_agent.or_else(|| inherited(&mut self.links)))?;
        self.links.insert(child, link.clone());
        Some(link)
    }

    pub fn executed(&mut self, process: u64, argv: &[impl AsRef<str>]) -> Option<Link> {
        let own = self.links.get(&process).cloned();
        if self.open.is_empty()
            || own.as_ref().is_some_and(|it| it.is_firm && self.is_open(&it.call_id))
        {
            return own;
        }
        let words = Vec::from_iter(argv.iter().take(256).map(|word| bare(word.as_ref())));
        let cmdline = bare(&words.concat());
        let fits = self
            .open
            .iter_mut()
            .rev()
            .filter_map(|call| Some((call.fit(&cmdline, words.get(1..)?)?, call)));
        let Some(((likeness, _), call)) = fits.max_by_key(|(fit, call)| (*fit, !call.has_process))
        else {
            return own;
        };
        call.has_process = true;
        let link = call.link(
            if likeness == 0 { "argument" } else { "command" },
            likeness > 0 || call.server.is_some(),
        );
        self.links.insert(process, link.clone());
        Some(link)
    }

    /// For an operation on `path`, or for a connection.
    pub fn of_deed(&mut self, process: u64, path: Option<&[u8]>) -> Option<Link> {
        if !self.open.is_empty() {
            let path = path.map(|path| bare(&String::from_utf8_lossy(path))).unwrap_or_default();
            let is_named = |name: &String| {
                path.strip_suffix(name.trim_start_matches("./").trim_start_matches('~'))
                    .is_some_and(|it| it.is_empty() || it.ends_with('/') || name.starts_with('~'))
            };
            let names_it = |call: &&Open| !path.is_empty() && call.others.iter().any(is_named);
            let of_agent = self
                .open
                .iter()
                .filter(|it| it.runner == process)
                .find(names_it)
                .map(|it| it.link("argument", true));
            let served = self.served(process);
            let named = served.iter().copied().find(names_it).map(|it| it.link("argument", true));
            match (named.or(of_agent), &served[..]) {
                (Some(link), _) => return Some(link),
                (None, [only]) => return Some(only.link("server", true)),
                (None, []) => {}
                _ => return None,
            }
            let (own, name) =
                (self.links.get(&process)?, path.rsplit('/').next().unwrap_or_default());
            let spells_it = |call: &Open| {
                call.id == own.call_id && call.commands.iter().any(|it| it.contains(name))
            };
            if name.len() >= SHORTEST_PART && self.open.iter().any(spells_it) {
                return Some(Link { how: "argument", ..own.clone() });
            }
        }
        self.links.get(&process).cloned()
    }
}
