//! Takes what a guest's network reports to the journal, and remembers what the policy lacked.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Mutex;

use porthole_abi::wire::network::{Attempt, Lookup, Report, Seen};
use porthole_ingest::{Pairing, Secrets};
use porthole_policy::Policy;
use porthole_schema::{SessionId, now_ns};

use crate::journal::Journal;

const ENTRIES_SHOWN: usize = 12;
const DIALLED_KEPT: usize = 256;

/// The entries of `allow` that flows and lookups needed.
#[derive(Default)]
pub struct Missing {
    of_flows: BTreeSet<String>,
    /// Their ports are guesses.
    of_lookups: BTreeSet<String>,
    was_denied: bool,
    has_more: bool,
    /// The servers whose TLS nothing has read.
    unread: BTreeSet<String>,
    /// Those that were dialled on the port of HTTPS, other than through the gateway.
    dialled: BTreeSet<String>,
}

/// Returns when `next` has no more.
pub fn record(
    mut next: impl FnMut() -> Option<Vec<Report>>,
    session: &SessionId,
    pairing: &Mutex<Pairing>,
    journal: &Journal,
) -> Missing {
    let mut missing = Missing::default();
    while let Some(reports) = next() {
        reports.iter().for_each(|report| missing.note(&report.seen));
        reports
            .iter()
            .filter(|report| may_carry_data(report))
            .for_each(|report| await_guest(report.ts, pairing));
        journal.add(|rows| {
            let mut pairing = pairing.lock().expect("no holder panics");
            Ok::<_, Infallible>(
                reports.iter().map(|report| pairing.add(session, report, rows)).sum(),
            )
        });
    }
    missing
}

fn may_carry_data(report: &Report) -> bool {
    matches!(&report.seen, Seen::Lookup(it) if it.name.len() > 48 || it.name.split('.').any(|label| label.len() >= 16))
}

/// A name may hold a secret that only the guest's own events will show to be one.
fn await_guest(ts: i64, pairing: &Mutex<Pairing>) {
    const PATIENCE_NS: i64 = 3_000_000_000;
    let is_behind = |it: &Pairing| it.reported_until.is_some() && it.read_until < ts;
    while now_ns() - ts < PATIENCE_NS && is_behind(&pairing.lock().expect("no holder panics")) {
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
}

impl Missing {
    /// `None` if the guest had no probes, and so read none.
    pub fn note_unread(&mut self, servers: Option<Vec<String>>) {
        self.unread =
            servers.map_or_else(|| std::mem::take(&mut self.dialled), BTreeSet::from_iter);
    }

    pub fn advice_on_unread(&self, policy: &Policy, secrets: &Secrets) -> Option<String> {
        let is_news = |server: &&String| {
            let (host, port) = server.rsplit_once(':').unwrap_or_default();
            let is_named =
                policy.gateway_hosts().any(|it| it.fits(host, port.parse().unwrap_or(0)));
            !is_named && !secrets.is_in_name(host)
        };
        let option =
            |server: &String| format!("--gateway {}", shlex::try_quote(server).unwrap_or_default());
        let options = Vec::from_iter(self.unread.iter().filter(is_news).map(option));
        let more = match options.len().saturating_sub(ENTRIES_SHOWN) {
            0 => String::new(),
            count => format!(", and {count} more"),
        };
        let shown = options[..options.len().min(ENTRIES_SHOWN)].join(" ");
        (!options.is_empty())
            .then(|| format!("some TLS was not read; to record it on the host, add {shown}{more}"))
    }

    fn note(&mut self, seen: &Seen) {
        if let Seen::Attempt(Attempt { ends, domain, errno: 0, .. }) = seen
            && ends.peer.port() == 443
            && self.dialled.len() <= DIALLED_KEPT
        {
            self.dialled.insert(
                domain.as_ref().map_or_else(|| ends.peer.to_string(), |it| format!("{it}:443")),
            );
        }
        let (ruling, entries) = match seen {
            Seen::Attempt(Attempt { ruling, .. }) => (ruling, &mut self.of_flows),
            Seen::Lookup(Lookup { ruling, .. }) => (ruling, &mut self.of_lookups),
            _ => return,
        };
        if let Some(entry) = ruling.missing.as_ref().filter(|entry| !entries.contains(*entry)) {
            self.was_denied |= ruling.is_denied;
            self.has_more |= entries.len() == ENTRIES_SHOWN;
            entries.extend((entries.len() < ENTRIES_SHOWN).then(|| entry.clone()));
        }
    }

    pub fn advice(mut self, secrets: &Secrets) -> Option<String> {
        for entries in [&mut self.of_flows, &mut self.of_lookups] {
            entries.retain(|entry| {
                !secrets.is_in_name(entry.rsplit_once(':').map_or(entry, |it| it.0))
            });
        }
        let is_dialled = |entry: &&String| {
            let name = entry.trim_end_matches(|it: char| it.is_ascii_digit());
            self.of_flows.iter().any(|dialled| dialled.starts_with(name))
        };
        let guessed = Vec::from_iter(self.of_lookups.iter().filter(|entry| !is_dialled(entry)));
        let option =
            |entry: &String| format!("--allow {}", shlex::try_quote(entry).unwrap_or_default());
        let options =
            Vec::from_iter(self.of_flows.iter().chain(guessed.iter().copied()).map(option));
        let start = if self.was_denied {
            "the policy denied what needs"
        } else {
            "but for audit mode, the policy would deny what needs"
        };
        let guess = if guessed.is_empty() {
            ""
        } else {
            "\nwhere a name was only looked up, its port is a guess"
        };
        let more = if self.has_more { "\n`porthole policy suggest last` has the rest" } else { "" };
        (!options.is_empty()).then(|| format!("{start} {}{guess}{more}", options.join(" ")))
    }
}
