//! Makes the rows, each only once.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use porthole_detect::Keys;
use porthole_detect::personal::Datum;
use porthole_schema::tables::{Gap, Sighting};
use porthole_schema::{Origin, Rows};

use super::lanes::{Cited, Place};
use crate::Hit;
use crate::injection::Indicator;
use crate::text::{hash_of, words};

/// Of each detector, for what comes in and for what goes out.
const ROW_LIMIT: usize = 10_000;

pub struct Report {
    pub rows: Rows,
    keys: Arc<Keys>,
    made: HashSet<u64>,
    counts: BTreeMap<(&'static str, bool), usize>,
}

impl Report {
    pub fn new(keys: Arc<Keys>) -> Self {
        Self { rows: Rows::default(), keys, made: HashSet::new(), counts: BTreeMap::new() }
    }

    pub fn gap(&mut self, kind: &'static str, reason: &str, lost: Option<i64>) {
        self.rows.push(
            Origin::host_now(),
            Gap { kind, reason, source: "sightings", lost, ..Gap::default() },
        );
    }

    pub fn gap_once(&mut self, reason: &str) {
        if self.made.insert(hash_of(reason)) {
            self.gap("unwatched", reason, None);
        }
    }

    /// An instruction is known by what it names, since its sentences are cut differently wherever it is copied.
    pub fn fingerprint(&self, hit: &Hit) -> String {
        let named = hit
            .indicators
            .first()
            .filter(|it| matches!(it, Indicator::Url(..) | Indicator::Mailbox(_)));
        // Many instructions name the same well-known host, so one with no path goes with its command.
        let is_bare = matches!(named, Some(Indicator::Url(_, path)) if path.is_empty());
        let command =
            hit.indicators.iter().find(|it| is_bare && matches!(it, Indicator::Command(_)));
        let named = named.map(|it| it.text() + &command.map(Indicator::text).unwrap_or_default());
        let text = named.unwrap_or_else(|| {
            let text = hit
                .source
                .as_ref()
                .filter(|_| hit.detector == "protected")
                .map_or(&hit.text, |it| &it.text);
            Vec::from_iter(words(text).map(|it| &text[it.0])).join(" ").to_lowercase()
        });
        self.keys.fingerprint(format!("{}\0{text}", hit.detector).as_bytes())
    }

    pub fn hit(&mut self, place: &Place, hit: &Hit) {
        let fingerprint = &self.fingerprint(hit);
        // Output that repeats what was read was not written by this session.
        let was_read = hash_of((fingerprint, "read"));
        if hit.detector == "injection" && place.is_outbound && self.made.contains(&was_read) {
            return;
        }
        let row = Sighting {
            name: hit.source.as_ref().map(|it| it.name.as_str()).or(place.name.as_deref()),
            source_excerpt: hit.source.as_ref().map(|it| it.text.as_str()),
            source: if hit.detector == "protected" { "file" } else { &place.within },
            ..Self::of_hit(place, hit, fingerprint)
        };
        if self.push(hit.detector, place, &place.row, row) && !place.is_outbound {
            self.made.insert(was_read);
        }
    }

    pub fn followed(
        &mut self,
        place: &Place,
        hit: &Hit,
        named: &Indicator,
        table: &str,
        action: &Cited,
    ) {
        let (fingerprint, hint) = (&self.fingerprint(hit), &named.text());
        let row = Sighting {
            action: "followed",
            hint: Some(hint),
            place: table,
            row_seq: Some(action.seq),
            ..Self::of_hit(place, hit, fingerprint)
        };
        self.push(hit.detector, place, action, row);
    }

    pub fn personal(&mut self, place: &Place, datum: &Datum) {
        let fingerprint = &self.keys.fingerprint(datum.value.as_bytes());
        self.push(
            "pii",
            place,
            &place.row,
            Sighting { kind: datum.kind, ..Self::of_place(place, fingerprint) },
        );
    }

    fn of_hit<'a>(place: &'a Place, hit: &'a Hit, fingerprint: &'a str) -> Sighting<'a> {
        Sighting {
            kind: hit.kind,
            excerpt: Some(&hit.text),
            score: Some((100.0 * hit.score) as i64),
            ..Self::of_place(place, fingerprint)
        }
    }

    fn of_place<'a>(place: &'a Place, fingerprint: &'a str) -> Sighting<'a> {
        Sighting {
            fingerprint,
            name: place.name.as_deref(),
            action: match (place.is_outbound, place.is_blocked) {
                (true, true) => "blocked",
                (true, false) => "sent",
                (false, _) => "read",
            },
            peer: place.peer.as_deref(),
            place: &place.within,
            source: &place.within,
            flow_id: place.flow_id.as_deref(),
            row_seq: Some(place.row.seq),
            ..Sighting::default()
        }
    }

    /// Says whether it was new, and there was room.
    fn push(
        &mut self,
        detector: &'static str,
        place: &Place,
        cited: &Cited,
        row: Sighting,
    ) -> bool {
        let key = hash_of((row.fingerprint, row.action, row.peer, row.name, row.hint));
        let count = self.counts.entry((detector, row.action != "read")).or_default();
        if self.made.contains(&key) {
            return false;
        }
        if *count == ROW_LIMIT {
            let way = if place.is_outbound { "sent" } else { "read" };
            self.gap_once(&format!("the detector `{detector}` has {ROW_LIMIT} rows of what was {way}, and makes no more"));
            return false;
        }
        *count += 1;
        self.rows.push(cited.origin(), Sighting { detector, ..row });
        self.made.insert(key)
    }
}
