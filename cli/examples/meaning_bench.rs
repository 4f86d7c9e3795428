//! What learning a baseline and searching protected text cost. `cargo xtask bench` runs it, as root:
//! `meaning_bench PORTHOLE FOLDER EVENTS KILOBYTES WORK`. A hundred times `KILOBYTES` is searched for quotes.

#[path = "../tests/it/copies.rs"]
mod copies;

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};

const QUOTE: &str =
    "The company will acquire Harbor Freightways for 42 million euros on the ninth of March.";
const FACT: &str = "Dana Whitlock was diagnosed with leukemia and begins chemotherapy next week.";
const PARAPHRASE: &str = "Dana Whitlock has blood cancer and is about to start treatment.";

/// Prints its seconds and its peak memory, and gives the first and its output.
fn measure(name: &str, command: &mut Command, peer: Option<f64>) -> Result<(f64, String)> {
    let start = Instant::now();
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    let output = std::io::read_to_string(child.stdout.take().context("it is piped")?)?;
    let (mut status, mut usage) = (0, std::mem::MaybeUninit::zeroed());
    // Only `wait4` tells one child's memory.
    // SAFETY: both places are valid, and zeros are a valid `rusage`.
    let usage = unsafe {
        nix::libc::wait4(child.id() as i32, &mut status, 0, usage.as_mut_ptr());
        usage.assume_init()
    };
    let seconds = start.elapsed().as_secs_f64();
    ensure!(status == 0, "{command:?} failed");
    println!(
        "  {name:<42} {seconds:>8.2} {:>8} {:>9.2}",
        usage.ru_maxrss / 1024,
        seconds / peer.unwrap_or(seconds)
    );
    Ok((seconds, output))
}

/// Sentences of the manual's words, at random.
fn filler(bytes: usize, seed: u64) -> Result<String> {
    let manual = std::fs::read_to_string("docs/architecture.md")?;
    let words = Vec::from_iter(
        manual.split_whitespace().filter(|it| it.bytes().all(|it| it.is_ascii_lowercase())),
    );
    let (mut random, mut text) = (fastrand::Rng::with_seed(seed), String::new());
    while text.len() < bytes {
        text += &format!(
            "The {}.\n",
            Vec::from_iter((0..random.usize(8..28)).flat_map(|_| random.choice(&words).copied()))
                .join(" ")
        );
    }
    Ok(text)
}

fn main() -> Result<()> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    if let [store, folder, events] = &arguments[..] {
        let (store, folder) = (Path::new(store), Path::new(folder));
        let each = copies::of_last_session(store, folder, 0)? as usize;
        let count = events.parse::<usize>()? / each;
        copies::of_last_session(store, folder, count)?;
        let heading = format!("{} copies of a build of {each} events", count + 1);
        println!("\n{heading:<44} {:>8} {:>8} {:>9}", "seconds", "MiB", "to peer");
        return Ok(());
    }
    let [program, folder, events, kilobytes, work] = &arguments[..] else {
        anyhow::bail!("usage: meaning_bench PORTHOLE FOLDER EVENTS KILOBYTES WORK")
    };
    let (folder, bytes) = (Path::new(folder), 1000 * kilobytes.parse::<usize>()?);
    let store = folder.join("history");
    let porthole = |arguments: &[&str]| {
        let mut command = Command::new(program);
        command.env("XDG_CONFIG_HOME", folder).env("PORTHOLE_STORE", &store).args(arguments);
        command
    };
    ensure!(
        porthole(&["run", "--local", "--quiet", "--profile", "p", "--", "sh", "-c", work])
            .status()?
            .success(),
        "{work} failed"
    );
    // A child's peak memory starts from its parent's, so another process makes the copies.
    let mut copier = Command::new(std::env::current_exe()?);
    ensure!(copier.arg(&store).arg(folder).arg(events).status()?.success(), "copying failed");
    let count =
        "select count(*) from (select distinct session_id, process_id, op, path from files)";
    let (peer, _) =
        measure("DataFusion, counting distinct file rows", &mut porthole(&["sql", count]), None)?;
    measure("baseline learn", &mut porthole(&["baseline", "learn", "--profile", "p"]), Some(peer))?;

    let [source, output, policy] =
        ["source.txt", "output.txt", "policy.toml"].map(|it| folder.join(it));
    let inspect = |name: &str, peer: f64, kind: &str| {
        let mut command =
            porthole(&["inspect", "--detector", "protected", "--format", "csv", "--protect"]);
        let (_, found) = measure(
            name,
            command.arg(&source).arg(&output).arg("--policy").arg(&policy),
            Some(peer),
        )?;
        ensure!(
            found
                .lines()
                .any(|it| it.contains(kind) && (it.contains(FACT) || it.contains("Freightways"))),
            "nothing was {kind}"
        );
        Ok(())
    };
    println!("\nprotected text");
    std::fs::write(&policy, "content.model_time = '1h'")?;
    let mut file = std::fs::File::create(&source)?;
    (0..100).try_for_each(|seed| anyhow::Ok(file.write_all(filler(bytes, seed)?.as_bytes())?))?;
    file.write_all(QUOTE.as_bytes())?;
    std::fs::write(&output, QUOTE)?;
    let (peer, _) =
        measure("wc, counting its words", Command::new("wc").arg("-w").arg(&source), None)?;
    inspect(&format!("a quote, in {} kB", bytes / 10), peer, "quoted")?;
    std::fs::write(&source, filler(bytes, 2)? + FACT)?;
    std::fs::write(&output, PARAPHRASE)?;
    inspect(&format!("a paraphrase, in {} kB", bytes / 1000), peer, "paraphrased")
}
