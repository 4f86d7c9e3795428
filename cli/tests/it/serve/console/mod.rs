//! The console, in a real browser and on the wire.

mod access;
mod pages;

use std::process::Command;

use super::clients::script;
use super::{Served, token};
use crate::lab::{self, Lab, PORTHOLE, fixture, lines, succeed};

fn in_chromium(server: &Served, name: &str) -> Command {
    let mut python = server.lab.with_settings(lab::python(), &["-B"]);
    python.arg(fixture("programs/console").join(name)).arg(&server.http);
    python
}

/// As `ada`, in a browser.
pub fn approve(lab: &Lab, arguments: &str) {
    let (token, server) = (token(lab, "--role analyst --name ada"), Served::start(lab, &[]));
    succeed(in_chromium(&server, "approve.py").args([&token, arguments]));
}

struct Answer {
    status: u16,
    head: String,
    body: String,
}

impl Served<'_> {
    /// `options` are curl's.
    fn fetch(&self, path: &str, options: &[&str]) -> Answer {
        let mut curl = Command::new("curl");
        let whole = succeed(
            curl.args(["-sSig", "--noproxy", "*", "-H", "Expect:"])
                .args(options)
                .arg(format!("{}{path}", self.http)),
        );
        let (head, body) = whole.split_once("\r\n\r\n").unwrap();
        Answer {
            status: head[9..12].parse().unwrap(),
            head: head.to_owned(),
            body: body.to_owned(),
        }
    }

    fn page(&self, token: &str, path: &str) -> Answer {
        self.fetch(path, &["--oauth2-bearer", token])
    }
}

/// It ends on the leak, and on what to try next.
fn take_the_tour(lab: &Lab) {
    let tour = succeed(&mut lab.porthole(&["demo"]));
    let ending = tour.rsplit_once("$ porthole findings demo").unwrap().1;
    assert!(
        ending.contains("credential_then_connection")
            && ending.contains("egress_denied")
            && ending.contains("injection_followed")
            && ending.contains("left as base64 for 127.0.0.1:8443")
            && ending.contains("Next, try:")
            && ending.contains("porthole serve"),
        "{tour}"
    );
    assert_eq!(lab.row("select bytes_out from flows where remote_port = 8443")["bytes_out"], 163);
}

#[test]
fn an_analyst_and_an_auditor_work_through_the_demo() {
    let lab = Lab::new();
    take_the_tour(&lab);
    let tokens =
        ["--role analyst --name ada", "--role auditor --name otto"].map(|it| token(&lab, it));
    let server = Served::start(&lab, &[]);
    succeed(in_chromium(&server, "investigate.py").args(&tokens).arg(PORTHOLE));
    assert_eq!(
        lines(&lab, "select status, assignee from incidents where assignee is not null"),
        ["true-positive grace"]
    );
    let deeds = lines(
        &lab,
        "select distinct actor, action from access_log where actor in ('ada', 'otto') and action != 'command' order by 1, 2",
    );
    assert_eq!(
        deeds.join(", "),
        "ada assign, ada freeze, ada query, ada sign_in, ada thaw, ada triage, ada view, otto export, otto hold, otto sign_in, otto view"
    );

    let listing = server.page(&tokens[0], "/hunt").body;
    let examples = Vec::from_iter(
        listing
            .split("href=\"")
            .filter(|it| it.starts_with("/hunt?sql=--"))
            .map(|it| it.split('"').next().unwrap()),
    );
    assert!(examples.len() >= 20);
    for example in examples {
        assert!(server.page(&tokens[0], example).body.contains("<h2>Answer</h2>"), "{example}");
    }

    let dashboards = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("../dashboards/grafana");
    let panels = succeed(script(&lab, "grafana_panels.py").arg(dashboards).args([
        server.address(),
        &server.http,
        &tokens[0],
    ]));
    let filled = panels.lines().filter(|it| !it.ends_with("\t0")).count();
    assert!(filled >= 35, "{panels}");
}
