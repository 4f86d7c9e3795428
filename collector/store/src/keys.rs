//! A store's signing key, which is kept outside it.

use std::fs::{self, DirBuilder, File};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use porthole_ledger::{Checkpoint, Keys, PublicKey, SecretKey, Tree};

use crate::error::At;
use crate::state::{Head, State};
use crate::{Error, Result, Store, disk};

/// Links are followed as far as the path exists.
fn resolved(path: &Path) -> PathBuf {
    let found =
        |known: &Path| Some(known.canonicalize().ok()?.join(path.strip_prefix(known).ok()?));
    path.ancestors().find_map(found).unwrap_or_else(|| path.to_owned())
}

impl Store {
    /// Whether a path is in the store, or among the keys.
    pub fn contains(&self, path: &Path) -> bool {
        [&self.root, &self.keys].iter().any(|folder| resolved(path).starts_with(resolved(folder)))
    }

    /// Whether a writer could sign.
    pub fn check_key(&self) -> Result<()> {
        if self.exists()? {
            self.signer(&self.signing_state()?).map(drop)
        } else {
            self.refuse_keys_inside()
        }
    }

    pub(crate) fn refuse_keys_inside(&self) -> Result<()> {
        match resolved(&self.keys).starts_with(resolved(&self.root)) {
            true => Err(Error::Request(format!(
                "the signing key would be inside the store, in {}; set --store or XDG_CONFIG_HOME to another place",
                self.keys.display()
            ))),
            false => Ok(()),
        }
    }

    /// Beside the keys, for what whoever can write the store must not change. It makes the store if need be.
    pub fn private_folder(&self) -> Result<PathBuf> {
        let key = self.public_key()?;
        let folder = self.keys.join(key.origin().replace('/', "-"));
        disk::make_folders(&folder, DirBuilder::new().mode(0o700))
            .and_then(|()| disk::inherit_owner(&folder))
            .at("make", &folder)?;
        Ok(folder)
    }

    pub(crate) fn key_path(&self, key: &PublicKey) -> PathBuf {
        self.keys.join(format!("{}.key", key.fingerprint()))
    }

    pub(crate) fn first_state(&self) -> Result<State> {
        let (secret, public) = SecretKey::first();
        self.save_key(&secret, &public)?;
        let head =
            Head { checkpoint: Checkpoint::sign(&Tree::default(), &secret), ..Head::default() };
        Ok(State { keys: Keys::default().followed_by(public, None), head, ..State::default() })
    }

    pub(crate) fn save_key(&self, secret: &SecretKey, public: &PublicKey) -> Result<()> {
        let path = self.key_path(public);
        let save = || {
            disk::make_folders(&self.keys, DirBuilder::new().mode(0o700))?;
            let mut file = File::options().write(true).create_new(true).mode(0o600).open(&path)?;
            writeln!(file, "{}", secret.expose())?;
            disk::inherit_owner(&path)?;
            file.sync_all()?;
            File::open(&self.keys)?.sync_all()
        };
        save().at("write", &path)
    }

    /// The current key, if it signed the ledger's end. So a ledger that was rewritten by somebody
    /// without the key is not signed for them by the next command.
    pub(crate) fn current_key<'a>(&self, state: &'a State) -> Result<&'a PublicKey> {
        let Head { tree, checkpoint, .. } = &state.head;
        let is_of_tree = Checkpoint::parse(checkpoint).is_ok_and(|it| it.is_of(tree));
        let key = state.keys.current().filter(|key| is_of_tree && key.read(checkpoint).is_some());
        let why = "the end of the ledger is not what the store's key signed";
        key.ok_or_else(|| Error::damaged(&self.root.join("catalogue"), why))
    }

    pub(crate) fn signer(&self, state: &State) -> Result<SecretKey> {
        let public = self.current_key(state)?;
        let path = self.key_path(public);
        let read = || -> std::result::Result<SecretKey, Box<dyn std::error::Error>> {
            let secret: SecretKey = fs::read_to_string(&path)?.trim().parse()?;
            public.read(&secret.sign("test\n")).ok_or("it is another key")?;
            Ok(secret)
        };
        read().map_err(|why| Error::Key { path, why: why.to_string() })
    }
}
