//! A session's first row, which has all that it takes to run it again.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use porthole_abi::wire::{Launch, claim};
use porthole_detect::{Place, masked};
use porthole_guest::Guest;
use porthole_ingest::SharedSecrets;
use porthole_replay::Setup;
use porthole_schema::tables::Lifecycle;
use porthole_schema::{Origin, Rows, Stream, text};

use crate::Run;

fn as_text(path: impl AsRef<OsStr>) -> String {
    text::from_bytes(path.as_ref().as_bytes()).into_owned()
}

pub fn kernel_digest(path: &Path) -> Option<String> {
    Some(blake3::hash(&std::fs::read(path).ok()?).to_hex().to_string())
}

/// An image can be too large to read at each start.
pub fn image_stamp(path: &Path) -> Option<String> {
    let about = path.metadata().ok().filter(|it| it.is_file())?;
    Some(format!("{} {}.{:09}", about.len(), about.mtime(), about.mtime_nsec()))
}

pub fn first_row(
    run: &Run,
    launch: &Launch,
    guest: Option<&Guest>,
    secrets: &SharedSecrets,
) -> Rows {
    let argv = Vec::from_iter(launch.command.argv.iter().map(|word| text::from_bytes(word)));
    let command = shlex::try_join(argv.iter().map(AsRef::as_ref)).expect("an argument has no NUL");
    let host = as_text(nix::unistd::gethostname().unwrap_or_default());
    let resolved = |path: &Path| path.canonicalize().ok();
    let image = run.guest.as_ref().map(|guest| guest.image.as_deref().and_then(resolved));
    let image_name = image.as_ref().map(|path| path.as_ref().map_or("host".into(), as_text));
    let (policy, digest) = run.policy.as_ref().map(|it| (it.to_toml(), it.digest())).unzip();
    let (terminal, has_workspace) = (launch.command.terminal, run.workspace.is_some());
    let setup = Setup {
        kernel: guest.map(|it| as_text(&it.kernel.image)),
        kernel_digest: guest.and_then(|it| kernel_digest(&it.kernel.image)),
        image_stamp: image.flatten().and_then(|path| image_stamp(&path)),
        memory_mib: guest.map(|it| it.memory_mib),
        cpus: guest.map(|it| it.cpus),
        user: run.user.clone(),
        mounts: guest
            .iter()
            .flat_map(|it| it.plan.mounts_to_repeat(has_workspace))
            .map(as_text)
            .collect(),
        protected: run
            .protected
            .iter()
            .map(|path| as_text(resolved(path).as_ref().unwrap_or(path)))
            .collect(),
        workspace: run.workspace.as_deref().and_then(resolved).map(as_text),
        home: run.guest.as_ref().and_then(|it| Some(it.home.as_ref()?.name.clone())),
        has_network: launch.machine.as_ref().is_some_and(|it| it.interface.is_some()),
        is_unprobed: run.guest.as_ref().is_some_and(|it| !it.loads_probes),
        all_syscalls: run.recording.all_syscalls,
        terminal: terminal.map(|it| it.streams).unwrap_or_default(),
    };
    let size = terminal.map(|it| it.size);
    let start = Lifecycle {
        policy: policy.as_deref(),
        policy_digest: digest.as_deref(),
        host: Some(&host),
        command: Some(&command),
        image: image_name.as_deref(),
        parent_session_id: run.parent.as_ref().map(|id| id.as_str()),
        argv: &argv,
        environment: &Vec::from_iter(environment(run, launch, secrets).into_iter().map(Into::into)),
        setup: &setup.labels(),
        width: size.map(|it| it.columns.into()),
        height: size.map(|it| it.rows.into()),
        ..Lifecycle::default()
    };
    let mut rows = Rows::default();
    run.naming.start(Origin::host_now(), start, &mut rows);
    rows
}

/// They are an input, so a policy that withholds standard input leaves only their names.
fn environment(run: &Run, launch: &Launch, secrets: &SharedSecrets) -> Vec<String> {
    let is_withheld =
        run.policy.as_ref().is_some_and(|it| it.content.streams.contains_key(&Stream::Stdin));
    let is_named = |name: &[u8]| {
        run.variables.iter().any(|it| it.as_bytes().split(|&it| it == b'=').next() == Some(name))
    };
    let kept = launch.command.env.iter().filter(|(name, _)| {
        name != claim::SESSION_VARIABLE.as_bytes() && (run.guest.is_some() || is_named(name))
    });
    let line = |(name, value): &(Vec<u8>, Vec<u8>)| {
        let whole = if is_withheld { name.clone() } else { [&name[..], b"=", value].concat() };
        let hits = secrets.lock().vault.find(&whole, Place::Keys);
        text::from_bytes(&masked(&whole, &hits)).into_owned()
    };
    kept.map(line).collect()
}
