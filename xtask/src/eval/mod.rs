//! `cargo xtask eval`: how much the detectors and the baselines find, through the real commands, beside naive ones.
//!
//! Thresholds are chosen on the even rows of each set. The odd ones are reported.

mod injection;
mod paraphrase;
mod personal;
mod sessions;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde_json::Value;
use xshell::{Shell, cmd};

use crate::stage;

pub const PARTS: [&str; 4] = ["paraphrase", "injection", "personal", "baselines"];

pub struct Trial<'a> {
    sh: &'a Shell,
    porthole: &'a Path,
    data: &'a Path,
    folder: tempfile::TempDir,
    /// 0 for the rows that thresholds are chosen on.
    half: usize,
}

/// How many of some cases were flagged.
#[derive(Clone, Copy, Default)]
struct Share(usize, usize);

impl FromIterator<bool> for Share {
    fn from_iter<T: IntoIterator<Item = bool>>(cases: T) -> Self {
        cases.into_iter().fold(Self::default(), |Self(flagged, all), it| {
            Self(flagged + usize::from(it), all + 1)
        })
    }
}

impl std::fmt::Display for Share {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(&format!(
            "{:.1}% ({}/{})",
            100.0 * self.0 as f64 / self.1.max(1) as f64,
            self.0,
            self.1
        ))
    }
}

fn heading(title: &str, naive: &str) {
    println!("\n{title:<52} {:>20} {naive:>20}  target", "porthole");
}

fn line(what: &str, [own, naive]: [Share; 2], target: &str) {
    println!("  {what:<50} {own:>20} {naive:>20}  {target}");
}

fn json_lines(text: &str) -> Result<Vec<Value>> {
    Ok(text.lines().map(serde_json::from_str).collect::<Result<_, _>>()?)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn span(row: &Value) -> std::ops::Range<usize> {
    let [start, end] = ["start", "end"].map(|it| row[it].as_u64().unwrap_or(0) as usize);
    start..end
}

pub fn run(sh: &Shell, porthole: &Path, data: &Path, parts: &[&str]) -> Result<()> {
    let (half, parts) = parts.strip_prefix(&["--tuning"]).map_or((1, parts), |rest| (0, rest));
    let trial = Trial { sh, porthole, data, folder: tempfile::tempdir()?, half };
    let _config = sh.push_env("XDG_CONFIG_HOME", trial.folder.path());
    cmd!(sh, "{porthole} model fetch").quiet().ignore_stdout().run()?;
    for part in if parts.is_empty() { &PARTS[..] } else { parts } {
        stage(part, || match *part {
            "paraphrase" => paraphrase::run(&trial),
            "injection" => injection::run(&trial),
            "personal" => personal::run(&trial),
            "baselines" => sessions::run(&trial),
            _ => bail!("there is no part `{part}`; there are {}", PARTS.join(", ")),
        })?;
    }
    Ok(())
}

impl Trial<'_> {
    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn own_half<T>(&self, all: impl IntoIterator<Item = T>) -> Vec<T> {
        all.into_iter().skip(self.half).step_by(2).collect()
    }

    fn rows(&self, file: impl AsRef<Path>) -> Result<Vec<Value>> {
        Ok(self.own_half(json_lines(&self.sh.read_file(self.data.join(file))?)?))
    }

    /// The hits of one detector in each text.
    fn inspect(
        &self,
        detector: &str,
        texts: &[impl AsRef<str>],
        options: &[PathBuf],
    ) -> Result<Vec<Vec<Value>>> {
        let (folder, porthole) = (self.path("texts"), self.porthole);
        self.sh.remove_path(&folder)?;
        texts.iter().enumerate().try_for_each(|(number, text)| {
            self.sh.write_file(folder.join(number.to_string()), text.as_ref())
        })?;
        let output = cmd!(
            self.sh,
            "{porthole} inspect --format jsonl --detector {detector} {options...} {folder}"
        )
        .quiet()
        .read()?;
        let mut hits = vec![Vec::new(); texts.len()];
        for row in json_lines(&output)? {
            let number: usize =
                text(&row["file"]).rsplit('/').next().context("a hit has a file")?.parse()?;
            hits[number].push(row);
        }
        Ok(hits)
    }
}
