//! What the front door does for the fleet: it shares its rules, and makes a finding of a collector that falls silent.

use std::collections::BTreeSet;
use std::error::Error;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use porthole_query::Engine;
use porthole_schema::tables::{Gap, Lifecycle};
use porthole_schema::{Origin, Rows, SessionId, Witness, now_ns};
use porthole_store::{Host, Milestone, RuleFiles};

use crate::server::Server;

/// A host that stopped during an outage could not say so, and one that did not may need time to be heard.
const GRACE_AFTER_OUTAGE_NS: i64 = 600 * 1_000_000_000;

#[derive(Default)]
pub struct Door {
    /// Rules that the bucket does not have yet.
    unshared: Mutex<Option<RuleFiles>>,
    /// The silences of the last look, each by the session that it would become.
    suspected: Mutex<BTreeSet<SessionId>>,
    reported: Mutex<BTreeSet<SessionId>>,
    /// When it last failed to reach the bucket.
    last_outage: AtomicI64,
}

impl Door {
    pub fn share_later(&self, rules: RuleFiles) {
        *self.unshared.lock().expect("no holder panics") = Some(rules);
    }
}

/// The same for every front door, and after a restart.
fn session_of(host: &Host) -> SessionId {
    let digest = blake3::hash(format!("{} {:?}", host.id, host.last_heard).as_bytes());
    data_encoding::BASE32_DNSSEC.encode(&digest.as_bytes()[..10]).as_str().into()
}

pub fn share_rules(server: &Server) -> Result<(), Box<dyn Error>> {
    let unshared = || server.door.unshared.lock().expect("no holder panics");
    let Some(rules) = unshared().clone() else { return Ok(()) };
    server.record.share_rules(&rules)?;
    unshared().take_if(|it| *it == rules);
    Ok(())
}

pub fn watch_collectors(server: &Server) -> Result<(), Box<dyn Error>> {
    let [mut suspected, mut reported] = [&server.door.suspected, &server.door.reported]
        .map(|it| it.lock().expect("no holder panics"));
    let before = std::mem::take(&mut *suspected);
    let hosts =
        server.record.hosts().inspect_err(|_| server.door.last_outage.store(now_ns(), SeqCst))?;
    let outage = server.door.last_outage.load(SeqCst);
    let is_excused =
        |it: &Host| it.last_heard < Some(outage) && now_ns() < outage + GRACE_AFTER_OUTAGE_NS;
    for host in hosts.iter().filter(|it| it.status == "silent" && !is_excused(it)) {
        let session = session_of(host);
        if before.contains(&session) && !reported.contains(&session) {
            let has_it =
                |it: porthole_store::Snapshot| it.session(session.as_str()).map(|it| it.is_some());
            if !has_it(server.store.snapshot()?)?
                && !has_it(server.record.snapshot_of(&[session.clone()].into())?)?
            {
                report(server, host, &session)?;
            }
            reported.insert(session.clone());
        }
        suspected.insert(session);
    }
    reported.retain(|it| suspected.contains(it));
    Ok(())
}

/// A short session of its own has the gap, so that it is judged, triaged and sent on like any other.
fn report(server: &Server, host: &Host, session: &SessionId) -> Result<(), Box<dyn Error>> {
    let (origin, mut rows, name) =
        (Origin::host_now(), Rows::default(), format!("silence-{}", host.name));
    let start = Lifecycle {
        event: "session_start",
        name: Some(&name),
        host: Some(&host.name),
        owner: Some("fleet"),
        command: Some("serve"),
        ..Lifecycle::default()
    };
    rows.push(origin, start);
    let reason = &format!(
        "the collector {} ({:.8}) fell silent, and did not say that it was stopping",
        host.name, host.id
    );
    let gap = Gap {
        kind: "unwatched",
        reason,
        source: "collector",
        until: Some(now_ns()),
        ..Gap::default()
    };
    rows.push(Origin::at(host.last_heard.unwrap_or(origin.ts), Witness::Host), gap);
    let mut writer = server.store.writer()?;
    writer.commit_durably(session, &rows.finish(), Milestone::Start)?;
    porthole_rules::scan(
        &server.commons.rules(),
        &Arc::new(Engine::open(&server.store)?),
        session,
    )?
    .push_to(&mut rows);
    rows.push(
        Origin::host_now(),
        Lifecycle { event: "session_end", clean: Some(true), ..Lifecycle::default() },
    );
    writer.commit_durably(session, &rows.finish(), Milestone::End)?;
    (server.note)(reason);
    Ok(writer.close()?)
}
