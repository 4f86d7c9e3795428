//! Tells what a session did.

mod files;
mod header;
mod report;
mod sections;
mod suggestion;
mod tree;

use porthole_query::{Engine, Error};
use porthole_schema::text;

pub use report::Report;
pub use suggestion::suggest_policy;

/// Command lines and paths are shortened to this.
const WIDTH: usize = 160;

/// The story of a session, in a screen or two. It is safe to print.
pub fn story(engine: &Engine, session_id: &str) -> Result<String, Error> {
    let own = engine.only(session_id)?;
    let session = engine.snapshot().sessions().get(session_id);
    let expired =
        Vec::from_iter(session.iter().flat_map(|it| it.expired.keys()).map(String::as_str));
    let mut story = String::new();
    for line in header::lines(&own, &expired)? {
        story += &format!("{}\n", text::printable(&line));
    }
    let mut sections = [
        ("findings", sections::findings(&own)?),
        ("execs", tree::processes(&own)?),
        ("files", files::changes(&own)?),
        ("connections", sections::peers(&own)?),
        ("gaps", sections::unseen(&own)?),
    ];
    for (_, section) in sections.iter_mut().filter(|(table, _)| expired.contains(table)) {
        let title = section.heading.trim_end_matches(": none");
        section.heading =
            format!("{title}: {}expired", if section.lines.is_empty() { "" } else { "partly " });
    }
    let rare = [
        sections::secrets(&own)?,
        sections::calls(&own)?,
        sections::lookups(&own)?,
        sections::interventions(&own)?,
        sections::custody(engine, session_id)?,
    ];
    let rare = rare.into_iter().filter(|it| !it.lines.is_empty());
    for Section { heading, lines } in sections.into_iter().map(|it| it.1).chain(rare) {
        story += &format!("\n{heading}\n");
        for line in lines {
            story += &format!("  {}\n", text::printable(&line));
        }
    }
    Ok(story)
}

/// Its lines may hold anything that a workload chose.
struct Section {
    heading: String,
    lines: Vec<String>,
}

impl Section {
    /// `lines` are the first of `total`.
    fn of(title: &str, mut lines: Vec<String>, total: usize, table: &str) -> Self {
        if total > lines.len() {
            lines.push(format!("and {} more, in the table `{table}`", total - lines.len()));
        }
        Self {
            heading: if lines.is_empty() { format!("{title}: none") } else { title.to_owned() },
            lines,
        }
    }
}

fn counted(count: usize, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}

fn error_name(errno: i32) -> String {
    let text = std::io::Error::from_raw_os_error(errno).to_string();
    text.split(" (os error").next().unwrap_or_default().to_lowercase()
}
