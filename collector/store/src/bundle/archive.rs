//! A bundle's members, and the gzipped tar file that carries them.
//!
//! They are kept one after another in a single file that has no name. So no name in a bundle is
//! ever used as a path, and nothing is left behind however the process ends.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use flate2::Compression;
use flate2::bufread::GzDecoder;
use flate2::write::GzEncoder;
use porthole_ledger::Digest;
use porthole_progress::{self as progress, Total};
use tar::EntryType;

use crate::blobs::Packs;
use crate::file::Place;
use crate::verify::rows::FILE_LIMIT;
use crate::{DataFile, Stored};

const MEMBERS_LIMIT: usize = 100_000;
/// Most of a bundle is compressed already, so a true one unpacks to far less than this.
const GROWTH_LIMIT: u64 = 100;
const GROWTH_ALLOWANCE: u64 = 64 << 20;

struct Member {
    offset: u64,
    length: u64,
    digest: Digest,
}

pub struct Archive {
    spool: Arc<File>,
    end: u64,
    members: BTreeMap<String, Member>,
}

fn refuse<T>(why: String) -> io::Result<T> {
    Err(io::Error::other(why))
}

impl Archive {
    pub fn new() -> io::Result<Self> {
        Ok(Self { spool: Arc::new(tempfile::tempfile()?), end: 0, members: BTreeMap::new() })
    }

    pub fn add(&mut self, name: &str, contents: impl Read) -> io::Result<()> {
        if self.members.contains_key(name) || self.members.len() == MEMBERS_LIMIT {
            return refuse(format!("{name} comes twice, or after {MEMBERS_LIMIT} other members"));
        }
        let mut bytes = Vec::new();
        if contents.take(FILE_LIMIT + 1).read_to_end(&mut bytes)? as u64 > FILE_LIMIT {
            return refuse(format!("{name} is larger than 1 GiB"));
        }
        self.spool.write_all_at(&bytes, self.end)?;
        let member =
            Member { offset: self.end, length: bytes.len() as u64, digest: Digest::blake3(&bytes) };
        self.end += member.length;
        self.members.insert(name.to_owned(), member);
        Ok(())
    }

    pub fn digests(&self) -> BTreeMap<String, Digest> {
        self.members.iter().map(|(name, member)| (name.clone(), member.digest)).collect()
    }

    pub fn bytes(&self, name: &str) -> io::Result<Vec<u8>> {
        let member = self.members.get(name).ok_or_else(|| io::Error::other("it is missing"))?;
        let mut bytes = vec![0; member.length as usize];
        self.spool.read_exact_at(&mut bytes, member.offset).map(|()| bytes)
    }

    pub fn text(&self, name: &str) -> Option<String> {
        String::from_utf8(self.bytes(name).ok()?).ok()
    }

    /// Each member in a folder's `tables/`. Until it has been read, all that is known of it is its size.
    pub fn tables(&self, folder: &str) -> Vec<Stored> {
        let stored = |(name, member): (&String, &Member)| {
            let table = name.strip_prefix(folder)?.strip_prefix("tables/")?.split('/').next()?;
            let file = DataFile {
                bytes: member.length,
                ..DataFile::new(table, name.clone(), &[], Vec::new())
            };
            Some(Stored {
                file: file.into(),
                place: Place::Spool(self.spool.clone(), member.offset),
            })
        };
        self.members.iter().filter_map(stored).collect()
    }

    /// The objects in `blobs/`, or the name of a member there that is not a pack.
    pub fn packs(&self) -> Result<Packs, &str> {
        let mut packs = Packs::new(self.spool.clone());
        for (name, member) in self.members.iter().filter(|it| it.0.starts_with("blobs/")) {
            let pack = self.bytes(name).ok();
            pack.and_then(|pack| packs.add(&pack, member.offset)).ok_or(name.as_str())?;
        }
        Ok(packs)
    }

    pub fn write(&self, to: impl Write) -> io::Result<()> {
        let mut tar = tar::Builder::new(GzEncoder::new(to, Compression::fast()));
        let bytes = self.members.values().map(|it| it.length).sum();
        let _stage = progress::stage("packing", Total::Bytes(bytes));
        for (name, member) in &self.members {
            let mut header = tar::Header::new_ustar();
            header.set_size(member.length);
            header.set_entry_type(EntryType::Regular);
            header.set_mode(0o600);
            header.set_mtime(porthole_schema::now_ns() as u64 / 1_000_000_000);
            tar.append_data(&mut header, name, progress::Counted(&self.bytes(name)?[..]))?;
        }
        tar.into_inner()?.finish()?.flush()
    }

    /// It takes only what every other reader of tar files would read in the same way.
    pub fn read(&mut self, file: File) -> io::Result<()> {
        let (length, file) = (file.metadata()?.len(), progress::Counted(file));
        let _stage = progress::stage("unpacking", Total::Bytes(length));
        let limit = length.saturating_mul(GROWTH_LIMIT).saturating_add(GROWTH_ALLOWANCE);
        let mut tar = tar::Archive::new(GzDecoder::new(BufReader::new(file)).take(limit));
        tar.set_ignore_zeros(true);
        for entry in tar.entries()?.raw(true) {
            let entry = entry?;
            let path = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
            let name = path.trim_start_matches("./");
            let is_plain = |step: &str| {
                !step.starts_with('.')
                    && !step.is_empty()
                    && step.bytes().all(|it| it.is_ascii_alphanumeric() || b"._-".contains(&it))
            };
            match entry.header().entry_type() {
                _ if entry.size() > FILE_LIMIT.min(limit - self.end) => {
                    return refuse(format!("{name} is larger than a bundle of this size can hold"));
                }
                EntryType::Directory if entry.size() == 0 => {}
                EntryType::Regular if name.split('/').all(is_plain) => self.add(name, entry)?,
                _ => return refuse(format!("{name} is not a plain file with a plain name")),
            }
        }
        let unpacked = tar.into_inner();
        match (unpacked.limit(), unpacked.into_inner().into_inner().read(&mut [0])?) {
            (1.., 0) => Ok(()),
            _ => refuse("it goes on past its end".into()),
        }
    }
}
