//! Whoever does something to the record. Each deed is a sealed row of `actions`, made in the same
//! change as its effect.

use std::collections::BTreeMap;

use porthole_ledger::{Body, Digest, Kind, PublicKey, RowHasher, Seal, SecretKey};
use porthole_schema::tables::Action;
use porthole_schema::{Origin, Row, Rows, SessionId, Stamp, Witness};

use crate::catalogue::Catalogue;
use crate::file::{Part, Positions, Shift};
use crate::flush::{Log, date_of, flush};
use crate::lease::Lease;
use crate::parquet_io::Encoder;
use crate::state::{State, Step};
use crate::transaction::Transaction;
use crate::{Error, Result, Store, reserve};

pub struct Keeper<'a> {
    pub store: &'a Store,
    pub actor: String,
}

pub(crate) struct Deed {
    pub kind: Kind,
    pub action: &'static str,
    pub session: Option<SessionId>,
    /// What it was done to, if that is no session.
    pub target: Option<String>,
    pub detail: Option<String>,
    pub expired: BTreeMap<String, i64>,
    pub scope: Vec<(String, String)>,
    pub until: Option<i64>,
}

impl Deed {
    pub fn new(kind: Kind, action: &'static str, session: Option<&SessionId>) -> Self {
        Self {
            kind,
            action,
            session: session.cloned(),
            target: None,
            detail: None,
            expired: BTreeMap::new(),
            scope: Vec::new(),
            until: None,
        }
    }
}

impl Store {
    pub(crate) fn state(&self) -> Result<State> {
        let _lock = self.lock_with(std::fs::File::lock_shared)?;
        Ok(Catalogue::read(self)?.state)
    }

    /// Unlike [`Self::state`], it copies nothing of a catalogue that is remembered.
    pub(crate) fn glance<T>(&self, read: impl FnOnce(&State) -> T) -> Result<T> {
        let _lock = self.lock_with(std::fs::File::lock_shared)?;
        self.with_catalogue(|catalogue| catalogue.catch_up(self).map(|()| read(&catalogue.state)))
    }

    /// Only its keys, its retention and the ledger's end.
    pub(crate) fn signing_state(&self) -> Result<State> {
        self.in_outline().glance(|it| State {
            keys: it.keys.clone(),
            head: it.head.clone(),
            retention: it.retention.clone(),
            ..State::default()
        })
    }

    /// The path may be mistyped.
    pub(crate) fn create_and_say(&self) -> Result<()> {
        if !self.exists()? {
            self.create()?;
            (self.warn)(&format!(
                "there was no store in {}, so this is a new, empty one",
                self.root.display()
            ));
        }
        Ok(())
    }

    /// Makes the store if need be, so that its key can be pinned before anything is recorded.
    pub fn public_key(&self) -> Result<PublicKey> {
        self.create_and_say()?;
        self.current_key(&self.signing_state()?).cloned()
    }

    /// It covers every row committed so far, unless the store cannot be written.
    pub fn checkpoint(&self) -> Result<String> {
        if self.fleet.is_some() {
            return self.fleet_checkpoint();
        }
        self.create_and_say()?;
        let sealed = self.in_outline().with_lease(|lease, catalogue| {
            seal_everything(lease, catalogue)?;
            Ok(catalogue.state.clone())
        });
        let state = match sealed {
            Err(error) if error.forbids_writing() => {
                let state = self.state()?;
                if state.logged().next().is_some() {
                    (self.warn)(&format!("the newest rows are not sealed yet: {error}"));
                }
                state
            }
            other => other?,
        };
        self.current_key(&state)?;
        Ok(state.head.checkpoint)
    }

    pub(crate) fn with_lease<T>(
        &self,
        work: impl FnOnce(&Lease, &mut Catalogue) -> Result<T>,
    ) -> Result<T> {
        if !self.exists()? {
            return Err(Error::Request(format!(
                "nothing has been recorded in {}",
                self.root.display()
            )));
        }
        self.recover()?;
        let lease = Lease::take(self)?;
        self.with_catalogue(|catalogue| {
            let result = work(&lease, catalogue);
            if !matches!(result, Err(Error::Io { .. })) {
                // If this fails, recovery does it.
                let _ = lease.give_up(catalogue);
            }
            result
        })
    }

    /// If the disk is full, it does the work again with the reserve's room.
    pub(crate) fn even_if_full<T>(
        &self,
        mut work: impl FnMut(&Lease, &mut Catalogue) -> Result<T>,
    ) -> Result<T> {
        match self.with_lease(&mut work) {
            Err(error) if error.is_disk_full() => {
                let borrowed = reserve::borrow(self)?;
                let result = self.with_lease(work);
                drop(borrowed);
                reserve::refill(self);
                result
            }
            other => other,
        }
    }
}

pub(crate) fn seal_everything(lease: &Lease, catalogue: &mut Catalogue) -> Result<()> {
    let logs =
        Vec::from_iter(Transaction::begin(&lease.store, catalogue)?.state().logs.keys().cloned());
    logs.iter().try_for_each(|id| flush(lease, catalogue, id, Log::Growing))
}

impl Keeper<'_> {
    /// Adds a row and an entry for each deed.
    pub(crate) fn record(
        &self,
        lease: &Lease,
        transaction: &mut Transaction,
        reason: Option<&str>,
        deeds: Vec<Deed>,
    ) -> Result<()> {
        let (mut rows, now, store) = (Rows::default(), transaction.now, SessionId::store());
        for Deed { action, session, target, detail, scope, until, .. } in &deeds {
            let target = session.as_ref().map(SessionId::as_str).or(target.as_deref());
            let row = Action {
                actor: &self.actor,
                action,
                target,
                reason,
                detail: detail.as_deref(),
                scope,
                until: *until,
            };
            rows.push(Origin::at(now, Witness::Host), row);
        }
        deeds.iter().flat_map(|it| &it.session).try_for_each(|id| transaction.recall(id))?;
        let Some((_, batch)) = rows.finish().tables.pop() else { return Ok(()) };
        let state = transaction.state();
        let (first_seq, position) = (state.last_action + 1, state.last_position + 1);
        let stamp = Stamp { session: &store, first_seq, recorded_at: now, position };
        let batch = Action::TABLE.stamped(&batch, &stamp).expect("the rows were built for it");
        let mut encoder = Encoder::new(Action::TABLE);
        encoder.write(&batch);
        transaction.apply(Step::Acted(deeds.len() as i64));
        for (row, Deed { kind, action, session, expired, detail, .. }) in
            deeds.into_iter().enumerate()
        {
            let (mut hasher, salt, seq) =
                (RowHasher::default(), Digest::random(), first_seq + row as i64);
            hasher.add(&batch.slice(row, 1)).expect("its columns are a table's");
            let number =
                session.as_ref().and_then(|id| Some(transaction.state().sessions.get(id)?.number));
            let seal = Seal {
                session_id: store.to_string(),
                first_seq: seq,
                last_seq: seq,
                tables: [(Action::TABLE.name.to_owned(), hasher.finish(&salt))].into(),
                salt: Some(salt),
                expired,
                retention: detail.filter(|_| action == "retention"),
                lost_in: None,
                about: session.filter(|_| number.is_none()).map(|it| it.to_string()),
            };
            transaction.enter(kind, number, Body::of(&seal));
            encoder.parts.push(Part {
                session: store.clone(),
                first_seq: seq,
                last_seq: seq,
                rows: 1,
                recorded_until: now,
                positions: Positions::at(position),
                shift: Shift::NONE,
            });
        }
        transaction.add(lease.stage(Action::TABLE, date_of(now), encoder.finish())?);
        Ok(())
    }

    /// Gives the exception's id.
    pub fn add_exception(
        &self,
        rule: &str,
        scope: &[(String, String)],
        until: i64,
        reason: &str,
    ) -> Result<i64> {
        self.store.create_and_say()?;
        self.note(Some(reason), || Deed {
            target: Some(rule.to_owned()),
            scope: scope.to_vec(),
            until: Some(until),
            detail: self.store.fleet.as_ref().map(|_| "fleet".into()),
            ..Deed::new(Kind::Note, "exception_add", None)
        })
    }

    pub fn revoke_exception(&self, rule: &str, id: i64, reason: &str) -> Result<()> {
        let deed = || Deed {
            target: Some(rule.to_owned()),
            detail: Some(id.to_string()),
            ..Deed::new(Kind::Note, "exception_revoke", None)
        };
        self.note(Some(reason), deed).map(drop)
    }

    /// Adds a row to the access log, for something that was done outside the store.
    pub fn log(
        &self,
        action: &'static str,
        target: &str,
        detail: Option<&str>,
        reason: Option<&str>,
    ) -> Result<()> {
        let deed = || Deed {
            target: Some(target.to_owned()),
            detail: detail.map(str::to_owned),
            ..Deed::new(Kind::Note, action, None)
        };
        self.note(reason, deed).map(drop)
    }

    /// Records a deed that has no effect but its row, and gives that row's `seq`.
    fn note(&self, reason: Option<&str>, deed: impl Fn() -> Deed) -> Result<i64> {
        self.note_all(reason, || vec![deed()]).map(|seq| self.store.shown_seq(seq))
    }

    pub(crate) fn note_all(
        &self,
        reason: Option<&str>,
        deeds: impl Fn() -> Vec<Deed>,
    ) -> Result<i64> {
        self.store.in_outline().even_if_full(|lease, catalogue| {
            let mut transaction = Transaction::begin(self.store, catalogue)?;
            self.record(lease, &mut transaction, reason, deeds())?;
            let seq = transaction.state().last_action;
            transaction.commit().map(|()| seq)
        })
    }

    /// The old key hands over to a new one. One that is `lost` cannot.
    pub fn rotate_key(&self, lost: bool, reason: Option<&str>) -> Result<PublicKey> {
        let store = self.store;
        store.create_and_say()?;
        store.refuse_keys_inside()?;
        store.even_if_full(|lease, catalogue| {
            let mut transaction = Transaction::begin(store, catalogue)?;
            let state = transaction.state();
            let old = store.current_key(state)?.clone();
            let outgoing = match store.signer(state) {
                Err(Error::Key { .. }) if lost => None,
                found => Some(found?),
            };
            let (secret, public) = SecretKey::generate(old.origin());
            store.save_key(&secret, &public)?;
            let keys = state.keys.followed_by(public.clone(), outgoing.as_ref());
            transaction.apply(Step::KeysChanged(keys));
            transaction.signer = Some(secret);
            let how =
                if outgoing.is_some() { "handed over by" } else { "in place of the lost key" };
            let (target, detail) = (Some(public.to_string()), Some(format!("{how} {old}")));
            let deed = Deed { target, detail, ..Deed::new(Kind::Note, "key_rotate", None) };
            self.record(lease, &mut transaction, reason, vec![deed])?;
            transaction.commit()?;
            if outgoing.is_some() {
                let path = store.key_path(&old);
                (store.warn)(&format!(
                    "remove the old key, {}, once no copy or backup of this store needs it",
                    path.display()
                ));
            }
            Ok(public)
        })
    }
}
