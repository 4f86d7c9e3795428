//! The command line.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};
use porthole_query::Filter;
use porthole_runtime::Naming;
use porthole_schema::{Severity, TraceParent};

use crate::commands::attach::{AttachArguments, SensorCommand};
use crate::commands::baseline::BaselineCommand;
use crate::commands::doctor::DoctorArguments;
use crate::commands::export::ExportArguments;
use crate::commands::feed::FeedArguments;
use crate::commands::guests::GuestsCommand;
use crate::commands::import::ImportArguments;
use crate::commands::inspect::InspectArguments;
use crate::commands::lifetime::{EraseArguments, HoldCommand, RetentionArguments};
use crate::commands::model::ModelCommand;
use crate::commands::policy::{AnswerArguments, PolicyCommand, ResponseArguments};
use crate::commands::push::PushCommand;
use crate::commands::replay::{CheckoutArguments, DiffArguments, ReplayArguments};
use crate::commands::rerun::RerunArguments;
use crate::commands::rules::RulesCommand;
use crate::commands::run::RunArguments;
use crate::commands::secrets::{EscrowCommand, SightingsArguments};
use crate::commands::serve::ServeArguments;
use crate::commands::show::ShowArguments;
use crate::commands::token::TokenCommand;
use crate::commands::triage::{AssignArguments, ExceptionCommand, TriageArguments};
use crate::commands::verify::VerifyArguments;
use crate::output::Format;
use crate::values;

/// A flight recorder for AI-agent sandboxes.
#[derive(Parser)]
#[command(name = "porthole", version, after_help = "Start with `porthole demo`.")]
pub struct Arguments {
    /// The folder that holds the record, or a bundle to read [default: porthole, in XDG_DATA_HOME]
    #[arg(long, global = true, env = "PORTHOLE_STORE", value_name = "DIR", hide_env_values = true)]
    pub store: Option<PathBuf>,
    /// Work on a server's store, with the token in PORTHOLE_TOKEN
    #[arg(long, global = true, value_name = "URL")]
    pub server: Option<String>,
    /// Join the store to a fleet's bucket: writers upload to it, and readers see every host's rows
    #[arg(
        long,
        global = true,
        env = "PORTHOLE_REMOTE",
        value_name = "s3://BUCKET/PREFIX",
        hide_env_values = true
    )]
    pub remote: Option<String>,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a command in a new guest, and record it
    Run(Box<RunArguments>),
    /// Record a guest, a container or a gVisor sandbox that something else started
    Attach(Box<AttachArguments>),
    /// Make a session of another tool's log, and run the rules on it
    Import(Box<ImportArguments>),
    /// Record many sandboxes, and serve the feed, SQL and these commands
    Serve(Box<ServeArguments>),
    /// Print events as JSON lines, from where the last call stopped
    Feed(Box<FeedArguments>),
    /// Test and list the targets that events are sent to: OTLP, Splunk, syslog and webhooks
    #[command(subcommand)]
    Push(PushCommand),
    /// The hosts that share a bucket; it needs --remote
    #[command(subcommand)]
    Fleet(crate::commands::fleet::FleetCommand),
    /// Machines that run queries over a fleet's bucket together
    #[command(subcommand)]
    Cluster(crate::commands::cluster::ClusterCommand),
    /// Who may use a server
    #[command(subcommand)]
    Token(TokenCommand),
    /// The sandboxes that a server records; it needs --server
    #[command(subcommand)]
    Guests(GuestsCommand),
    /// Have a server read its settings and rules again; it needs --server
    Reload,
    /// List sessions, the oldest first
    Sessions(Listing),
    /// Tell what a session did
    Show(ShowArguments),
    /// Play a session's terminal, with its events beside it
    Replay(ReplayArguments),
    /// Restore a session's workspace, as it was at any point
    Checkout(CheckoutArguments),
    /// Compare two sessions, or two points of one
    Diff(DiffArguments),
    /// Run a session again in a new guest, and tell how the two differ
    Rerun(Box<RerunArguments>),
    /// List what the rules found
    Findings {
        /// An id, the start of one, a name, or `last` [default: every session]
        session: Option<String>,
        /// Also those of rules in shadow, and those that an exception suppressed
        #[arg(long)]
        all: bool,
        #[command(flatten)]
        listing: Listing,
    },
    /// List findings that share a cause, a line for each group
    Incidents {
        /// An id, the start of one, a name, or `last` [default: every session]
        session: Option<String>,
        #[command(flatten)]
        listing: Listing,
    },
    /// List where secrets and other sensitive content were present, read and sent
    Sightings(SightingsArguments),
    /// List protected text that left, beside its source
    Leaks {
        /// An id, the start of one, a name, or `last` [default: every session]
        session: Option<String>,
        #[command(flatten)]
        listing: Listing,
    },
    /// Look in files for secrets, personal data, protected text, injections and harmful output
    Inspect(InspectArguments),
    /// Learn what a profile's sessions usually do, and score others by that
    #[command(subcommand)]
    Baseline(BaselineCommand),
    /// Keep masked values, encrypted, and reveal them
    #[command(subcommand)]
    Escrow(EscrowCommand),
    /// Record what a coding agent tells its hook, from standard input
    Hook,
    /// Start a stdio MCP server. In a guest, its calls answer to the policy's [tools]
    Mcp {
        /// The name that rules know it by [default: its program's]
        #[arg(long)]
        name: Option<String>,
        /// The server, and its arguments
        #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
        argv: Vec<std::ffi::OsString>,
    },
    /// Record what you decided about a finding, or about a whole incident
    Triage(TriageArguments),
    /// Say who is looking into an incident
    Assign(AssignArguments),
    /// Suppress a rule's findings, within a scope and for a time
    #[command(subcommand)]
    Exception(ExceptionCommand),
    /// List, check and test rules, or run them over stored sessions
    #[command(subcommand)]
    Rules(RulesCommand),
    /// Stop a running session where it is
    Freeze(ResponseArguments),
    /// Let a frozen session go on
    Thaw(ResponseArguments),
    /// End a running session
    Kill(ResponseArguments),
    /// Allow a tool call that waits for a person
    Approve(AnswerArguments),
    /// Deny a tool call that waits for a person
    Refuse(AnswerArguments),
    /// Suggest or check a policy
    #[command(subcommand)]
    Policy(PolicyCommand),
    /// Query the record; `describe` lists the tables
    Sql {
        /// Without one, queries are read from standard input, or from a shell on a terminal
        #[arg(allow_hyphen_values = true)]
        query: Option<String>,
        #[arg(long, value_enum, default_value_t)]
        format: Format,
        #[command(flatten)]
        workers: crate::commands::cluster::Workers,
    },
    /// Write an audit trail: a bundle that proves itself, a page, a spreadsheet or a terminal recording
    Export(Box<ExportArguments>),
    /// Check that the store, or a bundle, is whole and unchanged
    Verify(Box<VerifyArguments>),
    /// Seal every row so far, and print a signed checkpoint to keep elsewhere
    Checkpoint,
    /// The store's signing key
    #[command(subcommand)]
    Key(KeyCommand),
    /// Keep a session from retention and erasure
    #[command(subcommand)]
    Hold(HoldCommand),
    /// Remove sessions for good, and leave a signed tombstone
    Erase(EraseArguments),
    /// Show what is past its age, or remove it
    Retention(RetentionArguments),
    /// Merge small files
    Compact,
    /// Check that this machine can record, and say what to do if not
    Doctor(DoctorArguments),
    /// What a guest's image needs, for `attach`
    #[command(subcommand)]
    Sensor(SensorCommand),
    /// Record a scripted agent that is tricked into leaking a decoy key
    Demo,
    /// Guest kernels
    #[command(subcommand)]
    Kernel(KernelCommand),
    /// The model that compares sentences
    #[command(subcommand)]
    Model(ModelCommand),
    /// Print a shell's completions
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// Write a man page for each command
    Manual {
        /// Where to write them [default: print them all as Markdown]
        #[arg(value_name = "DIR")]
        folder: Option<PathBuf>,
    },
    #[command(name = porthole_guest::file_server::SUBCOMMAND, hide = true)]
    FileServer { settings: String, source: OsString },
    #[command(name = porthole_network::SUBCOMMAND, hide = true)]
    NetworkJudge,
    #[command(name = porthole_daemon::worker::SUBCOMMAND, hide = true)]
    Worker,
    #[command(hide = true)]
    RuleOutlines,
}

#[derive(Subcommand)]
pub enum KeyCommand {
    /// Print the public key, for `verify --public-key`
    Show,
    /// Hand over to a new key, and print it
    Rotate {
        /// The old key is gone. Whoever pinned it must pin the new one
        #[arg(long)]
        lost: bool,
        /// Why, for the access log
        #[arg(long, value_name = "TEXT", value_parser = values::words)]
        reason: Option<String>,
    },
}

#[derive(Subcommand)]
pub enum KernelCommand {
    /// Download a kernel with apt into the cache, and print its path. The newest is the default
    Fetch {
        /// A kernel package [default: the distribution's kernel for guests]
        package: Option<String>,
    },
    /// Print the path of each cached kernel, the oldest first
    List,
}

#[derive(Args)]
pub struct NamingArguments {
    /// A name to find the session by
    #[arg(long, value_parser = values::session_name, help_heading = "Naming")]
    name: Option<String>,
    /// Who answers for the session [default: the caller]
    #[arg(long, value_name = "WHO", help_heading = "Naming")]
    owner: Option<String>,
    /// A label to filter by; repeat it for several
    #[arg(long = "label", value_name = "K=V", value_parser = values::label, help_heading = "Naming")]
    labels: Vec<(String, String)>,
    /// The kind of work that this is
    #[arg(long, value_name = "P", help_heading = "Naming")]
    profile: Option<String>,
}

impl From<NamingArguments> for Naming {
    fn from(NamingArguments { name, owner, labels, profile }: NamingArguments) -> Self {
        let labels = BTreeMap::from_iter(labels).into_iter().collect();
        Self { name, owner, labels, profile, trace: callers_trace() }
    }
}

/// One that is malformed counts as none, as W3C has it.
pub fn callers_trace() -> Option<TraceParent> {
    let given = std::env::var("TRACEPARENT").ok().filter(|it| !it.is_empty())?;
    given.parse().inspect_err(|why| crate::say(&format!("TRACEPARENT is left out: {why}"))).ok()
}

#[derive(Args)]
pub struct Listing {
    #[arg(long, value_enum, default_value_t)]
    pub format: Format,
    /// From this time on: a date, a time (UTC unless it has a zone), or an age such as 2h
    #[arg(long, value_name = "TIME", value_parser = values::time)]
    since: Option<i64>,
    /// Before this time
    #[arg(long, value_name = "TIME", value_parser = values::time)]
    until: Option<i64>,
    /// Only sessions with this label; repeat it to ask for several
    #[arg(long = "label", value_name = "K=V", value_parser = values::label)]
    labels: Vec<(String, String)>,
    /// This severity or worse: info, low, medium, high or critical
    #[arg(long, value_name = "S")]
    severity: Option<Severity>,
}

impl Listing {
    pub fn filter(&self) -> Filter {
        Filter {
            since: self.since,
            until: self.until,
            labels: self.labels.clone(),
            severity: self.severity,
        }
    }
}
