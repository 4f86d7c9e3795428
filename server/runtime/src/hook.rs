//! `porthole hook`, outside any sandbox: an agent's claims, as a session for each of its own.

use porthole_detect::Keys;
use porthole_ingest::{Allowance, Content, SharedSecrets};
use porthole_protocols::hook::Claim;
use porthole_schema::tables::Lifecycle;
use porthole_schema::{Origin, Rows, SessionId, Witness, now_ns, text};
use porthole_store::{Milestone, Store};

use crate::committer::masked;
use crate::{Error, Naming};

/// For a session that has no probes and no policy.
pub(crate) fn content_of_claims(session: &SessionId, secrets: &SharedSecrets) -> Content {
    let allowance = Allowance::new(Default::default(), None);
    Content::new(
        session.clone(),
        secrets.clone(),
        allowance,
        Vec::new(),
        Box::new(Default::default),
    )
}

pub fn record_claim(store: &Store, json: &[u8]) -> Result<(), Error> {
    let claim = Claim::parse(json)
        .map_err(|why| Error::Request(format!("cannot read the hook's JSON: {why}")))?;
    let (mut writer, keys) = (store.writer()?, Keys::open(store.keys())?);
    let own_id = claim.session.as_deref().unwrap_or("hooks");
    let session = SessionId::from(&keys.fingerprint(format!("session {own_id}").as_bytes())[..16]);
    let (secrets, origin, _turn) = (
        SharedSecrets::new(crate::keys_of(store)?),
        Origin::at(now_ns(), Witness::Agent),
        store.take_turn()?,
    );
    secrets.lock().learn_variables(&crate::launch::own_variables());
    let (mut commits, mut rows) = (Vec::new(), Rows::default());
    let is_new = store.snapshot()?.session(session.as_str())?.is_none();
    if is_new {
        let naming =
            Naming { name: Some(text::shorten(own_id, 100).into_owned()), ..Naming::default() };
        let host = nix::unistd::gethostname().unwrap_or_default();
        naming.start(
            origin,
            Lifecycle { host: host.to_str(), command: Some("hook"), ..Lifecycle::default() },
            &mut rows,
        );
        rows.push(
            origin,
            Lifecycle { event: "sensor_start", runtime: Some("hook"), ..Lifecycle::default() },
        );
        commits.extend(masked(&secrets, &mut rows, Milestone::Start));
    }
    content_of_claims(&session, &secrets).claim(origin.ts, &claim, &mut rows);
    // No process stays to end it, so it ends at once, and gains rows afterwards.
    if is_new {
        rows.push(
            origin,
            Lifecycle { event: "session_end", clean: Some(true), ..Lifecycle::default() },
        );
    }
    commits.extend(masked(&secrets, &mut rows, Milestone::End));
    let committed = commits.iter().try_for_each(|(batches, milestone)| {
        writer.commit_durably(&session, batches, *milestone).map(drop)
    });
    Ok(committed.and(writer.close())?)
}
