//! `porthole guests`.

use std::io::{Write, stdout};
use std::sync::Arc;

use anyhow::Result;
use arrow::array::{ArrayRef, RecordBatch, StringArray};
use clap::{ArgGroup, Args, Subcommand};
use porthole_daemon::Client;
use porthole_feed::api::{Guest, GuestStatus};

use crate::output::{self, Format};
use crate::{say, values};

#[derive(Subcommand)]
pub enum GuestsCommand {
    /// Start recording one, and print its session's id. Paths are the server's
    Add(Box<AddArguments>),
    /// End its session. The sandbox goes on running
    Remove {
        /// The name that it was added under
        name: String,
    },
    /// List them, those of the watched folder too
    List {
        #[arg(long, value_enum, default_value_t)]
        format: Format,
    },
}

#[derive(Args)]
#[command(group(ArgGroup::new("sandbox").required(true)))]
pub struct AddArguments {
    /// Its sessions' name
    #[arg(value_parser = values::session_name)]
    name: String,
    /// A guest, by its VMM's vsock socket
    #[arg(long, value_name = "SOCKET", group = "sandbox")]
    vsock: Option<String>,
    /// A guest, by the socket of its serial port
    #[arg(long, value_name = "SOCKET", group = "sandbox")]
    serial: Option<String>,
    /// A guest, by its AF_VSOCK address
    #[arg(long, value_name = "N", group = "sandbox")]
    vsock_cid: Option<u32>,
    /// A container, by the folder of its cgroup v2
    #[arg(long, value_name = "DIR", group = "sandbox")]
    cgroup: Option<String>,
    /// gVisor's sandboxes, by the socket that their trace configuration names
    #[arg(long, value_name = "SOCKET", group = "sandbox")]
    gvisor: Option<String>,
    /// Watch its traffic on this tap, or on the host's end of its veth
    #[arg(long, value_name = "NAME")]
    tap: Option<String>,
    /// The network namespace that the tap is in
    #[arg(long, value_name = "PATH", requires = "tap")]
    netns: Option<String>,
    /// Watch the VMM, freeze and kill through it, and end when it does
    #[arg(long, value_name = "PID")]
    vmm_pid: Option<u32>,
    /// One of the server's [policies] [default: `default`, if there is one]
    #[arg(long, value_name = "NAME")]
    policy: Option<String>,
    /// Who answers for it [default: the token's holder]
    #[arg(long, value_name = "WHO")]
    owner: Option<String>,
    /// A label to filter by; repeat it for several
    #[arg(long = "label", value_name = "K=V", value_parser = values::label)]
    labels: Vec<(String, String)>,
    /// The kind of work that it is
    #[arg(long, value_name = "P")]
    profile: Option<String>,
}

pub fn guests(server: &Client, command: GuestsCommand) -> Result<()> {
    match command {
        GuestsCommand::Add(it) => {
            let [vsock, serial, cgroup, gvisor, tap, netns, policy, owner, profile] = [
                it.vsock, it.serial, it.cgroup, it.gvisor, it.tap, it.netns, it.policy, it.owner,
                it.profile,
            ]
            .map(Option::unwrap_or_default);
            let ([vsock_cid, pid], labels) = (
                [it.vsock_cid, it.vmm_pid].map(Option::unwrap_or_default),
                it.labels.into_iter().collect(),
            );
            let guest = Guest {
                name: it.name,
                vsock,
                serial,
                vsock_cid,
                cgroup,
                gvisor,
                labels,
                owner,
                profile,
                tap,
                netns,
                pid,
                policy,
                traceparent: crate::arguments::callers_trace()
                    .map(|it| it.to_string())
                    .unwrap_or_default(),
            };
            Ok(writeln!(stdout(), "{}", server.add_guest(guest)?.session_id)?)
        }
        GuestsCommand::Remove { name } => {
            let GuestStatus { session_id, problem, .. } = server.remove_guest(name)?;
            say(&if problem.is_empty() {
                format!("session {session_id} has ended")
            } else {
                format!("it is removed; it had failed: {problem}")
            });
            Ok(())
        }
        GuestsCommand::List { format } => list(server.list_guests()?, format),
    }
}

fn list(all: Vec<GuestStatus>, format: Format) -> Result<()> {
    let all =
        Vec::from_iter(all.into_iter().map(|mut it| (it.guest.take().unwrap_or_default(), it)));
    let texts = |text: fn(&Guest, &GuestStatus) -> String| {
        Arc::new(StringArray::from_iter(
            all.iter().map(|it| Some(text(&it.0, &it.1)).filter(|it| !it.is_empty())),
        )) as ArrayRef
    };
    let sandbox = |it: &Guest, _: &_| match it.vsock_cid {
        0 => [&*it.vsock, &it.serial, &it.cgroup, &it.gvisor].concat(),
        cid => format!("CID {cid}"),
    };
    let rows = RecordBatch::try_from_iter([
        ("name", texts(|it, _| it.name.clone())),
        ("session_id", texts(|_, it| it.session_id.clone())),
        ("state", texts(|_, it| it.state.clone())),
        ("source", texts(|_, it| if it.is_of_folder { "folder" } else { "added" }.into())),
        ("sandbox", texts(sandbox)),
        ("labels", output::maps(all.iter().map(|it| &it.0.labels))?),
        ("problem", texts(|_, it| it.problem.clone())),
    ])?;
    output::print(rows.into(), format)
}
