use arrow::array::AsArray;
use arrow::datatypes::TimestampNanosecondType;
use porthole_abi::wire::{Event, Events, What};
use porthole_schema::Rows;

use super::*;

fn ingest() -> Ingest {
    let (session, secrets) =
        (SessionId::random().unwrap(), SharedSecrets::new(porthole_detect::Keys::fleeting()));
    let content = Content::new(
        session.clone(),
        secrets,
        Allowance::new([].into(), None),
        Vec::new(),
        Box::new(Default::default),
    );
    let mut ingest = Ingest::new(session, 1000, content);
    ingest.begin_batch(0, 10, ClockPair { host: 1005, sensor: 5 }, 2000).unwrap();
    ingest
}

#[test]
fn random_events_give_rows_in_the_sessions_time_or_an_error() {
    let mut random = fastrand::Rng::with_seed(3);
    let (mut ingest, mut rows) = (ingest(), Rows::default());
    for _ in 0..200_000 {
        let byte = |index| match (index, random.u8(..16)) {
            (3, _) => random.u8(..14),
            (_, 0) => random.u8(..),
            _ => random.u8(..2),
        };
        let bytes: Vec<u8> = (0..64).map(byte).collect();
        if let Some(Ok(event)) = Events::new(&bytes).next() {
            let _ = ingest.add(event, &mut rows);
        }
    }
    let batches = rows.finish().tables;
    assert_eq!(batches.len(), 10, "the inputs reach every table that a sensor fills");
    for (_, batch) in batches {
        let times = batch["ts"].as_primitive::<TimestampNanosecondType>();
        assert!(times.values().iter().all(|ts| (1000..=2000).contains(ts)));
    }
}

#[test]
fn a_skipped_batch_and_a_circle_of_parents_are_refused() {
    let mut ingest = ingest();
    let skipped = ingest.begin_batch(2, 0, ClockPair::default(), 0);
    assert!(matches!(skipped, Err(Error::OutOfOrder { expected: 1, found: 2 })));
    let event =
        Event { ts: 0, process: 4, pid: 9, what: What::Started { parent: 4, inner_pid: 9 } };
    assert!(matches!(ingest.add(event, &mut Rows::default()), Err(Error::Impossible(_))));
}
