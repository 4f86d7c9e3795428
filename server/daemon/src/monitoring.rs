//! Health, readiness and metrics.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::get;
use porthole_runtime::Counters;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use crate::server::Server;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// What the server itself counts.
#[derive(Default)]
pub struct Gauges {
    pub refusals: Counters,
    pub failures: Counters,
    pub feed_events: Counter,
    pub workers: Gauge,
    pub waiting_workers: Gauge,
}

pub fn routes(server: Arc<Server>) -> Router {
    for work in ["reload", "compaction", "retention", "recovery", "guest", "fleet"] {
        drop(server.gauges.failures.get_or_create(&[("of", work)]));
    }
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness))
        .route("/metrics", get(metrics))
        .with_state(server)
}

async fn readiness(State(server): State<Arc<Server>>) -> (StatusCode, &'static str) {
    match server.commons.meter.waiting_for_disk.get() {
        _ if server.is_stopping() => (StatusCode::SERVICE_UNAVAILABLE, "it is stopping\n"),
        0 => (StatusCode::OK, "ok\n"),
        _ => (StatusCode::SERVICE_UNAVAILABLE, "the store's disk is full\n"),
    }
}

async fn metrics(State(server): State<Arc<Server>>) -> impl IntoResponse {
    match crate::blocking(move || exposition(&server)).await {
        Ok(text) => Ok(([(CONTENT_TYPE, OPEN_METRICS)], text)),
        Err(why) => Err((StatusCode::INTERNAL_SERVER_ERROR, why.message().to_owned())),
    }
}

pub fn exposition(server: &Server) -> Result<String, crate::Error> {
    let (mut registry, front) = (Registry::with_prefix("porthole"), server.tail.front()?);
    server.commons.meter.register(&mut registry);
    let Gauges { refusals, failures, feed_events, workers, waiting_workers } = &server.gauges;
    registry.register("refusals", "Requests that were turned away", refusals.clone());
    registry.register("failures", "Work of the server's own that failed", failures.clone());
    registry.register("feed_events", "Events sent to subscribers", feed_events.clone());
    registry.register("queries", "Queries and commands that are running", workers.clone());
    registry.register("queries_waiting", "Those that wait for their turn", waiting_workers.clone());

    let (subscribers, slowest) =
        (server.subscribers.places(), server.subscribers.backlogs(front.position));
    let lag = Family::<[(&str, String); 1], Gauge>::default();
    slowest
        .into_iter()
        .for_each(|(token, behind)| _ = lag.get_or_create(&[("token", token)]).set(behind));
    registry.register("feed_lag_commits", "How far a token's slowest subscriber is behind", lag);
    for (name, help, value) in [
        ("feed_subscribers", "Subscribers that are connected", subscribers.len() as i64),
        ("position", "The store's last commit", front.position),
        (
            "last_change_timestamp_seconds",
            "When the store last had a commit or was signed",
            front.time / 1_000_000_000,
        ),
        ("rules", "Rules that run", server.commons.rules().rules().count() as i64),
    ] {
        let gauge: Gauge = Gauge::default();
        gauge.set(value);
        registry.register(name, help, gauge);
    }
    let [sent, rejected, failures] =
        [(); 3].map(|()| Family::<[(&str, String); 1], Counter>::default());
    let lag = Family::<[(&str, String); 1], Gauge>::default();
    for (name, progress) in server.pushers.progress() {
        let target = [("target", name)];
        for (family, count) in [
            (&sent, &progress.sent),
            (&rejected, &progress.rejected),
            (&failures, &progress.failures),
        ] {
            family.get_or_create(&target).inc_by(count.load(SeqCst));
        }
        lag.get_or_create(&target).set(progress.commits_behind(front.position));
    }
    registry.register("push_sent", "Events, spans or metrics that a target has taken", sent);
    registry.register("push_rejected", "Those that it has refused for good", rejected);
    registry.register("push_failures", "Tries that failed", failures);
    registry.register("push_lag_commits", "How far a target is behind", lag);
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry).expect("a string takes it");
    Ok(text)
}
