//! The calls that wait for a person.

use std::collections::BTreeMap;
use std::sync::{Condvar, Mutex, MutexGuard};

use tokio::sync::oneshot;

const WAITING_LIMIT: usize = 64;

#[derive(Clone)]
pub struct Question {
    pub id: u64,
    pub tool: String,
    pub arguments: String,
    pub reason: String,
}

pub struct Answer {
    pub is_allowed: bool,
    pub actor: String,
    pub reason: Option<String>,
}

#[derive(Default)]
pub struct Questions {
    board: Mutex<Board>,
    changed: Condvar,
}

#[derive(Default)]
struct Board {
    waiting: BTreeMap<u64, (Question, oneshot::Sender<Answer>)>,
    last_id: u64,
    is_closed: bool,
}

impl Questions {
    fn lock(&self) -> MutexGuard<'_, Board> {
        self.board.lock().expect("no holder panics")
    }

    /// Gives it its id. `None` if too many wait.
    pub(crate) fn ask(&self, question: Question) -> Option<(u64, oneshot::Receiver<Answer>)> {
        let mut board =
            Some(self.lock()).filter(|it| it.waiting.len() < WAITING_LIMIT && !it.is_closed)?;
        let (id, (sender, answer)) = (board.last_id + 1, oneshot::channel());
        board.last_id = id;
        board.waiting.insert(id, (Question { id, ..question }, sender));
        self.changed.notify_all();
        Some((id, answer))
    }

    pub(crate) fn withdraw(&self, id: u64) {
        self.lock().waiting.remove(&id);
    }

    pub fn close(&self) {
        *self.lock() = Board { is_closed: true, ..Board::default() };
        self.changed.notify_all();
    }

    /// Waits for the oldest whose id is past this one. `None` at the end.
    pub fn next_after(&self, id: u64) -> Option<Question> {
        let has_none =
            |it: &mut Board| !it.is_closed && it.waiting.range(id + 1..).next().is_none();
        let board = self.changed.wait_while(self.lock(), has_none).expect("no holder panics");
        board.waiting.range(id + 1..).next().map(|it| it.1.0.clone())
    }

    pub fn is_waiting(&self, id: u64) -> bool {
        self.lock().waiting.contains_key(&id)
    }

    /// With no `id`, exactly one must be waiting. Gives the question that was answered.
    pub fn answer(&self, id: Option<u64>, answer: Answer) -> Result<Question, String> {
        let mut board = self.lock();
        let id = match (id, Vec::from_iter(board.waiting.values().map(|it| &it.0)).as_slice()) {
            (Some(id), _) => id,
            (None, [only]) => only.id,
            (None, []) => return Err("no call waits for an answer".to_owned()),
            (None, all) => {
                let all =
                    Vec::from_iter(all.iter().map(|it| format!("{} ({:.60})", it.id, it.tool)));
                return Err(format!("several calls wait; name one of {}", all.join(", ")));
            }
        };
        let waiting = board
            .waiting
            .remove(&id)
            .and_then(|(question, asker)| asker.send(answer).ok().map(|()| question));
        waiting.ok_or_else(|| format!("question {id} does not wait for an answer"))
    }
}
