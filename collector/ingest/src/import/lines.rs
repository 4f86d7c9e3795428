//! A log's lines, out of whatever it was kept in: gzip, and a container runtime's wrapping.

use std::borrow::Cow;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::LazyLock;

use porthole_schema::text;
use regex::Regex;
use serde::Deserialize;

use super::Error;

const TOO_LARGE: &str =
    "one import takes at most 2 GiB of text; import fewer files at a time, or split this one";
const GZIP: &[u8] = &[0x1f, 0x8b];
const OTHER_ARCHIVES: [(&[u8], &str); 4] =
    [(b"\xfd7zXZ", "xz"), (b"\x28\xb5\x2f\xfd", "zstd"), (b"BZh", "bzip2"), (b"PK\x03\x04", "zip")];

/// A line of containerd or CRI-O: time, stream, and whether it is the line's last part.
static CRI: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^([0-9]{4}-[0-9T:.+Z-]+) (?:stdout|(stderr)) ([FP])(?: |$)")
        .expect("a valid pattern")
});

#[derive(Deserialize)]
struct DockerLine {
    /// Or an entry of `journalctl -o json`.
    #[serde(alias = "MESSAGE")]
    log: String,
    stream: Option<String>,
    time: Option<String>,
}

pub struct Log {
    pub name: String,
    /// The same however the lines were kept.
    pub digest: String,
    /// Every line ends in a newline.
    pub(super) text: String,
    /// For each line of `text`.
    starts: Vec<Start>,
    /// Why the file's end could not be read.
    pub(super) damage: Option<String>,
    /// When it was last written, in nanoseconds since 1970.
    pub(super) modified: i64,
}

struct Start {
    offset: usize,
    number: usize,
    wrapped_at: Option<i64>,
    is_open: bool,
}

#[derive(Clone, Copy)]
pub struct Line<'a> {
    /// In the file, from 1.
    pub number: usize,
    /// In the log's text.
    pub offset: usize,
    pub text: &'a str,
    /// When its container runtime saw it.
    pub wrapped_at: Option<i64>,
    /// Whether no line break came after it, so that it may be cut anywhere.
    pub is_open: bool,
}

impl Log {
    /// The most text of one import, which is sorted in memory.
    pub const ROOM: usize = 2 << 30;

    /// Refuses more than `room` bytes, once unpacked.
    pub fn open(path: &Path, room: usize) -> Result<Self, Error> {
        let name = text::from_bytes(path.as_os_str().as_encoded_bytes()).into_owned();
        let wrong = |why: String| Error { file: name.clone(), why };
        let file = File::open(if name == "-" { Path::new("/dev/stdin") } else { path })
            .map_err(|why| wrong(why.to_string()))?;
        let metadata = file.metadata().map_err(|why| wrong(why.to_string()))?;
        if metadata.len() > room as u64 {
            return Err(wrong(TOO_LARGE.to_owned()));
        }
        let mut bytes = Vec::new();
        file.take(room as u64 + 1).read_to_end(&mut bytes).map_err(|why| wrong(why.to_string()))?;
        let modified =
            metadata.modified().ok().and_then(|it| it.duration_since(std::time::UNIX_EPOCH).ok());
        let modified = modified.and_then(|it| it.as_nanos().try_into().ok()).unwrap_or_default();
        Self::of(name, bytes, room, modified)
    }

    pub fn of(name: String, mut bytes: Vec<u8>, room: usize, modified: i64) -> Result<Self, Error> {
        let wrong = |why: String| Error { file: name.clone(), why };
        let mut damage = None;
        if bytes.starts_with(GZIP) {
            let packed = std::mem::take(&mut bytes);
            let unpacked = flate2::read::MultiGzDecoder::new(&packed[..])
                .take(room as u64 + 1)
                .read_to_end(&mut bytes);
            damage = unpacked.err().map(|why| format!("its gzip stream breaks off: {why}"));
        }
        if bytes.len() > room {
            return Err(wrong(TOO_LARGE.to_owned()));
        }
        if let Some((_, kind)) = OTHER_ARCHIVES.iter().find(|(magic, _)| bytes.starts_with(magic)) {
            return Err(wrong(format!(
                "it is packed with {kind}; unpack it, to a file or into `import -`"
            )));
        }
        let mut log = Self {
            name,
            digest: String::new(),
            text: String::new(),
            starts: Vec::new(),
            damage,
            modified,
        };
        match encoding_rs::Encoding::for_bom(&bytes) {
            Some((encoding, _)) if encoding != encoding_rs::UTF_8 => {
                log.unwrap(encoding.decode(&bytes).0.as_bytes())
            }
            _ => log.unwrap(&bytes),
        }
        log.digest = blake3::hash(log.text.trim_end().as_bytes()).to_hex().to_string();
        Ok(log)
    }

    pub fn bytes(&self) -> usize {
        self.text.len()
    }

    fn unwrap(&mut self, bytes: &[u8]) {
        // The start of a long line, and its number, for each of a container's two streams.
        let mut begun: [Option<(String, usize)>; 2] = Default::default();
        let end = if bytes.contains(&b'\n') { b'\n' } else { b'\r' };
        let lines = (1..).zip(bytes.split_inclusive(|&byte| byte == end));
        // After a power cut a log has a run of zeros, and goes on with a new line.
        let lines = lines.flat_map(|(number, line)| {
            line.split(|&byte| byte == 0).map(move |part| (number, part))
        });
        for (number, line) in lines.filter(|(_, line)| !line.is_empty()) {
            let (is_open, line) = (line.last() != Some(&end), escaped(line));
            // Files that were joined each have their own mark.
            let line = line.trim_end_matches(['\r', '\n']).trim_start_matches('\u{feff}');
            let docker = line.starts_with('{')
                && ["\"log\"", "\"MESSAGE\""].iter().any(|key| line.contains(key));
            let docker = docker.then(|| serde_json::from_str::<DockerLine>(line).ok()).flatten();
            let (part, is_stderr, is_last, time) = if let Some(it) = &docker {
                // Only the runtime itself, which also notes the time, cuts lines up.
                let is_last = it.log.ends_with('\n') || it.time.is_none();
                (
                    it.log.as_str(),
                    it.stream.as_deref() == Some("stderr"),
                    is_last,
                    it.time.as_deref(),
                )
            } else if let Some(cri) = line
                .starts_with(|it: char| it.is_ascii_digit())
                .then(|| CRI.captures(line))
                .flatten()
            {
                (
                    &line[cri[0].len()..],
                    cri.get(2).is_some(),
                    &cri[3] == "F",
                    cri.get(1).map(|it| it.as_str()),
                )
            } else {
                self.push(line, number, None, is_open);
                continue;
            };
            let begun = &mut begun[usize::from(is_stderr)];
            begun.get_or_insert((String::new(), number)).0.push_str(part);
            if let Some((whole, number)) = begun.take_if(|_| is_last) {
                let (time, is_open) =
                    (time.and_then(super::times::rfc3339), is_open && docker.is_none());
                whole.lines().for_each(|line| self.push(line, number, time, is_open));
            }
        }
        begun.into_iter().flatten().for_each(|(cut, number)| self.push(&cut, number, None, true));
    }

    fn push(&mut self, line: &str, number: usize, wrapped_at: Option<i64>, is_open: bool) {
        if !line.is_empty() {
            self.starts.push(Start { offset: self.text.len(), number, wrapped_at, is_open });
            self.text.extend([line, "\n"]);
        }
    }

    pub(super) fn lines(&self) -> impl Iterator<Item = Line<'_>> + Clone {
        let starts = self.starts.iter().inspect(|it| porthole_progress::reach(it.offset as u64));
        starts.zip(self.text.split('\n')).map(
            |(&Start { offset, number, wrapped_at, is_open }, text)| Line {
                is_open,
                number,
                offset,
                text,
                wrapped_at,
            },
        )
    }
}

/// As the record keeps text. Inside JSON, an escape's own backslash is escaped.
fn escaped(line: &[u8]) -> Cow<'_, str> {
    if str::from_utf8(line).is_ok() || !line.windows(2).any(|pair| pair == b"\":") {
        return text::from_bytes(line);
    }
    let parts = line.utf8_chunks().map(|chunk| {
        text::from_bytes(chunk.valid().as_bytes())
            + Cow::from(text::from_bytes(chunk.invalid()).replace('\\', r"\\"))
    });
    Cow::Owned(parts.collect())
}

/// The machine that syslog put before a message, in either of its formats.
pub fn syslog_host(prefix: &str) -> Option<&str> {
    static PREFIX: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^(?:<[0-9]+>(?:1 )?)?(?:[A-Za-z]{3} +[0-9]+ [0-9:.]{8,}|[0-9]{4}-[0-9T:.+Z-]+) ([A-Za-z0-9][A-Za-z0-9._-]*) [A-Za-z/]")
            .expect("a valid pattern")
    });
    Some(PREFIX.captures(prefix)?.get(1)?.as_str())
}
