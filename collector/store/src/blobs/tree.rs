//! Every path of a workspace at one moment. As a blob, it is a line of JSON for each.

use std::collections::BTreeMap;

use porthole_ledger::Digest;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum EntryKind {
    #[default]
    File,
    Folder,
    Link,
    Fifo,
    Socket,
}

/// The fields are as in `versions`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub kind: EntryKind,
    pub mode: u32,
    pub size: u64,
    pub modified_at: i64,
    /// A file's time of change, or 0 if it could have changed again within that tick of the clock.
    pub changed_at: i64,
    pub inode: u64,
    pub digest: Option<Digest>,
    pub target: Option<String>,
    pub masked: bool,
    pub left_out: Option<String>,
}

/// By the path from the root, as text. A folder comes before all that is in it.
#[derive(Clone, Debug, Default)]
pub struct Tree(pub BTreeMap<String, Entry>);

impl EntryKind {
    pub const ALL: [Self; 5] = [Self::File, Self::Folder, Self::Link, Self::Fifo, Self::Socket];

    pub fn name(self) -> &'static str {
        ["file", "folder", "link", "fifo", "socket"][self as usize]
    }
}

impl Tree {
    /// With all that is in it. Gives whether it was there.
    pub fn remove(&mut self, path: &str) -> bool {
        self.0.extract_if(format!("{path}/")..format!("{path}0"), |_, _| true).for_each(drop);
        self.0.remove(path).is_some()
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        for line in &self.0 {
            serde_json::to_writer(&mut bytes, &line).expect("it goes to memory");
            bytes.push(b'\n');
        }
        bytes
    }

    pub(super) fn decode(bytes: &[u8]) -> serde_json::Result<Self> {
        let lines = serde_json::Deserializer::from_slice(bytes).into_iter::<(String, Entry)>();
        lines.collect::<Result<_, _>>().map(Self)
    }
}
