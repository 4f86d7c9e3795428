//! `porthole hook` and `porthole mcp`, which ask the host about each tool call.

use std::io::{self, BufRead, BufReader, Read, Write, stdin, stdout};
use std::net::TcpStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{ChildStdin, Command, Stdio, exit};
use std::sync::{Arc, Mutex};

use porthole_abi::wire::{claim, desk};

/// Agents take this from a hook as "do not run it".
const DENIED: i32 = 2;
const MCP_USAGE: &str = "usage: porthole mcp [--name NAME] -- CMD...";

struct Desk {
    questions: Mutex<TcpStream>,
    answers: Mutex<BufReader<TcpStream>>,
}

impl Desk {
    /// `None` if the policy has no rules for tools.
    fn call(who: &str) -> io::Result<Option<Self>> {
        if !Path::new(desk::SIGN).exists() {
            return Ok(None);
        }
        let mut stream = TcpStream::connect(desk::ADDRESS).map_err(|why| {
            io::Error::other(format!("cannot ask the host about tool calls: {why}"))
        })?;
        stream.set_nodelay(true)?;
        stream.write_all(format!("{}\n", who.replace('\n', " ")).as_bytes())?;
        Ok(Some(Self {
            answers: BufReader::new(stream.try_clone()?).into(),
            questions: stream.into(),
        }))
    }

    fn tell(&self, way: u8, message: &[u8]) -> io::Result<()> {
        let on_one_line = message.iter().map(|&byte| if byte == b'\n' { b' ' } else { byte });
        let line = Vec::from_iter([way].into_iter().chain(on_one_line).chain([b'\n']));
        self.questions.lock().expect("no holder panics").write_all(&line)
    }

    /// Gives the denial, as a line.
    fn ask(&self, message: &[u8]) -> io::Result<Option<String>> {
        self.tell(desk::ASKED, message)?;
        let mut answer = String::new();
        match self.answers.lock().expect("no holder panics").read_line(&mut answer)? {
            0 => Err(io::Error::other("the host gave no answer, so the call is denied")),
            length => Ok((length > 1).then_some(answer)),
        }
    }
}

fn fail(why: impl std::fmt::Display) -> ! {
    eprintln!("porthole: {why}");
    exit(DENIED)
}

pub fn hook() -> ! {
    let denial = claim::read(stdin()).and_then(|json| {
        claim::send(json.clone())?;
        Desk::call(desk::HOOK)?.map_or(Ok(None), |desk| desk.ask(&json))
    });
    denial.unwrap_or_else(|why| fail(why)).map_or_else(|| exit(0), |why| fail(why.trim_end()))
}

/// Each with its end.
fn lines(input: impl Read) -> impl Iterator<Item = Vec<u8>> {
    let mut input = BufReader::new(input);
    std::iter::from_fn(move || {
        let mut line = Vec::new();
        input.read_until(b'\n', &mut line).is_ok_and(|length| length > 0).then_some(line)
    })
}

fn answer_client(line: &[u8]) -> io::Result<()> {
    let mut client = stdout().lock();
    client.write_all(line).and_then(|()| client.flush())
}

fn pass_requests(desk: &Desk, mut server: ChildStdin) -> io::Result<()> {
    lines(stdin()).try_for_each(|line| match desk.ask(&line).unwrap_or_else(|why| fail(why)) {
        Some(denial) => answer_client(denial.as_bytes()),
        None => server.write_all(&line),
    })
}

pub fn wrap_server(words: &[PathBuf]) -> ! {
    let (name, words) = match words {
        [option, name, rest @ ..] if option == "--name" => (Some(name.as_os_str()), rest),
        _ => (None, words),
    };
    let [program, arguments @ ..] = words.strip_prefix(&["--".into()]).unwrap_or(words) else {
        fail(MCP_USAGE)
    };
    let (mut command, name) = (Command::new(program), name.or(program.file_name()));
    command.args(arguments);
    let not_started = |why| -> ! { fail(format!("cannot run {}: {why}", program.display())) };
    let desk = Desk::call(&format!("{}{}", desk::SERVER, name.unwrap_or_default().display()));
    let Some(desk) = desk.unwrap_or_else(|why| fail(why)).map(Arc::new) else {
        not_started(command.exec())
    };
    // SAFETY: it makes one system call.
    unsafe { command.pre_exec(|| Ok(nix::sys::prctl::set_pdeathsig(nix::sys::signal::SIGTERM)?)) };
    let server = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
    let mut server = server.unwrap_or_else(|why| not_started(why));
    let ((requests, answers), own) =
        (server.stdin.take().zip(server.stdout.take()).expect("both are piped"), desk.clone());
    std::thread::spawn(move || pass_requests(&own, requests));
    let _ = lines(answers)
        .try_for_each(|line| desk.tell(desk::TOLD, &line).and_then(|()| answer_client(&line)));
    let status = server.wait().unwrap_or_else(|why| fail(why));
    exit(status.code().unwrap_or(128 + status.signal().unwrap_or(0)))
}
