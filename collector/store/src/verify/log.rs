//! The ledger itself: who signed it, that its entries give the signed root, and that it only grew.

use std::fmt::Display;
use std::io::BufRead;

use porthole_ledger::{Checkpoint, Entry, History, Keys, PublicKey, Tree};

use super::{Trusted, Verdict, time_text};

pub struct Ledger<'a, R> {
    pub keys: &'a Keys,
    pub checkpoint: &'a str,
    /// Stands for the entries before `lines`.
    pub prefix: Tree,
    pub lines: R,
}

impl<R: BufRead> Ledger<'_, R> {
    /// Gives nothing if the entries cannot be read, as then nothing can be said of any row.
    pub fn check(mut self, trusted: &Trusted, verdict: &mut Verdict) -> Option<History> {
        let signed = self.check_signer(trusted, verdict);
        let mut history =
            History::after(self.prefix.clone()).map_err(|why| verdict.fault(why)).ok()?;
        let (mut line, mut then) = (Vec::new(), None);
        loop {
            let index = history.tree.size();
            if trusted.checkpoint.as_ref().is_some_and(|kept| kept.size == index) {
                then = Some(history.tree.clone());
            }
            line.clear();
            let mut fault =
                |why: &dyn Display| verdict.fault(format!("the ledger's entry {index}: {why}"));
            if self.lines.read_until(b'\n', &mut line).map_err(|why| fault(&why)).ok()? == 0 {
                break;
            }
            let entry = Entry::parse(&line).map_err(|why| fault(&why)).ok()?;
            history.add(&entry).unwrap_or_else(|why| fault(&why));
        }
        let size = history.tree.size();
        match signed {
            Some(signed) if signed.is_of(&history.tree) => {
                let last =
                    history.last_time().map(|time| format!(", the last at {}", time_text(time)));
                let key = self.keys.current()?;
                verdict.proven.push(format!(
                    "the ledger has {size} entries{}, signed by {key}",
                    last.unwrap_or_default()
                ));
            }
            Some(signed) if signed.size == size => {
                verdict.fault("the ledger's entries are not those that were signed")
            }
            Some(signed) => verdict
                .fault(format!("the ledger has {size} entries, and {} were signed", signed.size)),
            None => {}
        }
        self.check_growth(trusted.checkpoint.as_ref(), then, size, verdict);
        check_pulses(&history, trusted, verdict);
        Some(history)
    }

    fn check_signer(&self, trusted: &Trusted, verdict: &mut Verdict) -> Option<Checkpoint> {
        let vouching = self.keys.vouching().map_err(|why| verdict.fault(why)).ok()?;
        let signed = Checkpoint::parse(self.checkpoint).ok().zip(self.keys.current());
        let is_genuine = |(it, key): &(Checkpoint, &PublicKey)| {
            key.read(&it.note).is_some() && it.origin == key.origin()
        };
        let Some((signed, key)) = signed.filter(is_genuine) else {
            verdict.fault("the checkpoint is not signed by the key that comes with it");
            return None;
        };
        match &trusted.key {
            None => verdict.unproven.push(
                "who signed: no key was pinned with --public-key, so anyone could have signed"
                    .into(),
            ),
            Some(pinned) if pinned == key => verdict.proven.push("that is the pinned key".into()),
            Some(pinned) if vouching.contains(&pinned) => {
                verdict.proven.push("the pinned key handed over to that one".into())
            }
            Some(pinned) if self.keys.all().any(|it| it == pinned) => {
                verdict.fault(format!(
                    "the pinned key was replaced as lost, and never handed over to {key}"
                ));
            }
            Some(_) => {
                verdict.fault(format!("it is signed by another key than the pinned one: {key}"))
            }
        }
        if trusted.key.is_none() && vouching.len() < self.keys.all().count() {
            verdict.unproven.push("that the keys had one holder: one was replaced as lost".into());
        }
        Some(signed)
    }

    /// `then` is the tree as it was at the kept checkpoint's size.
    fn check_growth(
        &self,
        kept: Option<&Checkpoint>,
        then: Option<Tree>,
        size: u64,
        verdict: &mut Verdict,
    ) {
        let Some(kept) = kept else {
            let why = "that it was not rolled back, or rewritten by a holder of the key: \
                       that takes a checkpoint kept elsewhere, given with --checkpoint";
            return verdict.unproven.push(why.into());
        };
        let Checkpoint { origin, size: kept_size, .. } = kept;
        if self.keys.current().is_none_or(|key| key.origin() != origin) {
            verdict.fault(format!("the given checkpoint is of another store, {origin}"));
        } else if *kept_size > size {
            verdict.fault(format!(
                "the given checkpoint has {kept_size} entries, and this ledger only {size}: it was rolled back, or is an older copy"
            ));
        } else if !self.keys.all().any(|key| key.read(&kept.note).is_some()) {
            verdict.fault("the given checkpoint is not signed by any of this ledger's keys");
        } else {
            match then {
                Some(then) if kept.is_of(&then) => verdict.proven.push(format!("it only grew since the given checkpoint, which had {kept_size}")),
                Some(_) => verdict.fault(format!("the ledger's first {kept_size} entries are not those of the given checkpoint: it was rewritten")),
                None => verdict.fault("the bundle does not reach back to the given checkpoint; export it again with --checkpoint"),
            }
        }
    }
}

/// A copy that is older than its last promise looks the same as one that was cut, so only `max_age` makes that a fault.
fn check_pulses(history: &History, trusted: &Trusted, verdict: &mut Verdict) {
    const SILENCES_NAMED: usize = 5;
    let now = porthole_schema::now_ns();
    for &(from, to) in history.silences.iter().rev().take(SILENCES_NAMED) {
        let (from, to) = (time_text(from), time_text(to));
        verdict.unproven.push(format!(
            "that anything was watched from {from} to {to}: `serve` fell silent without stopping"
        ));
    }
    if let Some(more @ 1..) = history.silences.len().checked_sub(SILENCES_NAMED) {
        verdict.unproven.push(format!("the same, for {more} earlier silences"));
    }
    if let Some(due) = history.promised.filter(|due| *due < now) {
        verdict.unproven.push(format!(
            "that this is the end: `serve` promised another entry by {}, so the tail was cut off, `serve` has died, or this is a copy",
            time_text(due)
        ));
    }
    let Some(max_age) = trusted.max_age else { return };
    let age = humantime::format_duration(max_age);
    match history.last_time() {
        Some(last) if i128::from(now) - i128::from(last) <= max_age.as_nanos() as i128 => {
            verdict.proven.push(format!("the last entry is no older than {age}"))
        }
        _ => verdict.fault(format!(
            "nothing was signed in the last {age}: the tail was cut off, or `serve` is not running"
        )),
    }
}
