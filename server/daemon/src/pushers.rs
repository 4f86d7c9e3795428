//! Keeps a thread running for each stream of each target.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::JoinHandle;

use porthole_push::{Progress, Stream, Surroundings};

use crate::server::Server;

struct Pusher {
    stream: Stream,
    progress: Arc<Progress>,
    thread: JoinHandle<()>,
}

/// By the stream's name.
#[derive(Default)]
pub struct Pushers(Mutex<BTreeMap<String, Pusher>>);

impl Pushers {
    fn all(&self) -> MutexGuard<'_, BTreeMap<String, Pusher>> {
        self.0.lock().expect("no holder panics")
    }

    pub fn progress(&self) -> Vec<(String, Arc<Progress>)> {
        self.all().iter().map(|(name, it)| (name.clone(), it.progress.clone())).collect()
    }

    /// Each then sends what there is, and ends if it is stuck. Says whether all have ended.
    pub fn finish(&self) -> bool {
        let all = self.all();
        all.values().for_each(|it| it.progress.is_finishing.store(true, SeqCst));
        all.values().all(|it| it.thread.is_finished())
    }
}

impl Server {
    /// Makes those run that the settings have now. One that has changed goes on from its cursor.
    pub fn take_up_targets(self: &Arc<Self>) -> std::io::Result<()> {
        let (settings, mut all) = (self.settings(), self.pushers.all());
        all.retain(|_, it| {
            let stays = settings.streams.contains(&it.stream);
            it.progress.is_stopped.store(!stays, SeqCst);
            stays
        });
        for stream in &settings.streams {
            let std::collections::btree_map::Entry::Vacant(place) = all.entry(stream.name.clone())
            else {
                continue;
            };
            let (own, progress) = (stream.clone(), Arc::<Progress>::default());
            let shared = progress.clone();
            let thread = self.spawn(move |server| {
                let surroundings = Surroundings {
                    store: &server.store,
                    tail: server.tail.clone(),
                    console: &|| server.console_url(),
                    metrics: &|| crate::monitoring::exposition(server).ok(),
                    note: server.note,
                };
                own.follow(&surroundings, &shared);
            })?;
            place.insert(Pusher { stream: stream.clone(), progress, thread });
        }
        Ok(())
    }
}
