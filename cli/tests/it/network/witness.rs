//! What the host still sees when the guest, or its VMM, cannot be trusted.

use std::os::unix::fs::PermissionsExt;

use super::egress::lab;
use super::world::{self, TAP};
use super::{fired, lines};
use crate::lab::{Lab, fail};

const ALLOW: [&str; 3] = ["--allow", "192.0.2.11:80", "--user=0"];

fn blind(net: &str, then: &str, code: i32, said: &str) -> Lab {
    let lab = lab();
    world::within(|world| {
        lab.compile("detach_probes.c", "detach", &[]);
        lab.write("forge_batch.py", include_str!("../../programs/forge_batch.py"));
        let dial = "python3 dial.py other_address";
        fail(
            &mut lab.shell(
                &[&["--net", net], &ALLOW[..]].concat(),
                &format!("{dial} && ./detach && {dial} && {then}"),
            ),
            code,
            said,
        );
        assert_eq!(world.arrivals().len(), 2);
    });
    let flows = "select witnesses, bytes_out, kind is not null from flows left join gaps using (flow_id) where remote_port = 80 order by flows.seq";
    assert_eq!(lines(&lab, flows), [r#"["guest","host"] 5 false"#, r#"["host"] 5 true"#]);
    lab
}

#[test]
fn a_guest_whose_probes_are_detached_is_found_out_while_it_runs() {
    let lab = blind(TAP, "sleep 8", 0, "NOT complete");
    assert_eq!(
        fired(&lab),
        ["process_injection", "process_traced", "sensor_attacked", "unreported_flow"]
    );
    let order = "select max(seq) filter (where table_name = 'findings') < max(seq) filter (where table_name = 'vmm') from events";
    assert_eq!(lines(&lab, order), ["true"]);
}

#[test]
fn a_sensor_that_is_stopped_or_spoken_over_is_a_finding() {
    let stop = "cd /sys/fs/cgroup && mkdir held && echo 1 > held/cgroup.procs && echo 1 > held/cgroup.freeze && sleep 19 && echo 0 > held/cgroup.freeze";
    let lab =
        blind("nat", &format!("({stop}) && python3 forge_batch.py"), 125, "batch 16383 came where");
    let fired = fired(&lab);
    for rule in ["unreported_flow", "sensor_silent", "sensor_stream_broken"] {
        assert!(fired.iter().any(|it| it == rule), "{fired:?}");
    }
}

#[test]
fn a_guest_with_no_probes_or_no_btf_is_watched_by_the_host_alone() {
    world::within(|_| {
        let lab = lab();
        // A path that is denied is as good as absent, and the policy is set before the probes load.
        lab.write("hide.toml", "[deny]\npaths = ['/sys/kernel/btf']");
        for (options, why) in [
            (["--probes", "off"], "its probes are switched off"),
            (["--policy", "hide.toml"], "its kernel has no BTF"),
        ] {
            fail(
                &mut lab.shell(
                    &[&options[..], &ALLOW].concat(),
                    "python3 dial.py other_address; exit 3",
                ),
                3,
                why,
            );
            assert_eq!(
                lab.count(&format!(
                    "gaps where kind = 'unwatched' and source = 'guest' and reason like '%{why}'"
                )),
                1
            );
        }
        let sessions = "select s.witnesses, complete, bytes_in from sessions as s join flows using (session_id)";
        assert_eq!(lines(&lab, sessions), [r#"["host"] true 10"#; 2]);
        assert_eq!(lab.count("events where witness = 'guest' or table_name = 'findings'"), 0);
    });
}

#[test]
fn what_a_vmm_has_no_reason_to_do_is_a_finding() {
    world::within(|_| {
        let lab = Lab::new();
        lab.compile("restless_vmm.c", "restless.so", &["-shared", "-fPIC"]);
        // QEMU's own sandbox would end it at the exec.
        let wrapper = "#!/bin/bash\nprintf '%s\\n' \"$@\" > arguments\nPATH=${PATH#*:} LD_PRELOAD=./restless.so exec qemu-system-x86_64 \"${@/,spawn=deny/}\"";
        lab.write("bin/qemu-system-x86_64", wrapper);
        let bin = lab.workspace().join("bin");
        std::fs::set_permissions(
            bin.join("qemu-system-x86_64"),
            std::fs::Permissions::from_mode(0o755),
        )
        .unwrap();
        // A share that is moved is still the file server's own.
        lab.write("../share/file", "");
        let script =
            "touch booted; until [ -e acted -a -e moved ]; do sleep 0.2; done; cat /share/file";
        let mut run = lab.shell(&["--mount", "../share:/share"], script);
        let child = run
            .env("PATH", format!("{}:/usr/bin:/bin", bin.display()))
            .stderr(std::process::Stdio::piped())
            .spawn()
            .unwrap();
        crate::lab::wait_until("it has booted", || lab.workspace().join("booted").exists());
        std::fs::rename(lab.path("share"), lab.path("elsewhere")).unwrap();
        lab.write("moved", "");
        crate::lab::assert_failed(&child.wait_with_output().unwrap(), 0, "critical");
        assert!(
            std::fs::read_to_string(lab.workspace().join("arguments"))
                .unwrap()
                .contains("-sandbox\non,")
        );

        let acted = format!("open {}/acted", lab.workspace().display());
        assert_eq!(
            lines(
                &lab,
                "select op, detail from vmm where op != 'sample' and exe like '%/qemu-system-x86_64' order by op"
            ),
            ["connect 127.0.0.1 port 9", "exec /no/such/decoy", &acted, "ptrace ptrace"]
        );
        assert_eq!(
            lab.count("findings where rule = 'vmm_misbehaved' and severity = 'critical'"),
            4
        );
        assert!(
            lab.count(
                "vmm where detail = 'QEMU' and cpu_ns > 0 and memory_bytes > 0 and read_bytes > 0"
            ) > 0
        );
        assert!(lab.count("vmm where detail = 'a file server'") > 1);
    });
}
