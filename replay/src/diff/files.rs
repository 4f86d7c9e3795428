//! The paths that differ between two trees. Their times and inodes do not count.

use std::collections::BTreeSet;
use std::time::Duration;

use porthole_schema::text::{printable, printable_lines, shorten};
use porthole_store::{Blobs, Entry, EntryKind, Tree};

use crate::Result;
use crate::words::{WIDTH, number};

const LARGEST_PATCHED: u64 = 4 << 20;
/// After this, the patch is right but may be longer than it need be.
const PATIENCE: Duration = Duration::from_secs(2);

pub struct Changed<'a> {
    pub path: &'a str,
    sides: [Option<&'a Entry>; 2],
}

/// What two entries must share to count as the same.
pub fn essence(entry: &Entry) -> String {
    let Entry { kind, mode, size, digest, target, .. } = entry;
    let bytes = digest.map_or_else(|| size.to_string(), |digest| digest.to_string());
    format!("{} {mode:o} {bytes} {}", kind.name(), target.as_deref().unwrap_or_default())
}

pub fn changed<'a>(a: &'a Tree, b: &'a Tree) -> Vec<Changed<'a>> {
    let paths = BTreeSet::from_iter(a.0.keys().chain(b.0.keys())).into_iter();
    let all = paths.map(|path| Changed { path, sides: [a.0.get(path), b.0.get(path)] });
    all.filter(|Changed { sides: [a, b], .. }| {
        // Without its bytes, one file is known to have been written only by its time.
        let was_written = |(a, b): (&Entry, &Entry)| {
            a.digest.is_none() && a.inode == b.inode && a.modified_at != b.modified_at
        };
        a != b && (a.map(essence) != b.map(essence) || a.zip(*b).is_some_and(was_written))
    })
    .collect()
}

impl Changed<'_> {
    pub fn line(&self) -> String {
        let about = |entry: &Entry| match entry.kind {
            EntryKind::File => format!("{} bytes", number(entry.size as usize)),
            EntryKind::Link => {
                format!("a link to {}", shorten(entry.target.as_deref().unwrap_or_default(), WIDTH))
            }
            other => format!("a {}", other.name()),
        };
        let path = shorten(self.path, WIDTH);
        match self.sides {
            [Some(a), Some(b)] if essence(a) == essence(b) => {
                format!("~ {path} (written again; its bytes are not kept)")
            }
            [Some(a), Some(b)]
                if (a.kind, a.digest, a.size, &a.target)
                    == (b.kind, b.digest, b.size, &b.target) =>
            {
                format!("~ {path} (mode {:o}, then {:o})", a.mode, b.mode)
            }
            [Some(a), Some(b)] => format!("~ {path} ({}, then {})", about(a), about(b)),
            [Some(only), None] => format!("- {path} ({})", about(only)),
            [None, only] => format!("+ {path} ({})", only.map(about).unwrap_or_default()),
        }
    }

    /// It is safe to print.
    pub fn patch(&self, a: &Blobs, b: &Blobs) -> Result<String> {
        let read = |entry: Option<&Entry>, blobs: &Blobs| -> Result<Option<String>> {
            let Some(entry) = entry.filter(|it| it.kind == EntryKind::File) else {
                return Ok(Some(String::new()));
            };
            let bytes = entry
                .digest
                .filter(|_| entry.size <= LARGEST_PATCHED)
                .map(|it| blobs.read(&it))
                .transpose()?;
            Ok(bytes
                .and_then(|bytes| String::from_utf8(bytes).ok())
                .filter(|it| !it.contains('\0')))
        };
        let path = printable(self.path);
        Ok(match (read(self.sides[0], a)?, read(self.sides[1], b)?) {
            (Some(old), Some(new)) if old == new => String::new(),
            (Some(old), Some(new)) => {
                let diff = similar::TextDiff::configure().timeout(PATIENCE).diff_lines(&old, &new);
                format!(
                    "\n--- a/{path}\n+++ b/{path}\n{}",
                    printable_lines(&diff.unified_diff().to_string())
                )
            }
            _ => format!("\n{path} is binary, large or not kept\n"),
        })
    }
}
