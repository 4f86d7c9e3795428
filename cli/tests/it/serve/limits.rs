use super::{Served, token};
use crate::attach::{Owned, await_rows};
use crate::lab::{Lab, fail, succeed, wait_until};

const ENDLESS: &str = "select sum(value % 7) from range(100000000000000)";

#[test]
fn a_remote_query_only_reads_the_record_within_its_time_and_memory() {
    let lab = Lab::new();
    lab.write("serve.toml", "[queries]\nmemory = '64MiB'");
    lab.write("data.csv", "a\n1\n");
    let (server, admin) =
        (Served::start(&lab, &["--config", "serve.toml"]), token(&lab, "--role admin"));
    let (file, sql) = (lab.workspace().join("data.csv").display().to_string(), |query: &str| {
        server.ask(&admin, &["sql", query])
    });
    for query in [
        format!("copy (select 1) to '{file}'"),
        format!("create external table t stored as csv location '{file}'"),
        "set datafusion.execution.batch_size = 1".into(),
        format!("explain analyze copy (select 1) to '{file}'"),
    ] {
        fail(&mut sql(&query), 2, "can only read");
    }
    for place in [&file, &format!("{}/healthz", server.http)] {
        fail(&mut sql(&format!("select * from '{place}'")), 2, "there is no table");
    }
    assert_eq!(std::fs::read_to_string(&file).unwrap(), "a\n1\n");
    for query in [
        "select value from range(1000000000) order by value % 7",
        "select length(repeat('x', 1000000000 + value)) from range(2)",
    ] {
        fail(&mut sql(query), 1, "more than 64 MiB");
    }
    lab.write("long.sql", format!("select '{}'", "x".repeat(300 << 10)));
    fail(
        server
            .ask(&admin, &["sql"])
            .stdin(std::fs::File::open(lab.workspace().join("long.sql")).unwrap()),
        2,
        "256 KiB",
    );

    let abandoned = Owned(sql(ENDLESS).spawn().unwrap());
    await_rows(&lab, &format!("access_log where detail = '{ENDLESS}'"));
    assert_eq!(server.metric(&admin, "queries"), 1.0);
    drop(abandoned);
    let tasks = format!("/proc/{}/task", server.process.process.0.id());
    let has_child = |task: std::fs::DirEntry| {
        std::fs::read(task.path().join("children")).is_ok_and(|it| !it.is_empty())
    };
    wait_until("its worker has gone", || {
        !std::fs::read_dir(&tasks).unwrap().flatten().any(has_child)
    });

    lab.write("serve.toml", "[queries]\ntime = '500ms'");
    succeed(&mut server.ask(&admin, &["reload"]));
    fail(&mut sql(ENDLESS), 1, "stopped after 500ms");
    server.stop();
}
