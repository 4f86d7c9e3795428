//! `porthole doctor`.

use std::io::{Write, stdout};
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail};
use clap::Args;
use porthole_guest::{Kernel, Qemu, kernel_config, kvm_verdict, local_obstacle};
use porthole_models::{Model, ModelFiles};
use porthole_query::Engine;
use porthole_schema::text;
use porthole_store::Store;
use serde_json::Value;

use super::Notes;
use super::attach::ChannelArguments;
use crate::CHECK_FAILED;
use crate::places::Places;

#[derive(Args)]
pub struct DoctorArguments {
    /// Do not boot a guest
    #[arg(long)]
    no_boot: bool,
    /// Check a guest kernel's config, in place of this machine
    #[arg(long, value_name = "FILE")]
    kernel_config: Option<PathBuf>,
    #[command(flatten)]
    guest: ChannelArguments,
}

/// Takes what was checked, whether it is needed, and what was found.
type Report<'a> = &'a mut dyn FnMut(&str, bool, Result<String>) -> std::io::Result<()>;

pub fn doctor(places: &Places, arguments: DoctorArguments) -> Result<u8> {
    let mut failed = false;
    let mut report = |what: &str, needed: bool, finding: Result<String>| {
        failed |= needed && finding.is_err();
        let (mark, detail) = match finding {
            Ok(detail) => ("ok", detail),
            Err(error) => (if needed { "FAIL" } else { "note" }, format!("{error:#}")),
        };
        writeln!(
            stdout(),
            "{mark:<5} {what:<9} {}",
            text::printable_lines(&detail).replace('\n', &format!("\n{:16}", ""))
        )
    };
    let guest = arguments.guest.given();
    if let Some(file) = &arguments.kernel_config {
        config(file, &mut report)?;
    }
    match guest.as_ref().map(porthole_runtime::examine_guest) {
        Some(Ok(hello)) => {
            report(
                "sensor",
                true,
                Ok(format!("it answers, from Linux {}", text::shorten(&hello.kernel, 200))),
            )?;
            report(
                "probes",
                true,
                hello.probes.map_err(|why| {
                    anyhow!("{why}\n`porthole sensor export` writes the config that a kernel needs")
                }),
            )?;
        }
        Some(Err(why)) => report("sensor", true, Err(why.into()))?,
        None if arguments.kernel_config.is_none() => {
            machine(places, !arguments.no_boot, &mut report)?
        }
        None => {}
    }
    Ok(if failed { CHECK_FAILED } else { 0 })
}

fn config(file: &Path, report: Report) -> Result<()> {
    let checked = kernel_config::check(file)?;
    match (&checked.release, &checked.architecture) {
        (_, Some(other)) => report(
            "kernel",
            true,
            Err(anyhow!("it is for {other}, and the sensor runs on x86-64")),
        )?,
        (Some(release), _) if checked.is_too_old => {
            report("kernel", true, Err(anyhow!("Linux {release} is older than 6.1")))?
        }
        (Some(release), _) => report("kernel", true, Ok(format!("Linux {release}")))?,
        (None, _) => report(
            "kernel",
            false,
            Err(anyhow!("the config gives no version; it must be 6.1 or later")),
        )?,
    }
    for need in checked.needs {
        let finding = match &need.missing[..] {
            [] => Ok("its options are set".to_owned()),
            missing => Err(anyhow!("{}\nit lacks {}", need.cost, missing.join(", "))),
        };
        report(need.purpose, need.is_required, finding)?;
    }
    Ok(())
}

fn machine(places: &Places, boot: bool, report: Report) -> Result<()> {
    report("store", true, store(&places.store))?;
    let qemu = Qemu::find();
    let described =
        qemu.as_ref().map(|qemu| format!("{}, version {}", qemu.path.display(), qemu.version));
    report("QEMU", true, described.map_err(|error| anyhow!("{error}")))?;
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
        report("KVM", false, kvm.map_err(|why| anyhow!("guests are emulated: {why}")))?;
    }
    report("model", false, model(places))?;
    report(
        "--local",
        false,
        local_obstacle().map_or_else(|| trial(&["--local"]), |obstacle| Err(obstacle.into())),
    )?;
    Ok(())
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
