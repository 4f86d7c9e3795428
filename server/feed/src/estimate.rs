//! What each preset would send in a day: a table's rows are counted, and a sample of them is encoded.

use porthole_schema::{now_ns, tables};
use porthole_store::{Tail, View};
use prost::Message;

use crate::api::{
    EstimateRequest, EstimateResponse, Event, Format, Preset, SubscribeRequest, Volume,
};
use crate::event::Form;
use crate::filter::Filter;
use crate::window::{Sessions, Window};
use crate::{Error, known, nanoseconds};

const DAY_NS: i64 = 86_400 * 1_000_000_000;
const SAMPLE_ROWS: u64 = 20_000;

pub fn estimate(
    tail: &Tail,
    request: &EstimateRequest,
    allowed: &View,
) -> Result<EstimateResponse, Error> {
    let (now, format, front) = (now_ns(), known("format", request.format)?, tail.front()?);
    let (form, mut sessions) = (Form::new(format, false, &front), Sessions::default());
    let presets = [Preset::Findings, Preset::Security, Preset::All];
    let mut volumes = presets.map(|it| Volume { preset: it.into(), ..Volume::default() });
    let Some((first, since)) =
        tail.first_since(request.since.map_or(now - 7 * DAY_NS, nanoseconds))?
    else {
        return Ok(EstimateResponse { seconds: 0.0, volumes: volumes.into() });
    };
    let period = (now - since).max(1) as f64;
    // A line of JSON is what a SIEM is sent.
    let size = |event: &bytes::Bytes| match format {
        Format::Protobuf => event.len(),
        _ => Event::decode(event.clone()).map_or(0, |it| it.json.len() + 1),
    };
    for table in tables::ALL {
        let specimen = tail.specimen(table, first, SAMPLE_ROWS)?;
        let read: usize = specimen.batches.iter().map(|it| it.1.num_rows()).sum();
        let weight = specimen.rows as f64 / read.max(1) as f64 * DAY_NS as f64 / period;
        for volume in &mut volumes {
            let asked = SubscribeRequest {
                preset: volume.preset,
                labels: request.labels.clone(),
                ..Default::default()
            };
            let filter = Filter::new(&asked, allowed.clone())?;
            let mut has_more = filter.tables.iter().any(|it| it.name == table.name);
            let rows = if has_more { specimen.batches.clone() } else { continue };
            let mut window = Window::new(tail, rows, &filter, &mut sessions, (0, 0), i64::MAX)?;
            while has_more {
                let (events, stopped_at) = window.take_page(&form);
                volume.events_a_day += weight * events.len() as f64;
                volume.bytes_a_day += weight * events.iter().map(size).sum::<usize>() as f64;
                has_more = stopped_at.is_some();
            }
        }
    }
    Ok(EstimateResponse { seconds: period / 1e9, volumes: volumes.into() })
}
