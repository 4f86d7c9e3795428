//! What watching a network costs. `cargo xtask bench` runs it, as root:
//! `network_bench PORTHOLE FOLDER ROUNDS MEGABYTES`. It works in namespaces of its own.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;
use std::sync::mpsc;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use nix::sched::{CloneFlags, unshare};
use porthole_abi::wire::network::Seen;
use porthole_network::Network;
use porthole_policy::Policy;

/// A veth pair moves this many times what an emulated guest does, in about the same time.
const VETH_FACTOR: usize = 10;
const PIECE: usize = 1 << 20;
const WITH_USER_NETWORK: &str = r#"#!/bin/bash
set -- "${@/socket,id=net,fd=*/user,id=net}"
PATH=${PATH#*:} exec qemu-system-x86_64 "${@/,host_mtu=*/}"
"#;
/// Prints the seconds of a download, an upload and some short connections.
const IN_GUEST: &str = "
import socket, sys, time
size, room = int(sys.argv[1]), bytearray(1 << 20)
def timed(out, back, times=1):
    start = time.monotonic()
    for _ in range(times):
        with socket.create_connection(('10.0.2.2', 7000)) as peer:
            peer.sendall(back.to_bytes(8, 'big'))
            for _ in range(out): peer.sendall(room)
            peer.shutdown(socket.SHUT_WR)
            assert sum(iter(lambda: peer.recv_into(room), 0)) == back << 20
    print(time.monotonic() - start)
timed(0, size); timed(size, 0); timed(0, 0, size)
";

fn shell(script: &str) -> Result<()> {
    ensure!(Command::new("sh").args(["-ec", script]).status()?.success(), "{script} failed");
    Ok(())
}

fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Takes all that a client sends, and then sends as many megabytes as it first asked for.
fn serve(listener: &TcpListener) -> std::io::Result<()> {
    let mut room = vec![0; PIECE];
    loop {
        let (mut client, mut wanted) = (listener.accept()?.0, [0; 8]);
        client.read_exact(&mut wanted)?;
        while client.read(&mut room)? > 0 {}
        (0..u64::from_be_bytes(wanted)).try_for_each(|_| client.write_all(&room))?;
    }
}

fn upload(megabytes: usize) -> std::io::Result<f64> {
    let (room, start) = (vec![0; PIECE], Instant::now());
    let mut peer = TcpStream::connect("10.8.0.1:7000")?;
    (0..megabytes).try_for_each(|_| peer.write_all(&room))?;
    peer.shutdown(std::net::Shutdown::Write)?;
    peer.read_to_end(&mut Vec::new())?;
    Ok(start.elapsed().as_secs_f64())
}

fn veth(rounds: usize, megabytes: usize) -> Result<()> {
    let ((start, starts), (done, times)) = (mpsc::channel::<()>(), mpsc::channel());
    let outside = std::process::id();
    std::thread::spawn(move || {
        let pair = format!("ip link add guest type veth peer name host netns {outside}");
        let made = unshare(CloneFlags::CLONE_NEWNET).map_err(Into::into);
        let made = made.and_then(|()| {
            shell(&format!("{pair}; ip address add 10.8.0.2/24 dev guest; ip link set guest up"))
        });
        let _ = done.send(made.map(|()| 0.0));
        starts.iter().for_each(|()| drop(done.send(upload(megabytes).map_err(Into::into))));
    });
    times.recv()??;
    shell("ip address add 10.8.0.1/24 dev host; ip link set host up")?;
    let policy =
        Policy::parse("egress.allow = ['10.8.0.1:7000']").ok().context("the policy is wrong")?;
    let timed = || start.send(()).map_err(anyhow::Error::from).and_then(|()| times.recv()?);
    timed()?;
    let mut pairs = Vec::new();
    for round in 0..rounds {
        let early = (round % 2 == 0).then(timed).transpose()?;
        let mut network = Network::on_interface("host", None, Some(&policy.egress))?;
        let (watched, mut reports) = (timed()?, network.take_reports().context("it has reports")?);
        network.finish();
        let sent = |seen| if let Seen::Traffic { bytes_out, .. } = seen { bytes_out } else { 0 };
        let counted: u64 =
            std::iter::from_fn(|| reports().ok()).flatten().map(|it| sent(it.seen)).sum();
        ensure!(counted == (megabytes * PIECE) as u64, "{counted} bytes were counted");
        drop(network);
        pairs.push([early.map_or_else(timed, Ok)?, watched]);
    }
    println!("\n{:<32} {:>8} {:>9}", "TCP over a veth pair", "MiB/s", "to bare");
    for (side, name) in ["bare", "with the tap's programs"].into_iter().enumerate() {
        let rate = megabytes as f64 / median(pairs.iter().map(|it| it[side]));
        println!(
            "  {name:<30} {rate:>8.0} {:>9.3}",
            median(pairs.iter().map(|it| it[0] / it[side]))
        );
    }
    Ok(())
}

fn nat(porthole: &str, folder: &Path, rounds: usize, megabytes: usize) -> Result<()> {
    let wrapper = folder.join("user-network/qemu-system-x86_64");
    std::fs::create_dir_all(folder.join("user-network"))?;
    std::fs::write(&wrapper, WITH_USER_NETWORK)?;
    std::fs::set_permissions(&wrapper, std::fs::Permissions::from_mode(0o755))?;
    let run = |is_peer: bool| -> Result<Vec<f64>> {
        let mut command = Command::new(porthole);
        command.env("XDG_CONFIG_HOME", folder).arg("--store").arg(folder.join("network-store"));
        if is_peer {
            command.env(
                "PATH",
                format!("{}/user-network:{}", folder.display(), std::env::var("PATH")?),
            );
        }
        let script = format!(
            "{}; python3 -c \"$0\" {megabytes}",
            if is_peer { "ip link set eth0 arp on" } else { "true" }
        );
        let options = [
            "run",
            "--probes=off",
            "--user=0",
            "--allow=localhost:7000",
            "--",
            "sh",
            "-ec",
            &script,
            IN_GUEST,
        ];
        let output = command.args(options).output()?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Ok(String::from_utf8(output.stdout)?.lines().map(str::parse).collect::<Result<_, _>>()?)
    };
    let pairs = (0..rounds).map(|_| Ok([run(true)?, run(false)?])).collect::<Result<Vec<_>>>()?;
    println!("\n{:<32} {:>8} {:>8} {:>9}", "from a guest", "QEMU's", "nat", "to QEMU's");
    for (part, name) in
        ["download, MiB/s", "upload, MiB/s", "connections a second"].into_iter().enumerate()
    {
        let [peer, own] =
            [0, 1].map(|side| megabytes as f64 / median(pairs.iter().map(|it| it[side][part])));
        println!(
            "  {name:<30} {peer:>8.0} {own:>8.0} {:>9.2}",
            median(pairs.iter().map(|it| it[0][part] / it[1][part]))
        );
    }
    Ok(())
}

fn main() -> Result<()> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let [porthole, folder, rounds, megabytes] = &arguments[..] else {
        ensure!(
            arguments == [porthole_network::SUBCOMMAND],
            "usage: network_bench PORTHOLE FOLDER ROUNDS MEGABYTES"
        );
        return Ok(porthole_network::serve()?);
    };
    let (rounds, megabytes): (usize, usize) = (rounds.parse()?, megabytes.parse()?);
    unshare(CloneFlags::CLONE_NEWNET)?;
    shell("ip link set lo up")?;
    let listener = TcpListener::bind("0.0.0.0:7000")?;
    std::thread::spawn(move || serve(&listener));
    veth(rounds * VETH_FACTOR + 1, megabytes * VETH_FACTOR / 2)?;
    nat(porthole, folder.as_ref(), rounds, megabytes)
}
