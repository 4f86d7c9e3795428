//! `porthole cluster worker`, and `--workers`. Every build knows their arguments, and says so if it lacks the feature.

use std::net::SocketAddr;
use std::path::PathBuf;

use clap::{Args, Subcommand};

#[cfg(not(feature = "cluster"))]
pub use absent::{engine_on, scan_on, work};
#[cfg(feature = "cluster")]
pub use present::{engine_on, scan_on, work};

#[derive(Subcommand)]
pub enum ClusterCommand {
    /// Read the bucket for `sql`, `rules scan` and `baseline learn`. Callers need PORTHOLE_CLUSTER_TOKEN, or a certificate
    Worker(WorkerArguments),
}

#[derive(Args)]
pub struct WorkerArguments {
    /// Where to listen; port 0 is any that is free
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7872", value_parser = porthole_daemon::address)]
    listen: SocketAddr,
    /// Serve TLS with this chain, in PEM
    #[arg(long, value_name = "FILE", requires = "key")]
    certificate: Option<PathBuf>,
    /// That certificate's key
    #[arg(long, value_name = "FILE", requires = "certificate")]
    key: Option<PathBuf>,
    /// Take only callers whose certificate this authority has signed
    #[arg(long, value_name = "FILE", requires = "certificate")]
    client_ca: Option<PathBuf>,
    /// Listen beyond loopback even without TLS
    #[arg(long)]
    allow_plaintext: bool,
}

#[derive(Args)]
pub struct Workers {
    /// Run on these workers, which read the same --remote; it needs a build with the `cluster` feature
    #[arg(
        long = "workers",
        value_name = "URL",
        value_delimiter = ',',
        env = "PORTHOLE_WORKERS",
        hide_env_values = true
    )]
    addresses: Vec<String>,
}

impl Workers {
    pub fn are_named(&self) -> bool {
        self.addresses.iter().any(|it| !it.is_empty())
    }
}

/// What a worker has answered for each session.
pub type Answers = std::collections::BTreeMap<String, Vec<u8>>;

#[cfg(not(feature = "cluster"))]
mod absent {
    use anyhow::Result;
    use porthole_query::Engine;
    use porthole_schema::SessionId;

    use super::{Answers, ClusterCommand, Workers};
    use crate::places::Places;

    fn lacking<T>() -> Result<T> {
        Err(crate::values::Usage(
            "this build has no cluster; install Porthole with `--features cluster`".into(),
        )
        .into())
    }

    pub fn work(_: Places, _: ClusterCommand) -> Result<()> {
        lacking()
    }

    pub fn engine_on(workers: &Workers, _: &Places, engine: Engine) -> Result<Engine> {
        if workers.are_named() { lacking() } else { Ok(engine) }
    }

    pub fn scan_on(
        _: &Workers,
        _: &Places,
        _: Vec<u8>,
        _: &[SessionId],
        _: impl Fn(&str),
    ) -> Result<Answers> {
        lacking()
    }
}

#[cfg(feature = "cluster")]
mod present {
    use std::io::{Write, stderr};
    use std::path::PathBuf;

    use anyhow::Result;
    use porthole_query::Engine;
    use porthole_query::cluster::{Cluster, Peers, Worker};
    use porthole_schema::SessionId;
    use tonic::transport::{Certificate, Identity, ServerTlsConfig};

    use super::{Answers, ClusterCommand, WorkerArguments, Workers};
    use crate::places::Places;
    use crate::values::Usage;

    fn token() -> Option<String> {
        std::env::var("PORTHOLE_CLUSTER_TOKEN")
            .ok()
            .map(|it| it.trim().to_owned())
            .filter(|it| !it.is_empty())
    }

    fn peers(places: &Places) -> Result<Peers> {
        if places.store.remote().is_none() || places.job.is_some() {
            return Err(Usage(
                "workers read a fleet's bucket; give --remote s3://BUCKET/PREFIX, and no --server"
                    .into(),
            )
            .into());
        }
        Peers::new(token().as_deref(), porthole_daemon::client_tls()?)
            .map_err(|why| Usage(why).into())
    }

    fn cluster(workers: &Workers, places: &Places) -> Result<Cluster> {
        Ok(Cluster::reach(
            &workers.addresses,
            peers(places)?,
            places.store.clone(),
            porthole_rules::take_job,
            crate::say,
        )?)
    }

    pub fn work(places: Places, ClusterCommand::Worker(arguments): ClusterCommand) -> Result<()> {
        let (WorkerArguments { listen, certificate, key, client_ca, allow_plaintext }, peers) =
            (arguments, peers(&places)?);
        if token().is_none() && client_ca.is_none() {
            return Err(Usage("a worker reads the whole record for its callers; set PORTHOLE_CLUSTER_TOKEN, or give --client-ca".into()).into());
        } else if certificate.is_none()
            && !allow_plaintext
            && !listen.ip().to_canonical().is_loopback()
        {
            return Err(Usage(format!(
                "{listen} is not on loopback, so the token and the record would cross the network in the clear; \
                 give --certificate and --key, or --allow-plaintext"
            ))
            .into());
        }
        let read = |path: Option<PathBuf>| path.map(|it| crate::values::text_file(&it)).transpose();
        let mut tls = read(certificate)?
            .zip(read(key)?)
            .map(|(chain, key)| ServerTlsConfig::new().identity(Identity::from_pem(chain, key)));
        if let Some(authority) = read(client_ca)? {
            tls = tls.map(|it| it.client_ca_root(Certificate::from_pem(authority)));
        }
        // Wrong credentials are told now, and not at the first query.
        places.store.snapshot_of(&Default::default())?;
        let scheme = if tls.is_some() { "https" } else { "http" };
        let worker = Worker { store: places.store, peers, tls, runner: porthole_rules::take_job };
        Ok(worker.serve(listen, |address| {
            drop(writeln!(stderr(), "ready: a worker on {scheme}://{address}"))
        })?)
    }

    pub fn engine_on(workers: &Workers, places: &Places, engine: Engine) -> Result<Engine> {
        Ok(if workers.are_named() { engine.on(cluster(workers, places)?) } else { engine })
    }

    pub fn scan_on(
        workers: &Workers,
        places: &Places,
        job: Vec<u8>,
        sessions: &[SessionId],
        heard: impl Fn(&str),
    ) -> Result<Answers> {
        Ok(cluster(workers, places)?.run(
            job,
            &Vec::from_iter(sessions.iter().map(SessionId::as_str)),
            heard,
        )?)
    }
}
