//! Starts a worker, passes on what it writes, and ends it when its time, its caller or its token has gone.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Stdio};
use std::sync::Arc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use porthole_runtime::Presence;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe;
use tokio::sync::{Semaphore, mpsc};
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

use super::pages::Idle;
use super::{Job, OUT_OF_MEMORY, SUBCOMMAND, Task};
use crate::access::Token;
use crate::server::Server;

const PIECE_BYTES: usize = 256 << 10;
/// Of the environment: where things are kept, and how the bucket is reached.
const PASSED: [&str; 8] = [
    "HOME",
    "XDG_",
    "AWS_",
    "SSL_CERT_",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "NO_PROXY",
    "PORTHOLE_DOOR_KEY",
];
const RECHECK_EVERY: Duration = Duration::from_secs(1);

pub enum Piece {
    Stdout(Bytes),
    Stderr(Bytes),
    Exit(u8),
}

type Pieces = mpsc::Sender<Result<Piece, Status>>;

/// Commands, which can follow a session for an hour, keep no query waiting, and neither keeps a page waiting.
pub struct Workers {
    queries: Semaphore,
    commands: Semaphore,
    pages: Semaphore,
    pub idle: Idle,
}

/// It is killed when this is dropped.
pub(super) struct Running(Option<(Child, tempfile::TempDir)>);

impl Drop for Running {
    fn drop(&mut self) {
        if let Some((mut child, folder)) = self.0.take() {
            let _ = child.kill();
            std::thread::spawn(move || drop((child.wait(), folder)));
        }
    }
}

impl Workers {
    pub fn new(at_once: usize) -> Self {
        let [queries, commands, pages] = [at_once; 3].map(Semaphore::new);
        Self { queries, commands, pages, idle: Idle::default() }
    }

    pub(super) async fn turn(&self, server: &Server, task: Task) -> impl Sized + use<'_> {
        let _waiting = Presence::new(&server.gauges.waiting_workers, 1);
        let turns = match task {
            Task::Command => &self.commands,
            Task::Pages => &self.pages,
            Task::Describe | Task::Query => &self.queries,
        };
        (turns.acquire().await, Presence::new(&server.gauges.workers, 1))
    }

    /// The last piece is its exit code, or an error.
    pub fn start(
        server: Arc<Server>,
        token: Token,
        task: Task,
        request: Vec<u8>,
    ) -> ReceiverStream<Result<Piece, Status>> {
        let (settings, (pieces, stream)) = (server.settings(), mpsc::channel(2));
        let (limit, key) = if task == Task::Command {
            (settings.command_time, "command_time")
        } else {
            (settings.query_time, "time")
        };
        let job = Job {
            token,
            rules: crate::reload::filled(&settings.rules),
            memory: settings.query_memory,
            task,
        };
        tokio::spawn(async move {
            let withdrawn = async {
                loop {
                    tokio::time::sleep(RECHECK_EVERY).await;
                    server.tokens.recheck(&job.token)?;
                }
            };
            let ended = tokio::select! {
                ended = run(&server, &job, request, &pieces) => ended.map(Piece::Exit),
                refusal = withdrawn => refusal,
                () = pieces.closed() => return,
                () = tokio::time::sleep(limit) => Err(too_slow(limit, key)),
            };
            let _ = pieces.send(ended).await;
        });
        stream.into()
    }
}

async fn pass_on(
    output: Option<impl Into<OwnedFd>>,
    piece: fn(Bytes) -> Piece,
    pieces: &Pieces,
) -> io::Result<()> {
    let (mut output, mut buffer) =
        (pipe::Receiver::from_owned_fd(output.expect("it is piped").into())?, BytesMut::new());
    loop {
        buffer.reserve(PIECE_BYTES);
        if output.read_buf(&mut buffer).await? == 0
            || pieces.send(Ok(piece(buffer.split().freeze()))).await.is_err()
        {
            return Ok(());
        }
    }
}

pub(super) fn too_slow(limit: Duration, key: &str) -> Status {
    let limit = humantime::format_duration(limit);
    Status::deadline_exceeded(format!(
        "it was stopped after {limit}, which is the server's `{key}` in [queries]"
    ))
}

impl Running {
    pub fn start(server: &Server) -> io::Result<Self> {
        let (mut command, folder) = (porthole_confine::helper(SUBCOMMAND), tempfile::tempdir()?);
        command.arg("--store").arg(server.store.root()).current_dir(&folder);
        command.args(server.record.remote().map(|it| format!("--remote={it}")));
        let is_passed = |name: &str| {
            PASSED.iter().any(|it| name == *it || (it.ends_with('_') && name.starts_with(it)))
        };
        command.envs(
            std::env::vars_os().filter(|it| is_passed(&it.0.to_string_lossy().to_uppercase())),
        );
        // Each arena, and each thread's stack, counts against the limit on memory.
        command.env("TMPDIR", folder.path()).env("MALLOC_ARENA_MAX", "4");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        Ok(Self(Some((porthole_confine::spawn_bound(command)?, folder))))
    }

    pub fn child(&mut self) -> &mut Child {
        &mut self.0.as_mut().expect("it is there until it is dropped").0
    }

    /// Tells it its job, and gives its input.
    pub async fn begin(&mut self, job: &Job) -> io::Result<pipe::Sender> {
        let mut input =
            pipe::Sender::from_owned_fd(self.child().stdin.take().expect("it is piped").into())?;
        input.write_all(&[&serde_json::to_vec(job)?[..], b"\n"].concat()).await.map(|()| input)
    }

    /// Once its output has ended. `memory` is its limit.
    pub async fn exit_code(&mut self, memory: u64) -> Result<u8, Status> {
        let status = loop {
            match self.child().try_wait()? {
                Some(status) => break status,
                None => tokio::time::sleep(Duration::from_millis(1)).await,
            }
        };
        match status.code().map(|it| it as u8) {
            Some(code) if code != OUT_OF_MEMORY => Ok(code),
            _ if status.signal().is_some_and(|it| {
                ![signal_hook::consts::SIGABRT, signal_hook::consts::SIGKILL].contains(&it)
            }) =>
            {
                Err(Status::internal(format!("it ended with {status}")))
            }
            _ => Err(Status::resource_exhausted(format!(
                "it needed more than {} MiB, which is the server's `memory` in [queries]",
                memory >> 20
            ))),
        }
    }
}

async fn run(server: &Server, job: &Job, request: Vec<u8>, pieces: &Pieces) -> Result<u8, Status> {
    let _turn = server.workers.turn(server, job.task).await;
    let mut running = Running::start(server)?;
    running.begin(job).await?.write_all(&request).await?;
    drop(request);
    let child = running.child();
    tokio::try_join!(
        pass_on(child.stdout.take(), Piece::Stdout, pieces),
        pass_on(child.stderr.take(), Piece::Stderr, pieces)
    )?;
    running.exit_code(job.memory).await
}
