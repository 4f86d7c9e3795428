//! Asks the person at the terminal about a call.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, poll};
use porthole_gateway::{Answer, Question, Questions};
use porthole_schema::{SessionId, text};
use rustix::termios::{self, LocalModes, QueueSelector};

use crate::terminal::Floor;

const ARGUMENTS_SHOWN: usize = 2000;
const LOOK_EVERY_MS: u8 = 100;
/// Ends any sequence that the workload has begun, and undoes what could hide the question.
const PLAIN: &str = "\x18\x1b[0m\x0f\x1b(B\x1b[?7h";

pub fn start(questions: Arc<Questions>, session: SessionId, note: fn(&str)) {
    std::thread::spawn(move || {
        let mut last = 0;
        while let Some(question) = questions.next_after(last) {
            last = question.id;
            let (words, terminal) =
                (words(&question), File::options().read(true).write(true).open("/dev/tty").ok());
            match terminal.filter(|it| termios::tcgetpgrp(it) == Ok(rustix::process::getpgrp())) {
                Some(terminal) => ask(terminal, &words, question.id, &questions),
                None => note(&format!(
                    "{words}\n`porthole approve {session:.8} {last}` allows it, and `refuse` denies it",
                    session = session.as_str()
                )),
            }
        }
    });
}

fn words(Question { tool, arguments, reason, .. }: &Question) -> String {
    let more = match arguments.chars().count().saturating_sub(ARGUMENTS_SHOWN) {
        0 => String::new(),
        count => format!("\n{count} more characters are not shown; the console has them"),
    };
    let [tool, arguments] = [(tool, 200), (arguments, ARGUMENTS_SHOWN)]
        .map(|(it, most)| text::printable(&text::shorten(it, most)).into_owned());
    format!("a call of `{tool}` waits for a person: {reason}\n{arguments}{more}")
}

fn ask(mut terminal: File, words: &str, id: u64, questions: &Questions) {
    let _floor = Floor::take();
    // What the workload was writing lands first, and what was typed ahead is no answer.
    std::thread::sleep(Duration::from_millis(LOOK_EVERY_MS.into()));
    let _ = termios::tcflush(&terminal, QueueSelector::IFlush);
    let _ = write!(
        terminal,
        "{PLAIN}\r\nporthole: {}\r\nAllow it? [y/N] ",
        words.replace('\n', "\r\n  ")
    );
    let Some(line) = read_line(&mut terminal, || questions.is_waiting(id)) else {
        let _ = write!(terminal, "\r\nporthole: it no longer waits\r\n");
        return;
    };
    let is_allowed = ["y", "yes"].contains(&&*line.trim().to_ascii_lowercase());
    let _ = questions
        .answer(Some(id), Answer { is_allowed, actor: crate::caller().name, reason: None });
}

fn read_line(terminal: &mut File, is_wanted: impl Fn() -> bool) -> Option<String> {
    let echoes =
        termios::tcgetattr(&*terminal).is_ok_and(|it| it.local_modes.contains(LocalModes::ECHO));
    let (mut line, mut keys) = (String::new(), [0; 256]);
    while is_wanted() {
        if poll(&mut [PollFd::new(terminal.as_fd(), PollFlags::POLLIN)], LOOK_EVERY_MS) != Ok(1) {
            continue;
        }
        let length = terminal.read(&mut keys).ok().filter(|it| *it > 0).unwrap_or(0);
        // A workload can make a terminal send sequences, and those are not a person's.
        for &key in keys[..length]
            .iter()
            .chain(b"\x04".iter().filter(|_| length == 0))
            .take_while(|it| **it != 0x1b)
        {
            let shown = match key {
                b'\r' | b'\n' => "\r\n".to_owned(),
                0x03 | 0x04 => return Some(String::new()),
                0x08 | 0x7f => line.pop().map(|_| "\x08 \x08".to_owned()).unwrap_or_default(),
                b' '..=b'~' => {
                    line.push(key.into());
                    char::from(key).into()
                }
                _ => continue,
            };
            let _ = terminal.write_all(if echoes { b"" } else { shown.as_bytes() });
            if shown == "\r\n" {
                return Some(line);
            }
        }
    }
    None
}
