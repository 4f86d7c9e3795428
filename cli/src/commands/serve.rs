//! `porthole serve`.

use std::io::{Write, stderr, stdout};
use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use porthole_daemon::{Overrides, SYSTEMD_UNIT, Serve, address};

use super::judging::Folders;
use super::model::ModelArgument;
use crate::places::Places;
use crate::say;

#[derive(Args)]
pub struct ServeArguments {
    /// The settings [default: porthole/serve.toml in XDG_CONFIG_HOME, if it is there]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Where the feed, Flight SQL and --server are served; port 0 is any that is free [default: 127.0.0.1:7870]
    #[arg(long, value_name = "ADDR", value_parser = address)]
    grpc: Option<SocketAddr>,
    /// Where the console, health and metrics are served [default: 127.0.0.1:7871]
    #[arg(long, value_name = "ADDR", value_parser = address)]
    http: Option<SocketAddr>,
    /// Listen beyond loopback even without TLS
    #[arg(long)]
    allow_plaintext: bool,
    /// Record the guest of each socket that is in this folder, for as long as it is there
    #[arg(long, value_name = "DIR")]
    watch: Option<PathBuf>,
    /// With --remote: record and upload, and leave it to another `serve` to be the front door
    #[arg(long)]
    collector: bool,
    /// Only print a unit for systemd
    #[arg(long)]
    print_unit: bool,
    #[command(flatten)]
    model: ModelArgument,
    #[command(flatten)]
    rules: Folders,
}

pub fn serve(arguments: ServeArguments, places: Places) -> Result<()> {
    let ServeArguments {
        config,
        grpc,
        http,
        allow_plaintext,
        watch,
        collector,
        print_unit,
        model,
        rules,
    } = arguments;
    if print_unit {
        return Ok(write!(stdout(), "{SYSTEMD_UNIT}")?);
    }
    if collector && places.store.remote().is_none() {
        return Err(
            crate::values::Usage("--collector needs --remote s3://BUCKET/PREFIX".into()).into()
        );
    }
    let file = config.or_else(|| places.server_settings());
    let overrides =
        Overrides { file, grpc, http, allow_plaintext, folder: watch, rules: rules.folders };
    let serve = Serve {
        model: model.files(&places),
        store: places.store,
        is_collector: collector,
        overrides,
        note: say,
    };
    Ok(serve
        .run(|[grpc, http]| drop(writeln!(stderr(), "ready: gRPC on {grpc} and HTTP on {http}")))?)
}
