//! `porthole doctor`.

use std::io::{Write, stdout};
use std::path::Path;

use anyhow::{Result, bail};
use porthole_guest::{Kernel, Qemu, kvm_verdict, local_obstacle};
use porthole_models::{Model, ModelFiles};
use porthole_query::Engine;
use porthole_schema::text;
use porthole_store::Store;
use serde_json::Value;

use super::Notes;
use crate::CHECK_FAILED;
use crate::places::Places;

pub fn doctor(places: &Places, boot: bool) -> Result<u8> {
    let mut failed = false;
    let mut report = |what: &str, needed: bool, finding: Result<String>| {
        failed |= needed && finding.is_err();
        let (mark, detail) = match finding {
            Ok(detail) => ("ok", detail),
            Err(error) => (if needed { "FAIL" } else { "note" }, format!("{error:#}")),
        };
        writeln!(
            stdout(),
            "{mark:<5} {what:<8} {}",
            text::printable_lines(&detail).replace('\n', &format!("\n{:15}", ""))
        )
    };
    report("store", true, store(&places.store))?;
    let qemu = Qemu::find();
    let described =
        qemu.as_ref().map(|qemu| format!("{}, version {}", qemu.path.display(), qemu.version));
    report("QEMU", true, described.map_err(|error| anyhow::anyhow!("{error}")))?;
    if let Ok(qemu) = qemu {
        let kernel = match std::env::var_os("PORTHOLE_KERNEL") {
            Some(name) => Kernel::given(name.as_ref(), &places.cache).map(Some),
            None if boot => Kernel::find_or_fetch(&places.cache, &Notes).map(Some),
            None => Ok(Kernel::find(&places.cache)),
        };
        let can_boot = boot && kernel.is_ok();
        let described = |kernel: Option<Kernel>| {
            kernel.map_or("none yet; the first run fetches one".into(), |it| {
                it.image.display().to_string()
            })
        };
        report("kernel", true, kernel.map(described).map_err(Into::into))?;
        if can_boot {
            report("guest", true, trial(&[]))?;
        }
        let kvm = kvm_verdict(&qemu, &places.cache).map(|()| "/dev/kvm opens".to_owned());
        report("KVM", false, kvm.map_err(|why| anyhow::anyhow!("guests are emulated: {why}")))?;
    }
    report("model", false, model(places))?;
    report(
        "--local",
        false,
        local_obstacle().map_or_else(|| trial(&["--local"]), |obstacle| Err(obstacle.into())),
    )?;
    Ok(if failed { CHECK_FAILED } else { 0 })
}

fn model(places: &Places) -> Result<String> {
    let given = std::env::var_os("PORTHOLE_MODEL").map(|path| ModelFiles::given(path.as_ref()));
    let files = given.unwrap_or_else(|| ModelFiles::cached_in(&places.cache));
    if !files.are_there() {
        bail!(
            "none yet; the first run that needs it fetches it, and so does `porthole model fetch`"
        );
    }
    Model::load(&files)?;
    Ok(files.weights().display().to_string())
}

fn store(store: &Store) -> Result<String> {
    let root = store.root();
    let existing = root.ancestors().find(|folder| folder.exists()).unwrap_or(Path::new("/"));
    let sessions: Vec<Value> = Engine::open(store)?.rows("select count(*) as n from sessions")?;
    if let Err(error) = tempfile::tempfile_in(existing) {
        bail!(
            "cannot write in {}: {}; choose another place with --store",
            existing.display(),
            error.kind()
        );
    }
    store.check_key()?;
    Ok(format!("{}, sessions: {}", root.display(), sessions[0]["n"]))
}

/// Records `true` into a scratch store, and says what recorded it.
fn trial(options: &[&str]) -> Result<String> {
    let scratch = tempfile::tempdir()?;
    let (store, config) = (scratch.path().join("store"), scratch.path().join("config"));
    let output = super::porthole(&store)?
        .env("XDG_CONFIG_HOME", &config)
        .args(["run", "--quiet"])
        .args(options)
        .args(["--", "true"])
        .output()?;
    if !output.status.success() {
        bail!("{}", String::from_utf8_lossy(&output.stderr).replace("porthole: ", "").trim());
    }
    let sql = "select concat('Linux ', kernel, ' on ', runtime, ', with ', probes) as text
        from sessions where complete and session_id in (select session_id from execs)";
    let sessions: Vec<Value> = Engine::open(&Store::at(store, config, crate::say))?.rows(sql)?;
    match sessions.first().and_then(|session| session["text"].as_str()) {
        Some(text) => Ok(text.to_owned()),
        None => bail!("a command ran, but its exec was not recorded"),
    }
}
