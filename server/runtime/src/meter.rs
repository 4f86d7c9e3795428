//! How a server's recording is doing, for Prometheus.

use porthole_schema::{Batches, Cells, Severity};
use porthole_store::Milestone;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

/// Counters with one label.
pub type Counters = Family<[(&'static str, &'static str); 1], Counter>;

const GAP_KINDS: [&str; 3] = ["lost", "cut", "unwatched"];

pub struct Meter {
    events: Counters,
    gaps: Counters,
    findings: Counters,
    lost_events: Counter,
    sessions: Gauge,
    pub(crate) busy: Gauge,
    pub(crate) queued_bytes: Gauge,
    pub unjudged: Gauge,
    commit_lag: Histogram,
    pub latest_lag_ms: Gauge,
    pub waiting_for_disk: Gauge,
}

/// Adds to a gauge for as long as it lives.
pub struct Presence(Gauge, i64);

impl Presence {
    pub fn new(gauge: &Gauge, amount: i64) -> Self {
        gauge.inc_by(amount);
        Self(gauge.clone(), amount)
    }

    pub fn add(&mut self, amount: i64) {
        self.0.inc_by(amount);
        self.1 += amount;
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        self.0.dec_by(self.1);
    }
}

impl Default for Meter {
    fn default() -> Self {
        let (
            events,
            gaps,
            findings,
            lost_events,
            sessions,
            busy,
            queued_bytes,
            unjudged,
            waiting_for_disk,
        ) = Default::default();
        let commit_lag = Histogram::new(exponential_buckets(0.025, 2.0, 10));
        let meter = Self {
            events,
            gaps,
            findings,
            lost_events,
            sessions,
            busy,
            queued_bytes,
            unjudged,
            commit_lag,
            latest_lag_ms: Gauge::default(),
            waiting_for_disk,
        };
        // An alert on an increase needs a zero to start from.
        GAP_KINDS.iter().for_each(|kind| drop(meter.gaps.get_or_create(&[("kind", kind)])));
        Severity::ALL
            .iter()
            .for_each(|it| drop(meter.findings.get_or_create(&[("severity", it.name())])));
        meter
    }
}

impl Meter {
    pub fn register(&self, registry: &mut Registry) {
        registry.register("events", "Rows committed", self.events.clone());
        registry.register("gaps", "Rows of gaps committed", self.gaps.clone());
        registry.register(
            "lost_events",
            "Events that gaps count as lost",
            self.lost_events.clone(),
        );
        registry.register("findings", "Active findings committed", self.findings.clone());
        registry.register("sessions", "Sessions being recorded", self.sessions.clone());
        registry.register("busy_sessions", "Those that are committing rows", self.busy.clone());
        registry.register(
            "queue_bytes",
            "Rows that wait for their commit",
            self.queued_bytes.clone(),
        );
        registry.register(
            "rules_queue_commits",
            "Commits that wait for the rules",
            self.unjudged.clone(),
        );
        registry.register(
            "commit_lag_seconds",
            "From the arrival of a commit's first event until it is durable",
            self.commit_lag.clone(),
        );
        registry.register(
            "sessions_waiting_for_disk",
            "Sessions that a full disk holds up",
            self.waiting_for_disk.clone(),
        );
    }

    pub(crate) fn note_lag(&self, lag: std::time::Duration) {
        self.commit_lag.observe(lag.as_secs_f64());
        self.latest_lag_ms.set(lag.as_millis() as i64);
    }

    pub(crate) fn count(&self, batches: &Batches, milestone: Milestone) {
        self.sessions.inc_by(
            i64::from(milestone == Milestone::Start) - i64::from(milestone == Milestone::End),
        );
        for (table, batch) in &batches.tables {
            self.events.get_or_create(&[("table", table.name)]).inc_by(batch.num_rows() as u64);
            let (cells, rows) = (Cells(batch), 0..batch.num_rows());
            match table.name {
                "gaps" => rows.for_each(|row| {
                    let Some(kind) =
                        GAP_KINDS.into_iter().find(|it| cells.texts("kind")(row) == Some(it))
                    else {
                        return;
                    };
                    self.gaps.get_or_create(&[("kind", kind)]).inc();
                    self.lost_events.inc_by(
                        cells.ints("lost")(row).filter(|_| kind == "lost").unwrap_or(0).max(0)
                            as u64,
                    );
                }),
                "findings" => {
                    let active = rows.filter(|&row| cells.texts("status")(row) == Some("active"));
                    for severity in active
                        .filter_map(|row| cells.texts("severity")(row)?.parse::<Severity>().ok())
                    {
                        self.findings.get_or_create(&[("severity", severity.name())]).inc();
                    }
                }
                _ => {}
            }
        }
    }
}
