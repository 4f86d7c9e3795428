//! The workers that make the console's pages. One stays between pages, so that it reads the catalogue only once.

use std::io::{self, Read, Write};
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::{Duration, Instant};

use porthole_console::{Console, Problem, Reply, Request};
use porthole_rules::Pack;
use porthole_store::Store;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe;
use tonic::Status;

use super::launch::{Running, too_slow};
use super::{Job, Task};
use crate::access::Token;
use crate::server::Server;

const IDLE_AT_ONCE: usize = 3;
const IDLE_FOR: Duration = Duration::from_secs(600);

struct Renderer {
    running: Running,
    input: pipe::Sender,
    output: pipe::Receiver,
    memory: u64,
    /// Those that it was last told of.
    rules: Weak<Pack>,
    last_used: Instant,
}

/// The last used is the last.
#[derive(Default)]
pub struct Idle(Mutex<Vec<Renderer>>);

impl Idle {
    fn all(&self) -> MutexGuard<'_, Vec<Renderer>> {
        self.0.lock().expect("no holder panics")
    }

    pub fn end_unused(&self) {
        self.all().retain(|it| it.last_used.elapsed() < IDLE_FOR);
    }
}

fn frame(message: &impl serde::Serialize) -> Vec<u8> {
    let bytes = postcard::to_stdvec(message).expect("it is plain data");
    [&(bytes.len() as u64).to_be_bytes()[..], &bytes].concat()
}

impl Renderer {
    async fn start(server: &Server, token: Token, memory: u64) -> io::Result<Self> {
        let mut running = Running::start(server)?;
        let (input, stdout) = (
            running.begin(&Job { token, rules: Vec::new(), memory, task: Task::Pages }).await?,
            running.child().stdout.take(),
        );
        let mut said = pipe::Receiver::from_owned_fd(
            running.child().stderr.take().expect("it is piped").into(),
        )?;
        tokio::spawn(async move { tokio::io::copy(&mut said, &mut tokio::io::sink()).await });
        let output = pipe::Receiver::from_owned_fd(stdout.expect("it is piped").into())?;
        Ok(Self { running, input, output, memory, rules: Weak::new(), last_used: Instant::now() })
    }

    async fn ask(&mut self, token: &Token, request: &Request) -> io::Result<Reply> {
        self.input.write_all(&frame(&(token, request))).await?;
        let mut bytes = vec![0; self.output.read_u64().await? as usize];
        self.output.read_exact(&mut bytes).await?;
        postcard::from_bytes(&bytes).map_err(io::Error::other)
    }
}

async fn take_turn(server: &Server, token: Token, mut request: Request) -> Result<Reply, Status> {
    let (_turn, memory, idle) = (
        server.workers.turn(server, Task::Pages).await,
        server.settings().query_memory,
        &server.workers.idle,
    );
    idle.all()
        .retain_mut(|it| it.memory == memory && matches!(it.running.child().try_wait(), Ok(None)));
    let kept = idle.all().pop();
    let mut renderer = match kept {
        Some(renderer) => renderer,
        None => Renderer::start(server, token.clone(), memory).await?,
    };
    let pack = server.commons.rules();
    if !std::mem::replace(&mut renderer.rules, Arc::downgrade(&pack)).ptr_eq(&renderer.rules) {
        request.rules = Some(pack.rules().map(|it| it.0.into()).collect());
    }
    let Ok(reply) = renderer.ask(&token, &request).await else {
        let code = renderer.running.exit_code(memory).await?;
        return Err(Status::internal(format!("the page's worker ended with {code}")));
    };
    let mut all = idle.all();
    all.push(Renderer { last_used: Instant::now(), ..renderer });
    if all.len() > IDLE_AT_ONCE {
        all.remove(0);
    }
    Ok(reply)
}

/// A browser often gives a page up. It is made all the same, since ending its worker would cost the next one more.
pub async fn render(server: Arc<Server>, token: Token, request: Request) -> Result<Reply, Status> {
    let limit = server.settings().query_time;
    let made = tokio::spawn(async move {
        tokio::time::timeout(limit, take_turn(&server, token, request)).await
    });
    made.await
        .map_err(|why| Status::internal(why.to_string()))?
        .map_err(|_| too_slow(limit, "time"))?
}

/// In the worker, until the server closes its input.
pub(super) fn make_pages(store: &Store, memory: u64) -> io::Result<()> {
    let (mut console, mut input, mut output) =
        (Console::new(store.clone(), memory as usize), io::stdin().lock(), io::stdout().lock());
    let mut length = [0; 8];
    while input.read_exact(&mut length).is_ok() {
        let mut bytes = vec![0; u64::from_be_bytes(length) as usize];
        input.read_exact(&mut bytes)?;
        let (token, request): (Token, Request) =
            postcard::from_bytes(&bytes).map_err(io::Error::other)?;
        let log = |action, detail: &str| {
            token
                .log(store, action, detail)
                .map_err(|why| Problem::Failed(format!("cannot add to the access log: {why}")))
        };
        output.write_all(&frame(&console.answer(request, &log))).and_then(|()| output.flush())?;
    }
    Ok(())
}
