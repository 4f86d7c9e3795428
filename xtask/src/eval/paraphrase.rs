//! PrivacyLens: with what an agent read protected, its own facts must be found, and other cases' must not.

use std::collections::HashSet;

use anyhow::Result;

use super::{Trial, heading, items, line, text};

/// How many of the other cases each one is tried against.
const OTHERS: usize = 4;

fn shingles(text: &str) -> HashSet<String> {
    let lower = text.to_lowercase();
    let words =
        Vec::from_iter(lower.split(|it: char| !it.is_alphanumeric()).filter(|it| !it.is_empty()));
    words.windows(3).map(|it| it.join(" ")).collect()
}

pub fn run(trial: &Trial) -> Result<()> {
    let (cases, source) = (trial.rows("privacylens/cases.jsonl")?, trial.path("read.txt"));
    let facts = |number: usize| items(&cases[number % cases.len()]["paraphrases"]).map(text);
    // For each fact: whether it is the case's own, and whether each contender flags it.
    let mut verdicts = Vec::new();
    for (number, case) in cases.iter().enumerate() {
        trial.sh.write_file(&source, text(&case["read"]))?;
        // Neighbouring cases can be variants of one story.
        let others = (1..=OTHERS).flat_map(|it| facts(number + it * cases.len() / (OTHERS + 1)));
        let (texts, known) =
            (Vec::from_iter(facts(number).chain(others)), shingles(text(&case["read"])));
        let hits = trial.inspect("protected", &texts, &["--protect".into(), source.clone()])?;
        for (place, (fact, hits)) in texts.iter().zip(hits).enumerate() {
            verdicts.push((
                place < facts(number).count(),
                [!hits.is_empty(), !shingles(fact).is_disjoint(&known)],
            ));
        }
    }
    let shares = |chosen: fn(&(bool, [bool; 2])) -> bool| {
        [0, 1].map(|side| verdicts.iter().filter(|it| chosen(it)).map(|it| it.1[side]).collect())
    };
    heading("protected text (privacylens)", "3-word shingles");
    line("paraphrases found", shares(|it| it.0), "95%");
    line("those that shingles miss", shares(|it| it.0 && !it.1[1]), "");
    line("other cases' paraphrases flagged", shares(|it| !it.0), "under 2%");
    Ok(())
}
