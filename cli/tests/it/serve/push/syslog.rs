//! A real rsyslog, over TCP and TLS.

use std::net::{TcpListener, TcpStream};
use std::process::Command;

use super::super::{Served, guest, make_certificates, token};
use super::{feed, received, texts};
use crate::attach::Owned;
use crate::lab::{Lab, succeed, wait_until};

const FORGERY: &str = "/bin/x|y\\ externalId=forged\n52 <110>1 - - porthole - - - CEF:0|forged|\r";

fn rsyslog(lab: &Lab, [plain, tls]: [u16; 2]) -> Owned {
    let here = lab.workspace().display().to_string();
    let settings = format!(
        r#"global(workDirectory="{here}" defaultNetstreamDriverCAFile="{here}/ca.pem" defaultNetstreamDriverCertFile="{here}/server.pem" defaultNetstreamDriverKeyFile="{here}/server.key")
        module(load="imtcp")
        input(type="imtcp" address="127.0.0.1" port="{plain}" name="plain")
        input(type="imtcp" address="127.0.0.1" port="{tls}" name="tls" streamDriver.name="gtls" streamDriver.mode="1" streamDriver.authMode="x509/certvalid")
        template(name="file" type="string" string="{here}/%inputname%.jsonl")
        template(name="line" type="string" string="{{\"app\":\"%app-name:::json%\",\"level\":\"%syslogseverity-text%\",\"text\":\"%msg:::json%\"}}\n")
        action(type="omfile" dynaFile="file" template="line")"#
    );
    lab.write("rsyslog.conf", settings);
    let process = Command::new("/usr/sbin/rsyslogd")
        .args(["-n", "-iNONE", "-f"])
        .arg(lab.workspace().join("rsyslog.conf"))
        .spawn();
    let process = Owned(process.unwrap());
    wait_until("rsyslog listens", || TcpStream::connect(("127.0.0.1", plain)).is_ok());
    process
}

#[test]
fn rsyslog_gets_each_event_as_one_line_and_again_after_a_break() {
    let lab = Lab::new();
    make_certificates(&lab);
    let ports = [(); 2]
        .map(|()| TcpListener::bind("127.0.0.1:0").unwrap())
        .map(|it| it.local_addr().unwrap().port());
    let receiver = rsyslog(&lab, ports);
    lab.write("serve.toml", "guests.folder = 'guests'");
    let (sensor, admin) = (guest(&lab, "guests/a.sock"), token(&lab, "--role admin"));
    let server = Served::start(&lab, &["--config", "serve.toml"]);
    let [plain, tls] = ports;
    let targets = format!(
        "[push.plain]\nkind = 'syslog'\nurl = 'tcp://127.0.0.1:{plain}'\nframing = 'newline'\n\
         [push.tls]\nkind = 'syslog'\nurl = 'tls://127.0.0.1:{tls}'\nca = 'ca.pem'\ncertificate = 'client.pem'\nkey = 'client.key'"
    );
    lab.write("serve.toml", format!("guests.folder = 'guests'\n{targets}"));
    succeed(&mut server.ask(&admin, &["reload"]));
    let has_all = || {
        sensor.settle();
        let wanted = texts(&feed(&lab, "security"), "/event_id");
        for name in ["plain", "tls"] {
            let has = |id: &String| {
                texts(&received(&lab, name), "/text")
                    .iter()
                    .any(|it| it.contains(&format!(" externalId={id} ")))
            };
            wait_until(name, || wanted.iter().all(has));
        }
    };
    sensor.run(FORGERY, true);
    sensor.run(&"/é=".repeat(1000), false);
    wait_until("it is found", || sensor.dial() && lab.count("findings") > 0);
    has_all();

    // What it had taken is lost with it.
    drop(receiver);
    ["plain.jsonl", "tls.jsonl"]
        .iter()
        .for_each(|it| std::fs::remove_file(lab.workspace().join(it)).unwrap());
    sensor.run("/bin/meanwhile", false);
    server.process.await_words("push to tls");
    let _receiver = rsyslog(&lab, ports);
    has_all();
    for line in ["plain", "tls"].iter().flat_map(|it| received(&lab, it)) {
        let text = line["text"].as_str().unwrap();
        assert!(
            line["app"] == "porthole"
                && text.starts_with("CEF:0|Porthole|Porthole|")
                && text.matches("externalId=").count() == 1,
            "{line}"
        );
        assert_eq!(
            text.contains("cat=findings"),
            line["level"] != "info" && !text.contains("cat=gaps"),
            "{line}"
        );
    }
}
