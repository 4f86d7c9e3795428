use serde::{Deserialize, Serialize};

/// What a row of `io` is of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Stream {
    Stdin,
    Stdout,
    Stderr,
    Tty,
    Pipe,
    File,
    Net,
    Tls,
}

/// How much of a stream is recorded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Keep {
    #[default]
    Full,
    /// It is read, and no text of it is stored.
    Metadata,
    None,
}

impl Stream {
    pub const ALL: [Self; 8] = [
        Self::Stdin,
        Self::Stdout,
        Self::Stderr,
        Self::Tty,
        Self::Pipe,
        Self::File,
        Self::Net,
        Self::Tls,
    ];

    pub fn name(self) -> &'static str {
        ["stdin", "stdout", "stderr", "tty", "pipe", "file", "net", "tls"][self as usize]
    }
}
