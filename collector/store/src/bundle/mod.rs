//! A bundle: chosen sessions' rows, with all that is needed to check them on another machine.

mod archive;
mod check;
mod disclosure;
mod export;
mod fleet;
mod selection;

use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;

use porthole_ledger::{Digest, Keys, SecretKey, Tree};
use serde::{Deserialize, Serialize};

use archive::Archive;
pub use selection::{Sample, Selection};

use crate::blobs::Packs;
use crate::error::At;
use crate::{Blobs, Error, Result, Snapshot, Store, Trusted, Verdict};

const FORMAT: u32 = 1;
const MANIFEST: &str = "manifest.json";
const SIGNATURE: &str = "manifest.sig";

#[derive(Serialize, Deserialize)]
struct Manifest {
    format: u32,
    keys: Keys,
    selection: Selection,
    /// The ledger's entries before those in the bundle.
    prefix: Tree,
    /// Of each session whose rows are in the bundle. An erased one has none.
    salts: BTreeMap<String, Option<Digest>>,
    /// The BLAKE3 of every member but the manifest and its signature.
    files: BTreeMap<String, Digest>,
    /// With this, `keys` are the exporter's, and each host has its own prefix and salts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    fleet: Option<fleet::FleetProof>,
}

/// One that has been exported, and is not yet written.
pub struct Bundle {
    archive: Archive,
    manifest: Manifest,
    signer: SecretKey,
    /// Its rows, which have been checked.
    pub snapshot: Snapshot,
    pub checkpoint: String,
    /// Of a fleet: how each host stands, and when it was down.
    pub hosts: Vec<String>,
    /// Where its workspaces' files are, if not in the store.
    blobs: Option<Blobs>,
}

fn signed_text(manifest: &[u8]) -> String {
    format!("porthole bundle\n{}\n", Digest::blake3(manifest))
}

impl Bundle {
    /// Refuses what would not verify.
    fn checked(
        archive: Archive,
        manifest: Manifest,
        signer: SecretKey,
        checkpoint: String,
        trusted: &Trusted,
    ) -> Result<Self> {
        let mut verdict = Verdict::default();
        match check::contents(&archive, &manifest, trusted, &mut verdict) {
            Some(snapshot) if verdict.faults.is_empty() => Ok(Self {
                archive,
                manifest,
                signer,
                snapshot,
                checkpoint,
                hosts: verdict.hosts,
                blobs: None,
            }),
            _ => Err(Error::Refused(format!(
                "what would be exported does not verify:\n{}",
                verdict.faults.join("\n")
            ))),
        }
    }

    pub fn selection(&self) -> &Selection {
        &self.manifest.selection
    }

    pub fn public_key(&self) -> String {
        self.manifest.keys.current().map(ToString::to_string).unwrap_or_default()
    }

    /// Adds the workspaces' files that its rows name.
    pub fn add_files(&mut self, store: &Store) -> Result<()> {
        let (_kept, blobs) = (
            store.keep_blobs(),
            self.blobs.clone().unwrap_or_else(|| Blobs::of_store(&store.root)),
        );
        let reach = self.snapshot.reach(&blobs)?;
        reach.faults.into_iter().try_for_each(Err)?;
        Packs::write(&reach.objects, &blobs, |name, pack| {
            self.archive.add(name, pack).at("gather the bundle in", &std::env::temp_dir())
        })
    }

    pub fn write(mut self, report: &str, to: impl Write) -> std::io::Result<()> {
        self.archive.add("report.html", report.as_bytes())?;
        self.manifest.files = self.archive.digests();
        let manifest = serde_json::to_vec_pretty(&self.manifest)?;
        self.archive.add(MANIFEST, &manifest[..])?;
        self.archive.add(SIGNATURE, self.signer.sign(&signed_text(&manifest)).as_bytes())?;
        self.archive.write(to)
    }

    /// Checks the bundle at `path`. It gives the rows too, unless there is a fault.
    pub fn open(path: &Path, trusted: &Trusted) -> Result<(Verdict, Option<Snapshot>)> {
        let file = std::fs::File::open(path)
            .map_err(|why| Error::Request(format!("cannot open {}: {why}", path.display())))?;
        let (mut verdict, mut archive) =
            (Verdict::default(), Archive::new().at("make a file in", &std::env::temp_dir())?);
        let manifest = match archive.read(file) {
            Err(error) if error.kind() == std::io::ErrorKind::StorageFull => {
                return Err(error).at("unpack it in", &std::env::temp_dir());
            }
            Err(error) => Err(Error::Refused(error.to_string())),
            Ok(()) => read_manifest(&archive, path),
        };
        let snapshot = match manifest {
            Ok((manifest, bytes)) => {
                check_members(&archive, &manifest, &bytes, &mut verdict);
                check::contents(&archive, &manifest, trusted, &mut verdict)
            }
            Err(Error::Refused(why)) => {
                verdict.fault(format!("{} is damaged, or is not a bundle: {why}", path.display()));
                None
            }
            Err(error) => return Err(error),
        };
        let snapshot = snapshot.filter(|_| verdict.faults.is_empty());
        Ok((verdict, snapshot))
    }
}

fn read_manifest(archive: &Archive, path: &Path) -> Result<(Manifest, Vec<u8>)> {
    #[derive(Deserialize)]
    struct Versioned {
        format: u32,
    }
    let wrong = |why: &dyn std::fmt::Display| Error::Refused(format!("{MANIFEST}: {why}"));
    let bytes = archive.bytes(MANIFEST).map_err(|why| wrong(&why))?;
    match serde_json::from_slice::<Versioned>(&bytes).map_err(|why| wrong(&why))?.format {
        FORMAT => Ok((serde_json::from_slice(&bytes).map_err(|why| wrong(&why))?, bytes)),
        found => Err(Error::Format { path: path.to_owned(), found, known: FORMAT }),
    }
}

fn check_members(archive: &Archive, manifest: &Manifest, bytes: &[u8], verdict: &mut Verdict) {
    let note = archive.text(SIGNATURE).unwrap_or_default();
    if manifest.keys.current().and_then(|key| key.read(&note)) != Some(signed_text(bytes)) {
        verdict.fault(format!("{MANIFEST} is not signed by the key that comes with it"));
    }
    let mut present = archive.digests();
    present.retain(|name, _| name != MANIFEST && name != SIGNATURE);
    for (name, digest) in &manifest.files {
        match present.remove(name) {
            None => verdict.fault(format!("{name} was removed from the bundle")),
            Some(found) if found != *digest => {
                verdict.fault(format!("{name} was changed after the bundle was signed"))
            }
            Some(_) => {}
        }
    }
    present.keys().for_each(|name| verdict.fault(format!("{name} was added to the bundle")));
}
