//! A catalogue that is read a page at a time says what the whole does.

use super::*;
use crate::catalogue::{Catalogue, NAMES};
use crate::{Error, Snapshot};

fn shelved_store() -> (TempDir, Store, Vec<SessionId>) {
    let (folder, store) = new_store();
    let sessions = Vec::from_iter((0..9).map(|it| record(&store, 2 + it % 3 * 4)));
    store.compact().unwrap();
    assert!(store.snapshot().unwrap().state.sessions.is_empty());
    (folder, store, sessions)
}

fn rows_among(snapshot: &Snapshot, id: &SessionId) -> u64 {
    let files = snapshot.files_among(Some(Traffic::TABLE), &[id.as_str()]).unwrap();
    files.iter().flat_map(|it| it.file.runs()).filter(|it| it.0 == Some(id)).map(|it| it.1).sum()
}

#[test]
fn an_outline_agrees_with_the_whole_through_later_changes() {
    let (_folder, store, mut sessions) = shelved_store();
    let (mut writer, mut random) = (store.writer().unwrap(), fastrand::Rng::with_seed(16));
    for _ in 0..scaled(30, 300) {
        let some = &sessions[random.usize(..sessions.len())];
        match random.u8(..8) {
            0 => sessions.push(record(&store, 2)),
            1 => drop(store.compact().unwrap()),
            2 => drop(keeper(&store).hold(some, random.bool(), "kept")),
            _ => drop(writer.commit_durably(some, &traffic(50), Milestone::None).unwrap()),
        }
        let (outline, whole) = (store.snapshot().unwrap(), Snapshot::take(&store).unwrap().0);
        let facts = |it: &crate::Session| (it.number, it.held, it.last_seq, it.salt);
        for (id, session) in &whole.state.sessions {
            assert_eq!(
                outline.session(id.as_str()).unwrap().as_ref().map(facts),
                Some(facts(session))
            );
            assert_eq!(rows_among(&outline, id), rows_among(&whole, id));
        }
        assert!(["", "0", "zz"].iter().all(|id| outline.session(id).unwrap().is_none()));
        assert!(
            outline.sessions().unwrap().values().map(facts).eq(whole
                .state
                .sessions
                .values()
                .map(facts))
        );
    }
    writer.close().unwrap();
    assert_eq!(faults(&store), "");
}

#[test]
fn a_damaged_page_comes_from_the_copy_or_is_an_error() {
    let (_folder, store, sessions) = shelved_store();
    let [original, copy] = NAMES.map(|name| store.root.join(name));
    let at = Catalogue::read(&store).unwrap().shelf(&store).start as usize + 12;
    let first = sessions.iter().min().unwrap();
    flip(&original, at);
    assert!(store.snapshot().unwrap().session(first.as_str()).unwrap().is_some());
    assert!(faults(&store).contains("catalogue is damaged"));
    flip(&copy, at);
    let snapshot = store.snapshot().unwrap();
    assert!(matches!(snapshot.session(first.as_str()), Err(Error::Damaged { .. })));
    assert!(matches!(snapshot.sessions(), Err(Error::Damaged { .. })));
}

#[test]
fn an_outline_that_would_hide_a_page_fails_verify() {
    let (_folder, store, _) = shelved_store();
    let bytes = fs::read(store.root.join(NAMES[0])).unwrap();
    let (payload, shelf) = crate::frame::read(&bytes[16..]).unwrap();
    let mut first: (u64, crate::state::State) = postcard::from_bytes(payload).unwrap();
    let file = first.1.files.values_mut().find(|it| it.shelved.len() > 1).unwrap();
    std::sync::Arc::make_mut(file).shelved.last_mut().unwrap().first = "zz".into();
    let mut forged = bytes[..16].to_vec();
    crate::frame::append(&mut forged, &postcard::to_stdvec(&first).unwrap());
    forged.extend(shelf);
    NAMES.iter().for_each(|name| fs::write(store.root.join(name), &forged).unwrap());
    assert!(!store.verify(&Trusted::default()).is_ok_and(|it| it.faults.is_empty()));
}

#[test]
fn a_snapshot_keeps_its_pages_when_the_catalogue_is_replaced() {
    let (_folder, store, sessions) = shelved_store();
    let before = store.snapshot().unwrap();
    record(&store, 2);
    store.compact().unwrap();
    assert_eq!(before.sessions().unwrap().len(), sessions.len());
    assert_eq!(recorded(&before, &sessions[0]).unwrap(), Vec::from_iter(0..2 * ROWS));
}
