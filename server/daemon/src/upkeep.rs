//! What a store needs now and then: recovery, the rules that a crash cut short, retention and compaction.

use std::error::Error;
use std::sync::Arc;
use std::time::{Duration, Instant};

use porthole_query::{Engine, literal};
use porthole_schema::SessionId;
use porthole_store::{Expiry, Keeper, RECORDER_STOPPED};
use serde::Deserialize;

use crate::server::Server;

const STEP: Duration = Duration::from_millis(100);
/// For a `run` or an `import` that was killed.
const RECOVER_EVERY: Duration = Duration::from_secs(10);

const MIND_EVERY: Duration = Duration::from_secs(5);

type Chore = fn(&Server) -> Result<(), Box<dyn Error>>;

pub fn keep_up(server: &Server) {
    let attempt = |name, chore: Chore| {
        chore(server)
            .unwrap_or_else(|why| server.tell_of_failure(name, &format!("{name} failed: {why}")));
    };
    attempt("recovery", judge_the_cut_short);
    // Retention comes at once, or a server that is often restarted would never apply it.
    let mut last = [Some(Instant::now()), None, Some(Instant::now())];
    while server.rest(STEP) {
        let settings = server.settings();
        let chores: [(_, _, Chore); 3] = [
            ("recovery", Some(RECOVER_EVERY), |server| Ok(server.store.recover()?)),
            ("retention", settings.retention_every, expire),
            ("compaction", settings.compact_every, compact),
        ];
        for ((name, every, chore), last) in chores.into_iter().zip(&mut last) {
            if every.is_some_and(|every| last.is_none_or(|it| it.elapsed() >= every)) {
                attempt(name, chore);
                *last = Some(Instant::now());
            }
        }
    }
}

/// Apart from the rest, which can take minutes on a large fleet.
pub fn mind_the_fleet(server: &Server) {
    let (mut rest, mut last_failure) = (Duration::ZERO, None);
    while server.rest(std::mem::replace(&mut rest, MIND_EVERY)) {
        let failure = crate::fleet::watch_collectors(server)
            .and(crate::fleet::share_rules(server))
            .err()
            .map(|it| it.to_string());
        if let Some(why) = failure.as_ref().filter(|_| last_failure.is_none()) {
            server.tell_of_failure("fleet", &format!("cannot look after the fleet: {why}"));
        }
        last_failure = failure;
    }
}

fn expire(server: &Server) -> Result<(), Box<dyn Error>> {
    // A collector leaves it to the front door.
    let is_own = server.record.remote().is_some() || server.store.joined()?.is_none();
    if is_own && server.record.retention()?.1.iter().any(|it| !it.held) {
        let done =
            Keeper { store: &server.record, actor: porthole_runtime::caller().name }.expire()?;
        let rows: u64 = done.iter().filter(|it| !it.held).map(Expiry::rows).sum();
        (server.note)(&format!("retention has removed {rows} rows"));
    }
    Ok(())
}

fn compact(server: &Server) -> Result<(), Box<dyn Error>> {
    if let Some(age) = server.settings().keep_local.filter(|_| server.member.remote().is_some()) {
        Keeper { store: &server.member, actor: porthole_runtime::caller().name }.offload(age)?;
    }
    server
        .record
        .merge_small_files()?
        .damaged
        .into_iter()
        .next()
        .map_or(Ok(()), |damage| Err(damage.into()))
}

/// The rules had not seen the last rows of a session whose recorder died.
fn judge_the_cut_short(server: &Server) -> Result<(), Box<dyn Error>> {
    #[derive(Deserialize)]
    struct Ended {
        session_id: String,
    }

    let (path, reached) = (server.private.join("judged"), server.store.tail()?.front()?.position);
    let judged =
        std::fs::read_to_string(&path).ok().and_then(|it| it.parse().ok()).unwrap_or(reached);
    if judged < reached {
        let sql = format!(
            "select session_id from lifecycle where event = 'session_end' and reason = {} and position > {judged}",
            literal(RECORDER_STOPPED)
        );
        let (ended, pack): (Vec<Ended>, _) =
            (Engine::open(&server.store)?.rows(&sql)?, server.commons.rules());
        for some in ended.chunks(64) {
            let _turn = server.store.take_turn()?;
            let (engine, mut writer) =
                (Arc::new(Engine::open(&server.store)?), server.store.writer()?);
            for session in some
                .iter()
                .take_while(|_| !server.is_stopping())
                .map(|it| SessionId::from(it.session_id.as_str()))
            {
                let scanned = porthole_rules::scan(&pack, &engine, &session);
                if let Err(why) = scanned
                    .and_then(|it| porthole_rules::commit_scan(&mut writer, &engine, &session, &it))
                {
                    server.tell_of_failure(
                        "recovery",
                        &format!("the rules could not finish session {session}: {why}"),
                    );
                }
            }
            writer.close()?;
            if server.is_stopping() {
                return Ok(());
            }
        }
    }
    Ok(crate::save(&path, reached.to_string().as_bytes())?)
}
