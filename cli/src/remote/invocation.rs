//! A command line, taken apart with no value being interpreted, so that no file is read.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::builder::ValueParser;
use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, CommandFactory};
use porthole_feed::api::RunRequest;

use crate::arguments::Arguments;
use crate::values::Usage;

/// How an argument that names a file or a folder is shown in the help.
const PATH_NAMES: [&str; 5] = ["FILE", "DIR", "PATH", "KEY", "BUNDLE"];
/// These take another role than their command alone.
const WEIGHTY_FLAGS: [&str; 2] = ["apply", "commit"];
const UPLOAD_BYTES: u64 = 63 << 20;

pub struct Invocation {
    /// As in the table of who may run what.
    pub name: String,
    words: Vec<String>,
    command: clap::Command,
    matches: ArgMatches,
}

fn uninterpreted(command: clap::Command) -> clap::Command {
    let plain = |it: Arg| {
        if it.get_action().takes_values() { it.value_parser(ValueParser::os_string()) } else { it }
    };
    command.mut_args(plain).mut_subcommands(uninterpreted)
}

fn is_path(argument: &Arg) -> bool {
    argument.get_value_names().into_iter().flatten().any(|name| PATH_NAMES.contains(&name.as_str()))
}

pub fn is_output(argument: &Arg) -> bool {
    argument.get_id() == "output"
}

impl Invocation {
    pub fn of(arguments: impl IntoIterator<Item = OsString>) -> Result<Self, Usage> {
        let mut command = uninterpreted(Arguments::command());
        let mut matches =
            command.try_get_matches_from_mut(arguments).map_err(|why| Usage(why.to_string()))?;
        let mut words = Vec::new();
        while let Some((word, inner)) = matches.remove_subcommand() {
            (command, matches) =
                (command.find_subcommand(&word).expect("it was parsed").clone(), inner);
            words.push(word);
        }
        let invocation = Self { name: String::new(), words, command, matches };
        let flags = invocation
            .given()
            .map(|it| it.get_id().as_str())
            .filter(|it| WEIGHTY_FLAGS.contains(it));
        let name =
            invocation.words.join(" ") + &String::from_iter(flags.map(|it| format!(" --{it}")));
        Ok(Self { name, ..invocation })
    }

    pub fn source_of(&self, id: &str) -> Option<ValueSource> {
        self.matches.value_source(id)
    }

    pub fn names_workers(&self) -> bool {
        self.given().any(|it| it.get_long() == Some("workers"))
    }

    /// Without those that every command takes.
    fn given(&self) -> impl Iterator<Item = &Arg> {
        let is_given = |it: &&Arg| {
            self.matches.ids().any(|id| id == it.get_id())
                && self.source_of(it.get_id().as_str()) == Some(ValueSource::CommandLine)
        };
        self.command.get_arguments().filter(|it| !it.is_global_set()).filter(is_given)
    }

    fn values(&self, argument: &Arg) -> impl Iterator<Item = &OsStr> {
        self.matches.get_raw(argument.get_id().as_str()).into_iter().flatten()
    }

    pub fn paths(&self) -> impl Iterator<Item = (&Arg, &OsStr)> {
        self.given()
            .filter(|it| is_path(it))
            .flat_map(|argument| self.values(argument).map(move |it| (argument, it)))
    }

    /// The same command, with the files that it reads. What it writes goes to standard output.
    pub fn request(&self) -> Result<RunRequest> {
        let (mut request, mut positional) = (RunRequest::default(), vec![OsString::from("--")]);
        let mut options = Vec::from_iter(self.words.iter().map(OsString::from));
        for argument in self.given() {
            for value in self.values(argument) {
                let value = match is_path(argument) {
                    true if is_output(argument) => "-".into(),
                    true => upload(argument, value.as_ref(), &mut request)?.into(),
                    false => value.to_owned(),
                };
                match (argument.get_long(), argument.get_action().takes_values()) {
                    (None, _) => positional.push(value),
                    (Some(long), true) => {
                        options.push(OsString::from_iter([format!("--{long}=").into(), value]))
                    }
                    (Some(long), false) => options.push(format!("--{long}").into()),
                }
            }
        }
        options.extend(positional.split_off(usize::from(positional.len() == 1)));
        Ok(RunRequest {
            arguments: options.into_iter().map(|it| it.into_vec().into()).collect(),
            ..request
        })
    }
}

/// Gives its path on the server.
fn upload(argument: &Arg, path: &Path, request: &mut RunRequest) -> Result<PathBuf> {
    use std::io::Read;
    let name = Path::new(path.file_name().unwrap_or("input".as_ref())).to_string_lossy();
    let mut place = Path::new(&(request.files.len() + 1).to_string()).join(&*name);
    let files = match path {
        _ if path.is_dir() => Vec::from_iter(
            porthole_rules::files_of(path)?
                .into_iter()
                .filter_map(|it| Some((place.join(it.strip_prefix(path).ok()?), it))),
        ),
        _ if path == Path::new("-") => vec![(place.clone(), "/dev/stdin".into())],
        _ if argument.get_id() == "public_key" && !path.exists() => {
            place.set_file_name("key");
            request
                .files
                .insert(place.display().to_string(), path.as_os_str().to_owned().into_vec().into());
            Vec::new()
        }
        _ => vec![(place.clone(), path.to_owned())],
    };
    if files.is_empty() && path.is_dir() {
        return Err(
            Usage(format!("{} has no .sql, .yml, .yaml or .csv file", path.display())).into()
        );
    }
    let mut room =
        UPLOAD_BYTES.saturating_sub(request.files.values().map(|it| it.len() as u64).sum());
    for (there, here) in files {
        let (mut bytes, wrong) = (Vec::new(), |why: &dyn std::fmt::Display| {
            Usage(format!("cannot send {}: {why}", here.display()))
        });
        std::fs::File::open(&here)
            .and_then(|it| it.take(room + 1).read_to_end(&mut bytes))
            .map_err(|why| wrong(&why))?;
        room = room
            .checked_sub(bytes.len() as u64)
            .ok_or_else(|| wrong(&"a command's files can have 63 MiB in all"))?;
        request.files.insert(there.display().to_string(), bytes.into());
    }
    Ok(place)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One that was missed would let a caller name a file of the server's.
    #[test]
    fn each_argument_of_a_served_command_is_a_known_path_or_a_known_word() {
        const WORDS: &str = "A B CALL COLUMN DECISION FINDING FORMAT DETECTOR ID K=PATTERN K=V N NEW OLD P PATTERN PERCENT QUESTION ROLE RULE S SEQ SESSION SEVERITY TABLE TEXT TIME TOKEN URL WHO [TABLE=]AGE";
        let mut commands = vec![(String::new(), Arguments::command())];
        let mut served = 0;
        while let Some((name, command)) = commands.pop() {
            commands.extend(
                command
                    .get_subcommands()
                    .map(|it| (format!("{name} {}", it.get_name()), it.clone())),
            );
            if porthole_daemon::access::is_served(name.trim()) {
                served += 1;
                for argument in command
                    .get_arguments()
                    .filter(|it| it.get_action().takes_values() && !is_path(it))
                {
                    let shown = argument.get_value_names().unwrap()[0].as_str();
                    assert!(WORDS.split(' ').any(|it| it == shown), "{name}: {shown}");
                }
            }
        }
        assert!(served > 30);
    }
}
