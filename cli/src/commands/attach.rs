//! `porthole attach` and `porthole sensor`.

use std::io::{Write, stderr, stdout};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU8, Ordering};
use std::time::Duration;

use anyhow::Result;
use clap::{ArgGroup, Args, Subcommand};
use porthole_guest::{Channel, WORKSPACE};
use porthole_rules::Sources;
use porthole_runtime::{Attach, Outcome, SharedFolder, Target};
use porthole_schema::text;

use super::judging::{self, JudgingArguments};
use super::recording::RecordingArguments;
use crate::arguments::NamingArguments;
use crate::places::Places;
use crate::say;
use crate::values::Usage;

const MAX_PAUSE: Duration = Duration::from_secs(5);

#[derive(Args)]
#[group(multiple = false)]
pub struct ChannelArguments {
    /// A guest, by its VMM's vsock socket: Firecracker's `uds_path`, or Cloud Hypervisor's `socket`
    #[arg(long, value_name = "SOCKET", help_heading = "The sandbox")]
    vsock: Option<PathBuf>,
    /// A guest, by its AF_VSOCK address, as under QEMU and Kata; it takes root
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(3..i64::from(u32::MAX)), help_heading = "The sandbox")]
    vsock_cid: Option<u32>,
    /// A guest, by the socket of its serial port
    #[arg(long, value_name = "SOCKET", help_heading = "The sandbox")]
    serial: Option<PathBuf>,
}

#[derive(Args)]
#[command(group(ArgGroup::new("sandbox").required(true).args(["vsock", "vsock_cid", "serial", "cgroup", "gvisor"])))]
pub struct AttachArguments {
    #[command(flatten)]
    channel: ChannelArguments,
    /// A container, by the folder of its cgroup v2; it takes root
    #[arg(long, value_name = "DIR", help_heading = "The sandbox")]
    cgroup: Option<PathBuf>,
    /// gVisor's sandboxes, by the socket that their trace configuration names
    #[arg(long, value_name = "SOCKET", help_heading = "The sandbox")]
    gvisor: Option<PathBuf>,
    /// Watch the sandbox's traffic on this tap, or on the host's end of its veth; it takes root
    #[arg(long, value_name = "NAME", conflicts_with = "gvisor", help_heading = "The sandbox")]
    tap: Option<String>,
    /// The network namespace that the tap is in, such as /run/netns/NAME
    #[arg(long, value_name = "PATH", requires = "tap", help_heading = "The sandbox")]
    netns: Option<PathBuf>,
    /// Watch the VMM, freeze and kill through it, and end when it does
    #[arg(long, value_name = "PID", conflicts_with_all = ["cgroup", "gvisor"], value_parser = clap::value_parser!(u32).range(2..=1 << 22), help_heading = "The sandbox")]
    vmm_pid: Option<u32>,
    /// Keep the versions of a folder of the host's, which the sandbox has at DST [default: /workspace]
    #[arg(long, value_name = "DIR[:DST]", value_parser = shared_folder, help_heading = "The sandbox")]
    workspace: Option<SharedFolder>,
    /// Print no summary at the end
    #[arg(short, long, help_heading = None)]
    quiet: bool,

    #[command(flatten)]
    naming: NamingArguments,
    #[command(flatten)]
    judging: JudgingArguments,
    #[command(flatten)]
    recording: RecordingArguments,
}

#[derive(Subcommand)]
pub enum SensorCommand {
    /// Write the sensor, its systemd unit, the kernel's config fragment and gVisor's trace configuration
    Export {
        /// Where to write them
        #[arg(value_name = "DIR")]
        folder: PathBuf,
        /// The socket that gVisor is to dial, and `attach --gvisor` to be given
        #[arg(long, value_name = "SOCKET", default_value = "/run/porthole-gvisor.sock")]
        gvisor: PathBuf,
    },
}

fn shared_folder(given: &str) -> Result<SharedFolder, String> {
    let (on_host, inside) = given
        .rsplit_once(":/")
        .map_or((given, WORKSPACE.into()), |(folder, rest)| (folder, format!("/{rest}")));
    Ok(SharedFolder {
        on_host: on_host.into(),
        inside: PathBuf::from(inside).components().collect(),
    })
}

impl ChannelArguments {
    pub fn given(self) -> Option<Channel> {
        self.vsock
            .map(Channel::Vsock)
            .or(self.vsock_cid.map(Channel::VsockCid))
            .or(self.serial.map(Channel::Serial))
    }
}

pub fn attach(arguments: AttachArguments, places: Places) -> Result<u8> {
    let AttachArguments {
        channel,
        cgroup,
        gvisor,
        quiet,
        judging: JudgingArguments { folders, gate },
        recording,
        ..
    } = arguments;
    if recording.sizes_the_probes() && cgroup.is_none() {
        return Err(Usage("--ring-size and --max-processes are for --cgroup; a guest's rings are sized by `porthole-sensor serve --ring-size`".into()).into());
    }
    let target = channel
        .given()
        .map(Target::Guest)
        .or(cgroup.map(Target::Cgroup))
        .or(gvisor.map(Target::Gvisor));
    let attach = Attach {
        target: target.expect("clap requires one"),
        tap: arguments.tap,
        namespace: arguments.netns,
        vmm: arguments.vmm_pid,
        workspace: arguments.workspace,
        naming: arguments.naming.into(),
        recording: recording.recording(Some(MAX_PAUSE))?,
        policy: recording.policy(),
        model: recording.model.files(&places),
        protected: recording.protected,
        store: places.store.local(),
        shortfall: None,
    };
    let (sources, exit_code) =
        (Sources::read_for(&places.store.local(), &folders.folders)?, AtomicU8::new(0));
    let ready = |what: &str| drop(writeln!(stderr(), "ready: {}", text::printable(what)));
    let report = |outcome: Outcome| {
        judging::tell_outcome(&outcome, quiet);
        exit_code.fetch_max(
            outcome.exit_code.max(gate.exit_code([&outcome.judgement])),
            Ordering::Relaxed,
        );
    };
    attach.record(|| judging::plan(sources), &ready, &report, say)?;
    Ok(exit_code.into_inner())
}

pub fn sensor(SensorCommand::Export { folder, gvisor }: SensorCommand) -> Result<()> {
    let socket = std::path::absolute(gvisor)?;
    let socket = socket
        .to_str()
        .ok_or_else(|| Usage("gVisor's configuration takes only a path that is UTF-8".into()))?;
    std::os::unix::net::SocketAddr::from_pathname(socket)
        .map_err(|why| Usage(format!("cannot use the socket {socket}: {why}")))?;
    for file in
        porthole_guest::export_sensor(&folder, &porthole_runtime::gvisor_configuration(socket))?
    {
        writeln!(stdout(), "{}", file.display())?;
    }
    Ok(())
}
