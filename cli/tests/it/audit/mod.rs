//! The record proves itself, and outlives faults.

mod lifetime;
mod released;
mod strain;
mod tampering;
mod trails;

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use arrow::array::RecordBatch;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use crate::lab::{Lab, succeed};

/// Each session's name and team. It runs `/bin/true NAME-secret`.
const SESSIONS: [(&str, &str); 3] = [("alpha", "red"), ("beta", "red"), ("gamma", "blue")];

static RECORDED: LazyLock<Lab> = LazyLock::new(|| {
    let lab = Lab::shared("audit");
    SESSIONS.iter().for_each(|(name, team)| record(&lab, name, team));
    lab
});

fn record(lab: &Lab, name: &str, team: &str) {
    let options = ["--local", "--quiet", "--name", name, "--label", &format!("team={team}")];
    let script = format!(
        "/bin/true {name}-secret '<script>é\u{2028}'; /bin/echo > '=cmd'; mkdir -p .aws; echo > .aws/credentials; cat .aws/credentials"
    );
    lab.record(&options, &script);
}

/// A lab with its own copy of the three sessions, and of their key.
fn recorded() -> Lab {
    let lab = Lab::new();
    copy(&RECORDED.path("store"), &lab.path("store"));
    copy(&RECORDED.path("config"), &lab.path("config"));
    lab
}

fn copy(from: &Path, to: &Path) {
    let _ = fs::remove_dir_all(to);
    succeed(Command::new("cp").arg("-a").args([from, to]));
}

fn print(lab: &Lab, args: &[&str]) -> String {
    succeed(&mut lab.porthole(args))
}

fn id_of(lab: &Lab, name: &str) -> String {
    let session = lab.row(&format!("select session_id from sessions where name = '{name}'"));
    session["session_id"].as_str().unwrap().to_owned()
}

fn assert_verify_fails(lab: &Lab, args: &[&str], faults: &[&str]) -> String {
    let output = lab.porthole(&["verify"]).args(args).output().unwrap();
    let said = String::from_utf8_lossy(&output.stdout).into_owned();
    assert!(
        output.status.code() == Some(1) && faults.iter().all(|it| said.contains(it)),
        "{faults:?}: {output:?}"
    );
    said
}

fn files_under(folder: &Path) -> Vec<PathBuf> {
    let entries = walkdir::WalkDir::new(folder).sort_by_file_name().into_iter().flatten();
    entries.filter(|it| it.file_type().is_file()).map(|it| it.into_path()).collect()
}

fn rows_of(path: &Path) -> RecordBatch {
    let reader = ParquetRecordBatchReaderBuilder::try_new(fs::File::open(path).unwrap()).unwrap();
    reader.with_batch_size(1 << 20).build().unwrap().next().unwrap().unwrap()
}

/// Every byte under a folder, and whatever Parquet or zstd has packed into them.
fn everything_in(folder: &Path) -> String {
    let mut all = Vec::new();
    for path in files_under(folder) {
        let bytes = fs::read(&path).unwrap();
        for start in (0..bytes.len()).filter(|&at| bytes[at..].starts_with(b"\x28\xb5\x2f\xfd")) {
            let _ =
                zstd::Decoder::new(&bytes[start..]).unwrap().single_frame().read_to_end(&mut all);
        }
        all.extend(bytes);
    }
    String::from_utf8_lossy(&all).into_owned()
}

/// `verify_bundle.py`, which shares no code with Porthole.
fn independently_verifies(lab: &Lab, args: &[&str]) -> bool {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs/verify_bundle.py");
    let output =
        crate::lab::python().arg(script).args(args).current_dir(lab.workspace()).output().unwrap();
    assert!(output.stderr.is_empty(), "{}", crate::lab::stderr(&output));
    output.status.success()
}
