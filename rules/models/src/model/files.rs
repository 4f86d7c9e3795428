//! Where the model's files are, and how they get there.

use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use porthole_progress::{self as progress, Total};
use sha2::{Digest, Sha256};
use ureq::tls::{RootCerts, TlsConfig};

use super::{Model, ModelError};

const NAME: &str = "all-MiniLM-L6-v2";
const HUB: &str = "https://huggingface.co";
/// Each with its SHA-256.
const FILES: [(&str, &str); 2] = [
    ("model.safetensors", "53aa51172d142c89d9012cce15ae4d6cc0ca6895895114379cacb4fab128d9db"),
    ("tokenizer.json", "be50c3628f2bf5bb5e3a7f17b1f74611b2561a3a27eeab05e5aa30f411572037"),
];
const SIZE_LIMIT: u64 = 128 << 20;

#[derive(Clone)]
pub struct ModelFiles {
    /// As in [`FILES`].
    paths: [PathBuf; 2],
    /// Whether the user named them. Those are never fetched.
    pub is_given: bool,
    /// Copies share it, so that a host's sessions need only one.
    pub(super) loaded: Arc<Mutex<Option<Arc<Model>>>>,
}

fn checked(source: impl Read, digest: &str) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    source.take(SIZE_LIMIT).read_to_end(&mut bytes).map_err(|why| why.to_string())?;
    match data_encoding::HEXLOWER.encode(&Sha256::digest(&bytes)) == digest {
        true => Ok(bytes),
        false => Err(format!("it is damaged, or is not of {NAME}: its SHA-256 should be {digest}")),
    }
}

impl ModelFiles {
    pub fn cached_in(cache: &Path) -> Self {
        Self {
            paths: FILES.map(|it| cache.join("models").join(NAME).join(it.0)),
            is_given: false,
            loaded: Arc::default(),
        }
    }

    /// `path` is their folder, or the weights with the tokenizer beside them.
    pub fn given(path: &Path) -> Self {
        let weights = if path.is_dir() { path.join(FILES[0].0) } else { path.to_owned() };
        Self {
            paths: [weights.clone(), weights.with_file_name(FILES[1].0)],
            is_given: true,
            loaded: Arc::default(),
        }
    }

    pub fn weights(&self) -> &Path {
        &self.paths[0]
    }

    pub fn are_there(&self) -> bool {
        self.is_given || self.paths.iter().all(|path| path.exists())
    }

    pub(super) fn read(&self) -> Result<[Vec<u8>; 2], ModelError> {
        let read = |number: usize| {
            let (path, advice) = (
                self.paths[number].clone(),
                if self.is_given { "" } else { "; `porthole model fetch` replaces it" },
            );
            let file = std::fs::File::open(&path).map_err(|why| why.to_string());
            file.and_then(|file| checked(file, FILES[number].1))
                .map_err(|why| ModelError::Unusable { path, why: why + advice })
        };
        Ok([read(0)?, read(1)?])
    }

    /// Downloads each that is missing or damaged.
    pub fn fetch(&self, note: fn(&str)) -> Result<(), ModelError> {
        let hub = std::env::var("HF_ENDPOINT").unwrap_or_else(|_| HUB.to_owned());
        for (path, (name, digest)) in self.paths.iter().zip(FILES) {
            if !std::fs::File::open(path).is_ok_and(|file| checked(file, digest).is_ok()) {
                let url = format!(
                    "{}/sentence-transformers/{NAME}/resolve/main/{name}",
                    hub.trim_end_matches('/')
                );
                note(&format!("fetching {url}"));
                download(&url, digest, path)
                    .map_err(|why| ModelError::Unfetched { url, why: why.to_string() })?;
            }
        }
        Ok(())
    }
}

fn download(url: &str, digest: &str, path: &Path) -> Result<(), Box<dyn std::error::Error>> {
    #[expect(
        deprecated,
        reason = "the files are public and pinned, and the other provider takes minutes to build"
    )]
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
    let patience = Some(Duration::from_secs(20));
    let settings = ureq::Agent::config_builder()
        .tls_config(tls.build())
        .timeout_resolve(patience)
        .timeout_connect(patience)
        .timeout_recv_response(Some(Duration::from_secs(120)))
        .timeout_recv_body(Some(Duration::from_secs(900)));
    let body = settings.build().new_agent().get(url).call()?.into_body();
    let total = body.content_length().map_or(Total::Unknown, Total::Bytes);
    let _stage = progress::stage("downloading", total);
    let bytes = checked(progress::Counted(body.into_reader()), digest)?;
    let folder = path.with_file_name("");
    std::fs::create_dir_all(&folder)?;
    // Under sudo the cache is still the caller's to read.
    let readable = std::os::unix::fs::PermissionsExt::from_mode(0o644);
    let mut file = tempfile::Builder::new().permissions(readable).tempfile_in(folder)?;
    file.write_all(&bytes)?;
    file.as_file().sync_all()?;
    Ok(file.persist(path).map(drop)?)
}
