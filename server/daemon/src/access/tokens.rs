//! A store's tokens. They are kept beside its keys, and only as digests.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use porthole_schema::now_ns;
use porthole_store::{Keeper, Store, View};
use serde::{Deserialize, Serialize};

use super::Role;
use crate::Error;

const PREFIX: &str = "pht_";
/// Its first characters are its id, which is no secret. The others are 240 random bits.
const ID_LENGTH: usize = 8;
const RANDOM_BYTES: usize = 35;

#[derive(Clone, Serialize, Deserialize)]
pub struct Terms {
    pub holder: String,
    pub role: Role,
    pub view: View,
    pub expires_at: Option<i64>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Token {
    pub id: String,
    pub terms: Terms,
    pub created_at: i64,
    is_revoked: bool,
    digest: String,
}

/// What the file was like, and what it had then.
type Cached = ([i64; 4], Arc<Vec<Token>>);

pub struct Tokens {
    path: PathBuf,
    cached: Mutex<Cached>,
}

impl Token {
    /// `active`, `expired` or `revoked`.
    pub fn status(&self) -> &'static str {
        match self.terms.expires_at {
            _ if self.is_revoked => "revoked",
            Some(time) if time <= now_ns() => "expired",
            _ => "active",
        }
    }
}

impl Terms {
    fn in_words(&self) -> String {
        let Self { holder, role, view, expires_at } = self;
        let labels = String::from_iter(
            view.labels.iter().map(|(key, value)| format!(", label {key}={value}")),
        );
        let content = if view.metadata_only { ", metadata only" } else { "" };
        let until = expires_at.map(|it| {
            format!(", until {}", chrono::DateTime::from_timestamp_nanos(it).format("%F %T UTC"))
        });
        format!("{} for {holder}{labels}{content}{}", role.name(), until.unwrap_or_default())
    }
}

impl Tokens {
    pub fn of(store: &Store) -> Result<Self, Error> {
        Ok(Self { path: store.private_folder()?.join("tokens.json"), cached: Mutex::default() })
    }

    /// The oldest first, the expired and revoked ones too.
    pub fn all(&self) -> Result<Arc<Vec<Token>>, Error> {
        let unreadable = |why: &dyn std::fmt::Display| {
            Error::Failed(format!("cannot read {}: {why}", self.path.display()))
        };
        let look = match self.path.metadata() {
            Ok(about) => {
                [about.ino() as i64, about.len() as i64, about.mtime(), about.mtime_nsec()]
            }
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Arc::default()),
            Err(error) => return Err(unreadable(&error)),
        };
        let mut cached = self.cached.lock().expect("no holder panics");
        if cached.0 != look {
            let bytes = fs::read(&self.path).map_err(|why| unreadable(&why))?;
            *cached = (look, serde_json::from_slice(&bytes).map_err(|why| unreadable(&why))?);
        }
        Ok(cached.1.clone())
    }

    fn change<T>(
        &self,
        change: impl FnOnce(&mut Vec<Token>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let folder = File::open(self.path.with_file_name(""))?;
        folder.lock()?;
        let mut all = self.all()?.to_vec();
        let changed = change(&mut all)?;
        crate::save(&self.path, &serde_json::to_vec_pretty(&all).expect("it is plain data"))
            .map(|()| changed)
    }

    /// Gives its id, and the token itself, which nothing keeps.
    pub fn create(&self, keeper: &Keeper, terms: Terms) -> Result<(String, String), Error> {
        let mut bits = [0; RANDOM_BYTES];
        getrandom::fill(&mut bits).map_err(|why| Error::Failed(why.to_string()))?;
        let random = data_encoding::BASE32_DNSSEC.encode(&bits);
        let (id, secret) = (random[..ID_LENGTH].to_owned(), format!("{PREFIX}{random}"));
        self.change(|all| {
            keeper.log("token_create", &id, Some(&terms.in_words()), None)?;
            let digest = blake3::hash(secret.as_bytes()).to_hex().to_string();
            all.push(Token {
                id: id.clone(),
                terms,
                created_at: now_ns(),
                is_revoked: false,
                digest,
            });
            Ok((id, secret))
        })
    }

    /// `wanted` is an id, a whole token, or the holder of only one that is active. Gives it as it was.
    pub fn revoke(
        &self,
        keeper: &Keeper,
        wanted: &str,
        reason: Option<&str>,
    ) -> Result<Token, Error> {
        let id = wanted.strip_prefix(PREFIX).and_then(|it| it.get(..ID_LENGTH)).unwrap_or(wanted);
        let (token, was_active) = self.change(|all| {
            let is_named = |it: &&mut Token| {
                it.id == id || (it.terms.holder == wanted && it.status() == "active")
            };
            match &mut Vec::from_iter(all.iter_mut().filter(is_named))[..] {
                [token] => Ok((token.clone(), !std::mem::replace(&mut token.is_revoked, true))),
                [] => Err(Error::Request(format!(
                    "no token has the id or holder `{id}`; `porthole token list` has them"
                ))),
                several => {
                    let ids = Vec::from_iter(several.iter().map(|it| it.id.as_str())).join(", ");
                    Err(Error::Request(format!(
                        "`{wanted}` holds several tokens; name one of {ids}"
                    )))
                }
            }
        })?;
        // Afterwards, so that a store which cannot be written keeps no token alive.
        if was_active {
            keeper.log("token_revoke", &token.id, Some(&token.terms.in_words()), reason)?;
        }
        Ok(token)
    }

    /// The token that a caller has shown, or why it does not count.
    pub(crate) fn identify(&self, secret: &str) -> Result<Token, tonic::Status> {
        let (digest, all) = (blake3::hash(secret.as_bytes()), self.all()?);
        // Digests are compared in constant time.
        let known =
            all.iter().find(|it| it.digest.parse::<blake3::Hash>().is_ok_and(|it| it == digest));
        active(known)
    }

    /// For a call that goes on for long.
    pub(crate) fn recheck(&self, token: &Token) -> Result<(), tonic::Status> {
        active(self.all()?.iter().find(|it| it.id == token.id)).map(drop)
    }
}

fn active(token: Option<&Token>) -> Result<Token, tonic::Status> {
    match token.map(|it| (it, it.status())) {
        Some((token, "active")) => Ok(token.clone()),
        Some((_, status)) => Err(tonic::Status::unauthenticated(format!("the token is {status}"))),
        None => Err(tonic::Status::unauthenticated("the token is not one of this store's")),
    }
}
