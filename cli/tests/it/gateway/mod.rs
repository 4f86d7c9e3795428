//! The gateway, between clients in a guest and stand-in servers on the host's loopback.

mod clients;
mod keys;
mod policy;
mod recorded;
mod usage;

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use serde_json::Value;

use crate::content::decoy;
use crate::lab::{self, Lab, PORTHOLE, fixture};

/// Of 32 bytes, some of which a URL escapes.
fn key(seed: u64) -> String {
    format!("k/+{}", &decoy(seed)[..29])
}

/// A program that `cargo xtask test` names in a variable.
fn tool(variable: &str) -> PathBuf {
    std::env::var_os(variable).expect("`cargo xtask test` provides it").into()
}

fn program(name: &str) -> PathBuf {
    fixture("programs/gateway").join(name)
}

/// A lab whose workspace has the clients, and the servers of `servers.py` outside it.
struct World {
    lab: Lab,
    servers: Child,
    /// Each is `NAME=PORT`.
    ports: Vec<String>,
}

impl World {
    fn new(arguments: &[&str]) -> Self {
        let lab = Lab::new();
        std::fs::create_dir(lab.path("servers")).unwrap();
        let mut python = lab::python();
        python.arg("-B").arg(program("servers.py")).args(arguments);
        python.current_dir(lab.path("servers")).env("PYTHONPATH", fixture("programs/content"));
        let servers = python.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut world = Self { lab, servers, ports: Vec::new() };
        let mut line = String::new();
        BufReader::new(world.servers.stdout.take().unwrap()).read_line(&mut line).unwrap();
        world.ports.extend(line.split_whitespace().map(str::to_owned));
        assert!(!world.ports.is_empty(), "the servers did not start");

        let programs = std::fs::read_dir(program("")).unwrap().map(|it| it.unwrap().path());
        for path in programs.chain([world.lab.path("servers/ca.pem")]).filter(|it| it.is_file()) {
            std::fs::copy(&path, world.lab.workspace().join(path.file_name().unwrap())).unwrap();
        }
        world
    }

    /// Puts each server's port in place of its `$NAME`.
    fn fill(&self, text: &str) -> String {
        let ports = self.ports.iter().filter_map(|it| it.split_once('='));
        ports.fold(text.to_owned(), |text, (name, port)| text.replace(&format!("${name}"), port))
    }

    /// For `--policy ../policy.toml`.
    fn set_policy(&self, text: &str) {
        std::fs::write(self.lab.path("policy.toml"), self.fill(text)).unwrap();
    }

    /// `porthole run --workspace . OPTIONS`, with `key(1)` in `API_KEY`.
    fn run(&self, options: &str) -> Command {
        self.run_by(Command::new(PORTHOLE), options)
    }

    fn run_by(&self, porthole: Command, options: &str) -> Command {
        let mut command = self.lab.with_settings(porthole, &["run", "--workspace", "."]);
        for name in ["HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY", "NO_PROXY"] {
            command.env_remove(name).env_remove(name.to_lowercase());
        }
        command
            .env("SSL_CERT_FILE", self.lab.path("servers/ca.pem"))
            .env("XDG_DATA_HOME", self.lab.path("data"))
            .env("API_KEY", key(1))
            .args(self.ports.iter().map(|it| format!("--env={it}")))
            .arg("--env=PYTHONDONTWRITEBYTECODE=1")
            .args(self.fill(options).split_whitespace());
        command
    }

    fn start(&self, command: &mut Command) -> Running {
        let path = self.lab.path("said");
        let file = File::create(&path).unwrap();
        command.stdout(file.try_clone().unwrap()).stderr(file);
        Running { child: command.spawn().unwrap(), path }
    }

    fn shell(&self, command: &mut Command, script: &str) -> Running {
        self.start(command.args(["--", "sh", "-c", script]))
    }

    /// What the servers got: a `path`, a `body`, and each header.
    fn requests(&self) -> Vec<Value> {
        let log = std::fs::read_to_string(self.lab.path("servers/requests.jsonl")).unwrap();
        log.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Those that have this text anywhere.
    fn requests_with(&self, text: &str) -> Vec<Value> {
        self.requests().into_iter().filter(|it| it.to_string().contains(text)).collect()
    }

    /// A header of the last request for a path.
    fn header(&self, path: &str, name: &str) -> String {
        let requests = self.requests();
        let value = requests.iter().rfind(|it| it["path"] == path).and_then(|it| it[name].as_str());
        value.unwrap_or_else(|| panic!("no {name} for {path} in {requests:#?}")).to_owned()
    }

    #[track_caller]
    fn assert_no_server_got(&self, text: &str) {
        assert_eq!(self.requests_with(text), Vec::<Value>::new());
    }

    #[track_caller]
    fn assert_rows(&self, query: &str, wanted: &[&str]) {
        assert_eq!(lab::lines(&self.lab, query), wanted, "{query}");
    }

    fn switch_off(&mut self) {
        let _ = self.servers.kill();
        let _ = self.servers.wait();
    }
}

impl Drop for World {
    fn drop(&mut self) {
        self.switch_off();
    }
}

/// A run whose output and standard error are shown if its test fails.
struct Running {
    child: Child,
    path: PathBuf,
}

impl Running {
    fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    fn said(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.path).unwrap_or_default()).into_owned()
    }

    #[track_caller]
    fn ends_with(mut self, code: i32) -> String {
        assert_eq!(self.child.wait().unwrap().code(), Some(code));
        self.said()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        eprintln!("{}", self.said());
    }
}
