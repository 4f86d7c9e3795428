//! `porthole import`: another tool's logs, as a session for each machine in them.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use porthole_ingest::SharedSecrets;
use porthole_ingest::import::{self, Calendar, Format, HostLog, Log};
use porthole_progress::{self as progress, Total};
use porthole_query::{Engine, literal};
use porthole_rules::{Judge, Judgement, Pack};
use porthole_schema::tables::Lifecycle;
use porthole_schema::{Origin, Rows, SessionId, Witness};
use porthole_store::{Milestone, Store, Writer};
use serde::Deserialize;

use crate::committer::masked;
use crate::hindsight::Hindsight;
use crate::{Error, Naming};

const SKIPPED_SHOWN: usize = 20;

pub struct Import {
    pub store: Store,
    pub format: Format,
    pub files: Vec<PathBuf>,
    pub calendar: Calendar,
    pub naming: Naming,
    /// Also take files that have been imported before.
    pub again: bool,
}

pub struct Imported {
    pub session: SessionId,
    pub host: Option<Arc<str>>,
    pub rows: i64,
    pub complete: bool,
    pub judgement: Judgement,
}

impl Import {
    /// Nothing is written unless every file has something to import.
    pub fn run(&self, pack: &Arc<Pack>, note: fn(&str)) -> Result<Vec<Imported>, Error> {
        let (mut logs, mut room) = (Vec::new(), Log::ROOM);
        for path in &self.files {
            let _stage = progress::stage("reading", Total::Unknown);
            logs.push(Log::open(path, room)?);
            room = room.saturating_sub(logs[logs.len() - 1].bytes());
        }
        let mut reading = import::read(self.format, &logs, &self.calendar)?;
        let _turn = self.store.take_turn()?;
        if !self.again && self.drop_repeats(&mut logs, &Engine::open(&self.store)?, note)? {
            drop(reading);
            reading = import::read(self.format, &logs, &self.calendar)?;
        }
        reading.assumptions.iter().for_each(|assumption| note(assumption));
        reading.skipped.iter().take(SKIPPED_SHOWN).for_each(|skipped| note(&skipped.to_string()));
        if reading.skipped.len() > SKIPPED_SHOWN {
            note(&format!(
                "lines were skipped in {} more places; `gaps` has them all",
                reading.skipped.len() - SKIPPED_SHOWN
            ));
        }
        let mut writer = self.store.writer()?;
        let (count, mut imported) = (reading.hosts.len(), Vec::new());
        for host in reading.hosts {
            // Until the last session has ended, the files have not been imported.
            let finished = if imported.len() + 1 == count { &logs[..] } else { &[] };
            imported.push(self.session(host, finished, pack, &mut writer)?);
        }
        writer.close()?;
        Ok(imported)
    }

    /// Says whether there were any.
    fn drop_repeats(
        &self,
        logs: &mut Vec<Log>,
        engine: &Engine,
        note: fn(&str),
    ) -> Result<bool, Error> {
        #[derive(Deserialize)]
        struct Earlier {
            log_digest: String,
            place: String,
        }

        let digests = Vec::from_iter(logs.iter().map(|log| literal(&log.digest))).join(", ");
        let earlier: Vec<Earlier> = engine.rows(&format!(
            "select log_digest, concat('as ', name, ', into session ', session_id) as place from lifecycle where log_digest in ({digests})"
        ))?;
        let (mut places, count) = (
            HashMap::<_, _>::from_iter(earlier.into_iter().map(|it| (it.log_digest, it.place))),
            logs.len(),
        );
        logs.retain(|log| match places.get(&log.digest) {
            Some(place) => {
                note(&format!(
                    "{} was already imported, {place}; it is left out, unless you add `--again`",
                    log.name
                ));
                false
            }
            None => places
                .insert(log.digest.clone(), format!("as {}, by this command", log.name))
                .is_none(),
        });
        Ok(logs.len() < count)
    }

    fn session(
        &self,
        mut log: HostLog,
        finished: &[Log],
        pack: &Arc<Pack>,
        writer: &mut Writer,
    ) -> Result<Imported, Error> {
        let (session, mut rows) = (SessionId::random()?, Rows::default());
        let files = self.files.iter().map(|path| path.to_string_lossy());
        let command =
            format!("import --from {} {}", self.format.name(), Vec::from_iter(files).join(" "));
        let origin = Origin::at(log.first_ts, Witness::Import);
        self.naming.start(
            origin,
            Lifecycle {
                host: log.host.as_deref(),
                command: Some(&command),
                ..Lifecycle::default()
            },
            &mut rows,
        );
        rows.push(
            origin,
            Lifecycle {
                event: "sensor_start",
                runtime: Some(self.format.name()),
                ..Lifecycle::default()
            },
        );

        let mut judge = Judge::new(pack.clone(), session.clone());
        judge.note_broken_rules();
        judge.use_baselines_of(&self.store, self.naming.profile.as_deref());
        let (mut next, mut count) = (Some((rows, Milestone::Start)), 0);
        let secrets = SharedSecrets::new(crate::keys_of(&self.store)?);
        let mut hindsight =
            Some(Hindsight::new(self.store.clone(), session.clone(), secrets.clone()));
        let events = log.events_left();
        let _stage = progress::stage("storing events", Total::Count(events));
        while let Some((mut rows, milestone)) = next {
            for (batches, milestone) in masked(&secrets, &mut rows, milestone) {
                judge.observe(
                    &batches.stamped(&writer.commit_durably(&session, &batches, milestone)?),
                );
                count += batches.count;
            }
            progress::reach(events - log.events_left());
            let last = || Some(hindsight.take()?.finish()).filter(|rows| rows.count() > 0);
            next = log.next_rows(&session).or_else(last).map(|rows| (rows, Milestone::None));
        }
        judge.finish();

        let judgement = judge.take(|| Engine::open(&self.store).ok().map(Arc::new));
        let (mut rows, origin) = (Rows::default(), Origin::at(log.last_ts, Witness::Import));
        judgement.push_to(&mut rows);
        for file in finished {
            rows.push(
                origin,
                Lifecycle {
                    event: "import",
                    name: Some(&file.name),
                    log_digest: Some(&file.digest),
                    ..Lifecycle::default()
                },
            );
        }
        rows.push(
            origin,
            Lifecycle { event: "session_end", clean: Some(true), ..Lifecycle::default() },
        );
        for (batches, milestone) in masked(&secrets, &mut rows, Milestone::End) {
            writer.commit_durably(&session, &batches, milestone)?;
            count += batches.count;
        }
        Ok(Imported { session, host: log.host, rows: count, complete: log.is_complete, judgement })
    }
}
