#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Request(String),
    #[error(transparent)]
    Sandbox(#[from] porthole_guest::Error),
    #[error(transparent)]
    Network(#[from] porthole_network::Error),
    #[error(transparent)]
    Store(#[from] porthole_store::Error),
    #[error(transparent)]
    Query(#[from] porthole_query::Error),
    #[error(transparent)]
    Import(#[from] porthole_ingest::import::Error),
    #[error(transparent)]
    Key(#[from] porthole_detect::KeyError),
    #[error(transparent)]
    Model(#[from] porthole_models::ModelError),
    #[error(transparent)]
    Replay(#[from] porthole_replay::Error),
    #[error(transparent)]
    Restore(#[from] porthole_workspace::RestoreError),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

impl Error {
    /// Whether it is the fault of what was asked for, and not of Porthole or the machine.
    pub fn is_usage(&self) -> bool {
        match self {
            Self::Store(error) => error.is_usage(),
            other => {
                matches!(
                    other,
                    Self::Request(_)
                        | Self::Import(_)
                        | Self::Restore(_)
                        | Self::Replay(porthole_replay::Error::Request(_))
                        | Self::Model(porthole_models::ModelError::Unusable { .. })
                        | Self::Network(porthole_network::Error::Request(_))
                        | Self::Sandbox(porthole_guest::Error::Request(_))
                )
            }
        }
    }
}
