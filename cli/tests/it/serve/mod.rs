//! `porthole serve`, and its clients.

mod access;
mod clients;
pub mod console;
mod feed;
mod guests;
mod limits;
mod push;
mod sensor;
mod settings;

use std::os::unix::net::UnixListener;
use std::process::Command;

use serde_json::Value;

use crate::attach::Attached;
use crate::lab::{Lab, succeed};
use sensor::Sensor;

struct Served<'a> {
    lab: &'a Lab,
    process: Attached,
    grpc: String,
    http: String,
}

fn token(lab: &Lab, options: &str) -> String {
    succeed(lab.porthole(&["token", "create"]).args(options.split(' '))).trim().to_owned()
}

/// Makes the socket that a VMM would.
fn guest(lab: &Lab, socket: &str) -> Sensor {
    let path = lab.workspace().join(socket);
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    UnixListener::bind(&path).unwrap();
    Sensor::new(&path)
}

/// `ca.pem`, and a `.pem` and a `.key` each for `server` and `client`.
pub fn make_certificates(lab: &Lab) {
    let make = "key='-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes'
        openssl req -x509 $key -subj /CN=authority -keyout ca.key -out ca.pem
        for name in server client; do
            openssl req -x509 $key -subj /CN=$name -CA ca.pem -CAkey ca.key -keyout $name.key -out $name.pem \
                -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1
        done";
    succeed(Command::new("sh").args(["-ec", make]).current_dir(lab.workspace()));
}

fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

impl<'a> Served<'a> {
    fn start(lab: &'a Lab, options: &[&str]) -> Self {
        Self::on(lab, "127.0.0.1:0", options)
    }

    fn on(lab: &'a Lab, address: &str, options: &[&str]) -> Self {
        Self::of(
            lab,
            lab.porthole(&["serve", "--grpc", address, "--http", "127.0.0.1:0"]).args(options),
        )
    }

    fn of(lab: &'a Lab, command: &mut Command) -> Self {
        let process = Attached::until_ready(command);
        let said = process.said();
        let words =
            Vec::from_iter(said.lines().find(|it| it.starts_with("ready")).unwrap().split(' '));
        Self { lab, grpc: words[3].into(), http: words[7].into(), process }
    }

    /// As on a laptop, which has neither the store nor its keys.
    fn ask(&self, token: &str, arguments: &[&str]) -> Command {
        let mut command = self.lab.porthole(&["--server", &self.grpc]);
        command.args(arguments).env("PORTHOLE_TOKEN", token);
        command
            .env("PORTHOLE_STORE", self.lab.path("laptop"))
            .env("XDG_CONFIG_HOME", self.lab.path("laptop-config"));
        command
    }

    fn list(&self, token: &str, arguments: &[&str]) -> Vec<Value> {
        serde_json::from_str(&succeed(self.ask(token, arguments).args(["--format", "json"])))
            .unwrap()
    }

    fn address(&self) -> &str {
        self.grpc.rsplit('/').next().unwrap()
    }

    fn metric(&self, token: &str, name: &str) -> f64 {
        let mut curl = Command::new("curl");
        let text = succeed(curl.args([
            "-sf",
            "--noproxy",
            "*",
            "--oauth2-bearer",
            token,
            &format!("{}/metrics", self.http),
        ]));
        let line = text
            .lines()
            .find_map(|line| line.strip_prefix("porthole_")?.strip_prefix(name)?.strip_prefix(' '));
        line.unwrap_or_else(|| panic!("{name}: {text}")).parse().unwrap()
    }

    fn stop(self) -> String {
        self.process.detach()
    }
}
