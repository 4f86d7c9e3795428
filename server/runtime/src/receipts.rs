//! The tokens that a sensor is given for its batches, and hands back when it calls again.

use porthole_abi::wire::Hello;
use porthole_detect::Keys;
use porthole_schema::SessionId;
use porthole_store::{Bookmark, Store};

/// How far the sensor of one life has been read.
#[derive(Clone, Copy)]
pub struct Mark {
    pub life: u64,
    pub bookmark: Bookmark,
}

/// A session has the batches before `next`, in its rows up to `seq`.
pub struct Token {
    pub session: SessionId,
    pub seq: i64,
    pub next: u64,
}

fn signature(keys: &Keys, claim: &str) -> String {
    keys.fingerprint(format!("a sensor's token\0{claim}").as_bytes())
}

impl Token {
    pub fn signed(&self, keys: &Keys) -> String {
        let claim = format!("{} {} {}", self.session, self.seq, self.next);
        format!("{claim} {}", signature(keys, &claim))
    }

    /// Only one that was signed with these keys, for the batches that the sensor has let go.
    pub fn of(hello: &Hello, keys: &Keys) -> Option<Self> {
        let (claim, signed) = hello.token.as_ref()?.rsplit_once(' ')?;
        // Digests are compared in constant time.
        let is_true =
            blake3::hash(signed.as_bytes()) == blake3::hash(signature(keys, claim).as_bytes());
        let [session, seq, next] =
            Vec::from_iter(claim.split(' ')).try_into().ok().filter(|_| is_true)?;
        Some(Self { session: session.into(), seq: seq.parse().ok()?, next: next.parse().ok()? })
            .filter(|it| it.next == hello.first)
    }

    /// Past the batches that were committed after it was issued, if they are this sensor's too.
    pub fn advanced(self, hello: &Hello, store: &Store) -> Result<Self, porthole_store::Error> {
        let last = store.snapshot()?.session(self.session.as_str())?.and_then(|it| it.bookmark);
        Ok(match last {
            Some((Bookmark { next, stamp }, seq))
                if next > self.next && hello.follows_on(next, stamp) =>
            {
                Self { seq, next, ..self }
            }
            _ => self,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_holds_only_as_it_was_signed() {
        let keys = Keys::fleeting();
        let token = Token { session: "abc".into(), seq: 9, next: 4 }.signed(&keys);
        let seq_of = |token: &str, first, keys: &Keys| {
            let (kernel, probes, token) =
                (String::new(), Ok(String::new()), Some(token.to_owned()));
            Token::of(&Hello { kernel, probes, life: 1, token, first, stamps: Vec::new() }, keys)
                .map(|it| it.seq)
        };
        assert_eq!(seq_of(&token, 4, &keys), Some(9));
        assert_eq!(seq_of(&token, 5, &keys), None);
        assert_eq!(seq_of(&token.replacen("abc", "abd", 1), 4, &keys), None);
        assert_eq!(seq_of(&token, 4, &Keys::fleeting()), None);
        assert_eq!(seq_of("", 4, &keys), None);
    }
}
