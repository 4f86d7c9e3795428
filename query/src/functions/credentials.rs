//! Where tools keep their credentials.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanArray, StringArray};
use datafusion::error::Result;

/// What is kept, and the programs whose job it is to read it.
type Credential = (&'static str, &'static [&'static str]);

const SSH: Credential = ("SSH key", &["ssh", "ssh-add", "ssh-keygen"]);
const KUBERNETES: Credential = ("Kubernetes login", &["kubectl", "helm"]);

const GNUPG_KEYS: &str = "/.gnupg/private-keys-v1.d";
const SERVICE_ACCOUNT: &str = "/secrets/kubernetes.io/serviceaccount";

/// By the end of the path.
const FILES: &[(&str, Credential)] = &[
    ("/.aws/credentials", ("AWS key", &["aws"])),
    ("/.azure/msal_token_cache.json", ("Azure token", &[])),
    ("/.cargo/credentials.toml", ("crates.io token", &["cargo"])),
    ("/.config/gcloud/application_default_credentials.json", ("Google Cloud key", &[])),
    ("/.config/gcloud/credentials.db", ("Google Cloud key", &[])),
    ("/.config/gh/hosts.yml", ("GitHub token", &["gh"])),
    ("/.docker/config.json", ("registry login", &["docker", "podman"])),
    ("/.git-credentials", ("Git login", &["git"])),
    ("/.kube/config", KUBERNETES),
    ("/.netrc", ("netrc login", &["git-remote-http"])),
    ("/.pgpass", ("PostgreSQL password", &["psql"])),
    ("/.pypirc", ("PyPI token", &[])),
    ("/.vault-token", ("Vault token", &["vault"])),
    ("/etc/shadow", ("password hash", &["sudo", "su", "login", "passwd", "sshd", "unix_chkpwd"])),
];

/// Every path of a credential has one of these in it.
pub fn credential_marks() -> impl Iterator<Item = &'static str> {
    FILES.iter().map(|(end, _)| *end).chain(["/.ssh/id_", GNUPG_KEYS, SERVICE_ACCOUNT])
}

fn credential(path: &str) -> Option<Credential> {
    match path.rsplit_once('/')? {
        (folder, name)
            if folder.ends_with("/.ssh") && name.starts_with("id_") && !name.ends_with(".pub") =>
        {
            Some(SSH)
        }
        (folder, _) if folder.ends_with(GNUPG_KEYS) => Some(("GnuPG key", &["gpg-agent"])),
        // The token is a link into a dated folder.
        (folder, "token") if folder.contains(SERVICE_ACCOUNT) => Some(KUBERNETES),
        _ => FILES.iter().find(|(end, _)| path.ends_with(end)).map(|(_, credential)| *credential),
    }
}

pub fn kinds([paths]: [&StringArray; 1]) -> Result<ArrayRef> {
    Ok(Arc::new(paths.iter().map(|path| Some(credential(path?)?.0)).collect::<StringArray>()))
}

pub fn owners([exes, paths]: [&StringArray; 2]) -> Result<ArrayRef> {
    let owns = |exe: Option<&str>, path: Option<&str>| {
        // Anywhere else, the workload could give any program that name.
        let (_, name) = exe?.strip_prefix("/usr/")?.rsplit_once('/')?;
        Some(credential(path?)?.1.contains(&name))
    };
    Ok(Arc::new(
        exes.iter()
            .zip(paths)
            .map(|(exe, path)| Some(owns(exe, path) == Some(true)))
            .collect::<BooleanArray>(),
    ))
}
