//! The reference pages and the rules' outlines, made from what the binary says of itself.

use std::fmt::Write;
use std::path::Path;

use anyhow::Result;
use serde_json::Value;
use xshell::{Shell, cmd};

const OPENING: &str = "# Tables, views and functions

`cargo xtask reference` writes this page from the code. `porthole sql 'describe NAME'` says the same.

## Common columns

Every table begins with these.
";

/// Each one's path, and its text.
pub fn pages(sh: &Shell, porthole: &Path) -> Result<[(&'static str, String); 3]> {
    let commands = cmd!(sh, "{porthole} manual").read()? + "\n";
    let outlines = cmd!(sh, "{porthole} rule-outlines").read()? + "\n";
    Ok([
        ("docs/tables.md", tables(sh, porthole)?),
        ("docs/commands.md", commands),
        ("rules/outlines.jsonl", outlines),
    ])
}

fn tables(sh: &Shell, porthole: &Path) -> Result<String> {
    let store = tempfile::tempdir()?;
    let store = store.path();
    let describe = |name: &str| -> Result<Vec<Value>> {
        let query = format!("describe {name}");
        Ok(serde_json::from_str(
            &cmd!(sh, "{porthole} --store {store} sql --format json {query}")
                .ignore_stderr()
                .read()?,
        )?)
    };
    let cell = |row: &Value, key: &str| row[key].as_str().unwrap_or_default().to_owned();
    let columns = |rows: &[&Value]| {
        let line = |row: &&Value| {
            format!(
                "| `{}` | {} | {} |\n",
                cell(row, "column_name"),
                cell(row, "data_type"),
                cell(row, "description")
            )
        };
        format!(
            "\n| Column | Type | Meaning |\n|---|---|---|\n{}",
            rows.iter().map(line).collect::<String>()
        )
    };
    let (of_execs, of_gaps) = (describe("execs")?, describe("gaps")?);
    let common: Vec<&Value> = of_execs.iter().filter(|column| of_gaps.contains(column)).collect();
    let mut page = format!("{OPENING}{}", columns(&common));
    let mut functions = String::from("\n## Functions\n\n| Call | Gives |\n|---|---|\n");
    for entry in describe("")? {
        let [name, kind, about] = ["name", "kind", "description"].map(|key| cell(&entry, key));
        if kind == "function" {
            writeln!(functions, "| `{name}` | {about} |")?;
            continue;
        }
        let all = describe(&name)?;
        let own: Vec<&Value> =
            all.iter().filter(|column| kind == "view" || !common.contains(column)).collect();
        write!(page, "\n## `{name}` ({kind})\n\n{about}\n{}", columns(&own))?;
    }
    Ok(page + &functions)
}
