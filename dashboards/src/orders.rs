//! What a form asks for, as the command that does it. So it takes that command's role, and is logged as that is.

use crate::{Fields, Problem, Result};

pub struct Order {
    pub arguments: Vec<String>,
    /// The name under which its output is saved, if that is a file.
    pub download: Option<String>,
}

/// Each export's format, its name in a form, and its file's ending.
pub(crate) const EXPORTS: [(&str, &str, &str); 5] = [
    ("bundle", "Bundle, with proofs", "tar.gz"),
    ("html", "Report", "html"),
    ("csv", "CSV", "csv"),
    ("ocsf", "OCSF", "jsonl"),
    ("asciicast", "Terminal recording", "cast"),
];

impl Order {
    pub fn of(name: &str, form: &Fields) -> Result<Self> {
        let (command, options, subject): (&[&str], &[&str], _) = match name {
            "triage" => (&["triage"], &["as", "reason"], Some("incident")),
            "assign" if form.get("to").is_none() => {
                return Err(Problem::Mistake("say who is to have it".into()));
            }
            "assign" => (&["assign"], &["to"], Some("incident")),
            "take" => (&["assign"], &[], Some("incident")),
            "unassign" => (&["assign", "--nobody"], &[], Some("incident")),
            "freeze" | "thaw" | "kill" | "approve" | "refuse" => {
                (&[name], &["reason"], Some("session"))
            }
            "hold" => (&["hold", "add"], &["reason"], Some("session")),
            "release" => (&["hold", "release"], &["reason"], Some("session")),
            "learn" => (&["baseline", "learn"], &["profile"], None),
            "verify" => (&["verify"], &[], None),
            "checkpoint" => (&["checkpoint"], &[], None),
            "export" => (
                &["export", "--output=-"],
                &["format", "since", "until", "label", "reason"],
                form.get("session").map(|_| "session"),
            ),
            _ => return Err(Problem::Missing("there is no such form".into())),
        };
        let mut arguments = Vec::from_iter(command.iter().map(|it| it.to_string()));
        arguments.extend(
            options.iter().filter_map(|it| Some(format!("--{it}={}", form.get(it)?.trim()))),
        );
        // With none named, the command would answer whichever waits by then.
        let question = matches!(name, "approve" | "refuse").then_some("question");
        arguments.extend(subject.map(|_| "--".to_owned()));
        for subject in subject.into_iter().chain(question) {
            let given = form
                .get(subject)
                .ok_or_else(|| Problem::Mistake(format!("no {subject} was chosen")))?;
            arguments.push(given.trim().to_owned());
        }
        let stem = chrono::Utc::now().format("porthole-%Y%m%dT%H%M%SZ");
        let format =
            EXPORTS.iter().find(|it| Some(it.0) == form.get("format")).unwrap_or(&EXPORTS[0]);
        let download = match name {
            "export" => Some(format!("{stem}.{}", format.2)),
            "checkpoint" => Some(format!("{stem}.checkpoint")),
            _ => None,
        };
        Ok(Self { arguments, download })
    }
}
