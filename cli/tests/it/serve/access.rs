use std::process::{Command, Stdio};

use serde_json::{Map, Value};

use super::clients::script;
use super::{Served, guest, json_lines, token};
use crate::attach::await_rows;
use crate::lab::{Lab, assert_failed, fail, lines, stderr, succeed, wait_until};

const ROLES: [&str; 5] = ["ingest", "feed", "analyst", "auditor", "admin"];

#[test]
fn every_route_turns_away_no_token_a_dead_one_and_each_wrong_role() {
    let lab = Lab::new();
    let (revoked, expired) =
        (token(&lab, "--role admin --name gone"), token(&lab, "--role admin --expires 1ms"));
    let server = Served::start(&lab, &[]);
    succeed(&mut server.ask(&revoked, &["guests", "list"]));
    succeed(&mut lab.porthole(&["token", "revoke", "gone"]));
    let dead = [
        ("nobody", String::new()),
        ("forged", format!("{}{}", &revoked[..12], "0".repeat(48))),
        ("revoked", revoked),
        ("expired", expired),
    ];
    let living = ROLES.map(|role| (role, token(&lab, &format!("--role {role}"))));
    let tokens = Map::from_iter(
        dead.into_iter().chain(living).map(|(who, token)| (who.into(), token.into())),
    );
    succeed(&mut lab.porthole(&["feed", "--proto", "."]));
    let walked = succeed(script(&lab, "walk_routes.py").args([
        server.address(),
        &server.http,
        &Value::from(tokens.clone()).to_string(),
    ]));
    for (route, admitted) in walked.lines().map(|line| line.split_once(' ').unwrap()) {
        let wanted = match route.trim_start_matches("/porthole.v1.") {
            "Feed/Subscribe" | "Feed/Estimate" => "feed admin",
            "Guests/Add" | "Guests/Remove" => "ingest admin",
            "Guests/List" => "ingest analyst admin",
            "Control/Reload" => "admin",
            "Control/Run" => "analyst auditor admin",
            flight if flight.starts_with("/arrow.flight") => "analyst auditor admin",
            otlp if otlp.contains("trace") => "ingest admin",
            "/metrics" => "ingest feed analyst auditor admin",
            "/healthz" | "/readyz" | "/grpc.health.v1.Health/Check" => {
                "nobody forged revoked expired ingest feed analyst auditor admin"
            }
            unknown => panic!("nothing says who may call {unknown}"),
        };
        assert_eq!(admitted, wanted, "{route}");
    }
    assert_eq!(walked.lines().count(), 23);

    for secret in tokens.values().filter_map(Value::as_str).filter(|it| !it.is_empty()) {
        let found = Command::new("grep")
            .args(["-rqF", &secret[12..]])
            .args([lab.path("store"), lab.path("config")])
            .status();
        assert_eq!(found.unwrap().code(), Some(1));
    }
    let statuses = Vec::from_iter(
        lab.list(&["token", "list"]).into_iter().take(3).map(|it| it["status"].clone()),
    );
    assert_eq!(statuses, ["revoked", "expired", "active"]);
}

#[test]
fn each_command_takes_its_role() {
    let lab = Lab::new();
    let server = Served::start(&lab, &[]);
    let [analyst, auditor] =
        ["analyst", "auditor"].map(|role| token(&lab, &format!("--role {role}")));
    let limited = ["--label a=b", "--metadata-only"]
        .map(|limit| token(&lab, &format!("--role admin {limit}")));
    let is_refused = |token: &str, command: &str| {
        let said =
            stderr(&server.ask(token, &Vec::from_iter(command.split(' '))).output().unwrap());
        said.contains("may not run")
    };
    let of_admin = "erase x --reason r,retention set 1d,retention --apply,rules scan --commit,compact,key rotate,token create --role admin,token list,token revoke x";
    let of_analyst = "triage x --as benign --reason r,freeze x,thaw x,kill x,exception add x --expires 1d --reason r,exception revoke 1 --reason r,baseline learn --profile p";
    for (token, commands) in [
        (&analyst, format!("{of_admin},hold release x --reason r")),
        (&auditor, format!("{of_admin},{of_analyst}")),
        (&limited[0], "verify,checkpoint,retention,hold list,fleet list,exception list,baseline show --profile p,token create --role admin".into()),
        (&limited[1], "export -o -,diff a b,replay,checkout x y,token create --role admin".into()),
    ] {
        commands.split(',').for_each(|command| assert!(is_refused(token, command), "{command}"));
    }
    assert!(!is_refused(&analyst, "kill x") && !is_refused(&auditor, "hold release x --reason r"));
    fail(&mut server.ask(&analyst, &["run", "--", "true"]), 2, "takes no --server");
    fail(&mut server.ask("", &["sessions"]), 2, "PORTHOLE_TOKEN");
}

#[test]
fn commands_work_from_a_laptop_and_the_log_says_who_ran_them() {
    let lab = Lab::new();
    lab.record(&["--local", "--name=build"], "echo hello; echo x >> .bashrc");
    let (sensor, [ada, root]) = (
        guest(&lab, "guests/live.sock"),
        ["--role analyst --name ada", "--role admin --name boss"].map(|it| token(&lab, it)),
    );
    let server = Served::start(&lab, &["--watch", "guests"]);
    sensor.settle();
    lab.write(
        "mine/echoes.sql",
        "-- title: A shell\n-- severity: low\nselect seq, exe as key from execs",
    );
    for command in [
        "findings build --format=csv",
        "show build",
        "replay build",
        "diff build@start build -p",
        "rules scan build --rules mine",
    ] {
        let words = Vec::from_iter(command.split(' '));
        assert_eq!(
            succeed(&mut server.ask(&ada, &words)),
            succeed(&mut lab.porthole(&words)),
            "{command}"
        );
    }
    let finding = lines(&lab, "select finding_id from findings").remove(0);
    let key = succeed(&mut server.ask(&ada, &["key", "show"]));
    lab.write("then", succeed(&mut server.ask(&ada, &["checkpoint"])));
    for command in [
        &format!("triage {finding} --as benign --reason=fine"),
        "freeze live",
        "hold add build --reason=case",
        "checkout build restored",
        "export build -o build.tar.gz",
        &format!("verify --checkpoint then --public-key {}", key.trim()),
        "verify build.tar.gz",
    ] {
        succeed(&mut server.ask(&ada, &Vec::from_iter(command.split(' '))));
    }
    assert_eq!(std::fs::read_to_string(lab.workspace().join("restored/.bashrc")).unwrap(), "x\n");
    succeed(&mut server.ask(&ada, &["sql", &format!("select '{root}'")]));
    succeed(&mut server.ask(&root, &["retention", "set", "1y"]));
    fail(&mut server.ask(&root, &["erase", "build", "--reason=asked"]), 1, "is on hold");
    fail(&mut server.ask(&ada, &["show", "/etc/passwd"]), 2, "no session has");

    let deeds = "select distinct actor, action from access_log where actor != 'root' order by 1, 2";
    assert_eq!(
        lines(&lab, deeds).join(","),
        "ada command,ada export,ada freeze,ada hold,ada query,ada triage,boss command,boss retention"
    );
    assert!(
        lines(&lab, "select detail from access_log where action = 'query'")[0]
            .contains("porthole_token")
    );
    assert!(!lab.path("laptop").exists());
}

#[test]
fn a_callers_own_client_cannot_name_a_file_of_the_servers() {
    let lab = Lab::new();
    let (server, admin) = (Served::start(&lab, &[]), token(&lab, "--role admin"));
    let client = porthole_daemon::Client::new(&server.grpc, &admin, |_| {}).unwrap();
    let (target, secret) =
        (lab.path("written").display().to_string(), lab.path("secret").display().to_string());
    std::fs::write(&secret, "name\nclassified").unwrap();
    for (command, file) in [
        (format!("verify --expect {secret}"), "a"),
        (format!("verify {secret}"), "a"),
        (format!("verify --expect a/../../..{secret}"), "a/b"),
        (format!("export -o {target}"), "a"),
        (format!("sessions --store {target}"), "a"),
        (format!("--store {target} sessions"), "a"),
        ("sessions".into(), &target),
        ("sessions".into(), "../escaped"),
    ] {
        let arguments = command.split(' ').map(|it| it.to_owned().into()).collect();
        let request = porthole_feed::api::RunRequest {
            arguments,
            files: [(file.into(), "x".into())].into(),
            columns: 0,
        };
        let answer =
            format!("{:?}", Vec::from_iter(client.run(request).unwrap().map(Result::unwrap)));
        assert!(
            answer.contains("only files that come with it") && answer.contains("ExitCode(2)"),
            "{command}: {answer}"
        );
    }
    assert!(!lab.path("written").exists());
}

#[test]
fn a_token_sees_only_its_labels_or_only_metadata_in_sql_and_everywhere_else() {
    let lab = Lab::new();
    for team in ["red", "blue"] {
        lab.record(
            &["--local", &format!("--name={team}"), &format!("--label=team={team}")],
            &format!("/bin/echo {team}-words | tr a-z A-Z; echo x >> .bashrc"),
        );
    }
    lab.write("quoting/said.sql", "-- title: It spoke\n-- severity: low\nselect seq, 'k' as key, text as summary from io where stream = 'stdout'");
    lab.write("quoting/fails.sql", "-- title: It fails\n-- severity: low\nselect seq, 'k' as key from io where stream = 'stdout' and cast(text as int) > 0");
    succeed(&mut lab.porthole(&["rules", "scan", "--commit", "--rules", "quoting"]));
    // Both sessions are then in the same files.
    succeed(&mut lab.porthole(&["compact"]));
    let server = Served::start(&lab, &[]);
    let (red, plain) =
        (token(&lab, "--role admin --label team=red"), token(&lab, "--role admin --metadata-only"));
    let everything = |token: &str| {
        let queries = "select * from events; select * from io; select * from findings; select * from sessions; select * from access_log";
        let commands = [
            &["sql", "--format=jsonl", queries][..],
            &["feed"],
            &["feed", "--format=ocsf"],
            &["findings"],
            &["show", "last"],
            &["rules", "scan", "--rules=quoting"],
        ];
        String::from_iter(commands.map(|it| succeed(&mut server.ask(token, it))))
    };
    let (of_red, of_plain) = (everything(&red), everything(&plain));
    assert!(of_red.contains("RED-WORDS") && !of_red.to_lowercase().contains("blue"));
    assert!(
        of_plain.contains("blue-words")
            && of_plain.contains("It spoke")
            && !of_plain.contains("-WORDS")
    );

    let blue = lines(&lab, "select session_id from sessions where name = 'blue'").remove(0);
    let process = lines(
        &lab,
        &format!("select process_id from execs where session_id = '{blue}' and exe like '%/tr'"),
    )
    .remove(0);
    let probes = format!(
        "select cast(cmdline as int) from execs where cmdline like '%blue%'; select ancestor_cmdlines('{process}') as c;
        select count(*) from execs where session_id = '{blue}'"
    );
    assert_eq!(
        succeed(&mut server.ask(&red, &["sql", "--format=jsonl", &probes])),
        "{\"c\":[]}\n{\"count(*)\":0}\n"
    );
    for command in
        [&["show", &blue][..], &["erase", &blue, "--reason=r"], &["export", &blue, "-o", "-"]]
    {
        fail(&mut server.ask(&red, command), 2, "no session has");
    }
    let exported =
        json_lines(&succeed(&mut server.ask(&red, &["export", "--format=ocsf", "-o", "-"])));
    assert!(exported.len() > 10 && exported.iter().all(|it| it["device"]["uid"] != *blue));
}

#[test]
fn revoking_a_token_ends_the_calls_that_it_has_open() {
    let lab = Lab::new();
    let (server, secret) = (Served::start(&lab, &[]), token(&lab, "--role admin"));
    let calls =
        [&["feed", "--follow"][..], &["sql", "select sum(value % 7) from range(100000000000000)"]];
    let open = calls.map(|it| {
        server.ask(&secret, it).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap()
    });
    wait_until("it has subscribed", || server.metric(&secret, "feed_subscribers") == 1.0);
    await_rows(&lab, "access_log where action = 'query'");
    succeed(&mut lab.porthole(&["token", "revoke", &secret]));
    open.into_iter().for_each(|call| {
        assert_failed(&call.wait_with_output().unwrap(), 2, "the token is revoked")
    });
}
