//! The engine on made-up rows. The binary's tests have it on real recordings.

mod batching;
mod sigma;

use std::sync::Arc;

use porthole_rules::{Example, Judge, Judgement, Pack, Sources};
use porthole_schema::Stamped;

/// The built-in rules and these files, which must all run.
fn pack(files: &[(&str, &str)]) -> Arc<Pack> {
    let folder = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, text)| std::fs::write(folder.path().join(name), text).unwrap());
    let pack = Sources::read(&[folder.path().to_owned()]).unwrap().plan();
    assert!(pack.problems.is_empty(), "{:#?}", pack.problems);
    Arc::new(pack)
}

/// From lines as a rule's examples have them: a batch for each.
fn rows(lines: impl IntoIterator<Item = String>) -> Stamped {
    let rows = lines.into_iter().enumerate().collect();
    Example { name: String::new(), must_match: true, line: 0, rows }.rows().unwrap()
}

fn judge<'a>(pack: &Arc<Pack>, batches: impl IntoIterator<Item = &'a Stamped>) -> Judgement {
    let (mut judge, mut all) = (Judge::new(pack.clone(), "example".into()), Judgement::default());
    for batch in batches {
        judge.observe(batch);
        all.extend(judge.take(|| None));
    }
    judge.finish();
    all.extend(judge.take(|| None));
    all
}
