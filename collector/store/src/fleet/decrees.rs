//! Holds, erasure and expiry across the fleet. A decree counts in the bucket at once, whether or not
//! the host that recorded the session is there. That host then does the same to its disk, and confirms it.

use std::collections::{BTreeMap, BTreeSet};

use porthole_ledger::Kind;
use porthole_schema::{SessionId, now_ns};
use serde::{Deserialize, Serialize};

use super::index::Index;
use super::manifest::{Manifest, pack, unpack};
use super::objects::ObjectId;
use super::signed::{Signed, Statement};
use super::{ATTEMPTS, Sight};
use crate::keeper::Deed;
use crate::state::Passing;
use crate::{Erasure, Error, Expiry, Keeper, Result, Retention, Store};

pub const MAIL: &str = "mail";

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Decree {
    pub session: SessionId,
    pub ruling: Ruling,
    pub actor: String,
    pub reason: String,
    pub at: i64,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum Ruling {
    Hold(bool),
    Erase,
    /// With the `seq` up to which each table's rows go.
    Expire {
        tables: BTreeMap<String, i64>,
        whole: bool,
    },
}

impl Statement for Decree {
    const KIND: &str = "decree";
}

impl Ruling {
    /// As in `actions`.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Hold(true) => "hold",
            Self::Hold(false) => "release",
            Self::Erase => "erase",
            Self::Expire { .. } => "expire",
        }
    }

    pub fn widen(expired: &mut BTreeMap<String, i64>, by: &BTreeMap<String, i64>) {
        for (table, through) in by {
            let reached = expired.entry(table.clone()).or_default();
            *reached = (*through).max(*reached);
        }
    }
}

/// What is to be decreed, and the last commit of each table that it takes rows from.
#[derive(Default)]
struct Verdicts(Vec<(SessionId, Ruling)>, BTreeMap<String, i64>);

impl Sight {
    /// Nothing more comes from a host that is retired.
    fn is_running(&self, id: &SessionId) -> bool {
        let owner = self.index.records.get(id).and_then(|it| it.owner());
        owner.is_some_and(|(host, it)| {
            !it.has_ended()
                && self.manifest.roster.get(*host).is_some_and(|it| it.retirement.is_none())
        })
    }

    fn past_their_age(&self) -> (Retention, Vec<Expiry>) {
        let (retention, snapshot) =
            (self.fleet.directives(&self.manifest).retention, self.snapshot());
        let running = BTreeSet::from_iter(
            snapshot.state.sessions.keys().filter(|it| self.is_running(it)).cloned(),
        );
        let due = retention.due(
            &snapshot.state,
            snapshot.files.iter().map(|it| &*it.file),
            &running,
            now_ns(),
        );
        (retention, due)
    }
}

impl Store {
    pub(crate) fn fleet_retention(&self) -> Result<(Retention, Vec<Expiry>)> {
        Ok(self.sight(None)?.past_their_age())
    }

    /// Gives the mail that it has done all of.
    pub(super) fn obey(&self, manifest: &Manifest, host: usize) -> Result<Vec<ObjectId>> {
        let (fleet, mut done) = (self.fleet()?, Vec::new());
        for id in &manifest.roster[host].mail {
            let name = id.name_in(MAIL);
            let letter = fleet.bucket.get(&name)?.and_then(|it| unpack::<Vec<Signed<Decree>>>(&it));
            let read = |it: &Signed<Decree>| {
                it.binding(&manifest.fleet, &manifest.roster, fleet.door.as_ref())
            };
            // Its rows must go on leaving, whatever is wrong with its mail.
            let why = match letter.map(|all| Option::<Vec<_>>::from_iter(all.iter().map(read))) {
                None => "it is missing or damaged".to_owned(),
                Some(None) => "it is not signed by the front door".to_owned(),
                Some(Some(decrees)) => match self.local().confirm(&decrees) {
                    Err(why) => why.to_string(),
                    Ok(()) => {
                        done.push(*id);
                        continue;
                    }
                },
            };
            fleet.warn_once(self, format!("{} is not obeyed: {why}", fleet.path(&name).display()));
        }
        Ok(done)
    }
}

impl Keeper<'_> {
    /// `decide` is asked again if somebody else decrees meanwhile, so that no erasure overlooks a hold.
    fn decree<T>(
        &self,
        only: Option<&BTreeSet<SessionId>>,
        reason: &str,
        decide: impl Fn(&Sight) -> Result<(Verdicts, T)>,
    ) -> Result<T> {
        let (store, fleet) = (self.store, self.store.fleet()?);
        for _ in 0..ATTEMPTS {
            let (voice, sight) = (store.voice_of_authority()?, store.sight(only)?);
            let (Verdicts(rulings, passed), outcome) = decide(&sight)?;
            if rulings.is_empty() {
                return Ok(outcome);
            }
            let (mut change, mut letters) = (Index::default(), BTreeMap::<usize, Vec<_>>::new());
            let (began, mut deeds) = (sight.manifest.beginning(), Vec::new());
            for (session, ruling) in rulings {
                let record = &sight.index.records[&session];
                let is_for_all = !matches!(ruling, Ruling::Expire { whole: false, .. });
                let detail = if let Ruling::Expire { tables, whole } = &ruling {
                    Some(Expiry::in_words(tables, *whole))
                } else {
                    None
                };
                deeds.push((ruling.name(), session.clone(), detail));
                let (actor, reason) = (self.actor.clone(), reason.to_owned());
                let signed = voice.sign(&Decree {
                    session: session.clone(),
                    ruling,
                    actor,
                    reason,
                    at: now_ns(),
                });
                let hosts = record.books.iter().filter(|it| is_for_all || !it.1.is_annex);
                hosts.for_each(|it| letters.entry(it.0).or_default().push(signed.clone()));
                change.record(&session).decrees.push(signed);
            }
            let post = |(host, letter): &(usize, Vec<Signed<Decree>>)| {
                let id = ObjectId::new(began);
                fleet.bucket.put(&id.name_in(MAIL), pack(letter).into()).map(|()| (*host, id))
            };
            let (mail, body) = (
                porthole_bucket::each(&Vec::from_iter(letters), post)?,
                fleet.stage(change, began)?,
            );
            let changed = fleet.change(|now| {
                let is_current = now.decrees == sight.manifest.decrees
                    && began >= now.fence
                    && now.fleet == voice.fleet;
                now.add(&body, 0);
                now.purged += u64::from(
                    now.purged == now.decrees
                        && deeds.iter().all(|it| matches!(it.0, "hold" | "release")),
                );
                (now.decrees, now.position) = (now.decrees + 1, now.position + 1);
                for (table, &through) in &passed {
                    Passing { table: table.clone(), through, at: now.position }
                        .join(&mut now.passings);
                }
                mail.iter().for_each(|(host, id)| {
                    now.roster.get_mut(*host).into_iter().for_each(|it| it.mail.push(*id))
                });
                is_current
            })?;
            if changed.is_some() {
                let deed = |(action, id, detail): &(&'static str, SessionId, Option<String>)| {
                    Deed { detail: detail.clone(), ..Deed::new(Kind::Note, action, Some(id)) }
                };
                self.note_all(Some(reason), || deeds.iter().map(deed).collect())?;
                return Ok(outcome);
            }
        }
        Err(fleet.overtaken())
    }

    pub(crate) fn hold_in_fleet(&self, id: &SessionId, held: bool, reason: &str) -> Result<bool> {
        let has_changed = self.decree(Some(&[id.clone()].into()), reason, |sight| {
            let session = sight.state().sessions.remove(id).filter(|it| !it.is_erased());
            let was_held =
                session.ok_or_else(|| Error::Refused(format!("session {id} is erased")))?.held;
            Ok((
                Verdicts(vec![(id.clone(), Ruling::Hold(held))], BTreeMap::new()),
                was_held != held,
            ))
        })?;
        self.store.sync().map(|_| has_changed)
    }

    pub(crate) fn erase_in_fleet(
        &self,
        sessions: &BTreeSet<SessionId>,
        reason: &str,
    ) -> Result<Erasure> {
        let mut outcome = self.decree(Some(sessions), reason, |sight| {
            let (known, mut verdicts, mut outcome) =
                (sight.state().sessions, Verdicts::default(), Erasure::default());
            for id in sessions {
                match known.get(id) {
                    None => return Err(Error::Request(format!("there is no session {id}"))),
                    Some(session) if session.held => outcome.held.push(id.clone()),
                    Some(_) if sight.is_running(id) => outcome.running.push(id.clone()),
                    Some(session) => {
                        verdicts
                            .0
                            .extend((!session.is_erased()).then(|| (id.clone(), Ruling::Erase)));
                        outcome.erased.insert(id.clone());
                    }
                }
            }
            Ok((verdicts, outcome))
        })?;
        self.store.sync()?;
        if !outcome.erased.is_empty() {
            self.store.purge_fleet(true)?;
            let sight = self.store.sight(Some(&outcome.erased))?;
            let books = sight.index.records.values().flat_map(|it| &it.books);
            let hosts = BTreeSet::from_iter(books.map(|it| it.0))
                .into_iter()
                .filter_map(|it| sight.manifest.roster.get(it));
            outcome.awaited = hosts.filter(|it| !it.mail.is_empty()).map(|it| it.label()).collect();
        }
        Ok(outcome)
    }

    pub(crate) fn expire_in_fleet(&self) -> Result<Vec<Expiry>> {
        let reason = format!(
            "retention: {}",
            self.store.fleet()?.directives(&self.store.checked_manifest()?).retention
        );
        let due = self.decree(None, &reason, |sight| {
            let (due, mut verdicts) = (sight.past_their_age().1, Verdicts::default());
            for expiry in due.iter().filter(|it| !it.held) {
                verdicts.0.push((
                    expiry.session.clone(),
                    Ruling::Expire { tables: expiry.reach(), whole: expiry.whole },
                ));
                Ruling::widen(&mut verdicts.1, &expiry.positions);
            }
            Ok((verdicts, due))
        })?;
        self.store.sync()?;
        self.store.purge_fleet(false).map(|()| due)
    }
}
