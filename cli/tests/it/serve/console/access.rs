//! Who gets in, what they see, and what another site cannot do.

use super::super::{Served, token};
use super::Answer;
use crate::lab::{Lab, lines, succeed};

fn between<'a>(text: &'a str, start: &str, end: char) -> &'a str {
    text.split_once(start)
        .unwrap_or_else(|| panic!("no {start} in {text}"))
        .1
        .split(end)
        .next()
        .unwrap()
}

fn location(answer: &Answer) -> &str {
    between(&answer.head, "location: ", '\r')
}

#[test]
fn a_cookie_stands_for_a_token_and_no_other_site_can_use_it() {
    let lab = Lab::new();
    lab.record(&["--local", "--name=build"], "true");
    lab.write(
        "serve.toml",
        "[console]\nurl = 'https://porthole.example.org'\nhosts = ['Other.test']\n",
    );
    let (server, ada) = (
        Served::start(&lab, &["--config", "serve.toml"]),
        token(&lab, "--role analyst --name ada"),
    );
    let sign_in = |secret: &str, next: &str, options: &[&str]| {
        server.fetch(
            "/sign-in",
            &[
                &["-d", &format!("token={secret}"), "--data-urlencode", &format!("next={next}")],
                options,
            ]
            .concat(),
        )
    };
    assert_eq!(location(&server.fetch("/", &[])), "/sign-in");
    assert_eq!(location(&server.fetch("/hunt?sql=1", &[])), "/sign-in?next=%2Fhunt%3Fsql%3D1");
    for (secret, status) in [
        ("pht_wrong".into(), 401),
        (token(&lab, "--role feed"), 403),
        (token(&lab, "--role ingest"), 403),
    ] {
        let refused = sign_in(&secret, "/", &[]);
        assert!(refused.status == status && !refused.head.contains("set-cookie"));
        assert_eq!(server.page(&secret, "/sessions").status, status);
    }
    for next in
        ["//evil.test", "/\\evil.test", "https://evil.test", "/\t/evil.test", "/x/%2e./hunt?sql=1"]
    {
        assert_eq!(location(&sign_in(&ada, next, &[])), "/");
    }
    for (host, status) in [
        ("evil.test", 403),
        ("localhost.evil.test", 403),
        ("192.0.2.1", 403),
        ("localhost:1", 200),
        ("other.test", 200),
    ] {
        assert_eq!(
            server
                .fetch("/rules", &["--oauth2-bearer", &ada, "-H", &format!("host: {host}")])
                .status,
            status,
            "{host}"
        );
    }
    assert_eq!(location(&sign_in(&ada, "/hunt?sql=1#", &[])), "/hunt?sql=1&unrun=1");
    assert_eq!(sign_in(&ada, "/", &["-H", "origin: http://evil.test"]).status, 403);
    let proxied = sign_in(
        &ada,
        "/",
        &["-H", "host: porthole.example.org", "-H", "origin: https://porthole.example.org"],
    )
    .head;
    assert!(proxied.contains("__Host-porthole=") && proxied.contains("; Secure"), "{proxied}");

    let signed = sign_in(&format!("+{ada}%0d%0a"), "/audit", &[]);
    let cookie = between(&signed.head, "set-cookie: ", ';');
    assert!(
        location(&signed) == "/audit"
            && signed.head.contains("HttpOnly; SameSite=Lax")
            && !signed.head.contains(&ada[12..])
    );
    let page = server.fetch("/audit", &["-b", &format!("other=\u{e9}; {cookie}")]);
    assert!(
        page.head.contains("content-security-policy: default-src 'none'; script-src 'self';")
            && page.head.contains("no-store")
    );
    assert_eq!(server.fetch("/metrics", &["-b", cookie]).status, 401);

    let csrf = format!("csrf={}", between(&page.body, "name=\"csrf\" value=\"", '"'));
    let hold = |options: &[&str]| {
        server
            .fetch(
                "/do/hold",
                &[&["-b", cookie, "-d", "session=build&reason=--x"], options].concat(),
            )
            .status
    };
    assert_eq!([hold(&[]), hold(&["-d", "csrf=0"]), hold(&["-G", "-d", &csrf])], [403, 403, 404]);
    for header in [
        "origin: null",
        "origin: http://127.0.0.1:1",
        "sec-fetch-site: same-site",
        "sec-fetch-site: cross-site",
    ] {
        assert_eq!(hold(&["-d", &csrf, "-H", header]), 403, "{header}");
    }
    let lured = server
        .fetch("/hunt?sql=select+41%2B1", &["-b", cookie, "-H", "sec-fetch-site: cross-site"]);
    assert!(lured.body.contains("has not been run"));
    assert_eq!(lab.count("access_log where action in ('hold', 'query')"), 0);
    assert_eq!(hold(&["-d", &csrf, "-H", &format!("origin: {}", server.http)]), 303);
    assert_eq!(
        lines(&lab, "select actor, reason from access_log where action = 'hold'"),
        ["ada --x"]
    );
    assert_eq!(
        server
            .fetch("/do/release", &["-b", cookie, "-d", &csrf, "-d", "session=build&reason=x"])
            .status,
        403
    );

    assert_eq!(server.fetch("/sign-out", &["-b", cookie, "-d", &csrf]).status, 303);
    assert_eq!(location(&server.fetch("/", &["-b", cookie])), "/sign-in");
    let again = sign_in(&ada, "/", &[]);
    succeed(&mut lab.porthole(&["token", "revoke", "ada"]));
    let ended = server.fetch("/", &["-b", between(&again.head, "set-cookie: ", ';')]);
    assert!(ended.status == 401 && ended.body.contains("revoked"));
}

#[test]
fn a_limited_token_sees_no_more_than_it_does_elsewhere() {
    let lab = Lab::new();
    lab.write("words", "crimson\n");
    lab.record(&["--local", "--name=ours", "--label=team=a"], "cp words copy; cat words");
    lab.record(&["--local", "--name=theirs", "--label=team=b"], "/bin/echo theirs >> .bashrc");
    let [ours, theirs] =
        <[String; 2]>::try_from(lines(&lab, "select session_id from sessions order by name"))
            .unwrap();
    let incident = lines(&lab, "select incident_id from incidents").remove(0);
    let [whole, labelled, blind] = ["", " --label team=a", " --metadata-only"]
        .map(|it| token(&lab, &format!("--role analyst{it}")));
    let server = Served::start(&lab, &[]);
    let shows =
        |token: &str, path: &str, words: &str| server.page(token, path).body.contains(words);

    let hunts = [
        "/search?q=echo",
        "/hunt?sql=select+name+from+sessions",
        "/hunt/csv?sql=select+name+from+sessions",
    ];
    for path in [
        "/",
        "/sessions",
        "/incidents",
        &format!("/incidents/{incident}"),
        &format!("/sessions/{theirs}/rows/1"),
    ]
    .iter()
    .chain(&hunts)
    {
        assert!(shows(&whole, path, "theirs") && !shows(&labelled, path, "theirs"), "{path}");
    }
    assert!(shows(&whole, "/", "Feed backlog") && !shows(&labelled, "/", "Feed backlog"));
    let statuses = ["/sessions/theirs", "/sessions/ours", "/baselines"]
        .map(|it| server.page(&labelled, it).status);
    assert_eq!(statuses, [404, 303, 403]);
    let decide = |token| {
        server
            .fetch(
                "/do/triage",
                &[
                    "--oauth2-bearer",
                    token,
                    "-d",
                    &format!("incident={incident}&as=benign&reason=r"),
                ],
            )
            .status
    };
    assert_eq!(
        [decide(&labelled), decide(&token(&lab, "--role auditor")), decide(&whole)],
        [400, 403, 200]
    );

    // The loader's search can fill the first page of rows.
    let output = format!("select cast(min(ts) as bigint) from io where session_id = '{ours}'");
    let rows = format!("?rows=all&after={}_0", lines(&lab, &output)[0]);
    let content =
        ["?tab=terminal", "?tab=files", &rows, "/frames"].map(|it| format!("/sessions/{ours}{it}"));
    for path in content.iter().map(String::as_str).chain(["/hunt?sql=select+text+from+io"]) {
        assert_eq!([&whole, &blind].map(|it| shows(it, path, "crimson")), [true, false], "{path}");
    }
    server.page(&whole, "/hunt?sql=select+'crimson'");
    assert!(shows(&whole, "/audit", "crimson") && !shows(&blind, "/audit", "crimson"));
    succeed(&mut lab.porthole(&["erase", "ours", "--reason", "asked"]));
    assert_eq!(server.page(&whole, &content[0]).status, 404);
}

#[test]
fn a_wrong_address_or_an_endless_query_gets_a_page_that_says_so() {
    let lab = Lab::new();
    lab.write("serve.toml", "[queries]\ntime = '10s'\n");
    let (server, ada) =
        (Served::start(&lab, &["--config", "serve.toml"]), token(&lab, "--role analyst"));
    let says = |path: &str, status, words: &str| {
        let answer = server.page(&ada, path);
        assert!(
            answer.status == status && answer.body.contains(words),
            "{path}: {}\n{}",
            answer.head,
            answer.body
        );
    };
    says("/", 200, "porthole demo");
    says("/incidents", 200, "No incident fits");
    says("/sessions/last", 404, "Not found");
    lab.record(&["--local"], "echo x");
    let id = lines(&lab, "select session_id from sessions").remove(0);
    for query in [
        "from=1e300&to=-1e300&at=9e18",
        "from=5&to=5&tab=terminal",
        "after=-9223372036854775808_9223372036854775807",
    ] {
        says(&format!("/sessions/{id}?{query}"), 200, "Timeline");
    }
    says(&format!("/sessions/{id}?at=NaN"), 400, "number of seconds");
    says(&format!("/sessions/{id}/rows/99999"), 404, "has no row 99999");
    says("/incidents?status=x", 400, "cannot be");
    says("/hunt?sql=drop+table+execs", 200, "can only read");
    says("/hunt/backtest?sql=select+1", 200, "It cannot be a rule");
    says("/hunt?sql=select+sum(value)+from+range(1000000000000000)", 500, "`time` in [queries]");
    says("/rules", 200, "credential_read");
}
