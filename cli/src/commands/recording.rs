//! The options that `run` and `attach` share.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use porthole_abi::wire::{Overflow, Recording};
use porthole_policy::{Entry, Ignore, Policy};

use super::model::ModelArgument;
use crate::values::{self, Usage};

#[derive(Args)]
pub struct RecordingArguments {
    /// Let the guest reach a name, an address or a network; '*' is any public address. All else is denied
    #[arg(
        long,
        value_name = "HOST:PORT",
        value_delimiter = ',',
        help_heading = "Network and policy"
    )]
    allow: Vec<Entry>,
    /// A TOML file of egress, limits, denials and responses
    #[arg(long, value_name = "FILE", value_parser = values::policy, help_heading = "Network and policy")]
    policy: Option<Box<Policy>>,

    /// A file or a folder whose secrets and text must not leave; repeat it for several
    #[arg(long = "protect", value_name = "PATH", help_heading = "Recording")]
    pub protected: Vec<PathBuf>,
    /// Paths of the workspace to keep no versions of, as in .gitignore: target/ or '*.log'; repeat it for several
    #[arg(long, value_name = "PATTERN", help_heading = "Recording")]
    ignore: Vec<Ignore>,
    #[command(flatten, next_help_heading = "Recording")]
    pub model: ModelArgument,
    /// Which system calls are rows; all are counted either way
    #[arg(long, value_parser = ["notable", "all"], default_value = "notable", help_heading = "Recording")]
    syscalls: String,
    /// When events come faster than they can be recorded: pause the workload, or drop and count them
    #[arg(long, value_parser = ["pause", "drop"], default_value = "pause", help_heading = "Recording")]
    on_overflow: String,
    /// The longest pause, after which events are dropped and counted [default: no limit, or 5s under `attach`]
    #[arg(long, value_name = "TIME", value_parser = values::duration, help_heading = "Recording")]
    max_pause: Option<Duration>,
    /// The size of each of the two kernel buffers [default: 16MiB]
    #[arg(long, value_name = "SIZE", value_parser = values::ring_bytes, help_heading = "Recording")]
    ring_size: Option<u32>,
    /// How many living processes can be watched [default: 65536]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1 << 20), help_heading = "Recording")]
    max_processes: Option<u32>,
    /// Whether to add fentry probes where the kernel takes them
    #[arg(long, value_parser = ["auto", "off"], default_value = "auto", env = "PORTHOLE_HOOKS", help_heading = "Recording")]
    hooks: String,
}

impl RecordingArguments {
    pub fn recording(&self, default_pause: Option<Duration>) -> Result<Recording, Usage> {
        let overflow = match (self.on_overflow.as_str(), self.max_pause) {
            ("drop", Some(_)) => {
                return Err(Usage(
                    "--max-pause has no meaning with --on-overflow drop, which never pauses".into(),
                ));
            }
            ("drop", None) => Overflow::Drop,
            (_, limit) => Overflow::Pause {
                limit_ms: limit
                    .or(default_pause)
                    .map(|limit| limit.as_millis().try_into().unwrap_or(u64::MAX)),
            },
        };
        Ok(Recording {
            all_syscalls: self.syscalls == "all",
            hooks: self.hooks == "auto",
            overflow,
            ring_bytes: self.ring_size.unwrap_or(16 << 20),
            max_processes: self.max_processes.unwrap_or(1 << 16),
        })
    }

    pub fn sizes_the_probes(&self) -> bool {
        self.ring_size.is_some() || self.max_processes.is_some()
    }

    /// `None` if no option gives one.
    pub fn policy(&self) -> Option<Policy> {
        let mut policy = self.policy.as_deref().cloned().unwrap_or_default();
        policy.names_egress |= !self.allow.is_empty();
        policy.egress.allow.extend(self.allow.iter().cloned());
        policy.workspace.ignore.extend(self.ignore.iter().cloned());
        (self.policy.is_some() || !self.allow.is_empty() || !self.ignore.is_empty())
            .then_some(policy)
    }
}
