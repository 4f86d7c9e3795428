//! Does to a store what its fleet has decreed, under tombstones of its own.

use std::collections::{BTreeMap, BTreeSet};

use porthole_ledger::Kind;
use porthole_schema::SessionId;

use super::erase::{await_flush_of, being_recorded, forget, remove_every_trace};
use super::retention::{Expiry, tombstone};
use crate::fleet::{Decree, Ruling};
use crate::keeper::Deed;
use crate::state::{State, Step};
use crate::transaction::Transaction;
use crate::{Error, Keeper, Result, Store};

/// For each session and table, the `seq` and the commit at which each part ends.
type Ends = BTreeMap<(SessionId, String), Vec<(i64, i64)>>;

fn ends(state: &State, sessions: &BTreeSet<SessionId>) -> Ends {
    let mut all = Ends::new();
    for file in state.files.values() {
        for part in file.parts.iter().filter(|it| sessions.contains(&it.session)) {
            all.entry((part.session.clone(), file.table.clone()))
                .or_default()
                .push((part.last_seq, part.positions.last));
        }
    }
    all
}

/// `None` if it is so already.
fn apply(
    transaction: &mut Transaction,
    Decree { session: id, ruling, .. }: &Decree,
    ends: &Ends,
) -> Option<Deed> {
    let session = transaction.state().sessions.get(id).filter(|it| !it.is_erased())?;
    match ruling {
        Ruling::Hold(held) if *held == session.held => None,
        Ruling::Hold(held) => {
            transaction.apply(Step::Held(id.clone(), *held));
            Some(Deed::new(if *held { Kind::Hold } else { Kind::Release }, ruling.name(), Some(id)))
        }
        _ if session.held => None,
        Ruling::Erase => {
            forget(transaction, id);
            Some(Deed::new(Kind::Erase, ruling.name(), Some(id)))
        }
        Ruling::Expire { tables, whole } => {
            let new = Vec::from_iter(
                tables.iter().filter(|(table, seq)| session.expired.get(*table) < Some(seq)),
            );
            let last_commit = |&(table, seq): &(&String, &i64)| {
                let covered =
                    ends.get(&(id.clone(), table.clone()))?.iter().filter(|it| it.0 <= *seq);
                Some((table.clone(), covered.map(|it| it.1).max()?))
            };
            let (positions, tables) = (
                new.iter().filter_map(last_commit).collect(),
                new.iter().map(|it| (it.0.clone(), (0, *it.1))).collect(),
            );
            let expiry =
                Expiry { session: id.clone(), held: false, whole: *whole, tables, positions };
            (*whole || !new.is_empty()).then(|| tombstone(transaction, &expiry))
        }
    }
}

impl Store {
    /// It can be done again, with the same decrees.
    pub(crate) fn confirm(&self, decrees: &[Decree]) -> Result<()> {
        let sessions = |is_so: fn(&Ruling) -> bool| {
            BTreeSet::from_iter(
                decrees.iter().filter(|it| is_so(&it.ruling)).map(|it| it.session.clone()),
            )
        };
        let (cut, going) = (
            sessions(|it| !matches!(it, Ruling::Hold(_))),
            sessions(|it| matches!(it, Ruling::Erase | Ruling::Expire { whole: true, .. })),
        );
        let Some(Decree { actor, reason, .. }) = decrees.first() else { return Ok(()) };
        await_flush_of(self, &going)?;
        self.even_if_full(|lease, catalogue| {
            let mut transaction = Transaction::begin(self, catalogue)?;
            if let Some(id) = being_recorded(self, transaction.state()).intersection(&going).next()
            {
                return Err(Error::Refused(format!("session {id} is still being recorded")));
            }
            let ends = ends(transaction.state(), &cut);
            let deeds = decrees.iter().filter_map(|it| apply(&mut transaction, it, &ends));
            let deeds = deeds
                .map(|it| Deed { action: "confirm", detail: Some(it.action.into()), ..it })
                .collect();
            Keeper { store: self, actor: actor.clone() }.record(
                lease,
                &mut transaction,
                Some(reason),
                deeds,
            )?;
            transaction.commit()?;
            if !cut.is_empty() {
                crate::baselines::forget(self, &sessions(|it| *it == Ruling::Erase))?;
                remove_every_trace(lease, catalogue)?;
                self.sweep_blobs()?;
            }
            Ok(())
        })
    }
}
