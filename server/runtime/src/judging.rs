//! Runs the rules on a live session's commits, in a thread of their own, so that none holds up a commit.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::{Receiver, SyncSender, channel, sync_channel};
use std::time::{Duration, Instant};

use nix::time::ClockId;
use porthole_query::Engine;
use porthole_rules::{Judge, Judgement, Pack};
use porthole_schema::{Rows, SessionId, Stamped};
use porthole_store::Store;

use crate::{Commons, Presence};

/// With this many commits waiting, the next waits too, and in the end the workload is paused.
const BACKLOG: usize = 32;
/// Many commits cost the rules little more than one. So they rest this many times as long as they worked.
const REST_PER_WORK: u32 = 100;
const LONGEST_REST: Duration = Duration::from_millis(450);

/// As the main thread has, on which the same rules run in a scan.
const STACK_BYTES: usize = 8 << 20;

pub struct Judging {
    commits: Option<SyncSender<(Stamped, Option<Presence>)>>,
    commons: Option<Arc<Commons>>,
    judgements: Receiver<Judgement>,
    so_far: Judgement,
    is_waiting: Arc<AtomicBool>,
}

impl Judging {
    pub fn start(
        rules: impl FnOnce() -> Arc<Pack> + Send + 'static,
        commons: Option<Arc<Commons>>,
        store: Store,
        session: SessionId,
        profile: Option<String>,
        respond: impl Fn(&Judgement) + Send + 'static,
    ) -> Self {
        let ((commits, waiting), (judged, judgements)) =
            (sync_channel::<(Stamped, _)>(BACKLOG), channel());
        let is_waiting = Arc::<AtomicBool>::default();
        let (shared, newest) = (is_waiting.clone(), commons.clone());
        let work = move || {
            let mut judge = Judge::new(rules(), session.clone());
            judge.note_broken_rules();
            judge.use_baselines_of(&store, profile.as_deref());
            let open = || match &newest {
                Some(commons) => commons.engine(&store, &session),
                None => Engine::open(&store).ok().map(Arc::new),
            };
            let (mut rows, mut rest_until) = (Stamped::new(), Instant::now());
            let await_commit = || {
                shared.store(true, SeqCst);
                waiting.recv().inspect(|_| shared.store(false, SeqCst))
            };
            while let Ok((first, _)) = await_commit() {
                rows.extend(first);
                let more = std::iter::from_fn(|| {
                    waiting.recv_timeout(rest_until.saturating_duration_since(Instant::now())).ok()
                });
                rows.extend(more.take(BACKLOG).flat_map(|it| it.0));
                newest.iter().for_each(|it| judge.switch_to(it.rules()));
                let (start, used) = (Instant::now(), processor_time());
                judge.observe(&std::mem::take(&mut rows));
                let mut judgement = judge.take(open);
                respond(&judgement);
                name_authors(&store, &mut judgement);
                let _ = judged.send(judgement);
                let among_others = newest.as_ref().map(|it| it.rest_after(processor_time() - used));
                let rest = LONGEST_REST.min(start.elapsed() * REST_PER_WORK);
                rest_until = Instant::now() + rest.max(among_others.unwrap_or_default());
            }
            judge.finish();
            let _ = judged.send(judge.take(open));
        };
        std::thread::Builder::new()
            .stack_size(STACK_BYTES)
            .spawn(work)
            .expect("threads can be started");
        Self {
            commits: Some(commits),
            commons,
            judgements,
            so_far: Judgement::default(),
            is_waiting,
        }
    }

    pub fn is_waiting(&self) -> bool {
        self.is_waiting.load(SeqCst)
    }

    pub fn observe(&self, rows: Stamped) {
        if let Some(commits) = &self.commits {
            let _ = commits
                .send((rows, self.commons.as_ref().map(|it| Presence::new(&it.meter.unjudged, 1))));
        }
    }

    /// Adds what has been found since the last call.
    pub fn add_findings(&mut self, rows: &mut Rows) {
        for judgement in self.judgements.try_iter() {
            judgement.push_to(rows);
            self.so_far.extend(judgement);
        }
    }

    /// Waits for the rules to see every commit so far, adds the last findings, and gives them all.
    pub fn finish(&mut self, rows: &mut Rows) -> Judgement {
        self.commits = None;
        for judgement in &self.judgements {
            judgement.push_to(rows);
            self.so_far.extend(judgement);
        }
        std::mem::take(&mut self.so_far)
    }
}

fn processor_time() -> Duration {
    ClockId::CLOCK_THREAD_CPUTIME_ID.now().map_or(Duration::ZERO, Duration::from)
}

fn name_authors(store: &Store, judgement: &mut Judgement) {
    let notes = match porthole_rules::trace_authors(store, judgement) {
        Ok(findings) => findings
            .iter()
            .map(|it| format!("session {} wrote an instruction that this one followed", it.session))
            .collect(),
        Err(error) => vec![format!(
            "cannot tell which session wrote an instruction that this one followed: {error}"
        )],
    };
    judgement.notes.extend(notes);
}
