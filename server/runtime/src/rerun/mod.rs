//! Plans a run that repeats a session, in a copy of its workspace.

mod answers;
mod machine;
mod workspace;

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;
use std::time::Duration;

use porthole_abi::wire::{Terminal, WindowSize};
use porthole_network::Net;
use porthole_policy::Policy;
use porthole_replay::{Launched, Point, Recorded, Setup, Tape};
use porthole_schema::{Stream, text};
use tempfile::TempDir;

use crate::{Answers, Error, Feed, Run};

const MARKER: &str = "[masked ";
const NAMED: usize = 5;

/// What is to differ from the record.
pub struct Changes {
    pub at: Point,
    /// In place of the recorded standard input.
    pub input: Option<Vec<u8>>,
    /// Paths in the workspace, each with the file to put there.
    pub files: Vec<(PathBuf, PathBuf)>,
    /// Where the copy goes, to stay.
    pub keep: Option<PathBuf>,
    /// If the recording is to answer for the network: the bodies to replace, each after its URL or its row.
    pub answers: Option<Vec<(String, Vec<u8>)>>,
}

/// Drop it once the run has ended: that removes the copy.
pub struct Rerun {
    /// What has changed since, and what the record lacks. A workload may have chosen some words.
    pub notes: Vec<String>,
    copy: Option<TempDir>,
}

fn from_text(text: &str) -> OsString {
    OsString::from_vec(text::to_bytes(text))
}

fn some<'a>(names: impl IntoIterator<Item = &'a str>) -> Option<String> {
    let names = Vec::from_iter(names);
    let more = if names.len() > NAMED {
        format!(" and {} more", names.len() - NAMED)
    } else {
        String::new()
    };
    (!names.is_empty()).then(|| names[..names.len().min(NAMED)].join(", ") + &more)
}

impl Rerun {
    /// `run` is of a guest. What it has of a command, variables, a kernel and an image comes before the record's.
    pub fn plan(session: &Recorded, changes: Changes, run: &mut Run) -> Result<Self, Error> {
        let mut launched = session.launched()?;
        let (id, setup) = (&session.id, launched.setup.take().unwrap_or_default());
        let Some(argv) = launched.argv.as_ref().filter(|argv| !argv.is_empty()) else {
            return Err(Error::Request(format!(
                "session {id} was not started by `porthole run`, so there is nothing to run again"
            )));
        };
        let mut rerun = Self { notes: Vec::new(), copy: None };
        if run.argv.is_empty() {
            if argv.iter().any(|word| word.contains(MARKER)) {
                rerun.note("a secret in the command is masked; give the command again after --");
            }
            run.argv = argv.iter().map(|word| from_text(word)).collect();
        }
        (run.parent, run.user) = (Some(id.clone()), setup.user.clone());
        run.naming.profile = run.naming.profile.take().or(launched.profile.clone());
        run.recording.all_syscalls = setup.all_syscalls;
        let policy = launched.policy.as_deref().map(Policy::parse).transpose();
        run.policy = policy.map_err(|it| {
            Error::Request(format!(
                "session {id}'s policy cannot be read: line {}: {}",
                it.line, it.why
            ))
        })?;
        if ["HTTPS_PROXY", "https_proxy"].iter().any(|it| std::env::var_os(it).is_some()) {
            run.policy
                .iter_mut()
                .for_each(|it| drop(it.gateway.proxy.take_if(|url| url.contains(MARKER))));
        }
        let guest = run.guest.as_mut().expect("a rerun has one");
        guest.answers = match &changes.answers {
            Some(replaced) => Answers::Recorded(answers::recording(session, replaced)?.into()),
            None if guest.net == Net::None => Answers::Nowhere,
            None => Answers::Servers,
        };
        rerun.variables(&launched, run);
        rerun.machine(session, &launched, &setup, run)?;
        rerun.input(session, &launched, &setup, &changes, run)?;
        rerun.workspace(session, &setup, &changes, run)?;
        Ok(rerun)
    }

    fn note(&mut self, note: impl Into<String>) {
        self.notes.push(note.into());
    }

    fn variables(&mut self, launched: &Launched, run: &mut Run) {
        let name = |variable: &[u8]| variable.split(|&it| it == b'=').next().map(<[u8]>::to_vec);
        let placeholders = run.policy.iter().flat_map(|it| it.secrets.keys()).map(String::as_bytes);
        let given = Vec::from_iter(
            run.variables.iter().map(|it| it.as_bytes()).chain(placeholders).map(name),
        );
        let recorded = launched
            .environment
            .iter()
            .flatten()
            .filter(|it| !given.contains(&name(it.as_bytes())));
        let (whole, bare): (Vec<_>, Vec<_>) = recorded.partition(|it| it.contains('='));
        let masked =
            whole.iter().filter(|it| it.contains(MARKER)).filter_map(|it| it.split('=').next());
        if let Some(names) = some(masked) {
            self.note(format!(
                "a marker stands for the secret in {names}; supply it again with --env NAME"
            ));
        }
        if let Some(names) = some(bare.iter().map(|it| it.as_str())) {
            self.note(format!(
                "the policy kept no value for {names}; supply any that matter with --env NAME"
            ));
        }
        run.variables.splice(..0, whole.into_iter().map(|it| from_text(it)));
    }

    fn input(
        &mut self,
        session: &Recorded,
        launched: &Launched,
        setup: &Setup,
        changes: &Changes,
        run: &mut Run,
    ) -> Result<(), Error> {
        let size =
            launched.height.zip(launched.width).map(|(rows, columns)| WindowSize { rows, columns });
        let terminal = size.map(|size| Terminal { streams: setup.terminal, size });
        let mut pieces = match &changes.input {
            Some(bytes) => vec![(Duration::ZERO, bytes.clone())],
            None => {
                let input = Tape::read(session)?.input(session, changes.at)?;
                let whole = Vec::from_iter(input.pieces.iter().flat_map(|it| &it.1).copied());
                let is_unread = run
                    .policy
                    .as_ref()
                    .is_some_and(|it| it.content.streams.contains_key(&Stream::Stdin));
                if input.unkept > 0 || is_unread {
                    self.note(
                        "its standard input is not all stored; supply it again with --input FILE",
                    );
                } else if whole.windows(MARKER.len()).any(|it| it == MARKER.as_bytes()) {
                    self.note("a marker stands for a secret in its standard input; supply that again with --input FILE");
                }
                input.pieces
            }
        };
        // Keys are typed in answer to the screen, so only they keep their times.
        if !setup.terminal[0] {
            pieces.iter_mut().for_each(|piece| piece.0 = Duration::ZERO);
        }
        run.feed = Some(Feed { terminal, pieces });
        Ok(())
    }
}
