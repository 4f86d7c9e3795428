//! Sets up the reading of a session's content.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use porthole_abi::wire::Capture;
use porthole_detect::{Keys, credentials};
use porthole_ingest::{Allowance, Content, SharedSecrets};
use porthole_models::{Inspector, Model, ModelError, ModelFiles, Protected, Reader};
use porthole_policy::{Blocked, Policy};
use porthole_query::Engine;
use porthole_schema::{Keep, SessionId, Stream};
use porthole_store::Store;
use serde::Deserialize;

use crate::Error;
use crate::protection::Shared;
use crate::recorder::Settings;

pub const MODEL_TIME: Duration = Duration::from_secs(600);

/// What a sensor is to read. `workspace` is as the workload names it.
pub fn capture(policy: &Policy, workspace: Option<&[u8]>) -> Capture {
    let reads = |stream| policy.content.streams.get(&stream) != Some(&Keep::None);
    Capture {
        net: reads(Stream::Net),
        tls: reads(Stream::Tls),
        pipes: reads(Stream::Pipe),
        environments: true,
        packages: true,
        workspace: workspace.filter(|_| reads(Stream::File)).map(Vec::from),
        key_marks: credentials::key_marks()
            .filter(|_| reads(Stream::File))
            .map(Vec::from)
            .collect(),
    }
}

pub struct Prepared<R> {
    pub content: Content,
    pub secrets: SharedSecrets,
    pub reader: R,
    /// The text that the gateway is to block.
    pub blocked: Protected,
}

/// Learns the secrets that the workload is given, and has `capture` read what is protected.
pub fn prepare(
    run: &Settings,
    session: &SessionId,
    shared: &Shared,
    variables: &[(Vec<u8>, Vec<u8>)],
    capture: &mut Capture,
) -> Result<Prepared<impl FnOnce() -> Reader + Send + use<>>, Error> {
    if run.commons.is_none() {
        run.store.check_key()?;
    }
    let (secrets, note) = (SharedSecrets::new(keys_of(run.store)?), run.note);
    secrets.lock().learn_variables(variables);
    let (Policy { content: policy, topics, workspace: kept, .. }, mut texts) =
        (run.policy.clone(), Protected::default());
    let stored = run.workspace.map(Path::canonicalize).transpose()?;
    let protected = shared.learn(
        &[run.protected, &policy.protect].concat(),
        stored.as_deref().map(|folder| (folder, &kept.ignore[..])),
        &mut secrets.lock(),
        &mut texts,
        note,
    )?;
    texts.shortfall().iter().for_each(|it| note(it));
    secrets.lock().vault.personal = policy.mask;
    let is_blocked = run.policy.gateway.block.contains(&Blocked::Protected);
    let blocked = if is_blocked { texts.clone() } else { Protected::default() };
    let (inspector, files, keys) =
        (Inspector::new(texts, &topics), run.model.clone(), secrets.lock().vault.keys());
    let model = model_for(&files, inspector.needs_model(), note)?;
    let reader =
        move || Reader::new(inspector, model, files, policy.model_time.unwrap_or(MODEL_TIME), keys);
    let (allowance, store) = (Allowance::new(policy.streams, policy.limit), run.store.clone());
    let marks =
        protected.iter().flat_map(|path| [b"/", b"\0"].map(|end| [path, &end[..]].concat()));
    capture.key_marks.extend(marks.filter(|_| allowance.reads(Stream::File)));
    let recall = Box::new(move || last_descriptions(&store).unwrap_or_default());
    let content = Content::new(session.clone(), secrets.clone(), allowance, protected, recall);
    Ok(Prepared { content, secrets, reader, blocked })
}

/// It is fetched only if it `is_needed`. One that is damaged is an error, and one that cannot be fetched is not.
pub fn model_for(
    files: &ModelFiles,
    is_needed: bool,
    note: fn(&str),
) -> Result<Option<Arc<Model>>, ModelError> {
    if is_needed
        && !files.are_there()
        && let Err(why) = files.fetch(note)
    {
        note(&format!(
            "{why}\nwithout the model, text is read by its words alone; --model names a copy"
        ));
        return Ok(None);
    }
    (is_needed || files.is_given).then(|| Model::load(files)).transpose()
}

fn last_descriptions(store: &Store) -> Result<HashMap<String, String>, porthole_query::Error> {
    #[derive(Deserialize)]
    struct Last {
        tool_id: String,
        digest: String,
    }

    let sql = "select tool_id, last_value(digest order by position, seq) as digest from tools where source = 'mcp' group by tool_id";
    let rows: Vec<Last> = Engine::open(store)?.around_damage(|_| {}, |engine| engine.rows(sql))?;
    Ok(rows.into_iter().map(|it| (it.tool_id, it.digest)).collect())
}

/// Those of its fleet, if it has joined one, so that a secret has one fingerprint on every host.
pub fn keys_of(store: &Store) -> Result<Keys, Error> {
    Ok(match store.fleet_fingerprint_key()? {
        Some(shared) => Keys::shared(store.keys(), &shared)?,
        None => Keys::open(store.keys())?,
    })
}
