//! `porthole completions` and `manual`: the command line, as shells, `man` and the docs describe it.

use std::fmt::Write as _;
use std::io::{Write, stdout};
use std::path::Path;

use anyhow::{Context, Result};
use clap::{Arg, Command, CommandFactory};
use clap_complete::Shell;

use crate::arguments::Arguments;

const OPENING: &str = "# Commands

`cargo xtask reference` writes this page from the code. `porthole COMMAND --help` and `man porthole-COMMAND` say the same.
";

/// Without the commands that Porthole runs for itself.
fn public() -> Command {
    let whole = Arguments::command();
    Command::new("porthole")
        .version(env!("CARGO_PKG_VERSION"))
        .about(whole.get_about().cloned().unwrap_or_default())
        .after_help(whole.get_after_help().cloned().unwrap_or_default())
        .args(whole.get_arguments())
        .subcommands(whole.get_subcommands().filter(|it| !it.is_hide_set()).cloned())
        .subcommand_required(true)
        .disable_help_subcommand(true)
}

pub fn completions(shell: Shell) -> Result<()> {
    // It would panic at a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut public(), "porthole", &mut script);
    Ok(stdout().write_all(&script)?)
}

pub fn manual(folder: Option<&Path>) -> Result<()> {
    let Some(folder) = folder else {
        let mut page = OPENING.to_owned();
        describe(&public(), "porthole", &mut page);
        return Ok(stdout().write_all(page.as_bytes())?);
    };
    std::fs::create_dir_all(folder)
        .and_then(|()| clap_mangen::generate_to(public(), folder))
        .with_context(|| format!("cannot write to {}", folder.display()))
}

fn describe(command: &Command, name: &str, page: &mut String) {
    let about = command.get_about().map(ToString::to_string).unwrap_or_default();
    let _ = write!(page, "\n## `{name}`\n\n{}.\n", about.trim_end_matches('.'));
    let rows = String::from_iter(command.get_arguments().filter(|it| !it.is_hide_set()).map(row));
    if !rows.is_empty() {
        let _ = write!(page, "\n| Argument | Meaning |\n|---|---|\n{rows}");
    }
    for inner in command.get_subcommands() {
        describe(inner, &format!("{name} {}", inner.get_name()), page);
    }
}

fn row(argument: &Arg) -> String {
    let own_name = || argument.get_id().as_str().to_uppercase();
    let takes_values = argument.get_action().takes_values();
    let value = argument.get_value_names().map_or_else(own_name, |it| it.join(" "));
    let short = argument.get_short().map(|it| format!("-{it},"));
    let long = argument.get_long().map(|it| format!("--{it}"));
    let spelled =
        Vec::from_iter([short, long, takes_values.then_some(value)].into_iter().flatten());
    let choices = argument.get_possible_values();
    let choices = choices.iter().filter(|it| !it.is_hide_set()).map(|it| it.get_name().to_owned());
    let defaults = argument.get_default_values().iter().map(|it| it.display().to_string());
    let variable = argument.get_env().map(|it| it.display().to_string());
    let mut meaning = argument.get_help().map(ToString::to_string).unwrap_or_default();
    for (what, values) in [
        ("one of", Vec::from_iter(choices)),
        ("default", defaults.collect()),
        ("variable", variable.into_iter().collect()),
    ] {
        if takes_values && !values.is_empty() {
            let _ = write!(meaning, " [{what}: `{}`]", values.join("`, `"));
        }
    }
    let cells = [format!("`{}`", spelled.join(" ")), meaning.trim().to_owned()];
    format!("| {} |\n", cells.map(|it| it.replace('|', "\\|")).join(" | "))
}
