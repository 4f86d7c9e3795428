//! The examples and the links in the README and the docs.

use std::path::{Path, PathBuf};

use clap::Parser;
use clap::error::ErrorKind;
use regex::Regex;

use crate::arguments::{Arguments, Command};
use crate::places::Places;

fn pages() -> Vec<(PathBuf, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let docs = std::fs::read_dir(root.join("docs")).unwrap().map(|it| it.unwrap().path());
    let paths = docs.filter(|it| it.extension().unwrap() == "md").chain([root.join("README.md")]);
    paths.map(|it| (it.clone(), std::fs::read_to_string(it).unwrap())).collect()
}

fn blocks(language: &str) -> Vec<String> {
    let block = Regex::new(&format!(r"(?s)```{language}\n(.*?)```")).unwrap();
    let of_page = |text: &str| Vec::from_iter(block.captures_iter(text).map(|it| it[1].to_owned()));
    pages().iter().flat_map(|it| of_page(&it.1)).collect()
}

/// The words of each call of `porthole`.
fn commands() -> Vec<Vec<String>> {
    let (mut all, mut line) = (Vec::new(), String::new());
    for piece in blocks("sh").concat().replace("\\\n", "").lines() {
        line += piece;
        line.push('\n');
        let Some(words) = shlex::split(&line) else { continue };
        for command in words.split(|it| ["|", "&&", "&", ">", "<"].contains(&it.as_str())) {
            let own = command.iter().skip_while(|it| *it == "sudo" || it.contains('='));
            all.push(Vec::from_iter(own.cloned()));
        }
        line.clear();
    }
    assert_eq!(line, "");
    all.retain(|it| it.first().is_some_and(|it| it == "porthole"));
    all
}

#[test]
fn each_command_parses_and_each_query_runs() {
    let (commands, mut queries, mut faults) = (commands(), blocks("sql"), Vec::new());
    assert!(commands.len() > 100 && queries.len() > 10);
    for words in commands {
        match Arguments::try_parse_from(&words).map(|it| it.command) {
            Ok(Command::Sql { query, .. }) => queries.extend(query),
            Ok(_) => {}
            // A value stands for the reader's own: a file, or a shell's variable.
            Err(why) if why.kind() == ErrorKind::ValueValidation => {
                let value = why.get(clap::error::ContextKind::InvalidValue).unwrap().to_string();
                let is_own = value.contains('$')
                    || why.to_string().to_lowercase().replace(" such", "").contains("no file");
                faults.extend((!is_own).then(|| format!("{words:?}: {why}")));
            }
            Err(why) => faults.push(format!("{words:?}: {why}")),
        }
    }
    // These are DuckDB's, or need a rule's own list.
    queries.retain(|it| !it.contains("read_parquet") && !it.contains("lists."));
    let folder = tempfile::tempdir().unwrap();
    let engine = Places::new(Some(folder.path().into())).unwrap().engine().unwrap();
    for query in queries.iter().flat_map(|it| it.split(";\n")).filter(|it| !it.trim().is_empty()) {
        faults.extend(engine.query(query).err().map(|why| format!("{query}: {why}")));
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn each_link_leads_somewhere() {
    let (link, mut faults) = (Regex::new(r"\]\(([^):#]*)(?:#([^)]+))?\)").unwrap(), Vec::new());
    let anchor_of = |heading: &str| {
        let plain = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        plain.replace(|it: char| !it.is_alphanumeric() && !"-_".contains(it), "")
    };
    for (page, text) in pages() {
        for found in link.captures_iter(&text) {
            let target = if found[1].is_empty() { &page } else { &page.with_file_name(&found[1]) };
            let has = |anchor: regex::Match| {
                let text = std::fs::read_to_string(target).unwrap();
                text.lines().any(|it| it.starts_with('#') && anchor_of(it) == anchor.as_str())
            };
            if !target.exists() || !found.get(2).is_none_or(has) {
                faults.push(format!("{}: {}", page.display(), &found[0]));
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}
