//! Settings, as editors save them.

use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use porthole_schema::text;

use crate::{Mistake, Policy};

/// A small text file, in UTF-8 or in what its byte-order mark names.
pub fn text_file(path: &Path) -> Result<String, String> {
    const LIMIT: u64 = 256 << 20;
    let (mut bytes, wrong) =
        (Vec::new(), |why: &dyn Display| format!("cannot read {}: {why}", path.display()));
    File::open(path)
        .and_then(|file| file.take(LIMIT).read_to_end(&mut bytes))
        .map_err(|why| wrong(&why))?;
    match encoding_rs::UTF_8.decode(&bytes) {
        _ if bytes.len() as u64 == LIMIT => Err(wrong(&"it is larger than 256 MiB")),
        (text, _, false) if !text.contains('\0') => Ok(text.into_owned()),
        _ => Err(wrong(&"it is not UTF-8 text; save it as UTF-8")),
    }
}

impl Mistake {
    pub fn at(text: &str, offset: usize, why: impl Into<String>) -> Self {
        Self {
            line: 1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count(),
            why: why.into(),
        }
    }

    pub fn of_toml(text: &str, error: &toml::de::Error) -> Self {
        Self::at(
            text,
            error.span().map_or(0, |span| span.start),
            error.message().replace("field", "key"),
        )
    }

    pub fn in_file(&self, path: &Path) -> String {
        text::printable(&format!("{}:{}: {}", path.display(), self.line, self.why)).into_owned()
    }
}

impl Policy {
    pub fn read(path: &Path) -> Result<Self, String> {
        Self::parse_in(&text_file(path)?, path.parent().unwrap_or(path))
            .map_err(|it| it.in_file(path))
    }
}
