//! Querying and listing, over three sessions that were recorded at once.

use std::sync::LazyLock;

use porthole_query::Engine;
use serde_json::{Value, json};

use crate::lab::{Lab, fail, succeed};
use crate::streams::Terminal;

/// A name that would command a terminal, and a spreadsheet.
const HOSTILE: &str = "=1+1\x1b]0;owned\x07\u{9b}2J\u{202e}";

static LAB: LazyLock<Lab> = LazyLock::new(|| {
    let lab = Lab::shared("sql");
    let script =
        format!("for n in $(seq 50); do /bin/true $n; done; sh -c \"touch '{HOSTILE}'; :\"");
    let runs = [("a", "red"), ("b", "red"), ("c", "blue")].map(|(name, team)| {
        let options = ["--local", "--quiet", "--name", name, "--label", &format!("team={team}")];
        lab.shell(&options, &script).spawn().unwrap()
    });
    runs.into_iter().for_each(|mut run| assert!(run.wait().unwrap().success()));
    lab
});

const COMMON: &str = "session_id seq ts recorded_at witness process_id pid exe";
const CONNECTION: &str =
    "flow_id direction protocol local_ip local_port remote_ip remote_port domain errno verdict";
const TABLES: &[(&str, &str)] = &[
    ("lifecycle", "event"),
    (
        "execs",
        "argv cmdline cwd uid euid parent_id parent_exe parent_cmdline errno sha256 stdin_kind fileless truncated",
    ),
    ("files", "op path new_path requested_path path_source access inode errno"),
    ("connections", CONNECTION),
    ("traffic", "flow_id bytes_out bytes_in closed"),
    ("dns", "name type answers"),
    ("syscalls", "name args ret"),
    ("syscall_counts", "name count"),
    ("io", "stream direction flow_id text"),
    ("messages", "model role text input_tokens output_tokens"),
    ("packages", "ecosystem name version path action"),
    ("sightings", "detector kind fingerprint name hint action peer encoding"),
    ("vmm", "op detail"),
    ("gaps", "kind reason source lost until"),
    (
        "findings",
        "finding_id incident_id rule rule_version severity severity_rank title summary evidence",
    ),
];
const VIEWS: &[(&str, &str)] = &[
    (
        "sessions",
        "session_id name owner host labels profile command image policy_digest parent_session_id",
    ),
    ("sessions", "started_at ended_at exit_code complete witnesses kernel runtime"),
    (
        "processes",
        "session_id process_id parent_id pid exe started_at ended_at exit_code signal call_id",
    ),
    ("flows", CONNECTION),
    ("flows", "bytes_out bytes_in witnesses"),
    ("http", "session_id ts flow_id method host path status request_body response_body"),
    ("tool_calls", "session_id ts tool call_id arguments result source"),
    ("incidents", "incident_id severity status assignee"),
    ("events", COMMON),
    ("events", "table_name summary"),
    ("access_log", "ts actor action target reason"),
];

fn print(args: &[&str]) -> String {
    succeed(&mut LAB.porthole(args))
}

#[test]
fn every_promised_column_can_be_selected_and_is_explained() {
    let tables = TABLES.iter().map(|(name, own)| (name, format!("{COMMON} {own}")));
    for (name, columns) in tables.chain(VIEWS.iter().map(|(name, own)| (name, own.to_string()))) {
        LAB.sql(&format!("select {} from {name} limit 1", columns.replace(' ', ", ")));
        for column in LAB.sql(&format!("describe {name}")) {
            assert_ne!(column["description"], "", "{name}: {column}");
        }
    }
}

#[test]
fn sessions_recorded_at_once_are_each_whole() {
    let each = "select count(*) as n from execs where exe like '%/true' group by session_id";
    assert_eq!(LAB.sql(each), vec![json!({"n": 50}); 3]);
    let dense = "(select 1 from events group by session_id having max(seq) = count(distinct seq) and max(seq) = count(*))";
    assert_eq!(LAB.count(dense), 3);
}

#[test]
fn duckdb_reads_the_same_counts_from_the_files() {
    let script = "import duckdb, json, os
print(json.dumps({name: duckdb.sql(f\"select count(*) from 'tables/{name}/**/*.parquet'\").fetchone()[0] for name in os.listdir('tables')}))";

    let counts = succeed(crate::lab::python().args(["-c", script]).current_dir(LAB.path("store")));
    let counts: Value = serde_json::from_str(&counts).unwrap();
    assert!(counts["execs"].as_i64() > Some(150));
    for (name, _) in TABLES {
        assert_eq!(counts[name].as_i64().unwrap_or(0), LAB.count(name), "{name}");
    }
}

#[test]
fn a_mistake_names_its_place_and_the_nearest_name() {
    for (query, message) in [
        (
            "select exe,\n  cmdlin from execs",
            "line 2, column 3: there is no column `cmdlin`; the nearest is `cmdline`",
        ),
        (
            "select * from exces",
            "line 1, column 15: there is no table `exces`; the nearest is `execs`",
        ),
        ("select 1; selec 2", "line 1, column 11: "),
        ("select cidr_match('10.0.0.1', '10/40')", "`10/40` is not a network"),
    ] {
        fail(&mut LAB.porthole(&["sql", query]), 2, message);
    }
}

#[test]
fn a_query_reads_only_and_only_the_store() {
    std::fs::write(LAB.path("decoy.csv"), "a\n1\n").unwrap();
    for query in [
        "copy (select 1) to '../out.csv'",
        "create external table t stored as csv location '../decoy.csv'",
    ] {
        fail(&mut LAB.porthole(&["sql", query]), 2, "can only read");
    }
    fail(&mut LAB.porthole(&["sql", "select * from '../decoy.csv'"]), 2, "there is no table");
    assert!(!LAB.path("out.csv").exists());
}

#[test]
fn functions_match_networks_and_walk_ancestors() {
    let matches = "select [cidr_match('10.1.2.3', '10.0.0.0/8'), cidr_match('11.0.0.1', '10.0.0.0/8'),
        cidr_match('::ffff:10.0.0.1', '10.0.0.0/8'), cidr_match('fe80::1', 'fe80::/10'), cidr_match('x', '::/0')] as it";
    assert_eq!(LAB.row(matches)["it"], json!([true, false, true, true, null]));
    let touch = LAB.row(
        "select parent_id, ancestors(process_id) as ids, ancestor_exes(process_id) as exes
        from execs where exe like '%/touch' limit 1",
    );
    let shell = std::fs::canonicalize("/bin/sh").unwrap();
    assert_eq!((&touch["ids"][0], &touch["exes"]), (&touch["parent_id"], &json!([shell, shell])));
}

#[test]
fn what_a_workload_named_stays_text_in_every_format() {
    let query =
        "select requested_path from files where op = 'open' and requested_path like '=%' limit 1";
    assert_eq!(LAB.row(query)["requested_path"], HOSTILE);
    let mut outputs = vec![print(&["show", "a"]), print(&["sessions"])];
    outputs.extend(
        ["table", "json", "jsonl", "csv"].map(|format| print(&["sql", "--format", format, query])),
    );
    for output in &outputs {
        assert!(!output.contains(['\x1b', '\x07', '\u{9b}', '\u{202e}']), "{output:?}");
    }
    assert!(outputs[0].contains("owned") && outputs[5].contains("\n'=1+1"), "{outputs:?}");
}

#[test]
fn listings_filter_and_sessions_answer_to_any_of_their_names() {
    let listed = |filter: &[&str]| {
        print(&[&["sessions", "--format", "jsonl"], filter].concat()).lines().count()
    };
    assert_eq!(listed(&["--label", "team=red", "--since", "1d"]), 2);
    assert_eq!(listed(&["--label", "team=red' or '1'='1"]), 0);
    assert_eq!(
        [listed(&["--until", "2001-01-01"]), listed(&["--severity", "low"]), listed(&[])],
        [0, 0, 3]
    );
    let newest = LAB.row("select session_id, name from lifecycle where event = 'session_start' order by position desc limit 1");
    let [id, name] = ["session_id", "name"].map(|key| newest[key].as_str().unwrap());
    for wanted in [id, &id[..8], name, "last"] {
        assert!(print(&["show", wanted]).starts_with(&format!("Session {id}")));
    }
    fail(&mut LAB.porthole(&["show", "nobody"]), 2, "no session has");
}

#[test]
fn the_shell_survives_a_mistake_and_remembers_its_history() {
    let mut shell = Terminal::start(LAB.porthole(&["sql"]));
    for (keys, answer) in [
        ("select nme from sessions;\r", "the nearest is `name`"),
        ("select 6 * 7 * 1001;\r", "42042"),
    ] {
        shell.expect("porthole> ");
        shell.press(keys);
        shell.expect(answer);
    }
    shell.expect("porthole> ");
    shell.press("\x04");
    assert!(shell.child.wait().unwrap().success());

    let mut shell = Terminal::start(LAB.porthole(&["sql"]));
    shell.expect("porthole> ");
    shell.press("\x1b[A\r");
    shell.expect("42042");
    shell.expect("porthole> ");
    shell.press("\x04");
    assert!(shell.child.wait().unwrap().success());
}

#[test]
fn an_aggregate_with_a_filter_hides_no_rows_from_another() {
    let lab = Lab::new();
    lab.record(&["--local"], "/bin/true");
    let query = "select max(seq) filter (where table_name = 'lifecycle') > max(seq) filter (where table_name = 'files') as later from events";
    assert_eq!(lab.row(query)["later"], true);
    assert!(
        !succeed(&mut lab.porthole(&["sql", &format!("explain {query}")]))
            .contains("DynamicFilter")
    );
}

#[test]
fn a_users_grouping_has_the_rows_and_types_of_any_other() {
    let store =
        porthole_store::Store::at(LAB.path("store"), LAB.path("config/porthole/keys"), |_| {});
    let [plain, users] =
        [Engine::open(&store), Engine::open_for(&store, &[""])].map(Result::unwrap);
    let queries = [
        "select exe, min(cmdline), array_agg(cwd order by cwd), named_struct('a', max(cwd)) from execs group by 1 order by 1",
        "select op, count(distinct path), string_agg(distinct access, '' order by access) from files group by 1 order by 1",
        "select labels['team'], count(*), max(name) from sessions group by 1 order by 1",
        "select exe from execs group by 1 union all select 'x' union all select max(path) from files order by 1",
        "select credential_kind(path), max(ancestors(process_id)[1]) from files group by 1 order by 1",
        "select count(*), max(summary) from events where exe like '%true' and regexp_like(summary, '^/bin')",
    ];
    let whole = porthole_query::names()
        .map(|it| format!("select count(*) over (), * from {it} order by 2, 3, 4 limit 0"));
    let views = ["sessions order by name", "processes order by process_id"]
        .map(|it| format!("select * from {it}"));
    for sql in queries.map(String::from).into_iter().chain(whole).chain(views) {
        let answer = |engine: &Engine| {
            let answer = engine.query(&sql).unwrap();
            let types = Vec::from_iter(
                answer.schema.fields().iter().map(|it| (it.name().clone(), it.data_type().clone())),
            );
            (types, engine.rows::<Value>(&sql).unwrap())
        };
        assert_eq!(answer(&users), answer(&plain), "{sql}");
    }
}

#[test]
fn one_session_of_hundreds_is_found_whole() {
    let lab = Lab::new();
    succeed(lab.porthole(&["import", "--from=falco"]).arg(crate::lab::fixture("logs/falco.jsonl")));
    let each =
        crate::copies::of_last_session(&lab.path("store"), &lab.path("config"), 600).unwrap();
    let all = lab.count("events");
    succeed(&mut lab.porthole(&["compact"]));
    let ids = crate::lab::lines(&lab, "select session_id from sessions order by 1");
    let counted = |condition: &str| {
        lab.count(&format!("events where table_name != 'findings' and {condition}"))
    };
    // At each end of a page of the catalogue.
    for id in [0, 255, 256, 511, 512, ids.len() - 1].map(|it| &ids[it]) {
        let own = counted(&format!("session_id = '{id}'"));
        assert_eq!(own, counted(&format!("session_id like '{id}%'")));
        assert!(own > 0 && succeed(&mut lab.porthole(&["show", &id[..10]])).contains(id));
    }
    assert!(lab.count("events") == all && all > 600 * each);
    succeed(&mut lab.porthole(&["erase", &ids[256], "--reason", "asked"]));
    assert_eq!(counted(&format!("session_id in ('{}', 'none')", ids[256])), 0);
    succeed(&mut lab.porthole(&["verify"]));
}
