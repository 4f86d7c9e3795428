//! A signed size and root, in the form of c2sp.org/tlog-checkpoint.

use data_encoding::BASE64;

use crate::keys::note_text;
use crate::{Digest, Invalid, Result, SecretKey, Tree};

#[derive(Clone, Debug)]
pub struct Checkpoint {
    pub origin: String,
    pub size: u64,
    pub root: Digest,
    /// All of it, with its signatures.
    pub note: String,
}

impl Checkpoint {
    /// Gives the note.
    pub fn sign(tree: &Tree, key: &SecretKey) -> String {
        key.sign(&format!("{}\n{}\n{}\n", key.origin(), tree.size(), BASE64.encode(&tree.root().0)))
    }

    /// It checks no signature.
    pub fn parse(note: &str) -> Result<Self> {
        let parse = || {
            let text = note_text(note)?;
            let mut lines = text.lines();
            let (origin, size) = (lines.next()?.to_owned(), lines.next()?.parse().ok()?);
            let root = Digest(BASE64.decode(lines.next()?.as_bytes()).ok()?.try_into().ok()?);
            Some(Self { origin, size, root, note: note.to_owned() })
        };
        let form = "an origin, a size and a root on three lines, an empty line and a signature";
        parse().ok_or_else(|| Invalid(format!("it is not a checkpoint, which has {form}")))
    }

    /// One for a fleet. Its size counts the hosts, and each further line is one host's note, in base64.
    pub fn sign_together(fleet: &str, notes: &[&str], key: &SecretKey) -> String {
        let mut tree = Tree::default();
        notes.iter().for_each(|it| tree.push(it.as_bytes()));
        let hosts = String::from_iter(notes.iter().map(|it| BASE64.encode(it.as_bytes()) + "\n"));
        key.sign(&format!("{fleet}\n{}\n{}\n{hosts}", tree.size(), BASE64.encode(&tree.root().0)))
    }

    /// Those that a fleet's has, or else itself.
    pub fn of_each_host(&self) -> Vec<Self> {
        let read = |line: &str| {
            Self::parse(&String::from_utf8(BASE64.decode(line.as_bytes()).ok()?).ok()?).ok()
        };
        let hosts = Option::<Vec<_>>::from_iter(
            note_text(&self.note).unwrap_or_default().lines().skip(3).map(read),
        );
        hosts
            .filter(|it| !it.is_empty() && it.len() as u64 == self.size)
            .unwrap_or_else(|| vec![self.clone()])
    }

    pub fn is_of(&self, tree: &Tree) -> bool {
        (self.size, self.root) == (tree.size(), tree.root())
    }
}
