//! W3C's `traceparent`.

use std::fmt;
use std::str::FromStr;

use data_encoding::{HEXLOWER, HEXLOWER_PERMISSIVE};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TraceParent {
    pub trace: [u8; 16],
    pub span: [u8; 8],
}

fn id<const N: usize>(hex: &str) -> Option<[u8; N]> {
    HEXLOWER_PERMISSIVE.decode(hex.as_bytes()).ok()?.try_into().ok().filter(|it| *it != [0; N])
}

impl FromStr for TraceParent {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parsed = match Vec::from_iter(text.trim().split('-'))[..] {
            // A later version may have more parts.
            [version, trace, span, flags, ref rest @ ..]
                if version.len() == 2
                    && version != "ff"
                    && flags.len() == 2
                    && (version != "00" || rest.is_empty()) =>
            {
                id(trace).zip(id(span))
            }
            _ => None,
        };
        parsed
            .map(|(trace, span)| Self { trace, span })
            .ok_or("expected 00-TRACE-SPAN-01, with ids of 32 and 16 hexadecimal digits")
    }
}

impl fmt::Display for TraceParent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "00-{}-{}-01", HEXLOWER.encode(&self.trace), HEXLOWER.encode(&self.span))
    }
}
