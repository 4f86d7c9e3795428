//! The policy as TOML, read so that every mistake has its line.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use porthole_detect::personal::GROUPS;
use porthole_schema::{Keep, Severity, Stream};
use serde::{Deserialize, Serialize, Serializer};
use toml::Spanned;

use crate::gateway::{GatewayKeys, SecretKeys};
use crate::tools::{OutputKeys, ToolKeys};
use crate::{Content, Deny, Egress, Limits, Mode, Policy, Response, Workspace};

pub(crate) type Text = Spanned<String>;

#[derive(Debug)]
pub struct Mistake {
    pub line: usize,
    pub why: String,
}

/// Declares tables in which every key is optional, and no other is allowed.
#[macro_export]
macro_rules! sections {
    ($($visibility:vis $name:ident { $($key:ident: $kind:ty,)* })*) => {$(
        #[derive(Default, Deserialize)]
        #[serde(default, deny_unknown_fields, expecting = "a [section]")]
        $visibility struct $name { $($key: $kind,)* }
    )*};
}

sections! {
    File { mode: Option<Spanned<Mode>>, egress: Option<EgressKeys>, limits: LimitKeys, deny: DenyKeys, response: ResponseKeys, content: ContentKeys,
        workspace: WorkspaceKeys, topics: BTreeMap<String, Spanned<Vec<Text>>>,
        gateway: GatewayKeys, secrets: BTreeMap<String, Spanned<SecretKeys>>, tools: ToolKeys, output: OutputKeys, }
    EgressKeys { mode: Option<Mode>, allow: Vec<Text>, lookup: Vec<Text>, resolver: Option<Text>, }
    LimitKeys { cpus: Option<Spanned<f64>>, memory: Option<Text>, processes: Option<Spanned<i64>>, disk: Option<Text>, record: Option<Text>, time: Option<Text>, }
    DenyKeys { syscalls: Vec<Text>, paths: Vec<Text>, writes: Vec<Text>, }
    ContentKeys {
        default: Option<Keep>, stdin: Option<Keep>, stdout: Option<Keep>, stderr: Option<Keep>, tty: Option<Keep>,
        pipe: Option<Keep>, file: Option<Keep>, net: Option<Keep>, tls: Option<Keep>, limit: Option<Text>,
        protect: Vec<Text>, mask: Vec<Text>, model_time: Option<Text>,
    }
    WorkspaceKeys { ignore: Vec<Text>, file_limit: Option<Text>, limit: Option<Text>, }
    ResponseKeys { freeze: Option<Text>, kill: Option<Text>, }
}

pub(crate) struct Source<'a> {
    text: &'a str,
    folder: &'a Path,
}

impl Source<'_> {
    /// Absolute, so that the record means the same file from anywhere.
    pub(crate) fn path(&self, given: &str) -> PathBuf {
        let in_home = given.strip_prefix("~/").zip(std::env::home_dir());
        let path = in_home.map_or_else(|| self.folder.join(given), |(rest, home)| home.join(rest));
        std::path::absolute(&path).unwrap_or(path)
    }

    pub(crate) fn mistake(&self, offset: usize, why: impl Into<String>) -> Mistake {
        Mistake::at(self.text, offset, why)
    }

    pub(crate) fn all<T, U>(
        &self,
        values: impl IntoIterator<Item = Spanned<T>>,
        read: impl Fn(T) -> Result<U, String>,
    ) -> Result<Vec<U>, Mistake> {
        let one = |value: Spanned<T>| {
            let offset = value.span().start;
            read(value.into_inner()).map_err(|why| self.mistake(offset, why))
        };
        values.into_iter().map(one).collect()
    }

    pub(crate) fn one<T, U>(
        &self,
        value: Option<Spanned<T>>,
        read: impl Fn(T) -> Result<U, String>,
    ) -> Result<Option<U>, Mistake> {
        Ok(self.all(value, read)?.pop())
    }

    fn examples(&self, all: Spanned<Vec<Text>>) -> Result<Vec<String>, Mistake> {
        if !(1..=1000).contains(&all.get_ref().len()) {
            return Err(self.mistake(all.span().start, "a topic has from 1 to 1,000 examples"));
        }
        self.all(all.into_inner(), |it| {
            Some(it)
                .filter(|it| (1..=1000).contains(&it.trim().len()))
                .ok_or("an example is a sentence of up to 1,000 bytes".to_owned())
        })
    }
}

impl Policy {
    pub fn parse(text: &str) -> Result<Self, Mistake> {
        Self::parse_in(text, Path::new(""))
    }

    pub(crate) fn parse_in(text: &str, folder: &Path) -> Result<Self, Mistake> {
        let source = Source { text, folder };
        let File {
            mode,
            egress,
            limits,
            deny,
            response,
            content,
            workspace,
            topics,
            gateway,
            secrets,
            tools,
            output,
        } = toml::from_str(text).map_err(|error| Mistake::of_toml(text, &error))?;
        let (names_egress, egress) =
            (egress.is_some() || mode.is_some(), egress.unwrap_or_default());
        let mode = source.one(mode, |mode| match egress.mode {
            Some(other) if other != mode => Err("[egress] has another mode".to_owned()),
            _ => Ok(mode),
        })?;
        let ContentKeys {
            default,
            stdin,
            stdout,
            stderr,
            tty,
            pipe,
            file,
            net,
            tls,
            limit,
            protect,
            mask,
            model_time,
        } = content;
        let keeps = [stdin, stdout, stderr, tty, pipe, file, net, tls]
            .map(|it| it.or(default).unwrap_or_default());
        Ok(Self {
            content: Content {
                streams: Stream::ALL
                    .into_iter()
                    .zip(keeps)
                    .filter(|it| it.1 != Keep::Full)
                    .collect(),
                limit: source.one(limit, |it| size(&it, 1))?,
                protect: source.all(protect, |it| Ok(it.into()))?,
                mask: source.all(mask, personal)?.concat(),
                model_time: source.one(model_time, time)?,
            },
            workspace: Workspace {
                ignore: source.all(workspace.ignore, |it| it.parse())?,
                file_limit: source.one(workspace.file_limit, |it| {
                    within(crate::size(&it)?, 0, 1 << 30, "file_limit")
                })?,
                limit: source.one(workspace.limit, |it| size(&it, 1))?,
            },
            topics: topics
                .into_iter()
                .map(|(name, all)| Ok((name, source.examples(all)?)))
                .collect::<Result<_, _>>()?,
            gateway: source.gateway(gateway)?,
            secrets: source.secrets(secrets)?,
            tools: source.tools(tools)?,
            output: source.output(output)?,
            names_egress,
            egress: Egress {
                mode: mode.or(egress.mode).unwrap_or_default(),
                allow: source.all(egress.allow, |it| it.parse())?,
                lookup: source.all(egress.lookup, |it| it.parse())?,
                resolver: source.one(egress.resolver, resolver)?,
            },
            limits: Limits {
                cpus: source.one(limits.cpus, |it| within(it, 0.01, 255.0, "cpus"))?,
                memory: source.one(limits.memory, |it| size(&it, 16))?,
                processes: source
                    .one(limits.processes, |it| Ok(within(it, 1, 1 << 22, "processes")? as u32))?,
                disk: source.one(limits.disk, |it| size(&it, 1))?,
                record: source.one(limits.record, |it| size(&it, 1))?,
                time: source.one(limits.time, time)?,
            },
            deny: Deny {
                syscalls: source.all(deny.syscalls, syscall)?,
                paths: source.all(deny.paths, path)?,
                writes: source.all(deny.writes, path)?,
            },
            response: Response {
                freeze: source.one(response.freeze, |it| it.parse())?,
                kill: source.one(response.kill, |it| it.parse())?,
            },
        })
    }
}

fn within<T: PartialOrd + std::fmt::Display>(
    value: T,
    least: T,
    most: T,
    key: &str,
) -> Result<T, String> {
    let why = format!("`{key}` goes from {least} to {most}");
    if least <= value && value <= most { Ok(value) } else { Err(why) }
}

fn size(text: &str, least_mib: u64) -> Result<u64, String> {
    match crate::size(text)? {
        bytes if (least_mib << 20..=1 << 50).contains(&bytes) => Ok(bytes),
        _ => Err(format!("`{text}` is not from {least_mib}MiB to 1PiB")),
    }
}

pub(crate) fn time(text: String) -> Result<Duration, String> {
    let time = humantime::parse_duration(&text).ok().filter(|time| !time.is_zero());
    time.ok_or_else(|| format!("`{text}` is not a length of time, such as 90s or 2h"))
}

fn personal(kind: String) -> Result<Vec<&'static str>, String> {
    let groups = Vec::from_iter(GROUPS.into_iter().filter(|it| *it == kind || kind == "all"));
    Some(groups).filter(|it| !it.is_empty()).ok_or_else(|| {
        format!("`{kind}` is no kind of personal data; expected all, {}", GROUPS.join(", "))
    })
}

fn resolver(text: String) -> Result<SocketAddr, String> {
    let address = text.parse::<IpAddr>().map(|ip| (ip, 53).into()).or(text.parse());
    address.map_err(|_| format!("`{text}` is not an address, with or without a port"))
}

fn syscall(name: String) -> Result<String, String> {
    match name.parse::<syscalls::x86_64::Sysno>() {
        Ok(syscalls::x86_64::Sysno::execve) => {
            Err("without `execve`, the command itself could not start".to_owned())
        }
        Ok(_) => Ok(name),
        Err(()) => Err(format!("x86-64 has no system call `{name}`")),
    }
}

fn path(text: String) -> Result<String, String> {
    let path = text.trim_end_matches("/**").trim_end_matches('/');
    if !path.starts_with('/') && !path.starts_with("~/") {
        Err(format!("`{text}` is not a path in the guest, such as /workspace/.env or ~/.ssh"))
    } else if path.contains(['*', '?', '\0'])
        || path.split('/').skip(1).any(|it| matches!(it, "" | "." | ".."))
    {
        Err(format!("`{text}` must name one file or folder, with no pattern and no `..`"))
    } else {
        Ok(path.to_owned())
    }
}

pub fn bytes<S: Serializer>(bytes: &Option<u64>, to: S) -> Result<S::Ok, S::Error> {
    bytes
        .map(|it| if it % (1 << 20) == 0 { format!("{}MiB", it >> 20) } else { it.to_string() })
        .serialize(to)
}

pub fn duration<S: Serializer>(time: &Option<Duration>, to: S) -> Result<S::Ok, S::Error> {
    time.map(|it| humantime::format_duration(it).to_string()).serialize(to)
}

pub fn severity<S: Serializer>(severity: &Option<Severity>, to: S) -> Result<S::Ok, S::Error> {
    severity.map(Severity::name).serialize(to)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_policy_reads_back_as_itself() {
        let text = "mode = 'audit'\n[egress]\nallow = ['A.example:443', '*']\nlookup = ['*.test']\nresolver = '::1'\n\
            [limits]\ncpus = 2\nmemory = '1G'\nprocesses = 9\ndisk = '1.5MiB'\ntime = '90s'\n\
            [deny]\nsyscalls = ['ptrace']\npaths = ['~/.ssh/']\nwrites = ['/a/**']\n[response]\nkill = 'high'\n\
            [content]\ndefault = 'metadata'\ntls = 'none'\nstdout = 'full'\nlimit = '1G'\nprotect = ['notes']\nmask = ['all']\nmodel_time = '1m'\n[workspace]\nignore = ['target/']\nfile_limit = '4K'\n[topics]\nbets = ['Put it all on red']\n\
            [gateway]\nhosts = ['a.test', '[::1]']\npass = ['*.b.test:8443']\nproxy = 'http://p:1'\nblock = ['secrets']\n\
            [secrets.KEY]\nhosts = ['localhost:80']\nheader = 'X-Key'\nfile = 'key'\n[output]\nschema = '{ \"type\": \"object\" }'\n\
            [tools]\nask_timeout = '5s'\nresults.t = 'true'\n[[tools.rules]]\ntool = 'a*'\narguments.b = '\\d'\naction = 'ask'\n";
        let policy = Policy::parse(text).unwrap();
        assert_eq!((policy.limits.memory, policy.egress.mode), (Some(1 << 30), Mode::Audit));
        assert_eq!(Policy::parse(&policy.to_toml()).unwrap(), policy);
        assert_eq!(
            Policy::parse(&text.replace('\n', " # note\r\n")).unwrap().digest(),
            policy.digest()
        );
    }

    #[test]
    fn each_mistake_has_its_line() {
        for (text, line, words) in [
            ("[egress]\n\nalow = []", 3, "unknown key `alow`, expected one of `mode`, `allow`"),
            ("# a\n[egres]", 2, "unknown key `egres`"),
            ("[egress]\nallow = [\n'a:1',\n'10.0.0.300:1']", 4, "is not an address"),
            ("[egress]\nallow = 'a:1'", 2, "expected a sequence"),
            ("[egress]\nmode = 'audi'", 2, "expected `enforce` or `audit`"),
            ("[egress]\nallow = [“a:1”]", 2, "quote"),
            ("[limits]\nmemory = '512'", 2, "is not from 16MiB"),
            ("[limits]\ncpus = nan", 2, "`cpus` goes from"),
            ("[limits]\ntime = '5'", 2, "is not a length of time"),
            ("[deny]\nsyscalls = ['ptrase']", 2, "no system call `ptrase`"),
            ("[deny]\npaths = ['.env']", 2, "is not a path in the guest"),
            ("[deny]\npaths = ['/a/*.pem']", 2, "no pattern"),
            ("[content]\ntls = 'off'", 2, "expected one of `full`, `metadata`, `none`"),
            ("[content]\nmask = ['cards']", 2, "no kind of personal data"),
            ("[workspace]\nignore = ['a[']", 2, "is not a pattern"),
            ("[topics]\n\nbets = []", 3, "from 1 to 1,000 examples"),
            ("[response]\nkill = 'grave'", 2, "expected one of"),
            ("[gateway]\nhosts = ['*']", 2, "one port of"),
            ("[gateway]\nhosts = ['https://a.test']", 2, "is a URL"),
            ("[gateway]\nproxy = 'socks5://p'", 2, "a proxy is http://"),
            ("\n[secrets.A]\nenv = 'B'", 2, "needs `hosts`"),
            ("\n[secrets.A]\nenv = 'B'\nfile = 'c'", 2, "has one of"),
            ("\n[[tools.rules]]\ntool = 'a'", 2, "needs an `action`"),
            ("[[tools.rules]]\naction = 'deny'\narguments.a = '('", 3, "unclosed group"),
            ("[output]\nschema = '{\"type\": 5}'", 2, "is not a JSON Schema"),
            ("[output]\nschema = '{\"$ref\": \"file:///etc/passwd\"}'", 2, "stands alone"),
            ("[output]\nschema = 'absent.json'", 2, "cannot read"),
        ] {
            let mistake = Policy::parse(text).unwrap_err();
            assert!(mistake.line == line && mistake.why.contains(words), "{text}: {mistake:?}");
        }
    }
}
