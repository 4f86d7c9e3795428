use std::sync::Arc;
use std::time::Duration;

use porthole_schema::tables::{Exec, Finding, Io, Lifecycle, Traffic};
use porthole_schema::{Evidence, Origin, Rows, SessionId, now_ns};
use porthole_store::{Keeper, Milestone, Retention, Store, View, Writer};
use prost::Message;

use crate::api::subscribe_request::Start;
use crate::api::{Event, Preset, SubscribeRequest};
use crate::{Error, Subscription, proto_files, timestamp};

fn new_store() -> (tempfile::TempDir, Store) {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::at(folder.path().join("store"), folder.path().join("keys"), |_| {});
    (folder, store)
}

fn commit(
    writer: &mut Writer,
    id: &str,
    milestone: Milestone,
    push: impl FnOnce(&mut Rows),
) -> Vec<String> {
    let (mut rows, session) = (Rows::default(), id.into());
    push(&mut rows);
    let count = rows.count();
    let first = writer.commit_durably(&session, &rows.finish(), milestone).unwrap().first_seq;
    (first..first + count).map(|seq| format!("{id}:{seq}")).collect()
}

fn start(writer: &mut Writer, id: &str) -> Vec<String> {
    let labels = &[("team".to_owned(), id.to_owned())];
    let row = Lifecycle { event: "session_start", owner: Some(id), labels, ..Lifecycle::default() };
    commit(writer, id, Milestone::Start, |rows| rows.push(Origin::host_now(), row))
}

/// Up to so many pages, and the cursor after them.
fn read(
    store: &Store,
    request: &SubscribeRequest,
    view: &View,
    pages: usize,
) -> Result<(Vec<Event>, String), Error> {
    let mut subscription = Subscription::open(Arc::new(store.tail()?), request, view.clone())?;
    let mut events = Vec::new();
    for _ in 0..pages {
        let Some(page) = subscription.next_page()? else { break };
        events.extend(page.events.into_iter().map(|it| Event::decode(it).unwrap()));
    }
    Ok((events, subscription.empty_page().cursor))
}

fn ids(store: &Store, request: SubscribeRequest) -> Result<Vec<String>, Error> {
    Ok(read(store, &request, &View::default(), usize::MAX)?
        .0
        .into_iter()
        .map(|it| it.event_id)
        .collect())
}

fn from(cursor: &str) -> SubscribeRequest {
    SubscribeRequest { cursor: cursor.into(), ..Default::default() }
}

#[test]
fn the_committed_definition_is_that_of_the_tables_and_documents_every_field() {
    let files = proto_files();
    assert!(
        files[0].1 == include_str!("../proto/porthole/v1/events.proto"),
        "run `cargo xtask reference`"
    );
    for (path, text) in files {
        for [before, line] in Vec::from_iter(text.lines()).array_windows() {
            let is_field = line.starts_with("  ") && line.contains(" = ") && line.ends_with(';');
            assert!(!is_field || before.trim_start().starts_with("//"), "{path}: {line}");
        }
    }
}

#[test]
fn each_row_comes_once_and_in_order_through_any_flushes_and_compactions() {
    for seed in 0..3 {
        let ((_folder, store), mut random) = (new_store(), fastrand::Rng::with_seed(seed));
        let mut writers = [store.writer().unwrap(), store.writer().unwrap()];
        let sessions = ["c", "a", "b", "d"];
        let mut written =
            Vec::from_iter((0..4).flat_map(|it| start(&mut writers[it % 2], sessions[it])));
        let (mut got, mut cursor, mut middle) = (Vec::new(), String::new(), (0, 0));
        for round in 0..70 {
            if round == 35 {
                middle = (now_ns(), written.len());
            }
            let (which, count) = (random.usize(..4), random.usize(1..60));
            written.extend(commit(
                &mut writers[which % 2],
                sessions[which],
                Milestone::None,
                |rows| {
                    (0..count).for_each(|_| match random.bool() {
                        true => rows.push(Origin::host_now(), Traffic::default()),
                        false => rows.push(Origin::host_now(), Exec::default()),
                    })
                },
            ));
            match random.u8(..10) {
                0 | 1 => drop(store.checkpoint().unwrap()),
                2 => drop(store.compact().unwrap()),
                3..6 => {
                    let events;
                    (events, cursor) =
                        read(&store, &from(&cursor), &View::default(), random.usize(..6)).unwrap();
                    assert!(
                        events
                            .iter()
                            .all(|it| it.session.as_ref().unwrap().owner() == it.session_id)
                    );
                    got.extend(events.into_iter().map(|it| it.event_id));
                }
                _ => {}
            }
        }
        got.extend(ids(&store, from(&cursor)).unwrap());
        assert_eq!(got, written, "seed {seed}");
        let since = SubscribeRequest {
            start: Some(Start::Since(timestamp(middle.0))),
            ..Default::default()
        };
        assert_eq!(ids(&store, since).unwrap(), written[middle.1..], "seed {seed}");
    }
}

#[test]
fn a_cursor_that_cannot_be_honoured_gets_its_own_error() {
    let ((_folder, store), (_other_folder, other)) = (new_store(), new_store());
    let mut writer = store.writer().unwrap();
    start(&mut writer, "a");
    let early = read(&store, &from(""), &View::default(), 9).unwrap().1;
    commit(&mut writer, "a", Milestone::End, |rows| {
        rows.push(Origin::host_now(), Traffic::default())
    });
    writer.close().unwrap();
    let late = read(&store, &from(""), &View::default(), 9).unwrap().1;
    let keeper = Keeper { store: &store, actor: "tester".into() };
    let tables = [("traffic".to_owned(), Some(Duration::from_nanos(1)))].into();
    keeper.set_retention(&Retention { default: None, tables }, None).unwrap();
    keeper.expire().unwrap();

    assert!(matches!(ids(&store, from(&early)), Err(Error::Expired(table)) if table == "traffic"));
    assert_eq!(ids(&store, from(&late)).unwrap().len(), 2);
    assert_eq!(
        ids(&store, SubscribeRequest { skip_expired: true, ..from(&early) }).unwrap().len(),
        2
    );
    assert!(
        ids(&store, SubscribeRequest { preset: Preset::Security.into(), ..from(&early) })
            .unwrap()
            .is_empty()
    );
    let fresh = read(&store, &from(""), &View::default(), 0).unwrap().1;
    assert_eq!(ids(&store, from(&fresh)).unwrap().len(), 3);
    assert!(matches!(ids(&other, from(&late)), Err(Error::OtherStore)));
    for broken in [&late[1..], &late.replace('A', "B"), "é", &format!("{late}AAAA")] {
        assert!(matches!(ids(&store, from(broken)), Err(Error::Request(_))), "{broken}");
    }
}

#[test]
fn evidence_is_held_to_the_tokens_limits_and_a_huge_event_is_cut() {
    let (_folder, store) = new_store();
    let (mut writer, huge) = (store.writer().unwrap(), "private ".repeat(1 << 20));
    for id in ["a", "b"] {
        start(&mut writer, id);
        commit(&mut writer, id, Milestone::None, |rows| {
            rows.push(Origin::host_now(), Io { text: Some(&huge), ..Io::default() })
        });
    }
    let evidence =
        &["a", "b"].map(|id| Evidence { session_id: SessionId::from(id).to_string(), seq: 2 });
    let finding = Finding {
        evidence,
        title: "Title",
        summary: "private",
        quotes_content: true,
        ..Finding::default()
    };
    commit(&mut writer, "a", Milestone::None, |rows| rows.push(Origin::host_now(), finding));

    let all = read(&store, &from(""), &View::default(), 99).unwrap().0;
    assert_eq!(
        Vec::from_iter(all.iter().map(|it| (it.cut, it.evidence.len()))),
        [(false, 0), (true, 0), (false, 0), (true, 0), (true, 2)]
    );
    assert!(all.iter().all(|it| it.encoded_len() < 1 << 20));
    let uncut = read(&store, &SubscribeRequest { uncut: true, ..from("") }, &View::default(), 99)
        .unwrap()
        .0;
    assert!(uncut[1].encoded_len() > huge.len());

    let view = View { labels: [("team".into(), "a".into())].into(), metadata_only: true };
    let seen = read(&store, &from(""), &view, 99).unwrap().0;
    assert_eq!(
        Vec::from_iter(seen.iter().chain(&seen[2].evidence).map(|it| &it.event_id)),
        ["a:1", "a:2", "a:3", "a:2"]
    );
    assert!(!format!("{seen:?}").contains("private"));
}
