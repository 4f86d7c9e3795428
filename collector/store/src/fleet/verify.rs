//! That no host is missing or rolled back, and that the bucket has each one's rows as it sealed them.

use std::collections::{BTreeMap, HashSet};

use porthole_ledger::{Checkpoint, History, Life, Tree};
use porthole_schema::tables::Lifecycle;
use porthole_schema::{Cells, Row, SessionId, now_ns};

use super::beacon::Beacons;
use super::manifest::{Account, roster_digest};
pub use super::membership::entries_in;
use super::{Decree, Host, Member, Ruling, Sight, Signed};
use crate::verify::log::Ledger;
use crate::verify::rows::{Expected, first_hole};
use crate::verify::{conclude, counted, time_text};
use crate::{Error, Result, Snapshot, Store, Trusted, Verdict};

/// A fleet's hosts, as a bucket or a bundle has them.
pub struct Roll<'a> {
    pub fleet: &'a str,
    pub roster: &'a [Member],
    pub trusted: &'a Trusted,
}

/// By session, in their order.
pub type Decrees = BTreeMap<SessionId, Vec<Decree>>;

impl Verdict {
    /// Takes only the faults and the rows of one host's verdict.
    pub(crate) fn add_of(&mut self, member: &Member, own: Self) {
        own.faults
            .iter()
            .for_each(|it| self.fault(format!("the collector {}: {it}", member.label())));
        (self.more_faults, self.rows) = (self.more_faults + own.more_faults, self.rows + own.rows);
    }
}

impl Roll<'_> {
    fn account(&self, host: usize) -> Option<Account> {
        let member = &self.roster[host];
        let signed = Some(&member.account).filter(|it| it.by == host)?;
        signed.genuine(self.fleet, self.roster).filter(|it| it.checkpoint == member.head.checkpoint)
    }

    /// The checkpoints that were kept elsewhere: a fleet's, or one host's.
    fn kept(&self) -> Vec<Checkpoint> {
        self.trusted.checkpoint.iter().flat_map(Checkpoint::of_each_host).collect()
    }

    pub fn kept_of(&self, member: &Member) -> Option<Checkpoint> {
        self.kept().into_iter().find(|it| it.origin == member.origin())
    }

    pub fn check(&self, verdict: &mut Verdict) {
        let (mut origins, mut vouched) = (HashSet::new(), None);
        for (host, member) in self.roster.iter().enumerate() {
            let mut fault =
                |why: &str| verdict.fault(format!("the collector {}: {why}", member.label()));
            let Some(Account { roster: (count, digest), .. }) = self.account(host) else {
                fault("it has not signed its place in the roster");
                continue;
            };
            let then = self
                .roster
                .get(..count)
                .map(|it| roster_digest(it.iter().map(|it| (&*it.name, &it.keys))));
            if then != Some(digest) || count <= host || !origins.insert(member.origin()) {
                fault(&format!(
                    "it signed a roster of {count} hosts, and one of those is missing or changed"
                ));
            }
            let retirement =
                member.retirement.as_ref().map(|it| it.genuine(self.fleet, self.roster));
            match retirement.map(|it| it.is_some_and(|it| it.origin == member.origin())) {
                Some(false) => fault("no host has signed its retirement"),
                None if member.is_rolled_back => {
                    fault("it was rolled back: its store lacks entries that it had uploaded")
                }
                _ => {}
            }
            let is_unbroken =
                member.keys.vouching().is_ok_and(|it| it.len() == member.keys.all().count());
            let broken = format!(
                "that the keys of {} had one holder: one was replaced as lost",
                member.label()
            );
            verdict.unproven.extend((!is_unbroken).then_some(broken));
            let is_pinned = |key| member.keys.vouching().is_ok_and(|it| it.contains(&key));
            vouched = vouched.or(self.trusted.key.as_ref().is_some_and(is_pinned).then_some(count));
        }
        let hosts = counted(self.roster.len(), "host");
        verdict.proven.push(format!("the roster has {hosts}, and each has signed its own ledger and the roster as it knew it"));
        match (&self.trusted.key, vouched) {
            (None, _) => verdict.unproven.push(
                "who signed: no key was pinned with --public-key, so anyone could have signed"
                    .into(),
            ),
            (Some(pinned), None) if self.roster.iter().any(|it| it.keys.all().any(|it| it == pinned)) => {
                verdict.fault("the pinned key was replaced as lost, and never handed over, or its host's signature is wrong")
            }
            (Some(_), None) => verdict.fault("the pinned key is that of no host in the roster"),
            (Some(_), Some(count)) => {
                verdict.proven.push(format!("the pinned key signed for the first {count} of them"));
                let later = self.roster.iter().skip(count);
                verdict.unproven.extend(later.map(|it| {
                    format!("who {} is: it joined after the pinned key last signed", it.label())
                }));
            }
        }
        let kept = self.kept();
        for gone in kept.iter().filter(|it| !origins.contains(&*it.origin)) {
            verdict.fault(format!(
                "the collector {} is missing: the given checkpoint has it, and the roster does not",
                gone.origin
            ));
        }
        match kept.len() {
            0 => verdict.unproven.push(
                "that the whole fleet was not rolled back together: that takes a checkpoint kept elsewhere, given with --checkpoint".into(),
            ),
            count => verdict.proven.push(format!("the ledgers of {} only grew since the given checkpoint", counted(count, "host"))),
        }
    }

    pub fn decrees<'d>(
        &self,
        signed: impl Iterator<Item = &'d Signed<Decree>>,
        verdict: &mut Verdict,
    ) -> Decrees {
        let mut all = Decrees::new();
        for it in signed {
            match it.genuine(self.fleet, self.roster) {
                Some(decree) => all.entry(decree.session.clone()).or_default().push(decree),
                None => verdict
                    .fault("a hold, an erasure or an expiry is signed by no host of the roster"),
            }
        }
        for (id, decrees) in &all {
            let mut is_held = false;
            for decree in decrees {
                match decree.ruling {
                    Ruling::Hold(held) => is_held = held,
                    _ if is_held => verdict
                        .fault(format!("session {id}: rows were removed while it was on hold")),
                    _ => {}
                }
            }
        }
        all
    }

    /// One host's ledger, from the entries after `prefix` on.
    pub fn history(
        &self,
        host: usize,
        prefix: Tree,
        lines: &[u8],
        verdict: &mut Verdict,
    ) -> Option<History> {
        let member = &self.roster[host];
        let max_age = self.trusted.max_age.filter(|_| member.retirement.is_none());
        let trusted = Trusted { checkpoint: self.kept_of(member), max_age, ..Trusted::default() };
        Ledger { keys: &member.keys, checkpoint: &member.head.checkpoint, prefix, lines }
            .check(&trusted, verdict)
    }

    /// A session that ended during its host's last upload may have its last rows in the next.
    pub fn settle(&self, host: usize, history: &mut History, decrees: &Decrees) {
        let sealed_from = self.account(host).map_or(i64::MAX, |it| it.sealed_from);
        for life in history.sessions.values_mut() {
            let sealed = life.seals.iter().map(|it| it.last_seq).max().unwrap_or(0);
            if life.ended_at >= Some(sealed_from) && sealed < life.rows_at_end {
                (life.ended_at, life.rows_at_end) = (None, 0);
            }
            for decree in life.id.as_deref().and_then(|id| decrees.get(id)).into_iter().flatten() {
                match &decree.ruling {
                    Ruling::Hold(held) => life.held = *held,
                    Ruling::Erase | Ruling::Expire { whole: true, .. } => life.erased = true,
                    Ruling::Expire { .. } if life.is_annex => {}
                    Ruling::Expire { tables, .. } => Ruling::widen(&mut life.expired, tables),
                }
            }
        }
    }

    /// A line for each host, and for each time in a range that it was down.
    pub fn downtime(
        &self,
        histories: &[(usize, History)],
        snapshot: &Snapshot,
        (since, until): (Option<i64>, i64),
    ) -> Vec<String> {
        let (mut lines, cut_short) = (Vec::new(), cut_short(snapshot));
        for (host, history) in histories {
            let member = &self.roster[*host];
            let mut down = Vec::from_iter(history.downtime(until).map(|it| {
                (
                    it.from,
                    it.until,
                    if it.was_stopped {
                        "`serve` was stopped"
                    } else {
                        "`serve` died or fell silent"
                    }
                    .to_owned(),
                )
            }));
            for id in history
                .sessions
                .values()
                .filter(|it| !it.is_annex)
                .filter_map(|it| it.id.as_deref())
            {
                down.extend(
                    cut_short
                        .get(id)
                        .map(|it| (it.0, Some(it.1), format!("the recorder of session {id} died"))),
                );
            }
            down.retain(|it| it.0 < until && it.1.is_none_or(|end| Some(end) >= since));
            down.sort();
            let state = match (down.len(), history.has_served()) {
                (0, true) => "no downtime".to_owned(),
                (0, false) => "no downtime in any session; it ran no `serve`, so it says nothing of the time between them".to_owned(),
                (count, _) => format!("down {}", counted(count, "time")),
            };
            let retired = member
                .retirement
                .as_ref()
                .and_then(Signed::claimed)
                .map(|it| format!("; retired at {}", time_text(it.at)));
            let last =
                history.last_time().map(|it| format!("; its last entry is of {}", time_text(it)));
            lines.push(format!(
                "{}: {state}{}{}",
                member.label(),
                last.unwrap_or_default(),
                retired.unwrap_or_default()
            ));
            for (from, end, why) in down {
                let end = end.map_or("on".to_owned(), |it| format!("to {}", time_text(it)));
                lines.push(format!(
                    "{} was down from {} {end}: {why}",
                    member.label(),
                    time_text(from)
                ));
            }
        }
        lines
    }
}

/// For each session whose recorder died: when it was last heard, and when it was closed.
fn cut_short(snapshot: &Snapshot) -> BTreeMap<String, (i64, i64)> {
    use arrow::array::AsArray;
    let mut all = BTreeMap::new();
    // Whatever keeps the rows from being read has been told already.
    let _ = snapshot.read(
        Lifecycle::TABLE,
        &|_| true,
        &["session_id", "reason", "ts", "recorded_at"],
        |batch| {
            let [ids, reasons] = ["session_id", "reason"].map(|it| Cells(batch).texts(it));
            let closed =
                batch["recorded_at"].as_primitive::<arrow::datatypes::TimestampNanosecondType>();
            for row in
                (0..batch.num_rows()).filter(|it| reasons(*it) == Some(crate::RECORDER_STOPPED))
            {
                all.extend(
                    ids(row)
                        .map(|id| (id.to_owned(), (Cells(batch).times()[row], closed.value(row)))),
                );
            }
        },
    );
    all
}

/// The sessions that these hosts recorded.
pub fn recorded(histories: &[(usize, History)]) -> impl Iterator<Item = &Life> {
    histories.iter().flat_map(|it| it.1.sessions.values()).filter(|it| !it.is_annex)
}

impl Sight {
    fn check_beacon(
        &self,
        host: usize,
        beacons: &Beacons,
        ledger: &[u8],
        own: &mut Verdict,
    ) -> Option<String> {
        let (member, beacon) = (&self.manifest.roster[host], beacons.of(&self.manifest, host)?);
        let (size, about) = (member.head.tree.size(), Host::of(member, Some(&beacon), 0));
        let signed = Checkpoint::parse(&beacon.checkpoint).ok().filter(|it| it.size <= size);
        let mut then = Tree::default();
        let entries = entries_in(ledger, Default::default()).map_while(Result::ok);
        entries
            .take(signed.as_ref().map_or(0, |it| it.size as usize))
            .for_each(|it| then.push(&it.leaf()));
        if beacon.uploaded > size {
            own.fault(format!(
                "it was rolled back: it had uploaded {} entries, and the bucket has {size}",
                beacon.uploaded
            ));
        } else if signed.is_some_and(|it| !it.is_of(&then)) && member.retirement.is_none() {
            own.fault("its newest checkpoint is not of the ledger in the bucket: it was rolled back, or rewritten");
        }
        let (label, heard) = (member.label(), time_text(beacon.at));
        match (about.status, about.entries_behind) {
            ("silent", _) => Some(format!(
                "what {label} has recorded since {heard}: it fell silent without stopping"
            )),
            (_, 0) => None,
            (_, behind) => Some(format!(
                "the newest entries of {label}: it has signed {behind} that it has not uploaded yet"
            )),
        }
    }

    /// That the index says of a host's sessions what its ledger does.
    fn check_books(&self, host: usize, history: &History, own: &mut Verdict) {
        let books = self.index.records.iter().filter_map(|(id, it)| {
            Some((id.as_str(), (it, &it.books.iter().find(|it| it.0 == host)?.1)))
        });
        let mut books = BTreeMap::from_iter(books);
        for life in history.sessions.values() {
            let id = life.id.as_deref().unwrap_or_default();
            let agrees = books.remove(id).is_some_and(|(record, it)| {
                let is_erased = life.erased || record.session().is_some_and(|it| it.is_erased());
                (it.held, it.is_erased(), it.is_annex, it.started_at, &it.expired)
                    == (life.held, is_erased, life.is_annex, life.started_at, &life.expired)
                    && it.ended_at.is_none_or(|end| Some(end) == life.ended_at)
                    && (is_erased
                        || life.seals.iter().all(|seal| seal.last_seq <= it.last_seq)
                        || it.ended_at.is_none())
            });
            if !agrees || life.withheld > 0 {
                own.fault(format!("session {id}: the index and the ledger disagree about it"));
            }
        }
        books.keys().for_each(|id| {
            own.fault(format!("session {id}: the index has it, and the ledger does not"))
        });
    }

    /// Gives the rows that are erased, and still there.
    fn check_rows(
        &self,
        host: usize,
        history: &History,
        files: &[crate::Stored],
        own: &mut Verdict,
    ) -> Vec<String> {
        let salt =
            |id: &str| self.index.records.get(id)?.books.iter().find(|it| it.0 == host)?.1.salt;
        let expected = Expected::new(history.sessions.values(), history, salt, own);
        let (agreeing, lingering) =
            expected.check(files, |stored, found| found.parts == stored.file.parts, own);
        expected.lost().for_each(|lost| own.fault(lost));
        for (stored, agrees) in files.iter().zip(agreeing) {
            if agrees == Some(false) {
                own.fault(stored.damaged("it is not the file that the index describes"));
            }
        }
        for life in history.sessions.values().filter(|it| !it.erased) {
            if let Some((first, last)) = first_hole(
                life.seals.iter().map(|it| (it.first_seq, it.last_seq)),
                life.rows_at_end,
            ) {
                own.fault(format!(
                    "session {}, rows {first} to {last}: they are under no seal",
                    life.id.as_deref().unwrap_or_default()
                ));
            }
        }
        lingering
    }
}

impl Store {
    pub(crate) fn check_fleet(&self, trusted: &Trusted, verdict: &mut Verdict) -> Result<()> {
        let (beacons, sight) = (self.fleet()?.beacons()?, self.sight(None)?);
        let (manifest, index) = (&sight.manifest, &sight.index);
        if manifest.roster.is_empty() {
            return crate::verify::nothing_in(&self.fleet()?.bucket.address, trusted, verdict);
        }
        let roll = Roll { fleet: &manifest.fleet, roster: &manifest.roster, trusted };
        roll.check(verdict);
        for (host, member) in manifest.roster.iter().enumerate() {
            if beacons.0.iter().any(|it| it.0 == member.id())
                && beacons.of(manifest, host).is_none()
            {
                verdict.fault(format!(
                    "the collector {}: its newest checkpoint is damaged, or not signed by it",
                    member.label()
                ));
            }
        }
        for (id, _) in
            beacons.0.iter().filter(|it| manifest.roster.iter().all(|member| member.id() != it.0))
        {
            verdict.fault(format!(
                "the collector {id} is missing: it has sent checkpoints, and is not in the roster"
            ));
        }
        if manifest
            .directives
            .as_ref()
            .is_some_and(|it| it.genuine(roll.fleet, roll.roster).is_none())
        {
            verdict.fault("the fleet's rules, exceptions, baselines and retention are signed by no host of the roster");
        }
        let decrees = roll.decrees(index.records.values().flat_map(|it| &it.decrees), verdict);
        for (id, record) in &index.records {
            let is_own =
                record.decrees.iter().filter_map(Signed::claimed).all(|it| it.session == *id);
            if !is_own
                || record.books.iter().any(|it| it.0 >= roll.roster.len())
                || (record.owner().is_none() && id.as_str() != SessionId::STORE)
            {
                verdict
                    .fault(format!("session {id}: no host of the roster has it as the index does"));
            }
        }
        let (mut files, mut histories) = (BTreeMap::<usize, Vec<_>>::new(), Vec::new());
        sight
            .files(false)
            .into_iter()
            .for_each(|(id, it)| files.entry(index.objects[&id].host).or_default().push(it));
        for (host, member) in manifest.roster.iter().enumerate() {
            let (mut own, files) = (Verdict::default(), files.remove(&host).unwrap_or_default());
            let ledger = match sight.fleet.ledger(member) {
                Err(damage @ Error::Damaged { .. }) => {
                    verdict.fault(damage);
                    continue;
                }
                ledger => ledger?.0,
            };
            verdict.unproven.extend(sight.check_beacon(host, &beacons, &ledger, &mut own));
            if let Some(mut history) = roll.history(host, Tree::default(), &ledger, &mut own) {
                sight.check_books(host, &history, &mut own);
                roll.settle(host, &mut history, &decrees);
                for lingering in sight.check_rows(host, &history, &files, &mut own) {
                    if manifest.purged < manifest.decrees {
                        verdict.unproven.push(lingering)
                    } else {
                        own.fault(lingering)
                    }
                }
                histories.push((host, history));
            }
            let awaited = format!(
                "that {} has applied every hold and erasure to its own disk: it has yet to confirm some",
                member.label()
            );
            verdict.unproven.extend((!member.mail.is_empty()).then_some(awaited));
            verdict.add_of(member, own);
        }
        files
            .values()
            .flatten()
            .for_each(|it| verdict.fault(it.damaged("its host is not in the roster")));
        let snapshot = sight.snapshot();
        snapshot.check_blobs(verdict);
        verdict.hosts = roll.downtime(&histories, &snapshot, (None, now_ns()));
        conclude(&snapshot, recorded(&histories).collect(), trusted, verdict);
        self.check_own_store(&sight, verdict)
    }

    fn check_own_store(&self, sight: &Sight, verdict: &mut Verdict) -> Result<()> {
        let is_joined = self.exists()? && self.is_collector()?;
        let Some(state) = is_joined.then(|| self.signing_state()).transpose()? else {
            return Ok(());
        };
        let Some(host) = sight.manifest.place_of(&state.keys) else { return Ok(()) };
        let (member, has_offloaded) = (&sight.manifest.roster[host], self.offloaded_through()? > 0);
        let mut own = self.local().verify_some(&Trusted::default(), has_offloaded)?;
        if self.ledger_after(&member.head, &state)?.is_none() {
            own.fault("this store was rolled back: it lacks entries that the bucket has");
        }
        verdict.add_of(member, Verdict { rows: 0, ..own });
        verdict.proven.push(format!(
            "this host's own store is whole too, and goes on from what the bucket has: {}",
            member.label()
        ));
        Ok(())
    }
}
