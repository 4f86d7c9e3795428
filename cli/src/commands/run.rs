//! `porthole run`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::{Args, ValueEnum};
use porthole_guest::Accel;
use porthole_network::Net;
use porthole_policy::{Binding, Entry};
use porthole_rules::Sources;
use porthole_runtime::{Answers, GuestOptions, Home, Run};
use porthole_schema::SessionId;

use super::judging::{self, JudgingArguments};
use super::recording::RecordingArguments;
use crate::arguments::NamingArguments;
use crate::places::Places;
use crate::say;
use crate::values::{self, Usage};

#[derive(Args)]
pub struct RunArguments {
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    argv: Vec<OsString>,
    /// Print no summary at the end
    #[arg(short, long)]
    quiet: bool,

    #[command(flatten)]
    naming: NamingArguments,
    #[command(flatten)]
    judging: JudgingArguments,

    /// A folder to work in, read-write at /workspace
    #[arg(long, value_name = "DIR", help_heading = "The guest")]
    workspace: Option<PathBuf>,
    /// Share a folder or a file, read-only unless it says otherwise; `copy` keeps changes in the guest
    #[arg(long = "mount", value_name = "SRC[:DST][:ro|rw|copy]", help_heading = "The guest")]
    mounts: Vec<OsString>,
    /// Set a variable, or pass the caller's
    #[arg(long = "env", value_name = "K[=V]", help_heading = "The guest")]
    variables: Vec<OsString>,
    /// Who the command runs as, by name or number [default: the caller's ids]
    #[arg(long, value_name = "USER[:GROUP]", help_heading = "The guest")]
    user: Option<String>,
    /// Keep the guest's home under this name, from one run to the next
    #[arg(long, value_name = "NAME", help_heading = "The guest")]
    home: Option<String>,
    /// A root folder, an ext4 image or an OCI image archive [default: this machine's /usr]
    #[arg(long, value_name = "PATH", help_heading = "The guest")]
    image: Option<PathBuf>,
    /// A kernel's file, or the version of a cached one [default: the newest that is cached]
    #[arg(long, value_name = "FILE", env = "PORTHOLE_KERNEL", help_heading = "The guest")]
    kernel: Option<PathBuf>,
    /// The guest's memory, which holds its /tmp and its home too
    #[arg(long, value_name = "SIZE", default_value = "2GiB", value_parser = values::memory_mib, help_heading = "The guest")]
    memory: u64,
    /// The guest's processors
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = clap::value_parser!(u32).range(1..=255), help_heading = "The guest")]
    cpus: u32,
    /// KVM, or emulation (tcg); `auto` takes KVM where a guest boots under it
    #[arg(
        long,
        value_enum,
        default_value = "auto",
        env = "PORTHOLE_ACCEL",
        help_heading = "The guest"
    )]
    pub(super) accel: Accelerator,
    /// How long the guest may take to boot
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = values::duration, help_heading = "The guest")]
    boot_timeout: Duration,

    /// No guest: record the command and its descendants on this kernel, which takes root
    #[arg(long, conflicts_with_all = ["mounts", "image", "memory", "cpus", "net", "allow", "probes", "home"], help_heading = "The guest")]
    local: bool,

    /// `none`, `nat`, or `tap:NAME,ip=CIDR,gw=IP[,dns=IP]` [default: none, or nat once anything is allowed]
    #[arg(long, value_name = "NET", help_heading = "Network and policy")]
    net: Option<Net>,
    /// Keep the key in this variable on the host: the guest gets a placeholder, which the gateway replaces for this host
    #[arg(long = "secret", value_name = "ENV@HOST[:PORT]", help_heading = "Network and policy")]
    secrets: Vec<Binding>,
    /// Carry this host's HTTP through the gateway, which records it on the host
    #[arg(long = "gateway", value_name = "HOST[:PORT]", value_delimiter = ',', value_parser = Entry::of_server, help_heading = "Network and policy")]
    carried: Vec<Entry>,
    /// Have the gateway carry this host unread, for a client that pins certificates
    #[arg(long = "pass-through", value_name = "HOST[:PORT]", value_delimiter = ',', value_parser = Entry::of_server, help_heading = "Network and policy")]
    passed: Vec<Entry>,
    #[command(flatten)]
    recording: RecordingArguments,
    /// With `off`, nothing is loaded into the guest's kernel, and only the host watches
    #[arg(long, value_parser = ["auto", "off"], default_value = "auto", help_heading = "Recording")]
    probes: String,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Accelerator {
    Auto,
    Kvm,
    Tcg,
}

pub fn run(arguments: RunArguments, places: Places) -> Result<u8> {
    let quiet = arguments.quiet;
    let (run, judging) = plan(arguments, places)?;
    Ok(record(&run, judging, quiet)?.1)
}

pub(super) fn plan(arguments: RunArguments, places: Places) -> Result<(Run, JudgingArguments)> {
    let (recording, policy) = (arguments.recording.recording(None)?, arguments.recording.policy());
    let (has_policy, mut policy) = (policy.is_some(), policy.unwrap_or_default());
    policy.gateway.hosts.extend(arguments.carried);
    policy.gateway.pass.extend(arguments.passed);
    for Binding { variable, host } in arguments.secrets {
        policy.secrets.entry(variable).or_default().hosts.push(host);
    }
    if arguments.local && (policy.needs_guest() || policy.needs_gateway()) {
        return Err(Usage(
            "--local isolates nothing, so it has no gateway, and its policy can have only [content], [workspace], [topics], [response], [output], `time` and `record`"
                .into(),
        )
        .into());
    }
    let net =
        arguments.net.unwrap_or(if policy.egress.needs_network() { Net::Nat } else { Net::None });
    if net == Net::None && policy.egress.needs_network() {
        let others = if policy.needs_gateway() { ", but through the gateway" } else { "" };
        say(&format!("with --net none, the guest cannot reach what is allowed{others}"));
    }
    if !policy.gateway.block.is_empty() && policy.gateway_hosts().next().is_none() {
        say("`block` acts only on the gateway's hosts, and none is named");
    }
    let policy = (has_policy || net != Net::None || policy.needs_gateway()).then_some(policy);
    let model = arguments.recording.model.files(&places);
    let guest = GuestOptions {
        net,
        answers: Answers::Servers,
        home: arguments.home.map(|name| Home::open(&places.homes, &name)).transpose()?,
        loads_probes: arguments.probes == "auto",
        mounts: arguments.mounts,
        image: arguments.image,
        kernel: arguments.kernel,
        memory_mib: arguments.memory,
        cpus: arguments.cpus,
        accel: match arguments.accel {
            Accelerator::Auto => Accel::Auto,
            Accelerator::Kvm => Accel::Kvm,
            Accelerator::Tcg => Accel::Tcg,
        },
        boot_timeout: arguments.boot_timeout,
        keys: places.config,
        cache: places.cache,
    };
    let run = Run {
        store: places.store.local(),
        policy,
        protected: arguments.recording.protected,
        model,
        argv: arguments.argv,
        workspace: arguments.workspace,
        variables: arguments.variables,
        user: arguments.user,
        naming: arguments.naming.into(),
        recording,
        guest: (!arguments.local).then_some(guest),
        feed: None,
        parent: None,
    };
    Ok((run, arguments.judging))
}

/// Gives the session and the exit code.
pub(super) fn record(run: &Run, judging: JudgingArguments, quiet: bool) -> Result<(SessionId, u8)> {
    let JudgingArguments { folders, gate } = judging;
    let sources = Sources::read_for(&run.store, &folders.folders)?;
    let outcome = match folders.folders.is_empty() && sources.texts.is_empty() {
        true => run.record(|| sources.plan(), say)?,
        // A mistake in the user's rules is told before the command takes the terminal.
        false => {
            let pack = judging::plan(sources);
            run.record(|| pack, say)?
        }
    };
    judging::tell_outcome(&outcome, quiet);
    let gate = gate.exit_code([&outcome.judgement]);
    Ok((outcome.session, if outcome.exit_code == 0 { gate } else { outcome.exit_code }))
}
