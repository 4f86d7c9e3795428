use std::process::Command;

use nix::sys::signal::Signal;

use super::image::{serial, unpack_modules};
use super::machine::{Machine, build_image, order};
use super::{Attached, Owned, await_rows};
use crate::lab::{self, Lab, PORTHOLE, fired, lines, succeed, wait_until};
use crate::network::world;

const ANSWERED: &str = "the sensor has answered";

fn count(from: u64, to: u64) -> String {
    format!("n={from}; while [ $n -le {to} ]; do /bin/true $n; n=$((n + 1)); done")
}

/// In the order in which they were stored.
fn numbers(lab: &Lab, condition: &str) -> Vec<u64> {
    let query = format!(
        "select argv[2] from execs join sessions using (session_id)
        where argv[1] = '/bin/true' and parent_cmdline = '/bin/sh /init' and {condition} order by started_at, seq"
    );
    lines(lab, &query).iter().map(|it| it.parse().unwrap()).collect()
}

#[test]
fn through_firecrackers_convention_nothing_is_lost_to_restarts_and_a_killed_sensor_shows() {
    world::within(|world| {
        let lab = Lab::new();
        build_image(&lab, &["vmw_vsock_virtio_transport", "virtio_net"]);
        let mut device = Command::new(
            std::env::var_os("PORTHOLE_TEST_VSOCK").expect("`cargo xtask test` provides it"),
        );
        device
            .current_dir(lab.workspace())
            .args("--guest-cid 3 --socket vhost.sock --uds-path v.sock".split(' '));
        let _device = Owned(device.spawn().unwrap());
        wait_until("the device listens", || lab.workspace().join("vhost.sock").exists());
        let options = "-object memory-backend-memfd,id=ram,size=400M,share=on -machine memory-backend=ram \
            -chardev socket,id=vsock,path=vhost.sock -device vhost-user-vsock-pci,chardev=vsock \
            -netdev tap,id=net,ifname=tap0,script=no,downscript=no -device virtio-net-pci,netdev=net,romfile=";
        let mut guest = Machine::start(&lab, "vm", options);
        let pid = guest.pid();
        let attach = |name| {
            Attached::start(
                &lab,
                &["--vsock", "v.sock", "--tap", "tap0", "--vmm-pid", &pid, "--name", name],
            )
        };
        let first = attach("killed");
        lab::fail(&mut lab.porthole(&["attach", "--vsock", "v.sock"]), 2, "it is taken");
        guest.await_prompt();
        guest.run("ip address add 10.9.0.2/24 dev eth0; ip link set eth0 up; ip route add default via 10.9.0.1");
        guest.run("nslookup -type=a api.test 192.0.2.53; echo reported | nc 192.0.2.10 80");
        await_rows(
            &lab,
            "flows where remote_port = 80 and witnesses = ['guest', 'host'] and verdict = 'allowed' and domain = 'api.test'",
        );

        let each = lab::scaled(100, 1000);
        guest.begin(&count(1, each));
        await_rows(&lab, "execs where cmdline = '/bin/true 5'");
        drop(first);
        guest.await_prompt();
        guest.run(&count(each + 1, 2 * each));
        guest.run("echo unwatched | nc 192.0.2.10 81");
        let second = attach("stopped");
        guest.begin(&count(2 * each + 1, 3 * each));
        second.await_words(ANSWERED);
        second.detach();
        guest.await_prompt();
        let checked = succeed(&mut lab.porthole(&["doctor", "--vsock", "v.sock"]));
        assert!(checked.contains("ok    probes    tracepoints and hooks"), "{checked}");
        let third = attach("blinded");
        // A sensor that never answered owes no account of a flow.
        third.await_words(ANSWERED);
        await_rows(&lab, &format!("execs where cmdline = '/bin/true {}'", 3 * each));
        assert_eq!(numbers(&lab, "true"), Vec::from_iter(1..=3 * each));
        assert_eq!(fired(&lab), [""; 0]);

        guest.run("killall -9 porthole-sensor; echo hidden | nc 192.0.2.11 81");
        await_rows(
            &lab,
            "findings where rule = 'unreported_flow' and summary like '%192.0.2.11:81'",
        );
        await_rows(&lab, "findings where rule = 'sensor_silent'");
        guest.run("porthole-sensor serve --background && /bin/echo again");
        await_rows(&lab, "execs where cmdline = '/bin/echo again'");
        guest.run("/bin/killall porthole-sensor");
        third.await_words("a process in the guest has stopped the sensor");
        drop(guest);
        assert!(third.await_end().contains("the VMM has exited"));

        assert_eq!(
            lines(&lab, "select witness, verdict from connections where remote_ip = '192.0.2.11'"),
            ["host allowed"]
        );
        assert_eq!(Vec::from_iter(world.arrivals().iter().map(|it| it.bytes)), [9, 10, 7]);
        assert_eq!(fired(&lab), ["sensor_service_stopped", "sensor_silent", "unreported_flow"]);
        let chain = "select s.name, s.complete, p.name as parent, s.kernel like '6.%' and s.runtime like 'qemu %.%' as named
            from sessions s left join sessions p on p.session_id = s.parent_session_id order by s.started_at";
        assert_eq!(
            lines(&lab, chain),
            ["killed false null true", "stopped true killed true", "blinded false stopped true"]
        );
        let sleeper = "select distinct name, exe from processes join sessions using (session_id) where was_running and cmdline = '/bin/sleep 86400' order by 1";
        assert_eq!(
            lines(&lab, sleeper),
            ["blinded /bin/busybox", "killed /bin/busybox", "stopped /bin/busybox"]
        );
        succeed(&mut lab.porthole(&["verify"]));
    });
}

#[test]
fn case_30_a_snapshot_that_is_resumed_and_restored_twice_gives_three_sessions_with_one_past() {
    let (lab, last) = (Lab::new(), lab::scaled(400, 2000));
    build_image(&lab, &["virtio_console"]);
    let mut guest = Machine::start(&lab, "original", &serial("original.sock"));
    let attached = Attached::start(&lab, &["--serial", "original.sock", "--name", "original"]);
    guest.await_prompt();
    guest.begin(&count(1, last));
    await_rows(&lab, "execs where cmdline = '/bin/true 5'");
    order(
        &lab,
        "original",
        &[
            "stop",
            "migrate_set_parameter max-bandwidth 10G",
            "migrate \"exec:cat > snapshot\"",
            "cont",
        ],
    );
    guest.await_prompt();
    attached.detach();
    drop(guest);
    assert_eq!(numbers(&lab, "name = 'original'"), Vec::from_iter(1..=last));

    for name in ["first", "second"] {
        let socket = format!("{name}.sock");
        let mut clone = Machine::start(&lab, name, &format!("{} -incoming defer", serial(&socket)));
        let attached = Attached::start(&lab, &["--serial", &socket, "--name", name]);
        order(&lab, name, &["migrate_incoming \"exec:cat snapshot\""]);
        wait_until("the clone runs", || order(&lab, name, &["cont"]));
        attached.await_words("goes on from session");
        clone.await_prompt();
        attached.detach();
        let past = lab.row(&format!(
            "select parent_session_id as id, parent_seq as seq from sessions where name = '{name}'"
        ));
        let shared = numbers(
            &lab,
            &format!(
                "name = 'original' and execs.session_id = '{}' and seq <= {}",
                past["id"].as_str().unwrap(),
                past["seq"]
            ),
        );
        let own = numbers(&lab, &format!("name = '{name}'"));
        assert!(shared.len() >= 5 && !own.is_empty(), "{shared:?}");
        assert_eq!([shared, own].concat(), Vec::from_iter(1..=last));
    }
    assert_eq!(
        lines(&lab, "select name from sessions where complete order by started_at"),
        ["original", "first", "second"]
    );
    assert_eq!(fired(&lab), [""; 0]);
    assert!(succeed(&mut lab.porthole(&["show", "second"])).contains("Goes on from"));
}

#[test]
fn a_guest_is_held_only_so_long_and_obeys_orders_through_its_sensor() {
    let lab = Lab::new();
    build_image(&lab, &["virtio_console"]);
    let mut guest = Machine::start(&lab, "vm", &serial("sensor.sock"));
    let attached = Attached::start(
        &lab,
        &["--serial", "sensor.sock", "--max-pause", "1s", "--name", "stalled"],
    );
    guest.await_prompt();
    attached.await_words(ANSWERED);
    attached.signal(Signal::SIGSTOP);
    guest.run("d=/tmp/$(printf %0200d 0); mkdir -p $d/$d/$d; cd $d/$d/$d; : > f; n=0; while [ $n -lt 8000 ]; do : < f; n=$((n + 1)); done; cd /");
    attached.signal(Signal::SIGCONT);
    attached.detach();
    let lost =
        lab.row("select sum(lost) as n from gaps where source = 'files'")["n"].as_i64().unwrap();
    assert!(lost > 0);
    assert_eq!(lab.count("files where path like '%/f' and access = 'r'") + lost, 8000);
    assert!(lab.count("lifecycle where event = 'pause' and duration_ns >= 1000000000") > 0);
    assert_eq!(lab.row("select complete from sessions")["complete"], false);

    let attached = Attached::start(&lab, &["--serial", "sensor.sock", "--name", "frozen"]);
    attached.await_words(ANSWERED);
    succeed(&mut lab.porthole(&["freeze", "frozen"]));
    attached.detach();
    guest.run("/bin/true thawed");

    let attached = Attached::start(&lab, &["--serial", "sensor.sock", "--name", "ended"]);
    attached.await_words(ANSWERED);
    succeed(&mut lab.porthole(&["kill", "ended"]));
    attached.await_end();
    guest.vmm.0.wait().unwrap();
    assert_eq!(
        lines(
            &lab,
            "select signal from processes where cmdline = '/bin/sleep 86400' and signal is not null"
        ),
        ["9"]
    );
}

#[test]
fn a_guest_is_reached_over_af_vsock() {
    let lab = Lab::new();
    build_image(&lab, &["vmw_vsock_virtio_transport"]);
    unpack_modules(
        &lab::kernel_folder(),
        &["kvm_amd", "vhost_vsock"],
        &lab.workspace().join("modules"),
    );
    lab.compile("load_module.c", "load_module", &[]);
    let mounts = [
        format!("--mount={}:/kernel", lab::kernel_folder().display()),
        format!("--mount={PORTHOLE}:/opt/porthole"),
    ];
    lab.record(
        &[&mounts[0], &mounts[1], "--user=0", "--cpus=1", "--probes=off"],
        include_str!("../../programs/attach/af_vsock.sh"),
    );
    let query = "select runtime from sessions join execs using (session_id) where complete and cmdline = '/bin/true over AF_VSOCK'";
    assert!(succeed(&mut lab.porthole(&["--store", "inner", "sql", query])).contains("qemu "));
}

#[test]
fn a_host_with_the_guests_kernel_takes_the_taps_programs() {
    let lab = Lab::new();
    unpack_modules(
        &lab::kernel_folder(),
        &["sch_ingress", "cls_bpf"],
        &lab.workspace().join("modules"),
    );
    lab.compile("load_module.c", "load_module", &[]);
    let script = "for module in $(find modules -type f | sort); do ./load_module $module; done
        for options in --quiet --allow=192.0.2.1:80; do
            { /opt/porthole --store $(mktemp -d) attach --vsock /tmp/v.sock --tap lo $options 2>&1 & echo $! > /tmp/pid; } | head -n 1
            kill -9 $(cat /tmp/pid); sleep 1
        done";
    let said = lab.record(
        &[&format!("--mount={PORTHOLE}:/opt/porthole"), "--user=0", "--probes=off"],
        script,
    );
    assert_eq!(Vec::from_iter(said.lines().map(|line| &line[..5])), ["ready"; 2], "{said}");
}
