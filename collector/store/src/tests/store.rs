//! Writers and readers side by side, and damage to each kind of file.

use std::time::Duration;

use porthole_schema::tables::Gap;

use super::*;
use crate::{Error, Retention};

#[test]
fn writers_at_once_share_one_order_in_a_session() {
    let ((_folder, store), session) = (new_store(), SessionId::random().unwrap());
    let mut owner = store.writer().unwrap();
    owner.commit_durably(&session, &traffic(0), Milestone::Start).unwrap();
    std::thread::scope(|scope| {
        for thread in 0..4 {
            let (store, session) = (&store, &session);
            scope.spawn(move || {
                let mut writer = store.writer().unwrap();
                for commit in 1..=6 {
                    writer
                        .commit_durably(session, &traffic(thread * 6 + commit), Milestone::None)
                        .unwrap();
                    match thread {
                        0 => drop(store.checkpoint().unwrap()),
                        1 => assert!(store.compact().unwrap().damaged.is_empty()),
                        _ => assert_eq!(faults(store), ""),
                    }
                }
                writer.close().unwrap();
            });
        }
    });
    owner.commit_durably(&session, &traffic(25), Milestone::End).unwrap();
    owner.close().unwrap();
    assert_eq!(
        recorded(&store.snapshot().unwrap(), &session).unwrap(),
        Vec::from_iter(0..26 * ROWS)
    );
    assert_eq!(faults(&store), "");
}

#[test]
fn a_snapshot_outlives_the_compaction_of_its_files() {
    let (_folder, store) = new_store();
    let sessions = [(); 12].map(|()| record(&store, 2));
    let before = store.snapshot().unwrap();
    assert_eq!(store.compact().unwrap().after.0, 2);
    assert_eq!(rows_in_folder(&store.root.join("tables/traffic")), 24 * ROWS);
    sessions
        .iter()
        .for_each(|id| assert_eq!(recorded(&before, id).unwrap(), Vec::from_iter(0..2 * ROWS)));
    drop(before);
    store.snapshot().unwrap();
    assert_eq!((faults(&store).as_str(), store.files_in("retired").count()), ("", 0));
}

#[test]
fn any_flipped_byte_fails_verify() {
    let ((_folder, store), mut random) = (new_store(), fastrand::Rng::with_seed(5));
    let session = record(&store, 3);
    keeper(&store).hold(&session, true, "kept").unwrap();
    for path in files_under(&store.root) {
        let length = path.metadata().unwrap().len() as usize;
        let tries = if length == 0 { 0 } else { scaled(12, 100) };
        for offset in (0..tries)
            .map(|it| [0, length - 1].get(it).copied().unwrap_or_else(|| random.usize(..length)))
        {
            flip(&path, offset);
            let verdict = store.verify(&Trusted::default());
            assert!(
                !verdict.is_ok_and(|it| it.faults.is_empty()),
                "{} at {offset}",
                path.display()
            );
            flip(&path, offset);
        }
    }
    assert_eq!(faults(&store), "");
}

#[test]
fn the_copy_stands_in_for_a_damaged_catalogue_until_a_writer_mends_it() {
    let (_folder, store) = new_store();
    let (session, path) = (record(&store, 2), store.root.join("catalogue"));
    for back in [1, 40, path.metadata().unwrap().len() as usize] {
        flip(&path, (path.metadata().unwrap().len() as usize).saturating_sub(back));
        assert_eq!(recorded(&store.snapshot().unwrap(), &session).unwrap().len() as i64, 2 * ROWS);
        assert!(faults(&store).contains("catalogue is damaged"));
        record(&store, 2);
        assert_eq!(faults(&store), "");
    }
    crate::catalogue::NAMES.iter().for_each(|name| flip(&store.root.join(name), 30));
    assert!(matches!(store.snapshot(), Err(Error::Damaged { .. })));
}

#[test]
fn a_damaged_log_costs_only_its_damaged_commit_and_says_so() {
    let (_folder, store) = new_store();
    let (other, session) = (record(&store, 2), SessionId::random().unwrap());
    let mut writer = store.writer().unwrap();
    let mut first = Rows::default();
    first.push(Origin::host_now(), Lifecycle::default());
    writer.commit_durably(&session, &first.finish(), Milestone::Start).unwrap();
    writer.commit_durably(&session, &traffic(1), Milestone::None).unwrap();
    drop(writer);
    let log = store.files_in("wal").find(|path| path.extension().unwrap() == "wal").unwrap();
    flip(&log, 30);

    let snapshot = store.snapshot().unwrap();
    assert_eq!(recorded(&snapshot, &session).unwrap(), Vec::from_iter(ROWS..2 * ROWS));
    assert_eq!(recorded(&snapshot, &other).unwrap().len() as i64, 2 * ROWS);
    let mut reasons = String::new();
    snapshot
        .read(Gap::TABLE, &|_| true, &["reason"], |batch| {
            reasons.extend(batch["reason"].as_string::<i32>().iter().flatten())
        })
        .unwrap();
    drop(snapshot);
    let name = log.file_name().unwrap().to_str().unwrap();
    assert!(reasons.contains(&format!("rows 1 to 1 were damaged in wal/{name}")), "{reasons}");
    assert!(faults(&store).contains(name));
    keeper(&store).erase(&[session].into(), "damaged").unwrap();
    assert_eq!(faults(&store), "");
}

#[test]
fn a_writer_whose_lock_was_removed_is_dead_only_if_it_is() {
    let ((_folder, store), session) = (new_store(), SessionId::random().unwrap());
    let mut writer = store.writer().unwrap();
    writer.commit_durably(&session, &traffic(0), Milestone::Start).unwrap();
    let locks = store.files_in("wal").filter(|path| path.extension().unwrap() == "lock");
    locks.chain([store.root.join("lock")]).for_each(|path| fs::remove_file(path).unwrap());
    let erase = || keeper(&store).erase(&[session.clone()].into(), "asked").unwrap();
    assert_eq!(erase().running.len(), 1);
    drop(writer);
    let before = fs::read(store.root.join("catalogue")).unwrap();
    assert!(faults(&store).is_empty() && fs::read(store.root.join("catalogue")).unwrap() == before);
    assert_eq!(
        (erase().erased.len(), store.files_in("wal").count(), faults(&store).as_str()),
        (1, 0, "")
    );
}

#[test]
fn a_running_session_loses_old_content_and_keeps_its_start() {
    let ((_folder, store), session) = (new_store(), SessionId::random().unwrap());
    let mut writer = store.writer().unwrap();
    writer.commit_durably(&session, &traffic(0), Milestone::Start).unwrap();
    store.checkpoint().unwrap();
    writer.commit_durably(&session, &traffic(1), Milestone::None).unwrap();
    let retention = Retention { default: Some(Duration::from_nanos(1)), ..Retention::default() };
    keeper(&store).set_retention(&retention, None).unwrap();
    assert_eq!(keeper(&store).erase(&[session.clone()].into(), "asked").unwrap().running.len(), 1);
    let expired = keeper(&store).expire().unwrap();
    assert_eq!((expired[0].whole, expired[0].rows() as i64), (false, ROWS));
    writer.commit_durably(&session, &traffic(2), Milestone::End).unwrap();
    writer.close().unwrap();
    assert_eq!(
        recorded(&store.snapshot().unwrap(), &session).unwrap(),
        Vec::from_iter(ROWS..3 * ROWS)
    );
    assert_eq!(faults(&store), "");
    assert!(keeper(&store).expire().unwrap()[0].whole);
    assert_eq!(
        (rows_in_folder(&store.root.join("tables/lifecycle")), faults(&store).as_str()),
        (0, "")
    );
}

/// Somebody who can write to the store, and has no key, edits the catalogue with care.
#[test]
fn a_well_formed_catalogue_that_lies_fails_verify() {
    type Lie = fn(&mut crate::state::State);
    let lies: [(Lie, &str); 6] = [
        (
            |state| state.retention.default = Some(Duration::from_nanos(1)),
            "is not the one that was sealed",
        ),
        (
            |state| {
                state.files.values_mut().for_each(|file| {
                    std::sync::Arc::make_mut(file).parts[0].session = "other".into()
                })
            },
            "the catalogue describes",
        ),
        (|state| state.files.retain(|_, file| file.table != "traffic"), "none is there"),
        (|state| state.sessions.values_mut().for_each(|session| session.held = false), "disagree"),
        (|state| state.sessions.clear(), "disagree"),
        (|state| state.head.tree = Default::default(), "is not what the store's key signed"),
    ];
    for (lie, fault) in lies {
        let (_folder, store) = new_store();
        keeper(&store).hold(&record(&store, 2), true, "kept").unwrap();
        let mut catalogue = crate::catalogue::Catalogue::read(&store).unwrap();
        lie(&mut catalogue.state);
        catalogue.rewrite_both(&store).unwrap();
        assert!(faults(&store).contains(fault), "{fault}: {}", faults(&store));
        assert!(keeper(&store).expire().map_or(true, |expired| expired.is_empty()), "{fault}");
    }
}

#[test]
fn another_format_or_another_folder_is_refused() {
    let (_folder, store) = new_store();
    fs::create_dir(&store.root).unwrap();
    fs::write(store.root.join("notes.txt"), "").unwrap();
    assert!(matches!(store.writer(), Err(Error::NotAStore(_))));
    fs::write(store.root.join("format"), "porthole-store01\n").unwrap();
    assert!(matches!(store.writer(), Err(Error::NotAStore(_))));
    fs::write(store.root.join("format"), "porthole-store 99\n").unwrap();
    assert!(matches!(store.snapshot(), Err(Error::Format { found: 99, .. })));
}
