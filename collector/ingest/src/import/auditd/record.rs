//! One line of auditd: its head, and its fields.

use porthole_schema::text;

use crate::import::lines::{Line, syslog_host};

/// The kernel's own log gives types by number.
const TYPES: [(&str, &str); 10] = [
    ("1300", "SYSCALL"),
    ("1302", "PATH"),
    ("1306", "SOCKADDR"),
    ("1307", "CWD"),
    ("1309", "EXECVE"),
    ("1320", "EOE"),
    ("1326", "SECCOMP"),
    ("1327", "PROCTITLE"),
    ("1337", "OPENAT2"),
    ("1400", "AVC"),
];

#[derive(Clone, Copy)]
pub enum Stamp<'a> {
    Exact(i64),
    /// As `ausearch -i` writes it.
    Local {
        date: &'a str,
        time: &'a str,
    },
}

pub struct Head<'a> {
    pub node: Option<&'a str>,
    pub stamp: Stamp<'a>,
    pub serial: u32,
    pub record: Record<'a>,
}

#[derive(Clone, Copy)]
pub struct Record<'a> {
    pub kind: &'a str,
    pub body: &'a str,
    /// What auditd added, in its enriched form.
    pub enrichment: &'a str,
    /// Whether `ausearch -i` has put its values in words, with no quotes.
    pub is_interpreted: bool,
    /// Whether its last value may lack its end.
    pub is_open: bool,
}

impl<'a> Head<'a> {
    pub fn parse(Line { text: line, is_open, .. }: Line<'a>) -> Option<Self> {
        let (before, rest) = line.split_once("audit(")?;
        let (stamp, body) = rest.split_once(')')?;
        let (time, serial) = stamp.rsplit_once(':')?;
        // Within JSON that could not be unwrapped, its quotes are escaped.
        let (prefix, kind) = before.rsplit_once("type=").filter(|it| !it.0.contains("\":"))?;
        let kind = kind.split(' ').next()?;
        let stamp = match time.rsplit_once(' ') {
            Some((date, time)) => Stamp::Local { date, time },
            None => {
                let (seconds, milliseconds) = time.split_once('.')?;
                let milliseconds = i64::from(seconds.parse::<u32>().ok()?) * 1000
                    + i64::from(milliseconds.parse::<u16>().ok()?);
                Stamp::Exact(milliseconds * 1_000_000)
            }
        };
        let is_interpreted = matches!(stamp, Stamp::Local { .. });
        // Syslog spells the separator out.
        let split = body.split_once('\x1d').or_else(|| {
            body.rsplit_once("#035").filter(|(_, after)| !is_interpreted && is_enrichment(after))
        });
        let (body, enrichment) = split.unwrap_or((body, ""));
        let body = body.trim_start_matches([' ', ':']);
        let record = Record {
            kind: TYPES.iter().find(|it| it.0 == kind).map_or(kind, |it| it.1),
            body: body.strip_suffix(' ').unwrap_or(body),
            enrichment,
            is_interpreted,
            is_open: is_open && split.is_none() && !body.ends_with(['"', ' ']),
        };
        let node = prefix.rsplit_once("node=").and_then(|(_, rest)| rest.split(' ').next());
        Some(Self {
            node: node.or_else(|| syslog_host(prefix)),
            stamp,
            serial: serial.parse().ok()?,
            record,
        })
    }
}

fn is_enrichment(text: &str) -> bool {
    text.split_once('=').is_some_and(|(key, _)| {
        !key.is_empty() && key.bytes().all(|it| it.is_ascii_uppercase() || it == b'-')
    })
}

/// A value up to the next space. The kernel gives any text with a space in it as hex.
pub fn word<'a>(fields: &'a str, key: &str) -> Option<&'a str> {
    fields.split(' ').find_map(|field| field.strip_prefix(key)?.strip_prefix('='))
}

impl<'a> Record<'a> {
    /// Only the shape of a record can show it, and a file's last line may lack anything.
    pub fn is_cut(&self, is_last: bool) -> bool {
        let is_last = is_last || self.is_open;
        let has = |key| self.word(key).is_some();
        let in_last_value = self.body.rsplit(' ').next().and_then(|field| field.split_once("=\""));
        let open_quote = !self.is_interpreted
            && is_last
            && in_last_value.is_some_and(|(_, rest)| !rest.contains('"'));
        let open_message = self.is_open
            && self.body.contains(" msg='")
            && self.body.matches('\'').count() % 2 == 1;
        open_quote
            || open_message
            || match self.kind {
                "SYSCALL" => !has("syscall") || !has("pid") || (is_last && !has("key")),
                "PATH" => {
                    !has("name")
                        || (is_last && !["inode", "nametype", "objtype"].into_iter().any(has))
                }
                "CWD" => !has("cwd") || self.is_open,
                "SOCKADDR" => !has("saddr") || (self.is_open && !self.is_whole_address()),
                "EOE" => false,
                _ => self.body.is_empty(),
            }
    }

    fn is_whole_address(&self) -> bool {
        let hex = self.word("saddr").unwrap_or_default();
        self.body.ends_with('}')
            || matches!(
                (hex.get(..4), hex.len()),
                (Some("0200"), 32..) | (Some("0A00"), 56..) | (Some("0100"), 220..)
            )
    }

    pub fn word(&self, key: &str) -> Option<&'a str> {
        word(self.body, key)
    }

    pub fn number(&self, key: &str) -> Option<i64> {
        self.word(key)?.parse().ok()
    }

    /// A user or group. Of the names that `ausearch -i` gives, only root's number is known.
    pub fn id(&self, key: &str) -> Option<i64> {
        match self.word(key)? {
            "root" => Some(0),
            id => id.trim_start_matches("unknown(").trim_end_matches(')').parse().ok(),
        }
    }

    /// A path or another text that a workload chose. Interpreted, it runs to one of the fields `after` it.
    pub fn text(&self, key: &str, after: &[&str]) -> Option<String> {
        let value = match self.is_interpreted {
            false => self.word(key)?,
            true => {
                let rest = self
                    .body
                    .strip_prefix(&format!("{key}="))
                    .or_else(|| Some(self.body.split_once(&format!(" {key}="))?.1))?;
                &rest[..after
                    .iter()
                    .find_map(|next| rest.rfind(&format!(" {next}=")))
                    .unwrap_or(rest.len())]
            }
        };
        (!matches!(value, "(null)" | "?"))
            .then(|| text::from_bytes(&self.decode(value)).into_owned())
    }

    pub fn decode(&self, value: &str) -> Vec<u8> {
        if self.is_interpreted {
            return unescaped(&text::to_bytes(value));
        }
        let hex = || {
            data_encoding::HEXUPPER_PERMISSIVE.decode(&value.as_bytes()[..value.len() & !1]).ok()
        };
        let quoted = value.strip_prefix('"').map(|rest| rest.strip_suffix('"').unwrap_or(rest));
        quoted.map(text::to_bytes).or_else(hex).unwrap_or_else(|| value.as_bytes().to_vec())
    }
}

/// `ausearch -i` writes control characters in octal, and a backslash as it is.
fn unescaped(mut text: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(text.len());
    while let Some((&first, rest)) = text.split_first() {
        let (byte, length) = match (first, rest) {
            (b'\\', &[b'0', high @ b'0'..=b'3', low @ b'0'..=b'7', ..]) => {
                ((high - b'0') * 8 + low - b'0', 4)
            }
            _ => (first, 1),
        };
        bytes.push(byte);
        text = &text[length..];
    }
    bytes
}
