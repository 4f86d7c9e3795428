//! Where tools keep their credentials.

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
pub fn marks() -> impl Iterator<Item = &'static str> {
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

/// Settings that often have a key in them, though reading them is no news.
const SETTINGS: [&str; 8] = [
    "/.env",
    "/.npmrc",
    "/.yarnrc.yml",
    "/.claude/.credentials.json",
    "/.codex/auth.json",
    "/.gem/credentials",
    "/.cache/huggingface/token",
    "/.terraform.d/credentials.tfrc.json",
];

/// The kind of credential that is usually kept at a path.
pub fn kind(path: &str) -> Option<&'static str> {
    Some(credential(path)?.0)
}

/// Whether it is the job of the program with this name to read the credential at a path.
pub fn is_owner(program: &str, path: &str) -> bool {
    credential(path).is_some_and(|(_, owners)| owners.contains(&program))
}

/// Every path for which [`holds_keys`] is true has one of these in it, once a NUL is put after it.
pub fn key_marks() -> impl Iterator<Item = String> {
    let ends = FILES.iter().map(|(end, _)| *end).chain(SETTINGS).map(|end| format!("{end}\0"));
    ends.chain(
        ["/.ssh/id_", GNUPG_KEYS, SERVICE_ACCOUNT, "/.env.", "/run/secrets/"].map(str::to_owned),
    )
}

pub fn holds_keys(path: &str) -> bool {
    let (folder, name) = path.rsplit_once('/').unwrap_or_default();
    let is_sample = [".example", ".sample", ".template"].iter().any(|end| name.ends_with(end));
    credential(path).is_some()
        || SETTINGS.iter().any(|end| path.ends_with(end))
        || (name.starts_with(".env.") && !is_sample)
        || folder == "/run/secrets"
}
