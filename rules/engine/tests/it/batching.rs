//! What is found depends on the rows, and not on how they arrive.

use porthole_rules::{Judge, Judgement, Sources};
use serde_json::json;

use crate::{judge, pack, rows};

const HEADER: &str = "-- title: t\n-- severity: low\n";

fn rule(window: &str, sql: &str) -> String {
    format!(
        "{HEADER}{}{sql}",
        if window.is_empty() { String::new() } else { format!("-- window: {window}\n") }
    )
}

fn own(judgement: &Judgement) -> Vec<(&str, &str, &str, &str, Vec<i64>)> {
    let own = judgement.findings.iter().filter(|it| !it.rule().is_built_in());
    own.map(|it| (&*it.rule().id, &*it.id, &*it.incident_id, &*it.summary, it.evidence().collect()))
        .collect()
}

#[test]
fn any_cut_into_batches_gives_the_same_findings_and_incidents() {
    let files = [
        ("filter.sql", rule("", "select seq, path as key, exe as summary from files where path like '%/1%'")),
        ("listed.sql", rule("", "select seq, remote_port as key from connections join lists.ports on port = remote_port")),
        ("threshold.sql", rule("3s", "select process_id as key, count(*) as summary, array_agg(seq) as evidence
            from files where op = 'unlink' group by 1 having count(*) >= 4")),
        ("sequence.sql", rule("2s", "select concat(path, remote_port) as key, [f.seq, c.seq] as evidence
            from files f join connections c on c.process_id = f.process_id and c.seq > f.seq where f.op = 'open'")),
        // More rows can take a key away from these three.
        ("exactly.sql", rule("3s", "select path as key, array_agg(seq) as evidence from files group by 1 having count(*) = 2")),
        ("unanswered.sql", rule("2s", "select remote_port as key, seq from connections where process_id not in (select process_id from files)")),
        ("moving_key.sql", rule("2s", "select min(path) as key, array_agg(seq) as evidence from files group by process_id")),
        ("at_end.sql", rule("", "select process_id as key, count(*) as summary, array_agg(seq) as evidence from files group by 1")),
        ("ports.csv", "port\n3\n5\n".to_owned()),
    ];
    let pack = pack(&files.each_ref().map(|(name, text)| (*name, text.as_str())));
    for seed in 0..2 {
        let mut random = fastrand::Rng::with_seed(seed);
        let all = rows((0..70).map(|_| {
            let (after, process) = (format!("{}ms", random.u32(..500)), format!("p{}", random.u8(..3)));
            match random.u8(..4) {
                0 => format!("connections {}", json!({"after": after, "process_id": process, "remote_port": random.u8(..9)})),
                kind => {
                    let (op, path) = (if kind == 1 { "open" } else { "unlink" }, format!("/w/{}", random.u8(..12)));
                    format!("files {}", json!({"after": after, "process_id": process, "exe": process, "op": op, "path": path}))
                }
            }
        }));
        let one_by_one = judge(&pack, &Vec::from_iter(all.chunks(1).map(<[_]>::to_vec)));
        for (name, _) in &files[..8] {
            assert!(
                own(&one_by_one).iter().any(|it| name.starts_with(it.0)),
                "{name} found nothing with seed {seed}"
            );
        }
        for size in [7, all.len()] {
            let mut batches = Vec::from_iter(all.chunks(size).map(<[_]>::to_vec));
            batches.iter_mut().for_each(|batch| random.shuffle(batch));
            assert_eq!(
                own(&judge(&pack, &batches)),
                own(&one_by_one),
                "seed {seed}, batches of {size}"
            );
        }
    }
}

#[test]
fn a_threshold_is_met_by_the_row_that_fills_one_window() {
    let sql = "select 'all' as key, count(*) as summary, array_agg(seq) as evidence from files group by op having count(*) >= 3";
    let pack = pack(&[("three.sql", &rule("10s", sql))]);
    let pauses = ["1s", "6s", "6s", "6s", "4s", "1s"];
    let all = rows(pauses.map(|after| format!(r#"files {{"op": "utime", "after": "{after}"}}"#)));
    let found = judge(&pack, [&all]);
    assert_eq!(
        Vec::from_iter(own(&found).into_iter().map(|it| (it.3, it.4))),
        [("3", vec![3, 4, 5])]
    );
}

#[test]
fn weeks_of_hits_take_no_more_memory_than_one_window() {
    let sql = "select path as key, array_agg(seq) as evidence from files where op = 'utime' group by 1 having count(*) >= 3";
    let pack = pack(&[("thrice.sql", &rule("1h", sql))]);
    let day = r#"240 x files {"op": "utime", "path": "/w/{n}", "after": "6min"}"#.to_owned();
    let ending = r#"3 x files {"op": "utime", "path": "/w/last"}"#.to_owned();
    let (mut judge, mut most) = (Judge::new(pack, "example".into()), Vec::new());
    for batch in rows(vec![day; 42].into_iter().chain([ending])) {
        judge.observe(&vec![batch]);
        most.push(judge.bytes_held());
    }
    assert!(most[21..42].iter().max() <= most[..21].iter().max() && most[0] > 0, "{most:?}");
    assert_eq!(
        Vec::from_iter(own(&judge.take(|| None)).into_iter().map(|it| it.4)),
        [[10081, 10082, 10083]]
    );
}

#[test]
fn too_many_findings_or_hits_leave_a_gap() {
    let crowd = "select op as key, max(seq) as seq from files where op = 'utime' group by op having count(*) > 200000";
    let pack = pack(&[
        ("each.sql", &rule("", "select seq from files where op = 'utime'")),
        ("crowd.sql", &rule("1d", crowd)),
    ]);
    let mut all = rows([r#"1001 x files {"op": "utime"}"#.to_owned()]);
    let (table, batch) = all[0].clone();
    for copy in 1..100 {
        let mut columns = batch.columns().to_vec();
        columns[1] = std::sync::Arc::new(datafusion::arrow::array::Int64Array::from_iter_values(
            1001 * copy + 1..=1001 * (copy + 1),
        ));
        all.push((
            table,
            datafusion::arrow::array::RecordBatch::try_new(batch.schema(), columns).unwrap(),
        ));
    }
    let found = judge(&pack, &[all[..90].to_vec(), all[90..].to_vec()]);
    assert_eq!(own(&found).len(), 1000);
    let reasons = Vec::from_iter(found.failures.iter().map(|it| it.reason.as_str()));
    assert!(
        reasons.contains(&"the rule each has more than 1000 findings, and reports no more"),
        "{reasons:?}"
    );
    assert!(
        reasons.iter().any(|it| it.starts_with("the rule crowd had more than 100000 rows")),
        "{reasons:?}"
    );
}

#[test]
fn findings_join_an_incident_by_row_by_descent_or_by_habit_and_only_for_a_while() {
    let pack = pack(&[
        ("a.sql", &rule("", "select seq from execs where cmdline like '%a%'")),
        ("b.sql", &rule("", "select seq from execs where cmdline like '%b%'")),
    ]);
    let all = rows([
        r#"execs {"process_id": "p1", "exe": "/1", "cmdline": "ab"}"#,
        r#"execs {"process_id": "p2", "parent_id": "p1", "exe": "/2", "cmdline": "quiet"}"#,
        r#"execs {"process_id": "p3", "parent_id": "p2", "exe": "/3", "cmdline": "b"}"#,
        r#"execs {"process_id": "p4", "exe": "/4", "cmdline": "a"}"#,
        r#"execs {"process_id": "p5", "exe": "/4", "cmdline": "a"}"#,
        r#"execs {"process_id": "p6", "parent_id": "p1", "exe": "/6", "cmdline": "a", "after": "1h"}"#,
    ].map(str::to_owned));
    let found = judge(&pack, [&all]);
    let ids = Vec::from_iter(own(&found).into_iter().map(|it| it.2));
    assert_eq!(
        Vec::from_iter(ids.iter().map(|id| ids.iter().position(|it| it == id).unwrap())),
        [0, 0, 0, 3, 3, 5]
    );
}

#[test]
fn every_built_in_rule_is_described_and_takes_the_fast_way() {
    let pack = Sources::read(&[]).unwrap().plan();
    assert!(pack.problems.is_empty() && pack.rules().count() >= 40, "{:?}", pack.problems);
    for (rule, kind) in pack.rules() {
        let is_described =
            rule.why.is_some() && rule.response.is_some() && rule.false_alarms.is_some();
        assert!(is_described && !rule.attack.is_empty() && !rule.atlas.is_empty(), "{}", rule.id);
        assert!(
            [true, false].iter().all(|kind| rule.examples.iter().any(|it| it.must_match == *kind)),
            "{}",
            rule.id
        );
        assert!(matches!(kind, "filter" | "window"), "{} is of the kind `{kind}`", rule.id);
    }
}

#[test]
fn each_arm_of_a_union_is_found_while_the_others_have_no_rows() {
    let sql = "select 'joined' as key, 'joined' as summary, f.seq from files f join connections c on c.pid = f.pid
        union all select 'counted', 'counted', e.seq from execs e, (select count(*) as n from dns) where n >= 0
        union all select 'alone', 'alone', seq from traffic";
    let pack = pack(&[("arms.sql", &rule("9s", sql))]);
    for (tables, found) in [
        (&["files", "connections"][..], &["joined"][..]),
        (&["files"], &[]),
        (&["dns"], &[]),
        (&["execs"], &["counted"]),
        (&["connections", "traffic"], &["alone"]),
    ] {
        let judgement =
            judge(&pack, [&rows(tables.iter().map(|it| format!("{it} {{\"pid\": 7}}")))]);
        assert_eq!(Vec::from_iter(own(&judgement).iter().map(|it| it.3)), found, "{tables:?}");
    }
}
