//! What a process is given: its environment, and the files that it reads.

use std::collections::HashMap;
use std::sync::Arc;

use porthole_abi::FileOp;
use porthole_abi::wire::File;
use porthole_detect::{Place, credentials, masked};
use porthole_schema::tables::Io;
use porthole_schema::{Stream, text};

use super::sink::{Actor, Sink};
use crate::secrets::{ENVIRONMENT, KEYS, Seen};

/// Of all that wait for their execs.
const ENVIRONMENTS_LIMIT: usize = 64 << 20;

pub struct Inputs {
    protected: Vec<Vec<u8>>,
    environments: HashMap<u64, Vec<u8>>,
    held: usize,
}

impl Inputs {
    pub fn new(protected: Vec<Vec<u8>>) -> Self {
        Self { protected, environments: HashMap::new(), held: 0 }
    }

    pub fn environment(&mut self, actor: &Actor, bytes: &[u8], missing: u64, sink: &mut Sink) {
        self.held += bytes.len() + 64;
        if self.held > ENVIRONMENTS_LIMIT {
            (self.environments, self.held) = Default::default();
        }
        if missing > 0 || self.held == 0 {
            sink.gap(
                actor,
                "cut",
                "part of an environment could not be looked through for secrets",
                None,
            );
        }
        self.environments.entry(actor.serial()).or_default().extend(bytes);
    }

    /// The environment itself is not stored.
    pub fn executed(&mut self, actor: &Actor, sink: &mut Sink) {
        let environment = self.environments.remove(&actor.serial()).unwrap_or_default();
        self.held = if self.environments.is_empty() {
            0
        } else {
            self.held.saturating_sub(environment.len())
        };
        for hit in sink.secrets.find_in_environment(&environment) {
            let seen = Seen { action: "present", place: ENVIRONMENT, ..Seen::default() };
            sink.sight(actor, &hit, seen, None);
        }
    }

    pub fn file_read(&self, actor: &Actor, path: &[u8], bytes: &[u8], size: u64, sink: &mut Sink) {
        let name = text::from_bytes(path);
        let is_under = |root: &Vec<u8>| {
            path.strip_prefix(&root[..]).is_some_and(|rest| matches!(rest, [] | [b'/', ..]))
        };
        let has_keys = credentials::holds_keys(&name) || self.protected.iter().any(is_under);
        let is_cut = size > bytes.len() as u64;
        // The cut may have halved a secret.
        let whole_words = if is_cut {
            bytes.iter().rposition(|&byte| byte <= b' ').map_or(0, |at| at + 1)
        } else {
            bytes.len()
        };
        let hits = sink.secrets.vault.find(bytes, if has_keys { Place::Keys } else { Place::Text });
        // No detector reads a binary key, and a build's output is no news.
        let is_stored =
            !bytes.contains(&0) && (!has_keys || str::from_utf8(&bytes[..whole_words]).is_ok());
        let end = hits.iter().map(|hit| hit.range.end).fold(whole_words, usize::max);
        let row =
            Io { direction: "in", path: Some(&name), bytes: bytes.len() as i64, ..Io::default() };
        sink.io(
            actor,
            Stream::File,
            is_stored.then(|| masked(&bytes[..end], &hits)).as_deref(),
            row,
        );
        if is_cut && (is_stored || has_keys) {
            sink.gap(
                actor,
                "cut",
                "only the first 64 KiB of a workspace file, and 1 MiB of a file of keys, are read",
                None,
            );
        }
        sink.secrets.files.remove(&path.to_vec());
        if !hits.is_empty() {
            sink.secrets
                .files
                .insert(path.to_vec(), (if has_keys { KEYS } else { "file" }, Arc::from(hits)));
            sight_file(actor, path, sink);
        }
    }
}

/// The sensor sends a file's bytes once, however many processes read it.
pub fn file_operation(actor: &Actor, file: &File, sink: &mut Sink) {
    let Some(path) = file.path.filter(|_| file.errno == Some(0)) else { return };
    match file.op {
        FileOp::Open if !file.writes && file.reads => sight_file(actor, path.0, sink),
        FileOp::Open | FileOp::Unlink | FileOp::Rename | FileOp::Truncate => {
            let known = sink.secrets.files.remove(&path.0.to_vec());
            file.new_path
                .into_iter()
                .zip(known)
                .for_each(|(new, known)| sink.secrets.files.insert(new.0.to_vec(), known));
        }
        _ => {}
    }
}

fn sight_file(actor: &Actor, path: &[u8], sink: &mut Sink) {
    let Some((place, hits)) = sink.secrets.files.get(&path.to_vec()).cloned() else { return };
    let file = text::from_bytes(path);
    for hit in hits.iter() {
        sink.sight(
            actor,
            hit,
            Seen { action: "read", place, file: Some(&file), ..Seen::default() },
            None,
        );
    }
}
