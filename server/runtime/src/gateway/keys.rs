//! Gets each key from where the policy says, and makes its placeholder.

use std::process::{Command, Stdio};

use porthole_detect::PLACEHOLDER_PREFIX;
use porthole_gateway::Key;
use porthole_policy::{Policy, Secret, text_file};

use crate::{Error, Run};

/// A shorter one would be found in ordinary answers.
const LENGTHS: std::ops::RangeInclusive<usize> = 8..=16 << 10;

/// By variable. Each follows from the variable's name and the store's own key, and from nothing of the real key.
pub fn placeholders(run: &Run, policy: &Policy) -> Result<Vec<(String, String)>, Error> {
    run.store.check_key()?;
    let keys = crate::keys_of(&run.store)?;
    let digits = |name: &str| {
        blake3::hash(keys.fingerprint(format!("placeholder {name}").as_bytes()).as_bytes()).to_hex()
    };
    Ok(policy
        .secrets
        .keys()
        .map(|it| (it.clone(), format!("{PLACEHOLDER_PREFIX}{:.32}", digits(it).as_str())))
        .collect())
}

pub fn fetch(policy: &Policy, placeholders: &[(String, String)]) -> Result<Vec<Key>, Error> {
    let key = |((variable, placeholder), terms): (&(String, String), &Secret)| {
        let value = read(variable, terms)
            .map_err(|why| Error::Request(format!("no key for {variable}: {why}")))?;
        Ok(Key {
            variable: variable.clone(),
            placeholder: placeholder.clone(),
            value,
            terms: terms.clone(),
        })
    };
    placeholders.iter().zip(policy.secrets.values()).map(key).collect()
}

fn read(variable: &str, terms: &Secret) -> Result<String, String> {
    let text = match (&terms.file, &terms.command[..]) {
        (Some(path), _) => text_file(path)?,
        (None, [program, arguments @ ..]) => {
            let output = Command::new(program).args(arguments).stderr(Stdio::inherit()).output();
            let output = output.map_err(|why| format!("cannot run {program}: {why}"))?;
            if !output.status.success() {
                return Err(format!("{program} failed, with {}", output.status));
            }
            String::from_utf8_lossy(&output.stdout).into_owned()
        }
        (None, []) => {
            let name = terms.env.as_deref().unwrap_or(variable);
            std::env::var(name).map_err(|_| format!("the variable {name} is not set"))?
        }
    };
    match text.trim() {
        "" => Err("it is empty".to_owned()),
        key if !key.bytes().all(|it| it.is_ascii_graphic() || it == b' ') => {
            Err("it has several lines, or a character that a header cannot have".to_owned())
        }
        key if key.strip_prefix(variable).is_some_and(|it| it.starts_with('=')) => {
            Err(format!("it starts with `{variable}=`; give the key alone"))
        }
        key if !LENGTHS.contains(&key.len()) => {
            Err("a key has from 8 to 16,384 characters".to_owned())
        }
        key => Ok(key.to_owned()),
    }
}
