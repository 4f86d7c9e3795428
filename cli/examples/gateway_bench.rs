//! What the gateway adds to a request and to a streamed token. `cargo xtask bench` runs it:
//! `gateway_bench PORTHOLE FOLDER REQUESTS STREAMS`. One guest takes turns between two ports of one
//! server, of which the gateway carries one.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

const RULE: &str = "[[tools.rules]]\narguments.command = 'git push'\naction = 'deny'";
/// With fewer requests the figures mean nothing, and a second guest is not worth its boot.
const FOR_BOTH_POLICIES: usize = 100;

fn percentiles(line: &str) -> Result<[f64; 2]> {
    let mut values = line.split(' ').map(str::parse).collect::<Result<Vec<f64>, _>>()?;
    values.sort_by(f64::total_cmp);
    Ok([50, 99].map(|percent| values[values.len() * percent / 100]))
}

fn report(title: &str, measured: &str) -> Result<()> {
    let rows = measured.lines().map(percentiles).collect::<Result<Vec<_>>>()?;
    ensure!(rows.len() == 4, "the client said: {measured}");
    println!("\n{title:<44} {:>8} {:>9}", "p50, ms", "p99, ms");
    // A token's delay is counted from the direct path's median, since the two clocks differ.
    for (what, direct, through) in
        [("a request", rows[0], rows[1]), ("a token's delay", rows[2], rows[3])]
    {
        let added = [through[0] - direct[0], through[1] - direct[1]];
        for (way, [p50, p99]) in [("direct", direct), ("by the gateway", through), ("added", added)]
        {
            println!("  {:<42} {p50:>8.2} {p99:>9.2}", format!("{what}, {way}"));
        }
    }
    Ok(())
}

fn main() -> Result<()> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let [porthole, folder, requests, streams] = &arguments[..] else {
        anyhow::bail!("usage: gateway_bench PORTHOLE FOLDER REQUESTS STREAMS");
    };
    let programs = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/programs/gateway");
    let own = Path::new(folder).join("gateway");
    let workspace = own.join("workspace");
    std::fs::create_dir_all(&workspace)?;
    let made = Command::new("sh").arg(programs.join("certificates.sh")).current_dir(&own).status();
    ensure!(made?.success(), "openssl made no certificates");
    std::fs::copy(own.join("ca.pem"), workspace.join("ca.pem"))?;
    std::fs::copy(programs.join("bench.py"), workspace.join("bench.py"))?;

    let mut serve = Command::new("python3");
    serve.arg(programs.join("bench.py")).arg("serve").current_dir(&own);
    let mut server = serve.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let mut ports = String::new();
    BufReader::new(server.stdout.take().context("it has a pipe")?).read_line(&mut ports)?;
    let (through, direct) = ports.trim().split_once(' ').context("the server did not start")?;

    let policies = [("the gateway, with a key", ""), ("the gateway, with a key and [tools]", RULE)];
    let skipped = usize::from(requests.parse::<usize>()? < FOR_BOTH_POLICIES);
    for (title, policy) in policies.into_iter().skip(skipped) {
        std::fs::write(own.join("policy.toml"), policy)?;
        let output = Command::new(porthole)
            .current_dir(&own)
            .env("XDG_CONFIG_HOME", folder)
            .env("SSL_CERT_FILE", own.join("ca.pem"))
            .env("API_KEY", "Zx81Qw7Lk3Vb9Nm2".repeat(2))
            .args(["--store=store", "run", "--workspace=workspace", "--policy=policy.toml"])
            .arg(format!("--secret=API_KEY@localhost:{through}"))
            .arg(format!("--allow=localhost:{direct}"))
            .args(["--", "python3", "bench.py", "measure", through, direct, requests, streams])
            .output()?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        report(title, &String::from_utf8(output.stdout)?)?;
    }
    // Waiting closes its standard input, which ends it.
    server.wait()?;
    Ok(())
}
