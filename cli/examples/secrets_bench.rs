//! What finding and masking secrets costs, on this repository's own text. `cargo xtask bench` runs it:
//! `secrets_bench ROUNDS FOLDER...`. Its peer is one regular expression with a few of the formats.

use std::hint::black_box;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result};
use porthole_detect::{Keys, Place, Stream, Vault};

const PIECE: usize = 64 << 10;
const PEER: &str = r"(?-u)(AKIA|ASIA)[0-9A-Z]{16}|gh[pousr]_\w{36}|sk-[\w-]{32,}|xox[abpr]-[\w-]{20,}|AIza[\w-]{35}|-----BEGIN[A-Z ]+KEY|(?i:key|token|secret|password)\W{1,4}[\w/+-]{16,}";

fn rate(bytes: usize, rounds: usize, mut work: impl FnMut()) -> f64 {
    let time = |_| {
        let start = Instant::now();
        work();
        start.elapsed()
    };
    let mut times = Vec::from_iter((0..rounds).map(time));
    times.sort_unstable();
    bytes as f64 / 1e6 / times[rounds / 2].as_secs_f64()
}

fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1);
    let rounds = arguments.next().context("usage: secrets_bench ROUNDS FOLDER...")?.parse()?;
    let files = Vec::from_iter(
        arguments.flat_map(walkdir::WalkDir::new).flatten().map(walkdir::DirEntry::into_path),
    );
    let (peer, mut random) = (regex::bytes::Regex::new(PEER)?, fastrand::Rng::with_seed(1));
    println!(
        "\n{:<32} {:>8} {:>8} {:>9}",
        "scanning and masking, MB/s", "a regex", "porthole", "to regex"
    );
    for (name, ending) in [("prose", "md"), ("source code", "rs"), ("lock files", "lock")] {
        let chosen = files.iter().filter(|path| path.extension().is_some_and(|it| it == ending));
        let text = chosen.map(std::fs::read).collect::<Result<Vec<_>, _>>()?.concat();
        let mut vault = Vault::new(Arc::new(Keys::fleeting()));
        for _ in 0..20 {
            let value = String::from_iter((0..40).map(|_| random.alphanumeric()));
            vault.find(format!("A_TOKEN={value}").as_bytes(), Place::Keys);
        }
        let of_peer = rate(text.len(), rounds, || {
            drop(black_box(peer.replace_all(&text, &b"[masked]"[..]).into_owned()))
        });
        let own = rate(text.len(), rounds, || {
            let mut stream = Stream::default();
            for piece in text.chunks(PIECE) {
                stream.push((), piece, |()| true);
                black_box(stream.release(&mut vault, piece.len() < PIECE));
            }
        });
        println!(
            "  {:<30} {of_peer:>8.0} {own:>8.0} {:>9.2}",
            format!("{name}, {} kB", text.len() / 1000),
            own / of_peer
        );
    }
    Ok(())
}
