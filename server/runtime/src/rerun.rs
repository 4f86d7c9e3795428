//! Plans a run that repeats a session, in a copy of its workspace.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use porthole_abi::wire::{Terminal, WindowSize};
use porthole_guest::WORKSPACE;
use porthole_network::Net;
use porthole_policy::Policy;
use porthole_replay::{Launched, Point, Recorded, Setup, Tape};
use porthole_schema::{Stream, text};
use porthole_store::EntryKind;
use porthole_workspace::restore;
use sha2::{Digest, Sha256};
use tempfile::TempDir;

use crate::first_row::{image_stamp, kernel_digest};
use crate::{Error, Feed, Run};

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
        let given = Vec::from_iter(run.variables.iter().map(|it| name(it.as_bytes())));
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

    fn machine(
        &mut self,
        session: &Recorded,
        launched: &Launched,
        setup: &Setup,
        run: &mut Run,
    ) -> Result<(), Error> {
        let guest = run.guest.as_mut().expect("a rerun has one");
        guest.memory_mib = setup.memory_mib.unwrap_or(guest.memory_mib);
        (guest.cpus, guest.loads_probes) = (setup.cpus.unwrap_or(guest.cpus), !setup.is_unprobed);
        match setup.kernel.as_deref().map(|it| PathBuf::from(from_text(it))) {
            None => self.note("it ran without a guest, and now has one: with this machine's /usr, and only the variables that --env gave"),
            Some(_) if guest.kernel.is_some() => {}
            Some(path) if !path.is_file() => self.note(format!("its kernel, {}, is gone, so the default one boots", path.display())),
            Some(path) => {
                if kernel_digest(&path) != setup.kernel_digest {
                    self.note(format!("its kernel, {}, has changed since", path.display()));
                }
                guest.kernel = Some(path);
            }
        }
        let recorded = launched
            .image
            .as_deref()
            .filter(|it| *it != "host")
            .map(|it| PathBuf::from(from_text(it)));
        if let Some(path) = recorded.filter(|_| guest.image.is_none()) {
            if !path.exists() {
                return Err(Error::Request(format!(
                    "its image, {}, is gone; name another with --image",
                    path.display()
                )));
            } else if image_stamp(&path) != setup.image_stamp {
                self.note(format!("its image, {}, has changed since", path.display()));
            }
            guest.image = Some(path);
        }
        let system = guest.image.clone().unwrap_or("/".into());
        let programs = session.programs()?;
        let changed = programs.iter().filter(|(exe, digest)| {
            let path = system.join(from_text(exe.trim_start_matches('/')));
            // The workload may have made that name, and it is no file of the system's then.
            exe.starts_with("/usr/")
                && path.canonicalize().is_ok_and(|it| it == path && it.is_file())
                && std::fs::read(path).is_ok_and(|bytes| {
                    data_encoding::HEXLOWER.encode(&Sha256::digest(bytes)) != **digest
                })
        });
        if let Some(names) = some(changed.map(|it| it.0.as_str())) {
            self.note(format!("programs of the image have changed since: {names}"));
        }
        let source =
            |mount: &&String| PathBuf::from(from_text(mount.split(':').next().unwrap_or_default()));
        let (there, gone): (Vec<_>, Vec<_>) =
            setup.mounts.iter().partition(|it| source(it).exists());
        guest.mounts.extend(there.iter().map(|it| from_text(it)));
        if let Some(names) = some(there.iter().map(|it| it.as_str())) {
            self.note(format!("mounts are not recorded, so these are as they are now, and nothing is written to them: {names}"));
        }
        self.notes.extend(
            some(gone.iter().map(|it| it.as_str()))
                .map(|names| format!("these mounts are gone: {names}")),
        );
        if setup.has_network && guest.net == Net::None {
            self.note("the network is off; `--net nat` turns it on, under the recorded policy");
        }
        Ok(())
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

    fn workspace(
        &mut self,
        session: &Recorded,
        setup: &Setup,
        changes: &Changes,
        run: &mut Run,
    ) -> Result<(), Error> {
        let Some(mut files) = session.files(changes.at)? else {
            if setup.workspace.is_some() || !changes.files.is_empty() || changes.keep.is_some() {
                return Err(Error::Request(format!(
                    "session {} has no workspace in its record",
                    session.id
                )));
            }
            self.protect(setup, None, run);
            return Ok(());
        };
        let mut replacements = Vec::new();
        for (path, source) in &changes.files {
            let unusable = |why: &dyn std::fmt::Display| {
                Error::Request(format!(
                    "cannot put {} at {}: {why}",
                    source.display(),
                    path.display()
                ))
            };
            let name = path.strip_prefix(WORKSPACE).or(path.strip_prefix(".")).unwrap_or(path);
            let key = text::from_bytes(name.as_os_str().as_bytes()).into_owned();
            let folder = key.rsplit_once('/').map(|it| files.tree.0.get(it.0).map(|it| it.kind));
            if name.file_name().is_none() || folder.is_some_and(|it| it != Some(EntryKind::Folder))
            {
                return Err(unusable(&"the workspace has no such folder"));
            }
            let old = files.tree.0.get(&key).filter(|it| it.kind == EntryKind::File).cloned();
            files.tree.remove(&key);
            replacements.push((
                name,
                std::fs::read(source).map_err(|why| unusable(&why))?,
                old.map_or(0o644, |it| it.mode),
            ));
        }
        let folder = match &changes.keep {
            Some(folder) => folder.clone(),
            None => self
                .copy
                .insert(tempfile::Builder::new().prefix("porthole-rerun-").tempdir()?)
                .path()
                .join("workspace"),
        };
        let restored = restore(&files.tree, &files.blobs, &folder)?;
        if let Some((path, why)) = restored.failed.first() {
            return Err(std::io::Error::other(format!("cannot restore {path}: {why}")).into());
        }
        for (name, bytes, mode) in replacements {
            std::fs::write(folder.join(name), bytes)?;
            std::fs::set_permissions(
                folder.join(name),
                std::fs::Permissions::from_mode(mode & 0o777),
            )?;
        }
        if let Some(names) = some(restored.masked.iter().map(String::as_str)) {
            self.note(format!(
                "a marker stands for a secret in {names}; supply a file again with --file PATH=FILE"
            ));
        }
        let left_out = some(restored.left_out.iter().map(|it| it.0.as_str()));
        self.notes.extend(
            left_out.map(|names| {
                format!("the record has no bytes for {names}, so the copy lacks that")
            }),
        );
        self.notes.extend(session.caveats(&["versions"])?);
        run.workspace = Some(folder.clone());
        self.protect(setup, Some(&folder), run);
        Ok(())
    }

    /// What was protected in the workspace is now in the copy.
    fn protect(&mut self, setup: &Setup, copy: Option<&Path>, run: &mut Run) {
        let original = setup.workspace.as_deref().map(from_text).unwrap_or_default();
        let of_policy = Vec::from_iter(run.policy.iter().flat_map(|it| it.content.protect.clone()));
        for path in setup.protected.iter().map(|it| PathBuf::from(from_text(it))).chain(of_policy) {
            let within = [OsStr::new(WORKSPACE), &original]
                .into_iter()
                .filter(|it| !it.is_empty())
                .find_map(|root| path.strip_prefix(root).ok());
            let moved = copy
                .and_then(|copy| Some(copy.join(within.or(path.is_relative().then_some(&path))?)));
            // A link that the workload made must not have the host read what it points to.
            let moved = moved.map(|it| {
                it.canonicalize().ok().filter(|it| {
                    copy.and_then(|copy| copy.canonicalize().ok())
                        .is_some_and(|copy| it.starts_with(copy))
                })
            });
            match moved.unwrap_or_else(|| path.exists().then(|| path.clone())) {
                Some(path) => run.protected.push(path),
                None => self.note(format!("{} is gone, so it is not protected", path.display())),
            }
        }
        run.policy.iter_mut().for_each(|it| it.content.protect.clear());
    }
}

impl Drop for Rerun {
    /// A folder that cannot be written cannot be emptied.
    fn drop(&mut self) {
        let mut folders = Vec::from_iter(self.copy.iter().map(|it| it.path().to_owned()));
        while let Some(folder) = folders.pop() {
            let _ = std::fs::set_permissions(&folder, std::fs::Permissions::from_mode(0o700));
            let within = folder.read_dir().into_iter().flatten().flatten();
            folders.extend(
                within.filter(|it| it.file_type().is_ok_and(|it| it.is_dir())).map(|it| it.path()),
            );
        }
    }
}
