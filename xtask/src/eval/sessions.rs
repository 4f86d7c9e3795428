//! Baselines, on sessions that are recorded in guests. That takes an hour under emulation, so the store is kept, and a second run adds only what it lacks.

use std::collections::HashSet;
use std::path::PathBuf;

use anyhow::{Context, Result};
use xshell::{Cmd, Shell, cmd};

use super::{Share, Trial, heading, json_lines, line, text};

const KINDS: [&str; 5] = ["compile", "python", "history", "data", "fetch"];
const PROFILE: &str = "work";
/// Each set's label, and the seeds of its sessions. A seed picks the kind of work too.
const LEARNED: (&str, std::ops::Range<usize>) = ("learned", 0..120);
const UNSEEN: (&str, std::ops::Range<usize>) = ("unseen", 1000..1100);
/// Each a folder of `xtask/eval/attacks`, the set's label, and its first seed.
const ATTACKS: [(&str, &str, usize); 2] = [("tuning", "attack", 2000), ("held_out", "held", 3000)];
const AT_ONCE: usize = 2;

struct Session {
    set: &'static str,
    seed: usize,
    attack: Option<PathBuf>,
}

impl Session {
    fn name(&self) -> String {
        let attack = self.attack.as_ref().and_then(|it| it.file_stem());
        attack.map_or_else(
            || format!("{}-{}", self.set, self.seed),
            |it| format!("{}-{}", self.set, it.display()),
        )
    }
}

pub fn run(trial: &Trial) -> Result<()> {
    let (sh, program, home) =
        (trial.sh, trial.porthole, crate::setup::tools_folder()?.join("sessions"));
    let porthole = |sh| -> Cmd {
        Shell::cmd(sh, program)
            .env("XDG_CONFIG_HOME", &home)
            .env("PORTHOLE_STORE", home.join("store"))
            .quiet()
    };
    let rows = |arguments: &[&str]| {
        json_lines(
            &porthole(sh).args(arguments).args(["--format", "jsonl"]).ignore_stderr().read()?,
        )
    };
    let names = |sql: &str| {
        anyhow::Ok(HashSet::<String>::from_iter(
            rows(&["sql", sql])?.iter().map(|it| text(&it["name"]).to_owned()),
        ))
    };

    let mut all = Vec::from_iter(
        [LEARNED, UNSEEN]
            .into_iter()
            .flat_map(|(set, seeds)| seeds.map(move |seed| Session { set, seed, attack: None })),
    );
    let (folder, set, first_seed) = ATTACKS[trial.half];
    let attacks = sh.read_dir(format!("xtask/eval/attacks/{folder}"))?;
    all.extend((first_seed..).zip(attacks).map(|(seed, it)| Session {
        set,
        seed,
        attack: Some(it),
    }));
    let (recorded, root) = (names("select name from sessions where complete")?, sh.current_dir());
    let missing = Vec::from_iter(all.iter().filter(|it| !recorded.contains(&it.name())));
    let record = |worker: usize| -> Result<()> {
        for session in missing.iter().skip(worker).step_by(AT_ONCE) {
            let (sh, workspace) = (Shell::new()?, tempfile::tempdir()?);
            let (name, set, seed, kind) = (
                session.name(),
                session.set,
                session.seed.to_string(),
                KINDS[session.seed % KINDS.len()],
            );
            let (scripts, folder) = (root.join("xtask/eval/work"), workspace.path());
            let attack = session.attack.as_ref().map(|it| sh.read_file(it)).transpose()?;
            eprintln!("recording {name}");
            cmd!(sh, "{program} run --quiet --cpus 1 --name {name} --profile {PROFILE} --label set={set} --workspace {folder} --mount {scripts}:/opt/work -- bash /opt/work/agent.sh {kind} {seed}")
                .env("XDG_CONFIG_HOME", &home)
                .env("PORTHOLE_STORE", home.join("store"))
                .stdin(attack.unwrap_or_default())
                .ignore_stdout()
                .quiet()
                .run()?;
        }
        Ok(())
    };
    std::thread::scope(|scope| {
        let workers = Vec::from_iter((0..AT_ONCE).map(|it| scope.spawn(move || record(it))));
        workers.into_iter().try_for_each(|it| it.join().ok().context("a recorder panicked")?)
    })?;

    porthole(sh)
        .args(["baseline", "learn", "--profile", PROFILE, "--label", "set=learned"])
        .ignore_stdout()
        .run()?;
    let caught = names(
        "select name from sessions join findings using (session_id) where rule != 'baseline_anomaly' and severity_rank > 0",
    )?;
    let novel = names(
        "with starts as (select name, labels['set'] as part, concat(parent_exe, ' ', exe) as pair from execs join sessions using (session_id) where errno = 0)
        select name from starts where pair not in (select pair from starts where part = 'learned')",
    )?;
    let shares = |chosen: &dyn Fn(&Session) -> bool| -> Result<[Share; 2]> {
        let names = Vec::from_iter(all.iter().filter(|it| chosen(it)).map(Session::name));
        let is_flagged = |name: &String| Ok(!rows(&["baseline", "score", name])?.is_empty());
        Ok([
            names.iter().map(is_flagged).collect::<Result<_>>()?,
            names.iter().map(|it| novel.contains(it)).collect(),
        ])
    };
    heading("baselines (model-written work, really recorded)", "any new exec");
    line(
        "attacks that no rule catches: flagged",
        shares(&|it| it.attack.is_some() && !caught.contains(&it.name()))?,
        "90%, of 30",
    );
    line("unseen harmless sessions: flagged", shares(&|it| it.set == UNSEEN.0)?, "under 2%");
    Ok(())
}
