//! `porthole serve`: many sandboxes at once, the routes that read the record, who may use them, and their client.

pub mod access;
mod client;
mod console;
mod control;
mod feed;
mod fleet;
mod flight;
mod gate;
mod guests;
mod listener;
mod monitoring;
mod otlp;
mod pushers;
mod reload;
mod server;
mod settings;
mod upkeep;
pub mod worker;

pub use client::{Client, RemoteError, client_tls};
pub use server::Serve;
pub use settings::{Overrides, address};

pub const SYSTEMD_UNIT: &str = include_str!("../porthole.service");

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Request(String),
    #[error("{0}")]
    Failed(String),
    #[error(transparent)]
    Store(#[from] porthole_store::Error),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

impl Error {
    /// Whether it is the fault of what was asked for, and not of Porthole or the machine.
    pub fn is_usage(&self) -> bool {
        matches!(self, Self::Request(_)) || matches!(self, Self::Store(error) if error.is_usage())
    }
}

impl From<Error> for tonic::Status {
    fn from(error: Error) -> Self {
        let code =
            if error.is_usage() { tonic::Code::InvalidArgument } else { tonic::Code::Internal };
        Self::new(code, error.to_string())
    }
}

/// Whole or not at all, and for its folder's owner alone.
fn save(path: &std::path::Path, bytes: &[u8]) -> Result<(), Error> {
    use std::io::Write;
    use std::os::unix::fs::MetadataExt;
    let write = || {
        let folder = path.with_file_name("");
        let (mut file, owner) = (tempfile::NamedTempFile::new_in(&folder)?, folder.metadata()?);
        // Only root can, or needs to.
        let _ = std::os::unix::fs::fchown(&file, Some(owner.uid()), Some(owner.gid()));
        file.write_all(bytes).and_then(|()| file.as_file().sync_all())?;
        file.persist(path)?;
        std::fs::File::open(folder)?.sync_all()
    };
    write().map_err(|why| Error::Failed(format!("cannot write {}: {why}", path.display())))
}

/// For a route whose work waits for the disk.
async fn blocking<T: Send + 'static, E: Into<tonic::Status> + Send + 'static>(
    work: impl FnOnce() -> Result<T, E> + Send + 'static,
) -> Result<T, tonic::Status> {
    let done = tokio::task::spawn_blocking(work).await;
    done.map_err(|why| tonic::Status::internal(why.to_string()))?.map_err(Into::into)
}
