//! The record as a stream of events that stand alone, read from the store by a cursor. `docs/feed.md` has the rules.

mod cursor;
mod definition;
mod estimate;
mod event;
mod filter;
mod json;
mod ocsf;
mod protobuf;
mod subscription;
#[cfg(test)]
mod tests;
mod window;

/// The messages and services of `proto/`.
pub mod api {
    tonic::include_proto!("porthole.v1");

    pub const DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("descriptors");
}

pub use definition::proto_files;
pub use estimate::estimate;
pub use subscription::Subscription;

/// A `SubscribeResponse`, whose events are encoded already.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Page {
    #[prost(string, tag = "1")]
    pub cursor: String,
    #[prost(bytes = "bytes", repeated, tag = "2")]
    pub events: Vec<bytes::Bytes>,
    #[prost(string, repeated, tag = "3")]
    pub skipped: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Request(String),
    #[error("the cursor is of another store; start again without it")]
    OtherStore,
    #[error(
        "the cursor is of a later state of this store, which has been put back from a copy; start again from a time"
    )]
    RolledBack,
    #[error(
        "retention has removed events of `{0}` that come after the cursor; to go on without them, \
         set `skip_expired`, or give `porthole feed` --skip-expired"
    )]
    Expired(String),
    #[error(transparent)]
    Store(#[from] porthole_store::Error),
}

impl From<Error> for tonic::Status {
    fn from(error: Error) -> Self {
        let code = match &error {
            Error::Request(_) => tonic::Code::InvalidArgument,
            Error::OtherStore | Error::RolledBack => tonic::Code::FailedPrecondition,
            Error::Expired(_) => tonic::Code::OutOfRange,
            Error::Store(porthole_store::Error::Damaged { .. }) => tonic::Code::DataLoss,
            Error::Store(_) => tonic::Code::Unavailable,
        };
        Self::new(code, error.to_string())
    }
}

pub fn timestamp(ns: i64) -> prost_types::Timestamp {
    const SECOND: i64 = 1_000_000_000;
    prost_types::Timestamp { seconds: ns.div_euclid(SECOND), nanos: ns.rem_euclid(SECOND) as i32 }
}

pub fn nanoseconds(time: prost_types::Timestamp) -> i64 {
    time.seconds.saturating_mul(1_000_000_000).saturating_add(time.nanos.into())
}

fn known<T: TryFrom<i32>>(what: &str, number: i32) -> Result<T, Error> {
    number.try_into().map_err(|_| Error::Request(format!("there is no {what} {number}")))
}
