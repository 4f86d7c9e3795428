//! What one host says to the others. Anybody who can write the bucket could have put it there.

use std::marker::PhantomData;

use porthole_ledger::{Digest, PublicKey, SecretKey};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Member;

pub trait Statement: Serialize + DeserializeOwned {
    /// So that no statement can pass for one of another kind.
    const KIND: &str;
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Signed<T> {
    /// The signer's place in the roster.
    pub by: usize,
    json: String,
    note: String,
    #[serde(skip)]
    kind: PhantomData<T>,
}

/// A host that is on the roster, with its key.
pub struct Voice {
    pub fleet: String,
    pub host: usize,
    pub key: SecretKey,
}

fn text<T: Statement>(fleet: &str, json: &str) -> String {
    let digest = Digest::sha256(&[fleet.as_bytes(), b"\n", json.as_bytes()]);
    format!("porthole {}\n{digest}\n", T::KIND)
}

impl Voice {
    pub fn sign<T: Statement>(&self, statement: &T) -> Signed<T> {
        let json = serde_json::to_string(statement).expect("it is plain data");
        Signed {
            by: self.host,
            note: self.key.sign(&text::<T>(&self.fleet, &json)),
            json,
            kind: PhantomData,
        }
    }
}

impl<T: Statement> Signed<T> {
    /// It checks no signature.
    pub fn claimed(&self) -> Option<T> {
        serde_json::from_str(&self.json).ok()
    }

    /// If a host of the roster signed it.
    pub fn genuine(&self, fleet: &str, roster: &[Member]) -> Option<T> {
        let (keys, text) = (roster.get(self.by)?.keys.all(), text::<T>(fleet, &self.json));
        self.claimed()
            .filter(|_| keys.into_iter().any(|key| key.read(&self.note).as_ref() == Some(&text)))
    }

    /// If `door` signed it, or a key that it has handed over to. With no door, any host will do.
    pub fn binding(&self, fleet: &str, roster: &[Member], door: Option<&PublicKey>) -> Option<T> {
        let Some(door) = door else { return self.genuine(fleet, roster) };
        let (keys, text) =
            (roster.get(self.by)?.keys.vouching().ok()?, text::<T>(fleet, &self.json));
        let mut heirs = keys.into_iter().skip_while(|key| *key != door);
        self.claimed().filter(|_| heirs.any(|key| key.read(&self.note).as_ref() == Some(&text)))
    }
}
