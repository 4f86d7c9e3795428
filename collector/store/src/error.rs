use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action} {path}: {cause}")]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
    #[error("{0} is not a Porthole store, and not an empty folder; choose another with --store")]
    NotAStore(PathBuf),
    #[error("{path} has format {found}, and this release knows only {known}; upgrade Porthole")]
    Format { path: PathBuf, found: u32, known: u32 },
    #[error("{path} is damaged: {why}")]
    Damaged { path: PathBuf, why: String },
    #[error(
        "cannot use this store's signing key, {path}: {why}; point XDG_CONFIG_HOME at the \
         folder that has it, or replace it with `porthole key rotate --lost`"
    )]
    Key { path: PathBuf, why: String },
    #[error(transparent)]
    Bucket(#[from] porthole_bucket::Error),
    /// It was well put, and may not be done.
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    Request(String),
}

impl Error {
    /// If so, the change was not made, and can be tried again.
    pub fn is_disk_full(&self) -> bool {
        matches!(self.kind(), Some(ErrorKind::StorageFull | ErrorKind::QuotaExceeded))
    }

    pub fn is_usage(&self) -> bool {
        matches!(self, Self::NotAStore(_) | Self::Format { .. } | Self::Request(_))
            || matches!(self, Self::Bucket(it) if it.cause == porthole_bucket::Cause::Settings)
    }

    /// If so, the bucket may answer later.
    pub fn is_outage(&self) -> bool {
        matches!(self, Self::Bucket(it) if it.cause == porthole_bucket::Cause::Outage)
    }

    pub(crate) fn forbids_writing(&self) -> bool {
        self.is_disk_full()
            || matches!(self, Self::Key { .. })
            || matches!(
                self.kind(),
                Some(ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem)
            )
    }

    pub(crate) fn damaged(path: &Path, why: impl ToString) -> Self {
        Self::Damaged { path: path.to_owned(), why: why.to_string() }
    }

    /// The same, for another of those that it befell.
    pub(crate) fn again(&self) -> Self {
        match self {
            Self::Io { action, path, cause } => Self::Io {
                action,
                path: path.clone(),
                cause: io::Error::new(cause.kind(), cause.to_string()),
            },
            other => Self::Refused(other.to_string()),
        }
    }

    fn kind(&self) -> Option<ErrorKind> {
        if let Self::Io { cause, .. } = self { Some(cause.kind()) } else { None }
    }
}

/// For a failure after which the change may have been made, so that nobody tries it again.
pub(crate) fn uncertain(cause: io::Error) -> io::Error {
    io::Error::other(cause)
}

pub(crate) trait At<T> {
    fn at(self, action: &'static str, path: &Path) -> Result<T>;
}

impl<T> At<T> for io::Result<T> {
    fn at(self, action: &'static str, path: &Path) -> Result<T> {
        self.map_err(|cause| Error::Io { action, path: path.to_owned(), cause })
    }
}
