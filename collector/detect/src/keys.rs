//! The key that makes fingerprints, and the one that masked values are encrypted to.

use std::fs::{self, DirBuilder};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use crypto_box::aead::OsRng;
use crypto_box::aead::rand_core::RngCore;
use crypto_box::{PublicKey, SecretKey};
use data_encoding::{BASE64, HEXLOWER_PERMISSIVE as HEX};

const FINGERPRINT: &str = "fingerprint.key";
const ESCROW: &str = "escrow.pub";

#[derive(Debug, thiserror::Error)]
#[error("cannot use the key {}: {why}", path.display())]
pub struct KeyError {
    path: PathBuf,
    why: io::Error,
}

pub struct Keys {
    fingerprint: [u8; 32],
    escrow: Option<PublicKey>,
}

/// The private half, which is kept away from the recorder.
pub struct EscrowKey(SecretKey);

fn at(path: &Path) -> impl FnOnce(io::Error) -> KeyError {
    move |why| KeyError { path: path.to_owned(), why }
}

fn read(path: &Path) -> Result<[u8; 32], KeyError> {
    let text = fs::read_to_string(path).map_err(at(path))?;
    let bytes = HEX.decode(text.trim_start_matches('\u{feff}').trim().as_bytes()).ok();
    bytes
        .and_then(|it| it.try_into().ok())
        .ok_or_else(|| at(path)(io::Error::other("it is not 64 hex digits")))
}

fn read_if_any(path: &Path) -> Result<Option<[u8; 32]>, KeyError> {
    match read(path) {
        Err(error) if error.why.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// Whole or not at all, for its folder's owner alone, and never over another.
fn write(path: &Path, key: &[u8; 32]) -> Result<(), KeyError> {
    let write = || {
        let folder = std::path::absolute(path)?.with_file_name("");
        DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
        let mut file = tempfile::NamedTempFile::new_in(&folder)?;
        writeln!(file, "{}", HEX.encode(key))?;
        // Under sudo the folder is the caller's. Nobody else can give a file away, or needs to.
        let owner = fs::metadata(&folder)?;
        let _ = std::os::unix::fs::fchown(&file, Some(owner.uid()), Some(owner.gid()));
        file.as_file().sync_all()?;
        file.persist_noclobber(path)?;
        fs::File::open(folder)?.sync_all()
    };
    write().map_err(at(path))
}

impl Keys {
    /// With a fingerprint key of their own, for work that stores nothing.
    pub fn fleeting() -> Self {
        let mut fingerprint = [0; 32];
        OsRng.fill_bytes(&mut fingerprint);
        Self { fingerprint, escrow: None }
    }

    /// Makes the fingerprint key if the folder has none.
    pub fn open(folder: &Path) -> Result<Self, KeyError> {
        let path = folder.join(FINGERPRINT);
        if read_if_any(&path)?.is_none() {
            // Another command may be making it too.
            write(&path, &Self::fleeting().fingerprint)
                .or_else(|error| read(&path).map(drop).map_err(|_| error))?;
        }
        Self::read(folder)
    }

    pub fn read(folder: &Path) -> Result<Self, KeyError> {
        Self::shared(folder, &folder.join(FINGERPRINT))
    }

    /// With the fingerprint key that a fleet's hosts have in common.
    pub fn shared(folder: &Path, fingerprint: &Path) -> Result<Self, KeyError> {
        let escrow = read_if_any(&folder.join(ESCROW))?.map(PublicKey::from);
        Ok(Self { fingerprint: read(fingerprint)?, escrow })
    }

    pub fn fingerprint(&self, value: &[u8]) -> String {
        HEX.encode(&blake3::keyed_hash(&self.fingerprint, value).as_bytes()[..16])
    }

    pub(crate) fn seal(&self, value: &[u8]) -> Option<String> {
        Some(BASE64.encode(&self.escrow.as_ref()?.seal(&mut OsRng, value).ok()?))
    }
}

impl EscrowKey {
    /// Writes a new private key to `path`, and has later sessions encrypt to it. Gives the public key's file.
    pub fn create(path: &Path, folder: &Path) -> Result<PathBuf, KeyError> {
        let (key, public) = (SecretKey::generate(&mut OsRng), folder.join(ESCROW));
        if public.exists() {
            return Err(at(&public)(io::Error::other(
                "an escrow key is set already; remove this file first",
            )));
        }
        write(path, &key.to_bytes())?;
        write(&public, key.public_key().as_bytes()).map(|()| public)
    }

    pub fn read(path: &Path) -> Result<Self, KeyError> {
        read(path).map(|bytes| Self(bytes.into()))
    }

    /// `None` if it was encrypted to another key.
    pub fn reveal(&self, escrow: &str) -> Option<Vec<u8>> {
        self.0.unseal(&BASE64.decode(escrow.as_bytes()).ok()?).ok()
    }
}
