//! Long work shows how far it has come. A pipe holds each command up for as long as the test needs.

use std::fs::File;
use std::io::Write;

use crate::lab::{self, Lab, succeed};
use crate::streams::Terminal;

#[test]
fn a_terminal_shows_the_stage_and_then_the_result() {
    let lab = Lab::new();
    nix::unistd::mkfifo(&lab.path("pipe"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    let through_the_pipe = |words: &[&str], bytes: Vec<u8>, stage, result| {
        let mut terminal = Terminal::start(lab.porthole(&[words, &["../pipe"]].concat()));
        let mut pipe = File::create(lab.path("pipe")).unwrap();
        terminal.expect(stage);
        pipe.write_all(&bytes).unwrap();
        drop(pipe);
        terminal.expect(result);
        assert!(terminal.child.wait().unwrap().success());
    };
    let log = std::fs::read(lab::fixture("logs/falco.jsonl")).unwrap();
    through_the_pipe(&["import", "--from=falco"], log, "porthole: reading", "porthole: session");
    succeed(&mut lab.porthole(&["export", "-o", "../bundle"]));
    let bundle = std::fs::read(lab.path("bundle")).unwrap();
    through_the_pipe(&["verify"], bundle, "porthole: unpacking", "OK: ");
}
