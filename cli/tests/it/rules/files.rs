//! Rules and lists as people write and save them.

use super::{column, write_rule};
use crate::lab::{self, Lab, succeed};

const SIGMA: &str = "title: A marker\nid: 0b7a3c52-marker\nlevel: high\ntags: [attack.execution, attack.t1059.004]
logsource: {product: linux, category: process_creation}\ndetection:\n  s:\n    CommandLine|contains: '100%_Marker'\n  condition: s\n";

fn utf16(text: &str) -> Vec<u8> {
    [0xfeff].into_iter().chain(text.encode_utf16()).flat_map(u16::to_le_bytes).collect()
}

#[test]
fn check_names_each_rule_that_cannot_run_by_file_and_line() {
    let lab = Lab::new();
    let chain = format!("select seq from execs where {}true", "pid = 1 or ".repeat(20_000));
    let doubled = (1..40)
        .map(|n| format!(", t{n} as (select * from t{0} union all select * from t{0})", n - 1));
    let doubled = format!(
        "with t0 as (select seq from execs){} select * from t39",
        String::from_iter(doubled)
    );
    let grown = format!(
        "select seq, {}exe{} as key from execs",
        "replace(".repeat(4),
        ", 'a', 'aaaaaaaa')".repeat(4)
    );
    let queries = [
        ("grown", &*grown, "4: rule grown: it can make a value more than 1000 times as long"),
        ("late", "select seq from execs\n-- mode: shadow", "5: `mode` belongs above the query"),
        ("chain", &*chain, "4: rule chain: it has a chain of more than 1000 operators"),
        (
            "doubled",
            &*doubled,
            "4: rule doubled: its `with` queries, written out, are more than 500",
        ),
        ("syntax", "select seq\nfrom execs wher e = 1", "5: rule syntax: Expected"),
        ("table", "select seq from exec", "4: rule table: there is no table `exec`"),
        (
            "no_evidence",
            "select exe from execs",
            "4: rule no_evidence: a rule must give its evidence",
        ),
        (
            "writes",
            "copy (select seq from execs) to 'stolen.csv'",
            "4: rule writes: a query can only read",
        ),
        ("reads", "select 1 as seq from '/etc/passwd'", "4: rule reads: there is no table"),
        (
            "external",
            "create external table t stored as csv location '/etc/passwd'",
            "4: rule external: a query can only read",
        ),
        ("two", "select seq from execs; select 1", "4: rule two: "),
        (
            "clock",
            "select seq from execs where ts > now()",
            "4: rule clock: a rule cannot call now()",
        ),
        (
            "large",
            "select seq, repeat(exe, 2000000000) as key from execs",
            "4: rule large: a rule cannot call repeat()",
        ),
        ("itself", "select seq from findings", "4: rule itself: a rule cannot read `findings`"),
        (
            "pattern",
            "select seq from execs\nwhere regexp_like(exe, '(a')",
            "5: rule pattern: the regular expression `(a` is wrong: unclosed group",
        ),
        (
            "no_list",
            "select seq from execs join lists.nope on exe = x",
            "4: rule no_list: there is no list `nope`",
        ),
    ];
    queries.iter().for_each(|(id, sql, _)| write_rule(&lab, id, "", sql));
    let files = [
        (
            "header.sql",
            "-- title: t\n-- severity: low\n-- windw: 5s\nselect seq from execs".to_owned(),
            "3: a header has no `windw`",
        ),
        (
            "severity.sql",
            "-- title: t\n-- severity: grave\nselect seq from execs".to_owned(),
            "2: severity `grave`: expected one of",
        ),
        ("empty.sql", String::new(), "1: the header needs a line `-- title"),
        ("binary.sql", "\0\0".to_owned(), "1: it is not UTF-8 text"),
        ("ragged.csv", "ip\n1\n2,3\n".to_owned(), "3: this row has more cells"),
        ("quote.csv", "ip,note\n1,\"a\n2,b\n".to_owned(), "2: a quote opens here"),
        (
            "level.yml",
            SIGMA.replace("high", "severe"),
            "3: rule 0b7a3c52-marker: its level is none of",
        ),
        (
            "number.yml",
            SIGMA.replace("'100%_Marker'", "1.10"),
            "6: rule 0b7a3c52-marker: YAML reads one of its values as the number 1.1",
        ),
        (
            "count.yml",
            SIGMA.replace("condition: s", "condition: s | count() > 2"),
            "9: rule 0b7a3c52-marker: its condition counts with `|`",
        ),
        (
            "deep.yml",
            SIGMA.replace("condition: ", &format!("condition: {}", "not ".repeat(10_000))),
            "9: rule 0b7a3c52-marker: its condition has more than 250",
        ),
        ("yaml.yml", "title: t\ndetection: [a\nb: c".to_owned(), "3: YAML parse error"),
        (
            "field.yml",
            SIGMA.replace("CommandLine", "OriginalFileName"),
            "8: rule 0b7a3c52-marker: Porthole's process_creation has no field OriginalFileName",
        ),
        (
            "windows.yml",
            SIGMA.replace("linux", "windows"),
            "5: rule 0b7a3c52-marker: it is for windows",
        ),
        (
            "condition.yml",
            SIGMA.replace("condition: s", "condition: s and t"),
            "9: rule 0b7a3c52-marker: its condition names `t`",
        ),
        (
            "user.yml",
            SIGMA.replace("CommandLine|contains: '100%_Marker'", "User: www-data"),
            "8: rule 0b7a3c52-marker: it names the user `www-data`",
        ),
    ];
    files.iter().for_each(|(name, text, _)| lab.write(&format!("rules/{name}"), text));
    write_rule(&lab, "fine", "", "select seq from execs;");

    let output = lab.porthole(&["rules", "check", "--rules", "rules"]).output().unwrap();
    lab::assert_failed(
        &output,
        1,
        &format!("and 1 more; that cannot: {}", queries.len() + files.len()),
    );
    let said = String::from_utf8(output.stdout).unwrap();
    let of_queries = queries.iter().map(|(id, _, words)| format!("rules/{id}.sql:{words}"));
    for words in
        of_queries.chain(files.iter().map(|(name, _, words)| format!("rules/{name}:{words}")))
    {
        assert!(said.contains(&words), "{words}\n{said}");
    }
    assert!(!lab.workspace().join("stolen.csv").exists());
    lab::fail(
        &mut lab.porthole(&["run", "--local", "--rules", "nowhere", "--", "true"]),
        2,
        "cannot take rules from nowhere",
    );
}

#[test]
fn an_example_that_is_wrong_fails_with_its_line() {
    let lab = Lab::new();
    let examples = r#"-- match: it is missed
--   execs {"cmdline": "other"}
-- no match: it is caught
--   execs {"cmdline": "id"}
-- match: a mistyped column
--   execs {"cmdlin": "id"}"#;
    write_rule(&lab, "id", "", &format!("select seq from execs where argv[1] = 'id'\n{examples}"));
    let output = lab.porthole(&["rules", "test", "--rules", "rules"]).output().unwrap();
    lab::assert_failed(&output, 1, "that fail: 3");
    let said = String::from_utf8(output.stdout).unwrap();
    for words in [
        "id.sql:5: rule id: `it is missed` must match",
        "id.sql:7: rule id: `it is caught` must not match",
        "id.sql:10: rule id: `execs` has no column `cmdlin`",
    ] {
        assert!(said.contains(words), "{said}");
    }
}

#[test]
fn rules_and_lists_saved_by_windows_and_spreadsheets_read_like_clean_ones() {
    let lab = Lab::new();
    lab.record(&["--local"], "/bin/echo 100%_marker; /bin/echo 100x-marker; /bin/true");
    let sql = "-- title: Listed\n-- severity: low\n\nselect seq, note as summary from execs join lists.bad_words on argv[2] = word\n";
    let clean = [sql, SIGMA, "word,note\n100x-marker,\"café, listed\"\n"];
    let spreadsheet =
        "sep=;\r\n# from a feed\r\n Word ;Note;\r\n;;\r\n 100x-marker ;café, listed;\r\n;;\r\n";
    let crlf = clean.map(|text| text.replace('\n', "\r\n"));
    let ways: [[Vec<u8>; 3]; 3] = [
        clean.map(Into::into),
        [
            format!("\u{feff}{}", crlf[0]).into(),
            format!("\u{feff}{}", crlf[1]).into(),
            spreadsheet.into(),
        ],
        [utf16(&crlf[0]), utf16(&crlf[1]), utf16("word\tnote\r\n100x-marker\tcafé, listed")],
    ];
    let found = ways.map(|files| {
        for (name, bytes) in
            ["listed.SQL", "sigma/marker.yaml", "Bad Words.csv"].into_iter().zip(files)
        {
            lab.write(&format!("rules/{name}"), bytes);
        }
        lab.list(&["rules", "scan", "--rules", "rules"])
    });
    assert_eq!(column(&found[0], "rule"), ["0b7a3c52-marker", "0b7a3c52-marker", "listed"]);
    assert_eq!(
        (&found[0][1]["attack"][0], &found[0][2]["summary"]),
        (&"T1059.004".into(), &"café, listed".into())
    );
    assert!(found.iter().all(|it| *it == found[0]), "{found:#?}");
    assert!(
        succeed(&mut lab.porthole(&["rules", "show", "0b7a3c52-marker", "--rules", "rules"]))
            .contains("from execs where")
    );
}

#[test]
fn loosely_written_rules_and_lists_mean_what_they_say() {
    let lab = Lab::new();
    lab.record(&["--local"], "/bin/echo 100%_marker; /bin/echo 7; /bin/echo 8");
    let echoes = "from execs where exe like '%/echo'";
    write_rule(&lab, "null_key", "", &format!("select seq, script as \"Key\" {echoes}"));
    write_rule(&lab, "one_key", "", &format!("select seq, exe as \"Key\" {echoes}"));
    write_rule(
        &lab,
        "of_nothing",
        "",
        &format!("select array_agg(seq) filter (where pid = 0) as evidence {echoes}"),
    );
    for (name, list) in
        [("feed", "# A feed\n# word,note\n7, \"seven\"\n"), ("plain", "word\n8  # case 114\n")]
    {
        lab.write(&format!("rules/{name}.csv"), list);
        let note = if name == "feed" { "and note = 'seven'" } else { "" };
        write_rule(
            &lab,
            name,
            "",
            &format!("select seq from execs join lists.{name} on argv[2] = word {note}"),
        );
    }
    lab.write("rules/marker.yml", SIGMA.replace("high", "Critical\nstatus: draft"));
    let found = lab.list(&["rules", "scan", "--rules", "rules"]);
    let count = |rule: &str| found.iter().filter(|it| it["rule"] == rule).count();
    assert_eq!(["null_key", "one_key", "of_nothing", "feed", "plain"].map(count), [3, 1, 0, 1, 1]);
    assert!(found.iter().any(|it| it["severity"] == "critical"));
    succeed(&mut lab.porthole(&["rules", "check", "--rules", "rules"]));
}
