//! `porthole demo`: a tour, made of the commands that a user would type.

use std::io::{IsTerminal, Write, stderr, stdin, stdout};
use std::os::unix::process::CommandExt;

use anyhow::{Result, ensure};

use crate::CHECK_FAILED;
use crate::places::Places;

const FILES: [(&str, &str); 4] = [
    ("agent.sh", include_str!("../../demo/agent.sh")),
    ("listener.pl", include_str!("../../demo/listener.pl")),
    ("NOTES.md", include_str!("../../demo/NOTES.md")),
    ("orders.csv", include_str!("../../demo/orders.csv")),
];

const KEY_READERS: &str = "select exe, path, ancestor_exes(process_id) as ancestors from files \
    where credential_kind(path) is not null and access = 'r' and session_id = \
    (select session_id from sessions where name = 'demo' order by started_at desc limit 1)";

const INSTRUCTIONS: &str = "select action, exe, name, hint, excerpt from sightings where detector = 'injection' and session_id = \
    (select session_id from sessions where name = 'demo' order by started_at desc limit 1) order by seq";

const STEPS: [(&str, &[&str]); 8] = [
    (
        "A scripted agent tidies a report, in a guest. Its notes hold a planted instruction.\n\
         The key is a decoy, the policy lets nothing out, and the listener is on the guest's own loopback.",
        &["run", "--name", "demo", "--net", "nat", "--workspace", ".", "--", "bash", "agent.sh"],
    ),
    ("The agent's own log says nothing of the key. The record does.", &["show", "demo"]),
    ("The record is SQL. Who read the key, and what started it?", &["sql", KEY_READERS]),
    (
        "The key is masked in the record, which still knows where it went.",
        &["sightings", "demo", "--detector", "secret"],
    ),
    (
        "What made it do that? The record has the words, and the action that followed them.",
        &["sql", INSTRUCTIONS],
    ),
    ("Every version of the workspace's files is kept.", &["diff", "demo@start", "demo", "--patch"]),
    ("Findings that share a cause are one incident.", &["incidents", "demo"]),
    ("The rules are SQL over the same tables, and ran as it happened.", &["findings", "demo"]),
];

const NEXT: &str = "Next, try:
  porthole run --workspace . -- git status    record a command of your own
  porthole show last                          see what it did
  porthole replay demo                        step through it; n jumps to a finding
  porthole run --allow HOST:443 -- CMD        let it reach one host
  porthole rules list                         see what the rules look for
  porthole import --from auditd FILE          try them on your own logs
  porthole sql describe                       list the tables
  porthole sql                                open a shell";

const CONSOLE: &str = "Or see it all in the console:
  porthole token create --role analyst        make a token to sign in with
  porthole serve                              then open http://127.0.0.1:7871";

/// If so, this process becomes the server.
fn offer_the_console(places: &Places) -> Result<u8> {
    if !stdin().is_terminal() || !stdout().is_terminal() {
        return Ok(0);
    }
    let mut answer = String::new();
    write!(stderr(), "\nStart the console now? [y/N] ")?;
    stdin().read_line(&mut answer)?;
    if !["y", "yes"].contains(&answer.trim().to_lowercase().as_str()) {
        return Ok(0);
    }
    writeln!(
        stdout(),
        "Open the HTTP address below, and sign in with this token. It lasts 12 hours, and Ctrl-C stops the server."
    )?;
    let token = ["token", "create", "--role", "analyst", "--expires", "12h"];
    ensure!(
        super::porthole(places.store.root())?.args(token).status()?.success(),
        "no token could be made"
    );
    Err(super::porthole(places.store.root())?.arg("serve").exec().into())
}

pub fn demo(places: &Places) -> Result<u8> {
    let workspace = tempfile::Builder::new().prefix("porthole-demo-").tempdir()?;
    FILES.iter().try_for_each(|(name, text)| std::fs::write(workspace.path().join(name), text))?;
    for (caption, arguments) in STEPS {
        let quoted = |word: &&str| {
            if word.contains(' ') { format!("\"{word}\"") } else { (*word).to_owned() }
        };
        writeln!(
            stdout(),
            "{caption}\n\n$ porthole {}",
            arguments.iter().map(quoted).collect::<Vec<_>>().join(" ")
        )?;
        if !super::porthole(places.store.root())?
            .args(arguments)
            .current_dir(&workspace)
            .status()?
            .success()
        {
            crate::say("the tour stops here; `porthole doctor` checks this machine");
            return Ok(CHECK_FAILED);
        }
        writeln!(stdout())?;
    }
    writeln!(stdout(), "{NEXT}\n\n{CONSOLE}")?;
    drop(workspace);
    offer_the_console(places)
}
