//! How `porthole hook` tells a session of an agent's claim: as a JSON-RPC notification, on a pipe of
//! its own. The probes follow such pipes, so the claim gets its process and its place among the events.

use std::io::{self, Read, Write};

/// It is set in every session, to the session's id.
pub const SESSION_VARIABLE: &str = "PORTHOLE_SESSION";
/// Where a guest has the sensor, under the name `porthole`.
pub const GUEST_FOLDER: &str = "/run/porthole";
const LIMIT: usize = 16 << 20;

pub fn read(input: impl Read) -> io::Result<Vec<u8>> {
    let mut json = Vec::new();
    if input.take(LIMIT as u64 + 1).read_to_end(&mut json)? > LIMIT {
        return Err(io::Error::other("a hook's JSON is past 16 MiB"));
    }
    let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&json).trim_ascii();
    match json {
        [b'{', .., b'}'] => Ok(json.to_vec()),
        _ => Err(io::Error::other("`porthole hook` takes one JSON object on standard input")),
    }
}

pub fn send(mut json: Vec<u8>) -> io::Result<()> {
    json.iter_mut().filter(|byte| **byte == b'\n').for_each(|byte| *byte = b' ');
    let line =
        [br#"{"jsonrpc":"2.0","method":"porthole/hook","params":"#, &json[..], b"}\n"].concat();
    let (mut reader, mut writer) = io::pipe()?;
    // No more than an empty pipe is sure to take.
    line.chunks(4096).try_for_each(|piece| {
        writer.write_all(piece)?;
        reader.read_exact(&mut [0; 4096][..piece.len()])
    })
}
