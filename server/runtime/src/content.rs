//! Sets up the reading of a session's content.

use std::collections::HashMap;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use porthole_abi::wire::Launch;
use porthole_detect::Keys;
use porthole_guest::Plan;
use porthole_ingest::{Allowance, Content, SharedSecrets};
use porthole_models::{Inspector, Model, ModelError, ModelFiles, Protected, Reader};
use porthole_policy::Policy;
use porthole_query::Engine;
use porthole_schema::{SessionId, Stream};
use porthole_store::Store;
use serde::Deserialize;

use crate::protection::Shared;
use crate::{Error, Run};

pub const MODEL_TIME: Duration = Duration::from_secs(600);

/// Learns the secrets that the workload is given, and has `launch` read what is protected.
pub fn prepare(
    run: &Run,
    session: &SessionId,
    plan: Option<&Plan>,
    launch: &mut Launch,
    note: fn(&str),
) -> Result<(Content, SharedSecrets, impl FnOnce() -> Reader + Send + use<>), Error> {
    run.store.check_key()?;
    let secrets = SharedSecrets::new(Keys::open(run.store.keys())?);
    let workspace = Path::new(std::ffi::OsStr::from_bytes(&launch.command.cwd));
    let shared = Shared(match plan {
        Some(plan) => {
            plan.shared().map(|(source, target)| (source.into(), target.into())).collect()
        }
        None => [Path::new("/"), workspace].map(|it| (PathBuf::from(it), it.into())).into(),
    });
    secrets.lock().learn_variables(&launch.command.env);
    let (Policy { content: policy, topics, workspace: kept, .. }, mut texts) =
        (run.policy.clone().unwrap_or_default(), Protected::default());
    let stored = run.workspace.as_deref().map(Path::canonicalize).transpose()?;
    let protected = shared.learn(
        &[&run.protected[..], &policy.protect].concat(),
        stored.as_deref().map(|folder| (folder, &kept.ignore[..])),
        &mut secrets.lock(),
        &mut texts,
        note,
    )?;
    texts.shortfall().iter().for_each(|it| note(it));
    secrets.lock().vault.personal = policy.mask;
    let (inspector, files, keys) =
        (Inspector::new(texts, &topics), run.model.clone(), secrets.lock().vault.keys());
    let model = model_for(&files, inspector.needs_model(), note)?;
    let reader =
        move || Reader::new(inspector, model, files, policy.model_time.unwrap_or(MODEL_TIME), keys);
    let (allowance, store) = (Allowance::new(policy.streams, policy.limit), run.store.clone());
    let marks =
        protected.iter().flat_map(|path| [b"/", b"\0"].map(|end| [path, &end[..]].concat()));
    launch.capture.key_marks.extend(marks.filter(|_| allowance.reads(Stream::File)));
    let recall = Box::new(move || last_descriptions(&store).unwrap_or_default());
    Ok((
        Content::new(session.clone(), secrets.clone(), allowance, protected, recall),
        secrets,
        reader,
    ))
}

/// It is fetched only if it `is_needed`. One that is damaged is an error, and one that cannot be fetched is not.
pub fn model_for(
    files: &ModelFiles,
    is_needed: bool,
    note: fn(&str),
) -> Result<Option<Model>, ModelError> {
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
