//! Compares two sessions, or two points of one: what they were given, what they did, and where they part.

mod conduct;
mod files;
mod inputs;

use conduct::{Conduct, Kind, Step};
pub use files::{Changed, changed};
use porthole_schema::text::printable;

use crate::words::{Section, WIDTH, brief, clock};
use crate::{Files, Point, Recorded, Result, Tape};

const LINES: usize = 40;
const SIGNS: [char; 2] = ['-', '+'];

/// A session from one point to another.
pub struct Side<'a> {
    pub session: &'a Recorded,
    pub from: Point,
    pub to: Point,
}

pub struct Comparison {
    /// It is safe to print.
    pub text: String,
    pub differs: bool,
}

/// A side, with what more than one part reads of it.
struct Loaded<'a> {
    side: &'a Side<'a>,
    since: i64,
    until: i64,
    tape: Tape,
    files: Option<Files>,
}

impl Comparison {
    /// `patch` adds the changed lines of text files.
    pub fn of(sides: [&Side; 2], patch: bool) -> Result<Self> {
        let [a, b] = sides.map(|side| -> Result<_> {
            let (session, tape) = (side.session, Tape::read(side.session)?);
            let since = if side.from == Point::Start {
                i64::MIN
            } else {
                session.time_of(side.from)?.saturating_add(1)
            };
            Ok(Loaded { side, since, until: session.time_of(side.to)?, tape, files: None })
        });
        let (mut loaded, mut caveats) = ([a?, b?], Vec::new());
        for (it, sign) in loaded.iter_mut().zip(SIGNS) {
            let mut own =
                it.side.session.caveats(&["execs", "connections", "calls", "versions"])?;
            match it.side.session.files(it.side.to) {
                Err(crate::Error::Request(why)) => own.push(why),
                files => it.files = files?,
            }
            own.extend(
                (it.tape.unkept[0] > 0).then(|| "some of its output is not stored".to_owned()),
            );
            caveats.extend(own.into_iter().map(|caveat| format!("{sign} {caveat}")));
        }
        let [a, b] = &loaded;
        let is_one_session = a.side.session.id == b.side.session.id;
        caveats.retain(|caveat| !is_one_session || caveat.starts_with(SIGNS[1]));
        let changed =
            a.files.as_ref().zip(b.files.as_ref()).map(|(a, b)| files::changed(&a.tree, &b.tree));
        if changed.is_none() && (a.files.is_some() || b.files.is_some()) {
            caveats.push("only one has a workspace, so files are not compared".into());
        }
        let changed = changed.unwrap_or_default();
        let given = if is_one_session { Vec::new() } else { inputs::differences(a, b)? };
        let conduct = [Conduct::read(a, &changed)?, Conduct::read(b, &changed)?];
        let apart = Conduct::apart(conduct);

        let of_kind = |title, table, kinds: &[Kind]| {
            let own = apart
                .iter()
                .zip(SIGNS)
                .flat_map(|(steps, sign)| steps.iter().map(move |it| (sign, it)));
            section(title, table, conduct::lines(own.filter(|it| kinds.contains(&it.1.kind))))
        };
        let first = |(steps, sign): (&Vec<Step>, char)| {
            let step = steps.first()?;
            Some(format!(
                "{sign} {} #{} {} {}",
                clock(step.ts),
                step.seq,
                step.kind.word(),
                brief(&step.text, WIDTH)
            ))
        };
        let parting = given
            .first()
            .map(|it| format!("given {it}"))
            .into_iter()
            .chain(apart.iter().zip(SIGNS).filter_map(first));
        let sections = [
            section("Where they first part", "events", parting.collect()),
            section("Given", "lifecycle", given),
            section("Files", "versions", changed.iter().map(files::Changed::line).collect()),
            of_kind("Programs", "execs", &[Kind::Ran, Kind::Failed]),
            of_kind("Peers", "flows", &[Kind::Reached]),
            of_kind("Tool calls", "tool_calls", &[Kind::Called]),
            of_kind("Output and outcome", "io", &[Kind::Printed, Kind::Ended]),
        ];
        let differs = sections.iter().any(|it| !it.lines.is_empty());
        let name = |(side, sign): (&&Side, char)| {
            format!("{sign} session {} at {}\n", printable(side.session.id.as_str()), side.to)
        };
        let mut text = String::from_iter(sides.iter().zip(SIGNS).map(name));
        if !differs {
            text += match caveats.is_empty() {
                true => {
                    "\nNo difference in what they were given, their files, programs, peers, tool calls or output.\n"
                }
                false => "\nNo difference in what was recorded, but that is not everything.\n",
            };
        }
        let caveats = [section("Not compared", "gaps", caveats)];
        text.extend(
            sections.iter().chain(&caveats).filter(|it| !it.lines.is_empty()).map(Section::text),
        );
        if let (true, Some(a), Some(b)) = (patch, &a.files, &b.files) {
            for change in &changed {
                text += &change.patch(&a.blobs, &b.blobs)?;
            }
        }
        Ok(Self { text, differs })
    }
}

fn section(title: &str, table: &str, mut lines: Vec<String>) -> Section {
    let total = lines.len();
    lines.truncate(LINES);
    Section::of(title, lines, total, table)
}
