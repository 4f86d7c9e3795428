//! What a tool call says that it will do.

use super::Work;

/// An MCP tool's annotations.
#[derive(Clone, Copy, Default)]
pub struct Hints {
    pub is_read_only: Option<bool>,
    pub is_open_world: Option<bool>,
}

const READERS: &str = "glob grep listdir listdirectory listfiles ls read readfile readmanyfiles readtextfile searchfiles view viewfile";
const EDITORS: &str =
    "applypatch createfile edit editfile multiedit notebookedit replace write writefile";
/// With no redirection, these change nothing and dial nobody.
const INERT_PROGRAMS: &str = "basename cat cd cut date df dirname du echo file grep head id ls nl printf pwd rg stat tail tr true uname wc which whoami";

fn lists(names: &str, name: &str) -> bool {
    names.split(' ').any(|listed| listed == name)
}

pub fn of(Work { tool, arguments, hints, .. }: &Work) -> Option<&'static str> {
    let name = tool.rsplit("__").next()?.replace(['_', '-'], "").to_ascii_lowercase();
    let command = arguments["command"].as_str().or(arguments["cmd"].as_str());
    match (hints.is_read_only, hints.is_open_world) {
        (Some(true), Some(false)) => Some("read"),
        (_, Some(false)) => Some("edit"),
        (None | Some(true), None) if lists(READERS, &name) => Some("read"),
        (Some(true), _) => Some("fetch"),
        (_, None) if lists(EDITORS, &name) => Some("edit"),
        _ => command.filter(|command| is_inert(command)).map(|_| "read"),
    }
}

fn is_inert(command: &str) -> bool {
    let mut programs =
        command.split(['|', '&', ';', '\n']).filter_map(|part| part.split_whitespace().next());
    !command.contains(['>', '<', '`', '('])
        && programs.all(|program| lists(INERT_PROGRAMS, program))
}
