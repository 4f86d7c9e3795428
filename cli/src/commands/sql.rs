//! `porthole sql`: queries from an argument or a script, or a shell.

use std::io::{IsTerminal, stdin};

use anyhow::Result;
use porthole_daemon::Client;
use porthole_query::split_statements;
use rustyline::DefaultEditor;
use rustyline::error::ReadlineError;

use super::cluster::{self, Workers};
use crate::output::{self, Format};
use crate::places::Places;
use crate::say;
use crate::values::Usage;

/// What answers.
pub struct Target<'a> {
    pub places: &'a Places,
    pub server: Option<&'a Client>,
    pub workers: Workers,
}

pub fn sql(target: &Target, query: Option<String>, format: Format) -> Result<()> {
    let script = match query {
        Some(query) if query.starts_with("--") && !query.contains('\n') => {
            return Err(Usage(format!("there is no option {query}")).into());
        }
        Some(query) if query.trim().is_empty() => {
            return Err(Usage("the query is empty".into()).into());
        }
        Some(query) => query,
        None if stdin().is_terminal() => return shell(target, format),
        None => std::io::read_to_string(stdin())
            .map_err(|error| Usage(format!("cannot read the queries: {error}")))?,
    };
    run_script(target, script.trim_start_matches('\u{feff}'), format, false)
}

fn run_script(target: &Target, script: &str, format: Format, is_in_shell: bool) -> Result<()> {
    let statements = split_statements(script).statements;
    if let Some(server) = target.server {
        return statements
            .iter()
            .try_for_each(|it| output::print(server.query(it, is_in_shell)?, format));
    }
    let engine =
        cluster::engine_on(&target.workers, target.places, target.places.engine_for(&statements)?)?;
    let engine = if is_in_shell { engine.interruptible() } else { engine };
    statements.iter().try_for_each(|it| output::print(engine.query(it)?, format))
}

fn shell(target: &Target, format: Format) -> Result<()> {
    let mut editor =
        DefaultEditor::with_config(rustyline::Config::builder().max_history_size(1000)?.build())?;
    // Not in the store, which may be read-only.
    let history = target.places.config.join("sql-history");
    let _ = editor.load_history(&history);
    say(
        "end a query with `;`. `describe` lists the tables, `describe TABLE` explains one, and Ctrl-D leaves",
    );
    let mut script = String::new();
    loop {
        match editor.readline(if script.is_empty() { "porthole> " } else { "       .. " }) {
            Ok(line) => script += &format!("{line}\n"),
            Err(ReadlineError::Interrupted) => script.clear(),
            Err(ReadlineError::Eof) => return Ok(()),
            Err(error) => return Err(error.into()),
        }
        let words = script.trim().trim_end_matches(';').to_lowercase();
        match words.as_str() {
            "" => script.clear(),
            "exit" | "quit" | r"\q" => return Ok(()),
            _ if split_statements(&script).is_finished || words.starts_with("describe") => {
                let script = std::mem::take(&mut script);
                editor.add_history_entry(script.trim_end())?;
                let _ = std::fs::create_dir_all(&target.places.config)
                    .map(|()| editor.append_history(&history));
                // A new snapshot each time, so that a running session's rows keep coming.
                if let Err(error) = run_script(target, &script, format, true) {
                    say(&format!("{error:#}"));
                }
            }
            _ => {}
        }
    }
}
