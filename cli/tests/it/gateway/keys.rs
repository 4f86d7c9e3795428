//! What the gateway carries and refuses, and where keys go. The cases are in `carrying.py`.

use super::{World, key, program, tool};
use crate::lab::{self, fired, fixture, succeed};

const POLICY: &str = r#"
[egress]
resolver = "127.0.0.1:$RESOLVER"
allow = ["127.0.0.1:$NAMED", "localhost:$DIRECT"]

[gateway]
hosts = ["*.stand-in.test:$UNLISTED", "inside.company.test:$NAMED", "localhost:$CLOSED"]
proxy = "http://127.0.0.1:$COMPANY"

[secrets.FILE_KEY]
hosts = ["localhost:$MAIN"]
file = "file.key"

[secrets.COMMAND_KEY]
hosts = ["localhost:$MAIN"]
command = ["printenv", "VAULT"]
header = "x-custom"
"#;
const OPTIONS: &str = "--policy ../policy.toml --gateway localhost:$OTHER --pass-through localhost:$PASSED
    --secret API_KEY@localhost:$MAIN --secret API_KEY@localhost:$SECOND --secret API_KEY@localhost:$PLAIN
    --secret API_KEY@localhost:$SOCKET --secret API_KEY@localhost:$STRANGER
    --secret API_KEY@localhost:$DOWNGRADED --secret API_KEY@api.stand-in.test:$NAMED";
const SCRIPT: &str = "python3 carrying.py; ended=$?; touch waiting; until [ -e searched ]; do sleep 0.2; done; exit $ended";
const PLACEHOLDER: &str = "porthole_placeholder_";

fn servers_get_their_keys(world: &World) {
    for path in ["/curl/1", "/curl/2", "/curl/address", "/curl/alias", "/curl/plain"] {
        assert_eq!(world.header(path, "authorization"), format!("Bearer {}", key(1)));
    }
    assert_eq!(world.header("/repo.git/git-receive-pack", "basic"), format!("agent:{}", key(1)));
    for path in ["/named", "/echo", "/echo/split"] {
        assert_eq!(world.header(path, "x-api-key"), key(1));
    }
    assert_eq!(world.header("/file", "private-token"), key(2));
    assert_eq!(world.header("/command", "x-custom"), key(3));
    assert_eq!(world.header("/redirect", "x-custom"), key(3));

    for (seed, name) in [(1, "API_KEY"), (2, "FILE_KEY"), (3, "COMMAND_KEY")] {
        // A key may count as used for the server that was then not trusted.
        let uses = format!(
            "rulings where subject = 'key' and verdict = 'used' and name = '{name}' and url not like '%/never/%'"
        );
        assert_eq!(world.lab.count(&uses), world.requests_with(&key(seed)).len() as i64, "{name}");
    }
}

fn a_placeholder_elsewhere_stays_one(world: &World) {
    for (path, place) in [
        ("/stray/header", "x-note"),
        ("/stray/header", "authorization"),
        ("/stray/body", "body"),
        ("/stray/host", "x-api-key"),
        ("/redirected", "x-custom"),
        ("/passed", "x-api-key"),
    ] {
        assert!(world.header(path, place).starts_with(PLACEHOLDER), "{place} of {path}");
    }
    assert!(world.requests_with(&key(1)).iter().all(|it| it["path"] != "/stray/cleartext"));
    assert!(world.lab.count("findings where rule = 'placeholder_sent'") >= 3);
}

fn each_exchange_is_the_hosts_and_counts_once(world: &World) {
    world.assert_rows(
        "select path, witness, regexp_replace(exe, '.*/|[0-9.]+$', '', 'g') as program from io
        where part = 'request' and process_id is not null and (path like '/curl/%' or path = '/named') order by seq",
        &[
            "/curl/1 host curl",
            "/curl/2 host curl",
            "/curl/address host curl",
            "/curl/alias host curl",
            "/curl/plain host curl",
            "/named host python",
        ],
    );
    world.assert_rows(
        "select path, is_tls, status, response_body from http where path in ('/curl/2', '/curl/plain') order by seq",
        &["/curl/2 true 200 got /curl/2", "/curl/plain false 200 got /curl/plain"],
    );
    world.assert_rows(
        "select witness, direction, string_agg(text, '' order by seq) as said from io where part = 'message' and exchange is not null group by 1, 2 order by 2",
        &[&format!("host in over a socket {}", "*".repeat(32)), "host out over a socket"],
    );
    world.assert_rows(
        "select distinct host, status from http where exe like '%/uv' and path like '%/simple/%'",
        &[&world.fill("localhost:$OTHER 200")],
    );
    assert_eq!(world.lab.count("io where path = '/passed' and witness = 'host'"), 0);
}

fn refusals_are_rows(world: &World, said: &str) {
    world.assert_no_server_got("/never/");
    world.assert_rows(
        "select subject, verdict, count(*) as n from rulings where subject in ('request', 'tls') and coalesce(url, '') not like '%/cleartext' group by 1, 2 order by 1, 2",
        &["request denied 6", "request failed 2", "tls failed 1"],
    );
    assert!(fired(&world.lab).contains(&"request_denied".to_owned()));
    for advice in ["--pass-through localhost:$OTHER", "--gateway"] {
        assert!(said.contains(&world.fill(advice)), "no {advice}");
    }
    assert!(said.contains(&world.fill(":$DIRECT")));
}

#[test]
fn clients_reach_their_servers_with_keys_that_the_guest_never_holds() {
    let (world, keys, uv) = (World::new(&[]), [1, 2, 3].map(key), tool("PORTHOLE_TEST_UV"));
    let lab = &world.lab;
    world.set_policy(POLICY);
    std::fs::write(lab.path("file.key"), format!("{}\n", keys[1])).unwrap();
    let mut command = world.run(OPTIONS);
    command.env("VAULT", &keys[2]).env("UV", &uv).args(["--env=UV", "--mount"]).arg(&uv);
    let mut run = world.shell(&mut command, SCRIPT);
    lab::wait_until("it waits", || lab.workspace().join("waiting").exists() || run.has_ended());
    let mut search = lab::python();
    search.arg(program("memory.py")).arg(run.child.id().to_string()).arg(PLACEHOLDER).args(&keys);
    let in_memory = succeed(&mut search);
    lab.write("searched", "");
    let said = run.ends_with(0);

    assert_eq!(in_memory.trim(), PLACEHOLDER);
    for folder in ["workspace", "store"] {
        let mut search = lab::python();
        search.arg(fixture("programs/content/unmasked.py")).arg(lab.path(folder)).args(&keys);
        assert_eq!(succeed(&mut search), "");
    }
    servers_get_their_keys(&world);
    let tunnel = world.fill("inside.company.test:$NAMED");
    assert!(world.requests().iter().any(|it| it["path"] == tunnel.as_str()), "no CONNECT");
    a_placeholder_elsewhere_stays_one(&world);
    each_exchange_is_the_hosts_and_counts_once(&world);
    refusals_are_rows(&world, &said);

    let suggested = succeed(&mut lab.porthole(&["policy", "suggest", "last"]));
    let egress = suggested.split("[gateway]").next().unwrap();
    let wanted = ["$NAMED", "$DIRECT"].map(|it| world.fill(&format!("\"127.0.0.1:{it}\",")));
    assert!(wanted.iter().all(|it| egress.contains(it)), "{egress}");
    assert!(egress.matches(',').count() == 2 && egress.contains("lookup = []"), "{egress}");
}
