//! A session's record, from its first row to its last: what `run` and `attach` have in common.

use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};

use porthole_abi::wire::{Overflow, Recording};
use porthole_ingest::SharedSecrets;
use porthole_models::{ModelFiles, Reader};
use porthole_policy::Policy;
use porthole_rules::{Judgement, Pack};
use porthole_schema::tables::{Gap, Lifecycle};
use porthole_schema::{Origin, Rows, SessionId, now_ns};
use porthole_store::{Milestone, Store};

use crate::committer::{Committer, masked};
use crate::commons::{Commons, Pen};
use crate::control::Door;
use crate::helm::{self, Signal};
use crate::hindsight::Hindsight;
use crate::intake::Fault;
use crate::journal::Journal;
use crate::judging::Judging;
use crate::outbox::Outbox;
use crate::reading::Reading;
use crate::signals::Interrupts;
use crate::supervision::Aftermath;
use crate::{Error, Naming};

pub struct Settings<'a> {
    pub store: &'a Store,
    /// Under a server.
    pub commons: Option<&'a Arc<Commons>>,
    pub naming: &'a Naming,
    pub policy: Policy,
    pub recording: Recording,
    pub protected: &'a [PathBuf],
    pub model: &'a ModelFiles,
    /// On the host.
    pub workspace: Option<&'a Path>,
    pub interrupts: Arc<Interrupts>,
    pub outbox: Outbox,
    /// Told of slow steps, and of what goes wrong meanwhile.
    pub note: fn(&str),
}

pub enum Ending {
    Finished(ExitStatus),
    NotStarted(std::io::Error),
    /// The record is whole, and the workload is somebody else's to end.
    Left,
    /// The record stops short, for this reason.
    Broken(String),
    /// The same, where the wire was to blame.
    Forged(String),
}

pub struct Outcome {
    pub session: SessionId,
    pub exit_code: u8,
    /// `None` if no sandbox started.
    pub runtime: Option<String>,
    pub rows: i64,
    pub complete: bool,
    /// What the caller must be told. A guest may have chosen the words.
    pub problems: Vec<String>,
    pub judgement: Judgement,
}

pub struct Recorder {
    pub session: SessionId,
    pub started_at: i64,
    pub journal: Journal,
    pub hindsight: Hindsight,
    pub to_helm: Sender<Signal>,
    pub orders: Option<Receiver<Signal>>,
    door: Option<Door>,
}

impl From<Fault> for Ending {
    fn from(fault: Fault) -> Self {
        if fault.is_forgery() {
            Self::Forged(fault.to_string())
        } else {
            Self::Broken(fault.to_string())
        }
    }
}

impl Ending {
    pub fn why_short(&self) -> Option<&str> {
        if let Self::Broken(reason) | Self::Forged(reason) = self { Some(reason) } else { None }
    }
}

impl Recorder {
    /// The rules and the reader are made ready in threads of their own.
    pub fn open(
        settings: &Settings,
        session: SessionId,
        secrets: &SharedSecrets,
        first_row: impl FnOnce() -> Rows,
        rules: impl FnOnce() -> Arc<Pack> + Send + 'static,
        reader: impl FnOnce() -> Reader + Send + 'static,
    ) -> Result<Self, Error> {
        let Settings { store, note, ref interrupts, .. } = *settings;
        let started_at = now_ns();
        let mut writer = match settings.commons {
            Some(commons) => Pen::Shared(commons.clone()),
            None => Pen::Own(store.writer()?.into()),
        };
        let (mut first, mut count) = (Vec::new(), 0);
        for (batches, milestone) in masked(secrets, &mut first_row(), Milestone::Start) {
            first.extend(batches.stamped(&writer.commit(&session, &batches, milestone)?));
            count += batches.count;
        }
        let (to_helm, orders) = channel();
        let door = Door::open(store, &session, to_helm.clone()).inspect_err(|why| {
            note(&format!("`freeze` and `kill` cannot reach this session: {why}"))
        });
        let respond = helm::responder(settings.policy.response.clone(), to_helm.clone());
        let judging = Judging::start(
            rules,
            settings.commons.cloned(),
            store.clone(),
            session.clone(),
            settings.naming.profile.clone(),
            respond,
        );
        judging.observe(first);
        let journal = Journal::start(Committer {
            writer,
            secrets: secrets.clone(),
            judging,
            reading: Reading::start(reader, interrupts.clone(), note),
            session: session.clone(),
            rows: count,
            last_seq: count,
            outbox: settings.outbox.clone(),
            interrupts: interrupts.clone(),
            pauses: matches!(settings.recording.overflow, Overflow::Pause { .. }),
            note,
        });
        let hindsight = Hindsight::new(store.clone(), session.clone(), secrets.clone());
        Ok(Self {
            session,
            started_at,
            journal,
            hindsight,
            to_helm,
            orders: Some(orders),
            door: door.ok(),
        })
    }

    pub fn close(self, aftermath: Aftermath, exit_code: Option<u8>) -> Result<Outcome, Error> {
        let Aftermath { ending, missing, has_lost_rows, callers: _callers } = aftermath;
        drop(self.door);
        let mut committer = self.journal.finish()?;
        let (mut rows, reason) = (self.hindsight.finish(), ending.why_short());
        if let Some(reason) = reason {
            let source = if let Ending::Forged(_) = ending { "wire" } else { "sensor" };
            rows.push(Origin::host_now(), Gap { kind: "lost", reason, source, ..Gap::default() });
        }
        if rows.count() > 0 {
            committer.commit(&mut rows, Milestone::None)?;
        }
        let judgement = committer.judging.finish(&mut rows);
        let end = Lifecycle {
            event: "session_end",
            exit_code: exit_code.map(i64::from),
            signal: if let Ending::Finished(status) = ending {
                status.signal().map(i64::from)
            } else {
                None
            },
            clean: Some(reason.is_none()),
            reason,
            ..Lifecycle::default()
        };
        rows.push(Origin::host_now(), end);
        committer.commit(&mut rows, Milestone::End)?;
        let mut problems = Vec::from_iter(missing.advice(&committer.secrets.lock()));
        problems.extend(reason.map(str::to_owned));
        match committer.writer.close() {
            Err(error) if error.is_disk_full() => problems.push(format!(
                "the store's disk is full; the rows are in its log, and the next command that finds room seals them\n{error}"
            )),
            closed => closed?,
        }
        Ok(Outcome {
            session: self.session,
            exit_code: exit_code.unwrap_or(0),
            runtime: None,
            rows: committer.rows,
            complete: !has_lost_rows && reason.is_none(),
            problems,
            judgement,
        })
    }
}
