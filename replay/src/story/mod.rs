//! The story of a session, in a screen or two.

mod family;
mod files;
mod focus;
mod header;
mod sections;
mod tree;
mod turns;

use porthole_query::Engine;
use porthole_schema::text;

use family::Family;
use files::Usage;
pub use focus::Focus;

use crate::words::Section;
use crate::{Recorded, Result};

/// It is safe to print.
pub fn story(engine: &Engine, session_id: &str, focus: &Focus) -> Result<String> {
    let recorded = Recorded::open(engine, session_id.into())?;
    let own = recorded.engine.narrowed(focus.narrowing(&recorded)?)?;
    let expired = Vec::from_iter(recorded.expired.iter().map(String::as_str));
    // The files take longest, so all else is read beside them.
    let (usage, rest) = std::thread::scope(|scope| {
        let usage = scope.spawn(|| Usage::read(&own, recorded.is_host_only()));
        let rest = (|| -> Result<_> {
            let usual =
                [sections::findings(&own)?, sections::peers(&own)?, sections::unseen(&own)?];
            let rare = [
                sections::secrets(&own)?,
                sections::rulings(&own)?,
                sections::lookups(&own)?,
                sections::interventions(&own)?,
                sections::custody(engine, session_id)?,
            ];
            Ok((
                header::lines(engine, &recorded.engine, &expired)?,
                Family::read(&own)?,
                usual,
                rare,
            ))
        })();
        (usage.join().expect("it does not panic"), rest)
    });
    let (usage, (header, family, [findings, peers, unseen], rare)) = (usage?, rest?);
    let turns = turns::steps(&own, &family, &usage)?;
    let mut usual = [
        ("findings", findings),
        ("execs", tree::programs(&family, &usage, turns.lines.len())),
        ("files", files::changes(&usage)),
        ("connections", peers),
        ("gaps", unseen),
    ];
    for (_, section) in usual.iter_mut().filter(|(table, _)| expired.contains(table)) {
        let title = section.heading.split(": none").next().unwrap_or_default();
        section.heading =
            format!("{title}: {}expired", if section.lines.is_empty() { "" } else { "partly " });
    }

    for (table, section) in usual.iter_mut().filter(|_| recorded.is_host_only()) {
        match *table {
            "execs" => section.heading = "Programs: not seen, as only the host watched".into(),
            "files" => {
                section.heading = format!(
                    "Files changed in the workspace{}",
                    if section.lines.is_empty() { ": none" } else { "" }
                )
            }
            _ => {}
        }
    }

    let header = header.into_iter().chain(focus.line());
    let mut story = String::from_iter(header.map(|line| format!("{}\n", text::printable(&line))));
    let [findings, others @ ..] = usual.map(|it| it.1);
    let unless_empty = |section: &Section| !section.lines.is_empty();
    let early = focus.evidence(&recorded)?.into_iter().chain([turns]).filter(unless_empty);
    let sections = [findings].into_iter().chain(early).chain(others);
    story.extend(sections.chain(rare.into_iter().filter(unless_empty)).map(|it| it.text()));
    Ok(story)
}
