//! A query, a command or a page runs in a process of its own, so that its limits are the kernel's, and no failure of it reaches the recorder.

mod launch;
mod pages;
mod query;

use std::io::Read;
use std::path::PathBuf;

use porthole_feed::api::RunRequest;
use prost::Message;
use rustix::process::{Resource, Rlimit, setrlimit};
use serde::{Deserialize, Serialize};

use crate::access::Token;
pub(crate) use launch::{Piece, Workers};
pub(crate) use pages::render;
pub(crate) use query::{Statement, frames};

pub const SUBCOMMAND: &str = "worker";
/// Exit codes, besides a command's own.
pub const DENIED: u8 = 77;
const OUT_OF_MEMORY: u8 = 75;
/// For the program itself, its threads and the catalogue.
const SPARE_MEMORY: u64 = 256 << 20;

#[derive(Serialize, Deserialize)]
pub struct Job {
    pub token: Token,
    /// The server's folders.
    pub rules: Vec<PathBuf>,
    memory: u64,
    task: Task,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Task {
    Command,
    /// Gives a query's parameters and columns, and reads nothing.
    Describe,
    Query,
    /// Each request then brings its own token.
    Pages,
}

pub enum Work {
    Command(Box<Job>, RunRequest),
    /// With its exit code.
    Done(u8),
}

/// Reads a line with the job, and then the request. A query is answered here.
pub fn begin(store: &porthole_store::Store) -> std::io::Result<Work> {
    let (mut line, mut request) = (String::new(), Vec::new());
    std::io::stdin().read_line(&mut line)?;
    let job: Job = serde_json::from_str(&line)?;
    let limit = |most| Rlimit { current: Some(most), maximum: Some(most) };
    setrlimit(Resource::Core, limit(0))?;
    // A limit that is lower already stays.
    let _ = setrlimit(Resource::Data, limit(job.memory.saturating_add(SPARE_MEMORY)));
    let _ = rustix::process::nice(5);
    let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
    if job.task == Task::Pages {
        return pages::make_pages(store, job.memory).map(|()| Work::Done(0));
    }
    std::io::stdin().read_to_end(&mut request)?;
    Ok(match job.task {
        Task::Command => Work::Command(job.into(), RunRequest::decode(&request[..])?),
        _ => Work::Done(query::answer(store, &job, &Statement::decode(&request[..])?)),
    })
}
