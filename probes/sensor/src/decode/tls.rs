//! Finds TLS libraries as the workload loads them, and gives their plaintext its flow.

use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;

use porthole_abi::kernel::{Content, Header, TLS_LIBRARIES};
use porthole_abi::recent::Recent;
use porthole_abi::wire::{PauseCause, What};

use super::files::Touched;
use super::{Batch, reopen, unwatched};
use crate::freezer::{Freezer, Holder};
use crate::load::{Probes, tls};
use crate::monotonic_ns;

/// A smaller program has no TLS library linked in.
const SMALLEST_PROGRAM: u64 = 1 << 20;
/// Each takes eight descriptors.
const LIBRARIES_LIMIT: usize = 48;

pub struct Libraries<'a> {
    probes: &'a Probes,
    freezer: &'a Freezer,
    /// By inode and size, and for those with no probes by change time too.
    without: Recent<(u64, u64, i64), ()>,
    with: Vec<(u64, u64)>,
    /// When the last one got its probes.
    pub watched_since: u64,
}

fn is_library(path: &[u8]) -> bool {
    let name = path.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
    TLS_LIBRARIES.iter().any(|start| name.starts_with(start))
}

impl<'a> Libraries<'a> {
    pub fn new(probes: &'a Probes, freezer: &'a Freezer) -> Self {
        Self { probes, freezer, without: Recent::new(1024), with: Vec::new(), watched_since: 0 }
    }

    pub fn opened(&mut self, header: &Header, touched: &Touched, batch: &mut Batch) {
        if touched.read_version.is_some() && is_library(&touched.path) {
            self.look(
                header,
                reopen::regular(&touched.path, |it| Some(it.ino()) == touched.inode),
                batch,
            );
        }
    }

    /// For a process that loaded its libraries unseen.
    pub fn running(&mut self, header: &Header, batch: &mut Batch) {
        let maps = crate::census::text_of(header.pid, "maps").unwrap_or_default();
        for line in maps.lines().filter(|it| it.contains(" r-xp ") && is_library(it.as_bytes())) {
            let link = format!("map_files/{}", line.split(' ').next().unwrap_or_default());
            self.look(header, reopen::of_process(header.pid, &link, |_| true), batch);
        }
        self.look(
            header,
            reopen::of_process(header.pid, "exe", |it| it.len() >= SMALLEST_PROGRAM),
            batch,
        );
    }

    pub fn run(
        &mut self,
        header: &Header,
        exec: &porthole_abi::kernel::Exec,
        inode: Option<u64>,
        batch: &mut Batch,
    ) {
        let is_known = |inode| self.without.get(&(inode, exec.size, exec.ctime_sec)).is_some();
        if exec.errno == 0 && exec.size >= SMALLEST_PROGRAM && !inode.is_some_and(is_known) {
            self.look(
                header,
                reopen::of_process(header.pid, "exe", |it| Some(it.ino()) == inode),
                batch,
            );
        }
    }

    fn look(&mut self, header: &Header, opened: Option<(File, Metadata)>, batch: &mut Batch) {
        let Some((file, metadata)) = opened else { return };
        let (identity, version) =
            ((metadata.dev(), metadata.ino()), (metadata.ino(), metadata.len(), metadata.ctime()));
        if self.with.contains(&identity) || self.without.get(&version).is_some() {
            return;
        }
        let Some(functions) = tls::functions(&file) else {
            return self.without.insert(version, ());
        };
        let (start, is_held) =
            (monotonic_ns(), self.freezer.hold(Holder::Libraries, true).unwrap_or(false));
        let outcome = match self.with.len() {
            LIBRARIES_LIMIT.. => Err(anyhow::anyhow!("{LIBRARIES_LIMIT} have them already")),
            _ => self.probes.watch_tls(&file, &functions),
        };
        self.watched_since = monotonic_ns();
        if is_held {
            let _ = self.freezer.hold(Holder::Libraries, false);
            batch.push_unowned(
                start,
                What::Paused { until: self.watched_since, cause: PauseCause::NewLibrary },
            );
        }
        match outcome {
            Ok(()) => self.with.push(identity),
            Err(error) => {
                self.without.insert(version, ());
                let why = format!("{error:#}");
                let reason = format!(
                    "a TLS library got no probes: {}",
                    why.lines().next().unwrap_or_default()
                );
                batch.push(header, unwatched("io", &reason));
            }
        }
    }
}

#[derive(Clone, Copy)]
struct End {
    flow: u64,
    process: u64,
    thread: u32,
}

/// The workload may have both ends of a connection.
#[derive(Default)]
struct Ends {
    /// The server's, and the client's.
    by_role: [Option<End>; 2],
    /// The first object to move any bytes, and whether it is the client's.
    first: Option<(u64, bool)>,
}

pub struct Handshakes(Recent<u64, Ends>);

impl Handshakes {
    pub fn new() -> Self {
        Self(Recent::new(1 << 14))
    }

    pub fn hello(&mut self, header: &Header, hello: &Content, flow: u64) {
        let mut ends = self.0.remove(&hello.object).unwrap_or_default();
        ends.by_role[usize::from(hello.is_outgoing != 0)] =
            Some(End { flow, process: header.process, thread: header.thread });
        self.0.insert(hello.object, ends);
    }

    pub fn flow_of(&mut self, header: &Header, content: &Content, bytes: &[u8]) -> Option<u64> {
        let ends = self.0.get_mut(&content.channel)?;
        let is_client = match ends.by_role {
            [Some(server), Some(client)] if server.process == client.process => {
                // On one thread, the client is taken to speak first, unless that is with HTTP/2's settings.
                let by_order = (content.is_outgoing != 0) != matches!(bytes, [0, 0, _, 4, ..]);
                let is_client = match [server.thread, client.thread].map(|it| it == header.thread) {
                    [true, true] | [false, false] => by_order,
                    [_, is_clients] => is_clients,
                };
                let (object, is_clients) = *ends.first.get_or_insert((content.object, is_client));
                (object == content.object) == is_clients
            }
            [Some(_), Some(client)] => client.process == header.process,
            [server, _] => server.is_none(),
        };
        Some(ends.by_role[usize::from(is_client)]?.flow)
    }
}
