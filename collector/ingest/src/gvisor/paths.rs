//! Paths, by text alone: the sandbox's files are out of reach.

use porthole_abi::wire::{Bytes, PathSource};

const PATH_LIMIT: usize = 8 << 10;
const CUT_MARK: &[u8] = "…".as_bytes();

pub struct Located {
    path: Option<Vec<u8>>,
    pub source: PathSource,
    pub cut: bool,
}

impl Located {
    pub const UNREADABLE: Self = Self { path: None, source: PathSource::Unreadable, cut: false };

    pub fn bytes(&self) -> Option<Bytes<'_>> {
        self.path.as_deref().map(Bytes)
    }

    /// A path that gVisor found from the file itself.
    pub fn walked(path: &[u8]) -> Self {
        if path.starts_with(b"/") { Self::kept(path, PathSource::Kernel) } else { Self::UNREADABLE }
    }

    /// A caller's name, put after its folder. gVisor gives an empty one for a bad pointer.
    pub fn joined(folder: &[u8], name: &[u8]) -> Self {
        let folder: &[u8] = match (folder, name) {
            (_, [b'/', ..]) => &[],
            ([b'/', ..], [_, ..]) => folder,
            _ => return Self::UNREADABLE,
        };
        let mut path: Vec<u8> = Vec::new();
        for part in [folder, name].into_iter().flat_map(|text| text.split(|&byte| byte == b'/')) {
            match part {
                b"" | b"." => {}
                b".." => path.truncate(path.iter().rposition(|&byte| byte == b'/').unwrap_or(0)),
                _ => {
                    path.push(b'/');
                    path.extend_from_slice(part);
                }
            }
        }
        if path.is_empty() {
            path.push(b'/');
        }
        Self::kept(&path, PathSource::Joined)
    }

    fn kept(path: &[u8], source: PathSource) -> Self {
        let end = &path[path.len().saturating_sub(PATH_LIMIT)..];
        if end.len() == path.len() {
            return Self { path: Some(path.to_vec()), source, cut: false };
        }
        let whole_parts = &end[end.iter().position(|&byte| byte == b'/').unwrap_or(0)..];
        Self { path: Some([CUT_MARK, whole_parts].concat()), source, cut: true }
    }
}

/// A name as its caller gave it, if it gave one.
pub fn requested(name: &[u8]) -> Option<&[u8]> {
    (!name.is_empty()).then(|| &name[..name.len().min(libc::PATH_MAX as usize)])
}
