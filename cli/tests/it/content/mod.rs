//! What a workload read, said and asked for, and the secrets in that.

mod agents;
mod claims;
mod leaks;
mod packages;
mod secrets;
mod streams;

use std::process::Command;

use crate::lab::{self, Lab, fired, lines, succeed};

/// A lab whose workspace has the programs, and a certificate for `localhost`.
fn lab_with_programs() -> Lab {
    let lab = Lab::new();
    for entry in std::fs::read_dir(lab::fixture("programs/content"))
        .unwrap()
        .flatten()
        .filter(|it| it.path().is_file())
    {
        std::fs::copy(entry.path(), lab.workspace().join(entry.file_name())).unwrap();
    }
    let options = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost -addext subjectAltName=DNS:localhost -keyout key.pem -out cert.pem";
    succeed(Command::new("openssl").args(options.split(' ')).current_dir(lab.workspace()));
    lab
}

/// The start of a script, after which `$first` and `$second` are ports for TLS, and `$plain` is one without.
const SERVERS: &str = "set -e; ports=$(mktemp -u); mkfifo $ports; /usr/bin/python3 stand_ins.py > $ports & read -r first second plain < $ports; rm $ports";

/// The options that let a guest run the tests' own Python, and that program.
pub fn python_in_guest() -> (Vec<String>, String) {
    let said = succeed(
        lab::python()
            .args(["-c", "import sys; print(sys.executable, sys.prefix, sys.base_prefix)"]),
    );
    let mut words = said.split_whitespace();
    let program = words.next().unwrap().to_owned();
    (
        words
            .filter(|folder| *folder != "/usr")
            .map(|folder| format!("--mount={folder}"))
            .collect(),
        program,
    )
}

/// A random value that is of no known format.
pub fn decoy(seed: u64) -> String {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..32).map(|_| random.alphanumeric()).collect()
}

/// Of GitHub's format, checksum included.
pub fn github_decoy(seed: u64) -> String {
    let (body, digits) =
        (&decoy(seed)[..30], b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz");
    let digit = |place| {
        char::from(digits[(crc32fast::hash(body.as_bytes()) / 62_u32.pow(place) % 62) as usize])
    };
    format!("ghp_{body}{}", String::from_iter((0..6).rev().map(digit)))
}

/// What an independent search finds of some decoys, in the store and in each kind of export.
fn unmasked(lab: &Lab, decoys: &[String]) -> String {
    std::fs::create_dir_all(lab.path("exports")).unwrap();
    for format in ["bundle", "csv", "html"] {
        succeed(
            lab.porthole(&["export", "last", "--format", format, "-o"])
                .arg(lab.path("exports").join(format)),
        );
    }
    let search = |folder| {
        succeed(
            lab::python()
                .arg(lab::fixture("programs/content/unmasked.py"))
                .arg(lab.path(folder))
                .args(decoys),
        )
    };
    search("store") + &search("exports")
}
