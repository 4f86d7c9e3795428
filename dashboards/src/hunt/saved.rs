//! A person's saved queries. They are kept beside the tokens, and are no part of the record.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::PathBuf;

use maud::{Markup, html};
use porthole_schema::text::printable;

use super::given_sql;
use crate::visit::Visit;
use crate::widgets::values::text;
use crate::widgets::{panel, url};
use crate::{Problem, Reply, Result};

const QUERIES_LIMIT: usize = 500;
const NAME_BYTES: usize = 200;
/// A link must hold it.
const SQL_BYTES: usize = 16 << 10;

/// By name.
type Saved = BTreeMap<String, String>;

/// They outlive a token. A query can quote what its writer saw, so each set of limits has its own.
fn path(visit: &Visit) -> Result<PathBuf> {
    let whose = serde_json::to_vec(&(&visit.caller().name, &visit.caller().view))
        .expect("it is plain data");
    Ok(visit
        .store
        .private_folder()?
        .join(format!("queries-{:.32}.json", blake3::hash(&whose).to_hex().as_str())))
}

fn read(visit: &Visit) -> Result<Saved> {
    let path = path(visit)?;
    let unreadable = |why: &dyn std::fmt::Display| {
        Problem::Failed(format!("cannot read {}: {why}", path.display()))
    };
    match fs::read(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Saved::new()),
        bytes => serde_json::from_slice(&bytes.map_err(|why| unreadable(&why))?)
            .map_err(|why| unreadable(&why)),
    }
}

fn change(visit: &Visit, change: impl FnOnce(&mut Saved, &str) -> Result<()>) -> Result<Reply> {
    let name =
        visit.field("name").ok_or_else(|| Problem::Mistake("the query needs a name".into()))?;
    let path = path(visit)?;
    let folder = File::open(path.with_file_name(""))?;
    folder.lock()?;
    let mut saved = read(visit)?;
    change(&mut saved, name.trim())?;
    let mut file = tempfile::NamedTempFile::new_in(path.with_file_name(""))?;
    file.write_all(&serde_json::to_vec_pretty(&saved).expect("it is plain data"))?;
    file.as_file().sync_all()?;
    file.persist(path).map_err(|why| why.error)?;
    Ok(Reply::Elsewhere(url("/hunt", &[("sql", &given_sql(visit).unwrap_or_default())])))
}

pub fn save(visit: &Visit) -> Result<Reply> {
    let sql =
        given_sql(visit).ok_or_else(|| Problem::Mistake("there is no query to save".into()))?;
    change(visit, |saved, name| {
        if name.len() > NAME_BYTES
            || sql.len() > SQL_BYTES
            || (saved.len() >= QUERIES_LIMIT && !saved.contains_key(name))
        {
            let limits = format!(
                "{QUERIES_LIMIT} queries, each of {} KiB and with a name of {NAME_BYTES} bytes",
                SQL_BYTES >> 10
            );
            return Err(Problem::Mistake(format!("a person can save {limits}")));
        }
        saved.insert(name.to_owned(), sql);
        Ok(())
    })
}

pub fn forget(visit: &Visit) -> Result<Reply> {
    change(visit, |saved, name| {
        saved
            .remove(name)
            .map(drop)
            .ok_or_else(|| Problem::Missing(format!("you have no query called `{name}`")))
    })
}

pub fn list(visit: &Visit, sql: &str) -> Result<Markup> {
    let body = html! {
        form method="post" action="/hunt/forget" { input type="hidden" name="csrf" value=(visit.caller().csrf);
            input type="hidden" name="sql" value=(sql);
            ul #saved { @for (name, sql) in read(visit)? { li.spread {
                a href=(url("/hunt", &[("sql", &sql)])) { (text(&name)) }
                button.quiet name="name" value=(name) aria-label={ "Forget " (printable(&name)) } { "×" }
            } } }
        }
        form #save.fields method="post" action="/hunt/save" {
            input type="hidden" name="csrf" value=(visit.caller().csrf);
            input type="hidden" name="sql" value=(sql);
            input.grow name="name" required size="8" autocomplete="off" aria-label="A name for this query" placeholder="Name this query";
            button { "Save" }
        }
    };
    Ok(panel("Your queries", body))
}
