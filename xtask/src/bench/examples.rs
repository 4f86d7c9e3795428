//! The benchmarks that need Porthole's own crates. They are the examples of `cli`.

use anyhow::Result;
use xshell::{Cmd, cmd};

use super::Bench;
use crate::setup;

impl<'a> Bench<'a> {
    /// As root, with its first two arguments.
    fn example(&self, settings: &[String], name: &str) -> Cmd<'a> {
        let program = self.porthole.with_file_name("examples").join(name);
        self.bare().args(settings).args([&program, self.porthole, self.folder]).quiet()
    }

    pub fn store(&self) -> Result<()> {
        let (make, paths, folder) = (self.make(), self.size.paths, self.folder.display());
        let work = format!(
            "exec > /dev/null; {make} -B && git log --stat && python3 -m venv --without-pip --clear {folder}/venv \
             && find /usr -type f | head -n {paths} | xargs -d '\\n' sh -c 'ls -l \"$@\"; head -c 64 \"$@\"' sh"
        );
        Ok(self
            .example(&[], "store_bench")
            .args([self.size.store_rounds.to_string(), work])
            .run()?)
    }

    pub fn rules(&self) -> Result<()> {
        let arguments = [self.size.rule_rounds.to_string(), format!("{} -B", self.make())];
        Ok(self.example(&[], "rules_bench").args(arguments).args(self.sigma).run()?)
    }

    pub fn secrets(&self) -> Result<()> {
        let (program, rounds) = (
            self.porthole.with_file_name("examples/secrets_bench"),
            self.size.rule_rounds.pow(2).to_string(),
        );
        let files = cmd!(self.sh, "git ls-files").read()?;
        Ok(cmd!(self.sh, "{program} {rounds}").args(files.lines()).quiet().run()?)
    }

    pub fn meaning(&self) -> Result<()> {
        // Root takes the caller's model.
        let model = self.sh.cmd(self.porthole).args(["model", "fetch"]).read()?;
        let sizes = [self.size.events, self.size.kilobytes].map(|it| it.to_string());
        let command = self.example(&[format!("PORTHOLE_MODEL={model}")], "meaning_bench");
        Ok(command.args(sizes).arg(format!("{} -B", self.make())).run()?)
    }

    pub fn replay(&self) -> Result<()> {
        let sizes = [self.size.events, self.size.workspace_megabytes].map(|it| it.to_string());
        Ok(self
            .example(&[], "replay_bench")
            .args(sizes)
            .arg(format!("{} -B", self.make()))
            .run()?)
    }

    pub fn with_guests(&self, name: &str, sizes: [usize; 2]) -> Result<()> {
        let command = self.example(&[format!("PORTHOLE_KERNEL={}", self.kernel()?)], name);
        Ok(command.args(sizes.map(|it| it.to_string())).run()?)
    }

    pub fn with_peers(&self, name: &str, folder: &std::path::Path, sessions: usize) -> Result<()> {
        let command = self.sh.cmd(self.porthole.with_file_name("examples").join(name));
        let command = command.env("PORTHOLE_TEST_PYTHON", setup::python(self.sh)?);
        let command = command.env("PORTHOLE_TEST_WEED", setup::weed(self.sh)?);
        Ok(command.args([self.porthole, folder]).arg(sessions.to_string()).quiet().run()?)
    }
}
