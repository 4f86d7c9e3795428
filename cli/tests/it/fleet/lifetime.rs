//! Compaction, offloading, baselines and retention, across hosts.

use super::*;
use crate::copies;
use crate::lab::{fail, scaled};

#[test]
fn the_bucket_keeps_a_stores_older_part_for_as_long_as_retention_says() {
    let mut s3 = S3::start();
    let [a, b, front] = std::array::from_fn(|_| Host::of(&s3, "kept"));
    a.record(&["--name", "work", "--profile", "p"], "seq 100000 > long.txt; echo said-$((6 * 7))");
    // In all, more than a page of a listing.
    b.record(
        &["--name", "many"],
        &format!("for n in $(seq {}); do echo blob-$n > $n.txt; done", scaled(1010, 3000)),
    );
    for _ in 0..3 {
        copies::of_last_session(
            &a.lab.path("store"),
            &a.lab.path("config"),
            scaled(20, 400) as usize,
        )
        .unwrap();
        a.run(&["fleet", "sync"]);
    }
    let (rows, many) = (own_rows(&[&a, &b]), front.id_of("many"));
    let feed = |cursor: &str| front.run(&["feed", "--cursor", cursor]);
    let fed = feed("first");
    let counts = front.run(&["compact"]);
    let files = Vec::from_iter(counts.split(' ').filter_map(|it| it.parse::<u32>().ok()));
    assert!(files[0] > files[1], "{counts}");
    assert_eq!(
        (front.column(ROWS), feed("second"), feed("first")),
        (rows.clone(), fed, String::new())
    );
    let one = format!("{ROWS} and session_id = '{many}'");
    assert_eq!(
        front.column(&one),
        Vec::from_iter(rows.iter().filter(|it| it.starts_with(&many)).cloned())
    );
    assert_eq!(front.run(&["show", &many]), succeed(&mut b.lab.porthole(&["show", &many])));

    // A baseline of one host's sessions scores another's, and goes with a session that it learned from.
    assert_eq!(front.run(&["baseline", "learn", "--profile", "p"]), "1\n");
    let strayed = b.record(
        &["--profile", "p", "--name", "stray"],
        "tar cf /dev/zero /etc/os-release /etc/group 2> /dev/null; curl -s 127.0.0.1:9 || true",
    );
    assert_eq!(
        front.column("select rule from findings where rule = 'baseline_anomaly' limit 1").len(),
        1,
        "{strayed}"
    );
    assert!(
        said(&mut front.porthole(&["erase", "work", "--reason", "asked"]))
            .contains("baselines that had learned from it are removed")
    );
    assert!(b.record(&["--profile", "p"], "true").contains("`p` has no baseline"));

    // Nothing leaves a disk until the bucket has it, whole.
    let offload = || a.porthole(&["fleet", "offload", "--keep", "0s"]);
    a.run(&["fleet", "sync"]);
    let rows = own_rows(&[&a]);
    s3.kill();
    fail(&mut offload(), 1, "cannot reach");
    s3.resume();
    let objects = Vec::from_iter(s3.list("kept/tables/io").into_keys().map(|it| (s3.get(&it), it)));
    objects.iter().for_each(|it| s3.set(&it.1, Some(b"PAR1")));
    fail(&mut offload(), 1, "is damaged");
    objects.iter().for_each(|it| s3.set(&it.1, Some(&it.0)));
    assert!(disk_has(&a, "said-42"));
    succeed(&mut offload());
    assert!(!disk_has(&a, "said-42") && !disk_has(&a, "\n99999\n"));
    let mut alone = a.porthole(&["sql", ROWS]);
    assert_eq!(first_column(&listed(alone.env_remove("PORTHOLE_REMOTE"))), rows);
    fail(&mut a.lab.porthole(&["sessions"]), 2, "cannot use s3://records/kept");
    fail(
        &mut a.porthole(&["--remote", "s3://records/mistyped", "fleet", "sync", "--anew"]),
        2,
        "cannot join another",
    );
    a.run(&["checkout", "work", "--at", "end", "back"]);
    assert_eq!(
        std::fs::read(a.lab.workspace().join("back/long.txt")).unwrap(),
        std::fs::read(a.lab.workspace().join("long.txt")).unwrap()
    );
    a.run(&["verify"]);

    // Retention takes a table, and then whole sessions, from the bucket and from every disk. A hold keeps its session.
    front.run(&["hold", "add", "stray", "--reason", "case"]);
    front.run(&["retention", "set", "io=1s"]);
    assert!(
        !front.list(&["retention"]).is_empty()
            && front.column("select 1 from io where text like 'said%'").len() > 1
    );
    front.run(&["retention", "--apply"]);
    assert_eq!(front.column("select 1 from io where text like 'said%'"), [""; 0]);
    front.run(&["export", "--sample", "3", "--seed", "x", "-o", "some.tgz"]);
    assert!(
        front.run(&["verify", "some.tgz"]).contains("a sample of 3")
            && front.run(&["verify"]).contains("partly expired")
    );
    front.run(&["retention", "set", "1s"]);
    front.run(&["retention", "--apply"]);
    fail(&mut front.porthole(&["feed", "--cursor", "first"]), 2, "retention has removed events");
    [&a, &b].iter().for_each(|it| drop(it.run(&["fleet", "sync"])));
    assert_eq!(front.column("select name from sessions"), ["stray"]);
    assert_eq!(front.column(ROWS), own_rows(&[&b]));
    assert!(
        !bucket_has(&s3, "kept/blobs", "\n99999\n") && bucket_has(&s3, "kept/blobs", "blob-7\n")
    );
    [&a, &b, &front].iter().for_each(|it| drop(it.run(&["verify"])));
    front.run(&["hold", "release", "stray", "--reason", "closed"]);
    assert!(s3.list("kept/blobs").len() > 1000);
    front.run(&["erase", "stray", "--reason", "asked"]);
    assert_eq!(s3.list("kept/blobs").len(), 0);
}
