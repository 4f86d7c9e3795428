//! A caller's command, in a server's worker. Its folder is a new one, and it reads no file but those that the caller sent.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path};

use anyhow::Result;
use clap::Parser;
use clap::parser::ValueSource;
use porthole_daemon::worker::{self, DENIED, Work};
use porthole_feed::api::RunRequest;
use rustix::fs::{MemfdFlags, memfd_create};

use super::invocation::{Invocation, is_output};
use crate::arguments::Arguments;
use crate::places::Places;
use crate::values::Usage;
use crate::{commands, output, say};

const FILES_LIMIT: usize = 20_000;
/// The access log has each command whole.
const ARGUMENTS_BYTES: usize = 256 << 10;
/// Their own rows say what they did, and their arguments may name what is to be forgotten, or be a token.
const LOGGED_BY_NAME: [&str; 4] = ["erase", "export", "triage", "token revoke"];

/// Gives the exit code.
pub fn work(places: Places) -> Result<u8> {
    let places = Places { store: places.store.remembering(), ..places };
    let (job, request) = match worker::begin(&places.store)? {
        Work::Done(code) => return Ok(code),
        Work::Command(job, request) => (*job, request),
    };
    if request.files.len() > FILES_LIMIT
        || request.arguments.iter().map(|it| it.len() + 1).sum::<usize>() > ARGUMENTS_BYTES
    {
        return Err(Usage(format!(
            "a command can have {FILES_LIMIT} files, and {} KiB of arguments",
            ARGUMENTS_BYTES >> 10
        ))
        .into());
    }
    let given = request.arguments.iter().map(|it| OsStr::from_bytes(it).to_owned());
    let words = Vec::from_iter([OsString::from("porthole")].into_iter().chain(given));
    let invocation = Invocation::of(words.clone())?;
    if let Err(why) = job.token.may_run(&invocation.name) {
        say(&why);
        return Ok(DENIED);
    }
    let _files = receive(&request, &invocation)?;
    let command = Arguments::try_parse_from(&words).map_err(|why| Usage(why.to_string()))?.command;
    let line =
        Vec::from_iter(words[1..].iter().map(|it| it.to_string_lossy()).filter(|it| it != "--"))
            .join(" ");
    job.token.log(
        &places.store,
        "command",
        if LOGGED_BY_NAME.contains(&&*invocation.name) { &invocation.name } else { &line },
    )?;
    if let Ok(columns @ 1..) = u16::try_from(request.columns) {
        output::REMOTE_WIDTH.get_or_init(|| columns);
    }
    let store = places.store.through(job.token.terms.view.clone());
    commands::here(command, Places { store, job: Some(job), ..places })
}

/// One may be a secret that is being looked for, so they stay in memory.
fn receive(request: &RunRequest, invocation: &Invocation) -> Result<Vec<File>> {
    let is_inside = |path: &Path| path.components().all(|it| matches!(it, Component::Normal(_)));
    let is_sent = |path: &Path| {
        is_inside(path) && request.files.keys().any(|it| Path::new(it).starts_with(path))
    };
    let names_a_store = ["store", "server", "remote"]
        .iter()
        .any(|it| invocation.source_of(it) == Some(ValueSource::CommandLine));
    let mut paths = invocation.paths();
    if names_a_store
        || invocation.names_workers()
        || !paths.all(
            |(argument, path)| {
                if is_output(argument) { path == "-" } else { is_sent(path.as_ref()) }
            },
        )
        || !request.files.keys().all(|it| is_inside(it.as_ref()))
    {
        return Err(Usage(
            "a command can name only files that come with it, and write only to `-`".into(),
        )
        .into());
    }
    let place = |(path, bytes): (&String, &prost::bytes::Bytes)| {
        let mut file = File::from(memfd_create("sent", MemfdFlags::CLOEXEC)?);
        file.write_all(bytes)?;
        std::fs::create_dir_all(Path::new(path).with_file_name(""))?;
        std::os::unix::fs::symlink(format!("/proc/self/fd/{}", file.as_raw_fd()), path)
            .map(|()| file)
    };
    Ok(request
        .files
        .iter()
        .map(place)
        .collect::<std::io::Result<_>>()
        .map_err(|why| Usage(format!("cannot take the command's files: {why}")))?)
}
