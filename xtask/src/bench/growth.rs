//! How memory and time grow with ten times the sessions, events and session length.

use anyhow::Result;

use super::Bench;

/// `SHORT` and `LONG` are sessions. The long one grows with the store.
const COMMANDS: [(&str, &[&str]); 10] = [
    ("count every file row by program", &["sql", "select exe, count(*) from files group by 1"]),
    ("one session's events", &["sql", "select * from events where session_id = 'SHORT'"]),
    ("`show` of one session", &["show", "SHORT"]),
    ("`findings`", &["findings"]),
    ("`sessions`", &["sessions", "--format", "jsonl"]),
    ("`show` of the long session", &["show", "LONG"]),
    ("`rules scan` of the long session", &["rules", "scan", "LONG"]),
    ("`export` of the long session", &["export", "LONG", "-o", "HOME/long.tar.gz"]),
    ("`verify`", &["verify"]),
    ("`run --local -- true`", &["run", "--local", "--quiet", "--", "true"]),
];

impl Bench<'_> {
    pub fn growth(&self) -> Result<()> {
        let (mut costs, sessions) = (Vec::new(), self.size.stored_sessions);
        for (sessions, calls) in
            [(sessions.div_ceil(10).max(2), self.size.calls / 2), (sessions, 5 * self.size.calls)]
        {
            let home = &self.made_up_store(sessions)?;
            let id = |name| {
                self.value_in(
                    home,
                    &format!("select session_id from lifecycle where name = '{name}'"),
                )
            };
            let (short, long, path) = (id("task-1")?, id("task-0")?, home.display().to_string());
            let filled = |word: &&str| {
                word.replace("SHORT", &short).replace("LONG", &long).replace("HOME", &path)
            };
            let of_store = COMMANDS.map(|(_, words)| {
                self.porthole_with(self.costed(), home).args(words.iter().map(filled))
            });
            let recording = self.record_with(self.costed(), &["--syscalls", "all"]);
            let recording = recording
                .args(["measure", "result"].map(|it| self.folder.join(it)))
                .arg(calls.to_string());
            costs.push(Result::<Vec<_>>::from_iter(
                of_store.into_iter().chain([recording]).map(|it| self.cost(it)),
            )?);
        }
        println!(
            "\n{:<38} {:>26} {:>26}",
            format!("a tenth, and {sessions} sessions"),
            "MiB",
            "seconds"
        );
        let names = COMMANDS.iter().map(|it| it.0).chain(["recording every system call"]);
        for (name, (small, large)) in names.zip(costs[0].iter().zip(&costs[1])) {
            let grown = |from: f64, to: f64, digits: usize| {
                format!("{from:.digits$} to {to:.digits$}, x{:.1}", to / from)
            };
            let (memory, time) = (
                grown(small.mebibytes, large.mebibytes, 0),
                grown(small.seconds, large.seconds, 2),
            );
            println!("  {name:<36} {memory:>26} {time:>26}");
        }
        Ok(())
    }
}
