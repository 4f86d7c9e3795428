//! The metrics that Prometheus gets, as OTLP's.

use std::time::Duration;

use opentelemetry_proto::tonic::common::v1::KeyValue;
use opentelemetry_proto::tonic::metrics::v1::metric::Data;
use opentelemetry_proto::tonic::metrics::v1::{
    AggregationTemporality, Gauge, Histogram, HistogramDataPoint, Metric, NumberDataPoint,
    ResourceMetrics, ScopeMetrics, Sum, number_data_point,
};
use porthole_schema::now_ns;
use prost::Message;

use super::transport::{Dropped, Transport};
use super::{Settings, scope, text};
use crate::event::Event;
use crate::{Failure, Parcel, Sink};

pub struct Metrics<'a> {
    transport: Transport<'a>,
    started_at: u64,
}

/// A line of the server's own making, whose labels need no escapes.
struct Sample<'a> {
    name: &'a str,
    labels: Vec<(&'a str, &'a str)>,
    value: f64,
}

fn sample(line: &str) -> Option<Sample<'_>> {
    let (series, value) = line.rsplit_once(' ').filter(|_| !line.starts_with('#'))?;
    let (name, labels) = series.trim_end_matches('}').split_once('{').unwrap_or((series, ""));
    let labels = labels
        .split(',')
        .filter_map(|it| it.split_once('='))
        .map(|(key, value)| (key, value.trim_matches('"')))
        .collect();
    Some(Sample { name, labels, value: value.parse().ok()? })
}

impl<'a> Metrics<'a> {
    pub fn new(settings: &'a Settings) -> Self {
        Self { transport: Transport::new(settings), started_at: now_ns() as u64 }
    }

    pub fn interval(&self) -> Duration {
        self.transport.settings.interval
    }

    /// `family` begins with its name and its description.
    fn metric(&self, family: &str) -> Option<Metric> {
        let ((name, description), kind) =
            (family.lines().next()?.split_once(' ')?, family.lines().nth(1)?.rsplit(' ').next()?);
        let samples = Vec::from_iter(family.lines().skip(1).filter_map(sample));
        let (start_time_unix_nano, time_unix_nano, aggregation_temporality) =
            (self.started_at, now_ns() as u64, AggregationTemporality::Cumulative.into());
        let point = |it: &Sample| {
            let attributes: Vec<KeyValue> =
                it.labels.iter().filter_map(|(key, value)| text(key, Some(value))).collect();
            NumberDataPoint {
                attributes,
                start_time_unix_nano,
                time_unix_nano,
                value: Some(number_data_point::Value::AsDouble(it.value)),
                ..Default::default()
            }
        };
        let (data_points, total) = (samples.iter().map(point).collect(), |ending| {
            samples.iter().find(|it| it.name.ends_with(ending)).map(|it| it.value)
        });
        let data = match kind {
            _ if samples.is_empty() => return None,
            "counter" => {
                Data::Sum(Sum { data_points, aggregation_temporality, is_monotonic: true })
            }
            "histogram" => {
                // Prometheus counts all that is up to each bound, and OTLP what is between two.
                let buckets =
                    Vec::from_iter(samples.iter().filter(|it| it.name.ends_with("_bucket")));
                let below = [0.0].into_iter().chain(buckets.iter().map(|it| it.value));
                let point = HistogramDataPoint {
                    start_time_unix_nano,
                    time_unix_nano,
                    count: total("_count")? as u64,
                    sum: total("_sum"),
                    bucket_counts: buckets
                        .iter()
                        .zip(below)
                        .map(|(it, below)| (it.value - below) as u64)
                        .collect(),
                    explicit_bounds: buckets
                        .iter()
                        .filter_map(|it| it.labels.first()?.1.parse().ok())
                        .filter(|it: &f64| it.is_finite())
                        .collect(),
                    ..Default::default()
                };
                Data::Histogram(Histogram { data_points: vec![point], aggregation_temporality })
            }
            _ => Data::Gauge(Gauge { data_points }),
        };
        let (name, unit) = [("_seconds", "s"), ("_bytes", "By")]
            .into_iter()
            .find_map(|(ending, unit)| Some((name.strip_suffix(ending)?, unit)))
            .unwrap_or((name, ""));
        Some(Metric {
            name: name.replacen('_', ".", 1),
            description: description.into(),
            unit: unit.into(),
            data: Some(data),
            ..Default::default()
        })
    }

    pub(crate) fn parcels(&self, reading: &str) -> Vec<Parcel<Metric>> {
        let metrics = reading.split("# HELP ").filter_map(|it| self.metric(it));
        metrics
            .map(|item| Parcel { id: item.name.clone(), bytes: item.encoded_len(), item })
            .collect()
    }
}

impl Sink for Metrics<'_> {
    type Item = Metric;

    fn limits(&self) -> (usize, usize) {
        self.transport.limits()
    }

    /// It follows no feed, so this is a test's event.
    fn take(&mut self, _: &Event, items: &mut Vec<Parcel<Metric>>) {
        items.extend(self.parcels("porthole_push_test Sent by `porthole push test`.\n# TYPE porthole_push_test gauge\nporthole_push_test 1"));
    }

    fn send(&mut self, items: &[Parcel<Metric>]) -> Result<Dropped, Failure> {
        let metrics = ScopeMetrics {
            scope: scope(),
            metrics: items.iter().map(|it| it.item.clone()).collect(),
            ..Default::default()
        };
        self.transport.send(&ResourceMetrics {
            resource: self.transport.resource(),
            scope_metrics: vec![metrics],
            ..Default::default()
        })
    }
}
