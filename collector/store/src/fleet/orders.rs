//! Carries words to a session that runs on another host, and its answer back.

use std::time::{Duration, Instant};

use porthole_schema::{SessionId, now_ns};
use serde::{Deserialize, Serialize};

use super::Fleet;
use super::objects::ObjectId;
use super::signed::{Signed, Statement};
use crate::{Error, Result, Store};

const ORDERS: &str = "orders";
/// Whoever makes an order's claim has it: a host to obey it, or its sender to withdraw it.
const CLAIMS: &str = "claims";
const ANSWERS: &str = "answers";
pub const FOLDERS: [&str; 3] = [ORDERS, CLAIMS, ANSWERS];

const TAKEN_WITHIN: Duration = Duration::from_secs(20);
const ANSWERED_WITHIN: Duration = Duration::from_secs(150);
/// With room for clocks that differ. Its claim outlasts this, so no order is obeyed twice.
const VALID_NS: i64 = 300 * 1_000_000_000;

#[derive(Clone, Serialize, Deserialize)]
struct Order {
    id: ObjectId,
    session: SessionId,
    words: String,
}

#[derive(Clone, Serialize, Deserialize)]
struct Answer {
    id: ObjectId,
    words: String,
}

impl Statement for Order {
    const KIND: &str = "order";
}

impl Statement for Answer {
    const KIND: &str = "answer";
}

impl Fleet {
    fn post<T: Statement>(&self, name: &str, signed: &Signed<T>) -> Result<()> {
        Ok(self.bucket.put(name, serde_json::to_vec(signed).expect("it is plain data").into())?)
    }

    fn collect<T: Statement>(&self, name: &str) -> Result<Option<Signed<T>>> {
        Ok(self.bucket.get(name)?.and_then(|it| serde_json::from_slice(&it).ok()))
    }

    fn claim(&self, id: ObjectId) -> Result<bool> {
        let (name, own) =
            (id.name_in(CLAIMS), bytes::Bytes::from(super::manifest::nonce().to_string()));
        // The answer to its own write may have been lost.
        Ok(self.bucket.put_if(&name, None, own.clone())? || self.bucket.get(&name)? == Some(own))
    }
}

impl Store {
    /// Gives the session's answer, or `None` if it is not running.
    pub fn relay(&self, session: &SessionId, words: &str) -> Result<Option<String>> {
        let (voice, sight) =
            (self.voice_of_authority()?, self.sight(Some(&[session.clone()].into()))?);
        let owner = sight
            .index
            .records
            .get(session)
            .and_then(|it| it.owner())
            .filter(|it| !it.1.has_ended());
        let Some((host, member)) =
            owner.and_then(|it| Some((it.0, sight.manifest.roster.get(it.0)?)))
        else {
            return Ok(None);
        };
        let (fleet, id, start) = (&sight.fleet, ObjectId::new(now_ns()), Instant::now());
        let name = id.name_in(&format!("{ORDERS}/{}", member.id()));
        fleet.post(
            &name,
            &voice.sign(&Order { id, session: session.clone(), words: words.to_owned() }),
        )?;
        let mut is_taken = false;
        let outcome = loop {
            std::thread::sleep(Duration::from_millis(200));
            let answer = fleet.collect::<Answer>(&id.name_in(ANSWERS))?.filter(|it| it.by == host);
            if let Some(answer) = answer
                .and_then(|it| it.genuine(&voice.fleet, &sight.manifest.roster))
                .filter(|it| it.id == id)
            {
                break Ok(Some(answer.words).filter(|it| !it.is_empty()));
            } else if !is_taken && start.elapsed() > TAKEN_WITHIN {
                if fleet.claim(id)? {
                    break Err("did not take the order, which is withdrawn");
                }
                is_taken = true;
            } else if start.elapsed() > ANSWERED_WITHIN {
                break Err("took the order, and has not confirmed it");
            }
        };
        fleet.bucket.remove([name, id.name_in(ANSWERS)])?;
        outcome.map_err(|why| Error::Refused(format!("the collector {} {why}", member.label())))
    }

    /// Gives each waiting order to `deliver`, whose answer is empty if the session is not running.
    pub fn take_orders(&self, deliver: impl Fn(&SessionId, &str) -> String + Sync) -> Result<()> {
        let (fleet, Some(voice)) = (self.fleet()?, self.own_voice()?) else { return Ok(()) };
        let own = voice.key.origin().rsplit('/').next().unwrap_or_default();
        let waiting = fleet.bucket.list(&format!("{ORDERS}/{own}"))?;
        let take = |listed: &porthole_bucket::Listed| {
            let (signed, manifest) = (fleet.collect::<Order>(&listed.name)?, fleet.manifest()?);
            let order = signed
                .and_then(|it| it.binding(&voice.fleet, &manifest.roster, fleet.door.as_ref()));
            match order.filter(|it| it.id.began.abs_diff(now_ns()) < VALID_NS as u64) {
                Some(Order { id, session, words }) if fleet.claim(id)? => {
                    let answer = Answer { id, words: deliver(&session, &words) };
                    fleet.post(&id.name_in(ANSWERS), &voice.sign(&answer))?;
                }
                Some(_) => {}
                None => fleet.warn_once(
                    self,
                    "an order is not obeyed: it is old, or not signed by the front door".into(),
                ),
            }
            Ok::<_, Error>(fleet.bucket.remove([listed.name.clone()])?)
        };
        porthole_bucket::each(&waiting, take).map(drop)
    }
}
