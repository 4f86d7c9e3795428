//! What a workload may do. `docs/policy.md` describes the file.

mod entry;
mod file;
mod gateway;
mod ignore;
mod ranges;
mod text_file;
mod tools;
mod written;

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

pub use entry::{Entry, HOST_NAME, Host, Pattern};
pub use file::Mistake;
pub use gateway::{Binding, Blocked, Gateway, Secret};
pub use ignore::Ignore;
use porthole_schema::{Keep, Severity, Stream};
pub use ranges::{is_public, is_within_special_range};
use serde::{Deserialize, Serialize};
pub use text_file::text_file;
pub use tools::{Action, Output, Tools, server_and_tool};
pub use written::{Misfit, Schema};

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Policy {
    pub egress: Egress,
    /// Whether it has the table, if only an empty one. `attach` cuts no traffic otherwise.
    #[serde(skip)]
    pub names_egress: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub limits: Limits,
    #[serde(skip_serializing_if = "is_default")]
    pub deny: Deny,
    #[serde(skip_serializing_if = "is_default")]
    pub response: Response,
    #[serde(skip_serializing_if = "is_default")]
    pub content: Content,
    #[serde(skip_serializing_if = "is_default")]
    pub workspace: Workspace,
    /// Examples of what the output must not be about, by the topic's name.
    #[serde(skip_serializing_if = "is_default")]
    pub topics: BTreeMap<String, Vec<String>>,
    #[serde(skip_serializing_if = "is_default")]
    pub gateway: Gateway,
    /// By the variable that has its placeholder.
    #[serde(skip_serializing_if = "is_default")]
    pub secrets: BTreeMap<String, Secret>,
    #[serde(skip_serializing_if = "is_default")]
    pub tools: Tools,
    #[serde(skip_serializing_if = "is_default")]
    pub output: Output,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Egress {
    pub mode: Mode,
    pub allow: Vec<Entry>,
    /// Names that may be looked up, and not dialled.
    pub lookup: Vec<Pattern>,
    pub resolver: Option<SocketAddr>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    #[default]
    Enforce,
    Audit,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Limits {
    pub cpus: Option<f64>,
    #[serde(serialize_with = "file::bytes")]
    pub memory: Option<u64>,
    pub processes: Option<u32>,
    #[serde(serialize_with = "file::bytes")]
    pub disk: Option<u64>,
    #[serde(serialize_with = "file::bytes")]
    pub record: Option<u64>,
    #[serde(serialize_with = "file::duration")]
    pub time: Option<Duration>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Deny {
    pub syscalls: Vec<String>,
    /// Each starts with `/` or `~/`.
    pub paths: Vec<String>,
    pub writes: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Response {
    #[serde(serialize_with = "file::severity")]
    pub freeze: Option<Severity>,
    #[serde(serialize_with = "file::severity")]
    pub kill: Option<Severity>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Content {
    /// Only those that are not kept in full.
    #[serde(flatten)]
    pub streams: BTreeMap<Stream, Keep>,
    #[serde(serialize_with = "file::bytes")]
    pub limit: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    pub protect: Vec<PathBuf>,
    /// Kinds of personal data.
    #[serde(skip_serializing_if = "is_default")]
    pub mask: Vec<&'static str>,
    #[serde(serialize_with = "file::duration")]
    pub model_time: Option<Duration>,
}

/// What is kept of the workspace's files.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Workspace {
    pub ignore: Vec<Ignore>,
    #[serde(serialize_with = "file::bytes")]
    pub file_limit: Option<u64>,
    #[serde(serialize_with = "file::bytes")]
    pub limit: Option<u64>,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Policy {
    /// A file that means the same, however the policy was written.
    pub fn to_toml(&self) -> String {
        toml::to_string_pretty(self).expect("TOML has all of its types")
    }

    pub fn digest(&self) -> String {
        blake3::hash(self.to_toml().as_bytes()).to_hex().to_string()
    }

    /// Whether it asks for something that only a guest can give.
    pub fn needs_guest(&self) -> bool {
        let Self { egress, limits, deny, .. } = self;
        !(is_default(egress)
            && is_default(deny)
            && is_default(&Limits { time: None, record: None, ..*limits }))
    }
}

impl Egress {
    pub fn needs_network(&self) -> bool {
        self.mode == Mode::Audit || !self.allow.is_empty() || !self.lookup.is_empty()
    }

    pub fn has_names(&self) -> bool {
        !self.lookup.is_empty() || self.allow.iter().any(|it| matches!(it.host, Host::Name(_)))
    }

    pub fn has_networks(&self) -> bool {
        self.allow.iter().any(|it| matches!(it.host, Host::Network(_)))
    }

    /// Whether a name may be dialled, if its address turns out to be public.
    pub fn allows_name(&self, name: &str, port: u16) -> bool {
        let is_open = |it: &Entry| it.host == Host::AnyPublic && it.has_port(port);
        self.mode == Mode::Audit || self.allow.iter().any(|it| is_open(it) || it.fits(name, port))
    }

    /// Whether an address that is not public is listed as such.
    pub fn lists_special(&self, ip: IpAddr, port: u16) -> bool {
        self.allow.iter().filter(|it| it.has_port(port)).any(|it| {
            matches!(it.host, Host::Network(network) if network.contains(&ip) && is_within_special_range(network))
        })
    }

    pub fn allows_lookup(&self, name: &str) -> bool {
        let covers = |entry: &Entry| match &entry.host {
            Host::AnyPublic => true,
            Host::Name(pattern) => pattern.matches(name),
            Host::Network(_) => false,
        };
        self.allow.iter().any(covers) || self.lookup.iter().any(|pattern| pattern.matches(name))
    }
}

impl Deny {
    /// On x86-64.
    pub fn syscall_numbers(&self) -> Vec<u32> {
        let known =
            self.syscalls.iter().filter_map(|name| name.parse::<syscalls::x86_64::Sysno>().ok());
        known.map(|call| call.id() as u32).collect()
    }
}

/// Bytes. As for QEMU and Docker, every unit is a power of 1,024.
pub fn size(text: &str) -> Result<u64, String> {
    let number = text.to_ascii_lowercase();
    let number = number.trim_end_matches('b').trim_end_matches('i');
    let unit = if number.ends_with(|last: char| last.is_ascii_digit()) { "" } else { "ib" };
    let size = format!("{number}{unit}").parse::<bytesize::ByteSize>();
    size.map(|size| size.as_u64()).map_err(|_| "expected a size, such as 512MiB or 4GiB".to_owned())
}
