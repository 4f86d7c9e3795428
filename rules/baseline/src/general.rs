//! Takes out of a name what differs from one session to the next.

pub const WORKSPACE: &str = "/workspace";
pub const SYSTEM: [&str; 7] = ["/usr", "/bin", "/sbin", "/lib", "/lib64", "/opt", "/nix"];
/// Folders whose contents are too many to tell apart, each with how many names below it are kept.
const CROWDED: [(&str, usize); 7] = [
    ("/tmp", 0),
    ("/var/tmp", 0),
    ("/dev/shm", 0),
    ("~/.cache", 1),
    ("/workspace/.git/objects", 0),
    ("/workspace/.git/refs", 0),
    ("/sys", 2),
];
const NAMES_KEPT: usize = 4;
const NAME_LIMIT: usize = 48;
const FIRST_PASSING_PORT: i64 = 32768;

pub fn is_within(path: &str, folder: &str) -> bool {
    path.strip_prefix(folder).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

fn in_home(path: &str) -> Option<&str> {
    let of_user =
        || path.strip_prefix("/home/").map(|rest| &rest[rest.find('/').unwrap_or(rest.len())..]);
    if is_within(path, "/root") { Some(&path["/root".len()..]) } else { of_user() }
}

/// Whether the folder that a session began in is its own.
pub fn is_workspace(folder: &str) -> bool {
    !["/", "/tmp"].contains(&folder) && in_home(folder) != Some("")
}

/// A path's root, as any session would call it, and the rest.
pub fn rooted<'a>(path: &'a str, workspace: Option<&str>) -> (&'static str, &'a str) {
    match workspace.filter(|it| is_within(path, it)) {
        Some(folder) => (WORKSPACE, &path[folder.len()..]),
        None => in_home(path).map_or(("", path), |rest| ("~", rest)),
    }
}

/// With `*` for each number, version, hash and temporary name.
fn name(name: &str) -> String {
    let mut general = String::new();
    for part in name[..name.floor_char_boundary(NAME_LIMIT)]
        .split_inclusive(|it: char| !it.is_alphanumeric())
    {
        let word = part.trim_end_matches(|it: char| !it.is_alphanumeric());
        let letters = word.trim_end_matches(|it: char| it.is_ascii_digit());
        let humps = word
            .as_bytes()
            .array_windows()
            .filter(|[a, b]| a.is_ascii_lowercase() && b.is_ascii_uppercase())
            .count();
        let is_temporary = (word.starts_with("tmp") && word.len() >= 8)
            || general.ends_with("tmp.")
            || general.ends_with("tmp_");
        let is_changing = is_temporary
            || letters.contains(|it: char| it.is_ascii_digit())
            || (letters.len() < word.len()
                && (letters.len() < 3
                    || word.len() > letters.len() + 2
                    || humps > 0
                    || is_hex(word)))
            || (humps >= 2 && word.len() <= 4 * humps);
        match is_changing {
            true if general.trim_end_matches(['.', '-', '_']).ends_with('*') => {
                general.truncate(general.trim_end_matches(['.', '-', '_']).len())
            }
            true => general.push('*'),
            false => general.push_str(word),
        }
        general.push_str(&part[word.len()..]);
    }
    general
}

fn is_hex(word: &str) -> bool {
    word.bytes().all(|it| it.is_ascii_hexdigit())
}

fn any_like(file: &str) -> String {
    let stem = file.trim_end_matches(|it: char| it.is_ascii_digit() || it == '.');
    let ending = stem
        .rsplit_once('.')
        .filter(|(stem, ending)| !stem.is_empty() && ending.len() <= 5 && name(ending) == *ending);
    let any = if file.starts_with('.') { ".*" } else { "*" };
    ending.map_or(any.to_owned(), |it| format!("{any}.{}", it.1))
}

pub fn path((root, rest): (&str, &str)) -> String {
    let whole = format!("{root}{}", rest.trim_end_matches('/'));
    let names = Vec::from_iter(whole.split('/'));
    let is_hidden = |at: usize| names.get(at).is_some_and(|it| it.starts_with('.'));
    let crowded = CROWDED
        .iter()
        .find(|it| is_within(&whole, it.0))
        .map(|(folder, kept)| folder.split('/').count() + kept);
    let kept = match crowded {
        Some(kept) => kept,
        None if SYSTEM.iter().any(|it| is_within(&whole, it)) => NAMES_KEPT,
        // Work has new files all the time. Its settings do not.
        None if root == WORKSPACE && !is_hidden(2) => 2 + usize::from(names.len() > 3),
        None => NAMES_KEPT + 1,
    };
    let mut general = Vec::from_iter(names.iter().take(kept).map(|it| name(it)));
    general.extend(names.last().filter(|_| names.len() > kept).map(|it| any_like(it)));
    Some(general.join("/")).filter(|it| !it.is_empty()).unwrap_or("/".to_owned())
}

/// One that is installed goes by its name, and any other by its place.
pub fn program(file: &str, workspace: Option<&str>) -> String {
    let (folder, own) = file.rsplit_once('/').unwrap_or(("", file));
    let is_installed = folder.ends_with("/bin")
        || folder.ends_with("/.bin")
        || SYSTEM.iter().any(|it| is_within(file, it));
    let unversioned = own.trim_end_matches(|it: char| it.is_ascii_digit() || it == '.');
    let has_version = own[unversioned.len()..].contains('.')
        || unversioned.ends_with('-')
        || ["python", "pip"].contains(&unversioned);
    let own = if has_version { unversioned.trim_end_matches('-') } else { own };
    match is_installed && !own.is_empty() {
        true => {
            own.strip_prefix("x86_64-linux-gnu-").unwrap_or(own).chars().take(NAME_LIMIT).collect()
        }
        false => path(rooted(file, workspace)),
    }
}

/// What a process is called: its script, the module that Python runs, or else its program.
pub fn called(exe: &str, script: Option<&str>, cmdline: &str, workspace: Option<&str>) -> String {
    let own = program(script.unwrap_or(exe), workspace);
    let mut arguments = cmdline
        .split(' ')
        .skip(1)
        .skip_while(|it| it.starts_with('-') && !["-m", "-c"].contains(it));
    let module =
        (own == "python" && arguments.next() == Some("-m")).then(|| arguments.next()).flatten();
    module.map_or(own, name)
}

pub fn peer(host: &str, port: Option<i64>) -> String {
    let host = match host.rmatch_indices('.').nth(1) {
        Some((at, _)) if host.parse::<std::net::IpAddr>().is_err() => {
            name(&host[..at]) + &host[at..]
        }
        _ => host.to_owned(),
    };
    match port {
        Some(FIRST_PASSING_PORT..) => format!("{host}:*"),
        Some(port) => format!("{host}:{port}"),
        None => host,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_changes_between_sessions_goes_and_the_rest_stays() {
        for (own, general) in [
            ("/tmp/tmpk2j_x9ab/wheel/setup.py", "/tmp/*.py"),
            ("/srv/job/src/a/b/main.rs", "/workspace/src/*.rs"),
            ("/tmp/.libcompat.so", "/tmp/.*.so"),
            ("/srv/job/README.md", "/workspace/*.md"),
            ("/srv/job/.git/hooks/pre-commit", "/workspace/.git/hooks/pre-commit"),
            ("/srv/job/.git/objects/ab/cdef0123", "/workspace/.git/objects/*"),
            ("/srv/jobs/notes", "/srv/jobs/notes"),
            ("/home/ann/.ssh/config", "~/.ssh/config"),
            ("/root/.cargo/registry/serde-1.0.200", "~/.cargo/registry/serde-*"),
            ("/usr/lib/python3.11/json/decoder.py", "/usr/lib/python3.*/*.py"),
            ("/usr/lib/x86_64-linux-gnu/libc.so.6", "/usr/lib/*-linux-gnu/*.so"),
            ("/proc/4242/environ", "/proc/*/environ"),
            ("/var/log/run-2026-01-02.log", "/var/log/run-*.log"),
            ("/var/cache/9f86d081884c7d65/sedAbCdEf", "/var/cache/*/*"),
            ("/", "/"),
        ] {
            assert_eq!(path(rooted(own, Some("/srv/job"))), general);
        }
    }

    #[test]
    fn a_process_is_called_what_its_user_would_call_it() {
        for (exe, script, cmdline, name) in [
            ("/usr/bin/python3.11", Some("/tmp/v/bin/pip3"), "python3 /tmp/v/bin/pip3", "pip"),
            ("/usr/bin/python3.11", None, "python3 -I -m pip install x", "pip"),
            ("/usr/bin/python3.12", None, "python3 app.py -m fast", "python"),
            ("/usr/bin/x86_64-linux-gnu-gcc-12", None, "cc", "gcc"),
            ("/usr/bin/base64", None, "base64", "base64"),
            ("/tmp/git", None, "git", "/tmp/*"),
        ] {
            assert_eq!(called(exe, script, cmdline, None), name);
        }
    }
}
