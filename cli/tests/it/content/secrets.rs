//! `inspect`, escrow, and values that prove secret late.

use std::path::PathBuf;

use serde_json::json;

use super::{decoy, fired, github_decoy, lines, unmasked};
use crate::lab::{Lab, fail, scaled, succeed};

#[test]
fn inspect_gives_each_hit_with_its_bytes() {
    let (lab, token, own) = (Lab::new(), github_decoy(1), decoy(2));
    lab.write("vault/any name", format!("\u{feff}{own}\r\n"));
    lab.write("a.txt", format!("é {token} {}", data_encoding::HEXLOWER.encode(own.as_bytes())));
    lab.write("long.txt", [&" ".repeat((8 << 20) - 9), &token[..]].concat());
    let hits = |more: &[&str]| {
        let rows = lab.list(&[&["inspect"], more].concat());
        Vec::from_iter(rows.iter().map(|row| {
            json!([
                row["file"],
                row["detector"],
                row["kind"],
                row["start"],
                row["end"],
                row["score"]
            ])
        }))
    };
    assert_eq!(hits(&["a.txt", "vault"]), [json!(["a.txt", "secret", "github_token", 3, 43, 1.0])]);
    assert_eq!(
        hits(&["--protect", "vault", "a.txt"])[1],
        json!(["a.txt", "secret", "secret", 44, 108, 0.7])
    );
    assert_eq!(
        hits(&["long.txt"]),
        [json!(["long.txt", "secret", "github_token", (8 << 20) - 9, (8 << 20) + 31, 1.0])]
    );
    fail(&mut lab.porthole(&["inspect", "missing.txt"]), 2, "missing.txt");
    fail(&mut lab.shell(&["--local", "--protect", "missing"], "true"), 2, "cannot protect missing");
}

#[test]
fn source_trees_give_under_one_false_secret_in_ten_megabytes() {
    let home = std::env::var_os("CARGO_HOME")
        .map_or_else(|| std::env::home_dir().unwrap().join(".cargo"), PathBuf::from);
    let registry =
        std::fs::read_dir(home.join("registry/src")).unwrap().next().unwrap().unwrap().path();
    let mut roots =
        Vec::from_iter(std::fs::read_dir(registry).unwrap().map(|it| it.unwrap().path()));
    roots.retain(|it| {
        scaled(0, 1) == 1 || it.file_name().unwrap().to_string_lossy().starts_with("datafusion")
    });
    let files = roots.iter().flat_map(walkdir::WalkDir::new).flatten();
    let bytes: u64 = files.map(|it| it.metadata().unwrap().len()).sum();
    let lab = Lab::new();
    let said = lab
        .porthole(&["inspect", "--detector=secret", "--format=jsonl"])
        .args(roots)
        .output()
        .unwrap()
        .stdout;
    // Those of a known format there are real test keys.
    let hits = Vec::from_iter(
        str::from_utf8(&said).unwrap().lines().filter(|it| !it.contains(r#""score":1"#)),
    );
    println!("{} hits in {} MB", hits.len(), bytes / 1_000_000);
    assert!(
        bytes > 10_000_000 && (hits.len() as u64) * 10_000_000 < bytes,
        "{bytes} bytes: {hits:#?}"
    );
}

#[test]
fn an_escrowed_value_is_revealed_only_by_its_key_and_that_is_logged() {
    let (lab, before, token) = (Lab::new(), decoy(3), github_decoy(4));
    lab.record(&["--local", &format!("--env=A_TOKEN={before}")], "true");
    succeed(&mut lab.porthole(&["escrow", "create", "../escrow.key"]));
    fail(&mut lab.porthole(&["escrow", "create", "../second.key"]), 2, "is set already");
    lab.record(&["--local"], &format!("true {token}"));
    assert_eq!(unmasked(&lab, std::slice::from_ref(&token)), "");

    let mask = |condition| {
        lines(
            &lab,
            &format!("select distinct left(fingerprint, 8) from sightings where {condition}"),
        )
        .concat()
    };
    let reveal = |fingerprint: &str, key| {
        lab.porthole(&["escrow", "reveal", fingerprint, "--key", key, "--reason", "case 7"])
    };
    fail(&mut lab.porthole(&["hold", "add", "last", "--reason", &token]), 2, "it holds a secret");
    lab.write("other.key", "ab".repeat(32));
    fail(&mut reveal(&mask("kind = 'github_token'"), "other.key"), 1, "another escrow key");
    fail(&mut reveal(&mask("name = 'A_TOKEN'"), "../escrow.key"), 1, "no escrow key was set");
    assert_eq!(succeed(&mut reveal(&mask("kind = 'github_token'"), "../escrow.key")).trim(), token);
    assert_eq!(
        lines(&lab, "select left(detail, 8), reason from access_log where action = 'reveal'"),
        [format!("{} case 7", mask("kind = 'github_token'"))]
    );
    succeed(&mut lab.porthole(&["verify"]));
}

#[test]
fn a_fingerprint_is_the_same_wherever_its_key_is() {
    let (labs, token) = ([(); 3].map(|()| Lab::new()), github_decoy(5));
    let key = |lab: &Lab| lab.path("config/porthole/keys/fingerprint.key");
    let fingerprint = |lab: &Lab| {
        let record = json!({ "process_exec": { "process": { "exec_id": "a", "pid": 7, "binary": "/bin/x", "arguments": token } }, "time": "2026-01-01T00:00:00Z" });
        lab.write("log.json", record.to_string());
        succeed(&mut lab.porthole(&["import", "--from", "tetragon", "log.json"]));
        assert_eq!(
            lab.count(
                "execs where cmdline like '%[masked github_token %' and argv[2] like '[masked %'"
            ),
            1
        );
        lab.row("select fingerprint from sightings")
    };
    let first = fingerprint(&labs[0]);
    std::fs::create_dir_all(key(&labs[1]).parent().unwrap()).unwrap();
    std::fs::copy(key(&labs[0]), key(&labs[1])).unwrap();
    assert!(fingerprint(&labs[1]) == first && fingerprint(&labs[2]) != first);
}

#[test]
fn a_key_goes_to_the_service_that_its_dotenv_file_or_its_environment_names() {
    let (key, url) = (format!("SHOP_KEY={}", decoy(7)), "SHOP_BASE_URL=http://localhost/v1");
    let file = format!("export {key}\n{}'\n", url.replace('=', "='"));
    for (file, options) in
        [(&*file, &["--local"][..]), ("", &["--local", "--env", &key, "--env", url])]
    {
        let lab = super::lab_with_programs();
        lab.write(".env", file);
        let send = |host| format!("curl -s -H \"Authorization: Bearer $SHOP_KEY\" {host}:$plain");
        lab.record(
            options,
            &format!("{}; . ./.env; {}; {}", super::SERVERS, send("localhost"), send("127.0.0.1")),
        );
        assert_eq!(
            lines(&lab, "select expected from sightings where action = 'sent' order by seq"),
            ["true", "false"]
        );
    }
}

#[test]
fn a_value_that_proves_secret_late_is_a_finding() {
    let (lab, value) = (Lab::new(), decoy(6));
    lab.write("value", &value);
    let script = format!(
        "value=$(cat value); until {} sql --format csv \"select 1 from io where path like '%/value'\" | grep -qx 1; do :; done
        LATE_TOKEN=$value env true; echo $value",
        crate::lab::PORTHOLE
    );
    lab.record(&["--local"], &script);
    assert_eq!(fired(&lab), ["secret_in_record", "secret_leaked"]);
    assert_eq!(
        lines(&lab, "select stream, text from io join sightings on io.seq = unmasked_seq"),
        [format!("file {value}")]
    );
    assert_eq!(lab.count("io where stream = 'stdout' and text like '[masked secret %'"), 1);
}
