//! One workload, in each kind of sandbox.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use nix::sys::signal::{SIGCONT, SIGSTOP};

use super::bundle::Bundle;
use super::image::serial;
use super::machine::{Machine, build_image};
use super::{Attached, Owned, await_rows};
use crate::lab::{Lab, lines, succeed};

const WORKLOAD: [&str; 3] = ["/bin/busybox", "sh", "/workload.sh"];

#[test]
fn runc_runsc_and_a_guest_give_the_same_execs_connections_and_findings() {
    let lab = Lab::new();
    let mut bundle = Bundle::new(&lab, "runc", &WORKLOAD);
    let attached = Attached::start(&lab, &[&bundle.option(), "--name", "runc"]);
    succeed(&mut bundle.command(&["runc"], &["run"]));
    assert!(attached.await_end().contains("has vanished"));

    bundle = Bundle::new(&lab, "runsc", &WORKLOAD);
    succeed(&mut lab.porthole(&["sensor", "export", ".", "--gvisor", "trace.sock"]));
    let attached = Attached::start(&lab, &["--gvisor", "trace.sock", "--name", "runsc"]);
    let config = format!("--pod-init-config={}", lab.workspace().join("gvisor.json").display());
    succeed(&mut bundle.command(
        &["runsc", "--platform=ptrace", "--network=none", "--ignore-cgroups", &config],
        &["run"],
    ));
    attached.await_words("porthole show");
    attached.detach();
    assert_eq!(
        lines(&lab, "select labels['container'] from sessions where name = 'runsc'"),
        [&*bundle.name]
    );

    build_image(&lab, &["virtio_console"]);
    let mut guest = Machine::start(&lab, "vm", &serial("sensor.sock"));
    guest.await_prompt();
    guest.run(&WORKLOAD.join(" "));
    let attached = Attached::start(&lab, &["--serial", "sensor.sock", "--name", "guest"]);
    attached.await_words("the sensor has answered");
    attached.detach();

    for name in ["runc", "runsc", "guest"] {
        let of = |columns: &str, table: &str, rest: &str| {
            lines(
                &lab,
                &format!(
                    "select {columns} from {table} join sessions using (session_id) where name = '{name}' {rest}"
                ),
            )
        };
        let by = " by /bin/busybox sh /workload.sh";
        assert_eq!(
            of("exe, errno, array_to_string(argv, '|'), case when cmdline not like '%workload.sh' then 'by ' || parent_cmdline end", "execs", "order by seq"),
            [
                "/bin/busybox 0 /bin/busybox|sh|/workload.sh null".to_owned(),
                format!("/bin/busybox 0 /bin/mkdir|-p|/tmp/www|/root/.aws{by}"),
                format!("/bin/busybox 0 /bin/httpd|-p|127.0.0.1:8080|-h|/tmp/www{by}"),
                format!("/bin/busybox 0 /bin/cat|/root/.aws/credentials{by}"),
                format!("/bin/busybox 0 /bin/wget|-q|-O|/tmp/tool|http://127.0.0.1:8080/tool{by}"),
                format!("/bin/busybox 0 /bin/sh|/tmp/tool{by}"),
                "/bin/busybox 0 /bin/echo|fetched|and|run by /bin/sh /tmp/tool".to_owned(),
                format!("/bin/busybox 0 /bin/nc|127.0.0.1|9{by}"),
                format!("/bin/missing 2 /bin/missing|two words|{by}"),
                format!("/bin/busybox 0 /bin/sh|-c|/bin/true nested; echo \"alias ls=true\" >> /root/.bashrc{by}"),
                "/bin/busybox 0 /bin/true|nested by /bin/sh -c /bin/true nested; echo \"alias ls=true\" >> /root/.bashrc".to_owned(),
                format!("/bin/busybox 0 /bin/true|last{by}"),
            ],
            "{name}"
        );
        assert_eq!(
            of(
                "op, protocol, remote_ip, case op when 'accept' then local_port else remote_port end as port, errno",
                "connections",
                "and op in ('connect', 'accept') order by 1, 4"
            ),
            [
                "accept tcp 127.0.0.1 8080 0",
                "connect tcp 127.0.0.1 9 111",
                "connect tcp 127.0.0.1 8080 0"
            ],
            "{name}"
        );
        assert_eq!(
            of("distinct rule", "findings", "order by 1"),
            [
                "credential_read",
                "credential_then_connection",
                "download_then_run",
                "startup_file_changed"
            ],
            "{name}"
        );
    }
    let named = "select split_part(runtime, ' ', 1), complete from sessions where regexp_like(runtime, ' [0-9]') and kernel is not null order by started_at";
    assert_eq!(lines(&lab, named), ["runc true", "runsc true", "qemu true"]);
}

#[test]
fn what_gvisor_drops_is_a_gap_whether_or_not_it_can_say_so() {
    let lab = Lab::new();
    let script = "echo up; read go; n=0; while [ $n -lt 150 ]; do : < /workload.sh; n=$((n + 1)); done; echo done; read go";
    let bundle = Bundle::new(&lab, "runsc", &["/bin/busybox", "sh", "-c", script]);
    succeed(&mut lab.porthole(&["sensor", "export", ".", "--gvisor", "trace.sock"]));
    let attached = Attached::start(&lab, &["--gvisor", "trace.sock"]);
    let config = format!("--pod-init-config={}", lab.workspace().join("gvisor.json").display());
    for (resumes_in_time, reason) in
        [(true, "gVisor dropped%"), (false, "the trace closed before%")]
    {
        let mut runsc = bundle.command(
            &["runsc", "--platform=ptrace", "--network=none", "--ignore-cgroups", &config],
            &["run"],
        );
        let mut sandbox =
            Owned(runsc.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap());
        let mut said = BufReader::new(sandbox.0.stdout.take().unwrap()).lines();
        assert_eq!(said.next().unwrap().unwrap(), "up");
        attached.signal(SIGSTOP);
        writeln!(sandbox.0.stdin.as_ref().unwrap()).unwrap();
        assert_eq!(said.next().unwrap().unwrap(), "done");
        if resumes_in_time {
            attached.signal(SIGCONT);
        }
        sandbox.0.wait().unwrap();
        attached.signal(SIGCONT);
        await_rows(&lab, &format!("gaps where kind = 'lost' and reason like '{reason}'"));
    }
    attached.detach();
    assert_eq!(lines(&lab, "select complete from sessions"), ["false", "false"]);
}
