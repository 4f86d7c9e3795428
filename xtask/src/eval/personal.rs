//! Presidio's sentences. A hit is right if it overlaps a span of its kind.

use std::ops::Range;

use anyhow::Result;
use regex::Regex;

use super::{Share, Trial, heading, items, line, span, text};

/// Each kind, the set's name for it, a pattern with no checks, and the target.
const KINDS: [(&str, &str, &str, &str); 6] = [
    ("card", "CREDIT_CARD", r"\b\d{13,19}\b", "95%"),
    ("iban", "IBAN_CODE", r"\b[A-Z]{2}\d\d[A-Z\d]{11,30}\b", "95%"),
    ("email", "EMAIL_ADDRESS", r"[\w.+-]+@[\w-]+\.[\w.]+", "95%"),
    ("us_ssn", "US_SSN", r"\b\d{3}-\d\d-\d{4}\b", "95%"),
    ("ip_address", "IP_ADDRESS", r"\b\d{1,3}(\.\d{1,3}){3}\b", "95%"),
    ("phone", "PHONE_NUMBER", r"\+?\(?\d[\d ().-]{5,}\d", "80%"),
];

type Spans = Vec<Vec<Range<usize>>>;

fn met(these: &Spans, those: &Spans) -> Share {
    let meets = |own: &Range<usize>, others: &[Range<usize>]| {
        others.iter().any(|it| it.start < own.end && own.start < it.end)
    };
    these
        .iter()
        .zip(those)
        .flat_map(|(own, others)| own.iter().map(move |it| meets(it, others)))
        .collect()
}

pub fn run(trial: &Trial) -> Result<()> {
    let rows = trial.rows("pii/sentences.jsonl")?;
    let texts = Vec::from_iter(rows.iter().map(|it| text(&it["text"])));
    let hits = trial.inspect("pii", &texts, &[])?;
    heading("personal data (pii)", "bare patterns");
    for (kind, label, pattern, target) in KINDS {
        let truth = Spans::from_iter(rows.iter().zip(&texts).map(|(row, text)| {
            // The set counts characters.
            let byte = |at: &serde_json::Value| {
                text.chars().take(at.as_u64().unwrap_or(0) as usize).map(char::len_utf8).sum()
            };
            items(&row["spans"])
                .filter(|it| it["entity_type"] == label)
                .map(|it| byte(&it["start_position"])..byte(&it["end_position"]))
                .collect()
        }));
        let own = Spans::from_iter(
            hits.iter().map(|all| all.iter().filter(|it| it["kind"] == kind).map(span).collect()),
        );
        let pattern = Regex::new(pattern)?;
        let naive = Spans::from_iter(
            texts.iter().map(|text| pattern.find_iter(text).map(|it| it.range()).collect()),
        );
        line(&format!("{kind}: precision"), [&own, &naive].map(|it| met(it, &truth)), target);
        line(&format!("{kind}: recall"), [&own, &naive].map(|it| met(&truth, it)), target);
    }
    Ok(())
}
