//! How a session was started, as its first row has it.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::{Error, Recorded, Result};

/// The column `setup`. Paths are as text.
#[derive(Clone, Default, Deserialize)]
#[serde(from = "BTreeMap<String, String>")]
pub struct Setup {
    /// `None` for `--local`.
    pub kernel: Option<String>,
    pub kernel_digest: Option<String>,
    /// The size and time of an image that is a file.
    pub image_stamp: Option<String>,
    pub memory_mib: Option<u64>,
    pub cpus: Option<u32>,
    pub user: Option<String>,
    /// As `--mount` takes them.
    pub mounts: Vec<String>,
    pub protected: Vec<String>,
    /// On the host.
    pub workspace: Option<String>,
    /// The name of its lasting home.
    pub home: Option<String>,
    pub has_network: bool,
    pub is_unprobed: bool,
    pub all_syscalls: bool,
    /// Which of the standard streams were the terminal.
    pub terminal: [bool; 3],
}

const TERMINAL: [&str; 3] = ["stdin_is_tty", "stdout_is_tty", "stderr_is_tty"];

impl Setup {
    pub fn labels(&self) -> Vec<(String, String)> {
        let flag = |is_set: bool| is_set.then(|| "true".to_owned());
        let single = [
            ("kernel", self.kernel.clone()),
            ("kernel_digest", self.kernel_digest.clone()),
            ("image_stamp", self.image_stamp.clone()),
            ("memory_mib", self.memory_mib.map(|it| it.to_string())),
            ("cpus", self.cpus.map(|it| it.to_string())),
            ("user", self.user.clone()),
            ("workspace", self.workspace.clone()),
            ("home", self.home.clone()),
            ("has_network", flag(self.has_network)),
            ("is_unprobed", flag(self.is_unprobed)),
            ("all_syscalls", flag(self.all_syscalls)),
        ];
        let single = single.into_iter().chain(TERMINAL.into_iter().zip(self.terminal.map(flag)));
        let lists = [("mount", &self.mounts), ("protect", &self.protected)];
        let listed = lists.into_iter().flat_map(|(key, all)| {
            all.iter().enumerate().map(move |(index, it)| (format!("{key}.{index}"), it.clone()))
        });
        single.filter_map(|(key, value)| Some((key.to_owned(), value?))).chain(listed).collect()
    }
}

impl From<BTreeMap<String, String>> for Setup {
    fn from(labels: BTreeMap<String, String>) -> Self {
        let (text, flag) =
            (|key: &str| labels.get(key).cloned(), |key: &str| labels.contains_key(key));
        let list = |key: &str| (0..).map_while(|index| text(&format!("{key}.{index}"))).collect();
        Self {
            kernel: text("kernel"),
            kernel_digest: text("kernel_digest"),
            image_stamp: text("image_stamp"),
            memory_mib: text("memory_mib").and_then(|it| it.parse().ok()),
            cpus: text("cpus").and_then(|it| it.parse().ok()),
            user: text("user"),
            mounts: list("mount"),
            protected: list("protect"),
            workspace: text("workspace"),
            home: text("home"),
            has_network: flag("has_network"),
            is_unprobed: flag("is_unprobed"),
            all_syscalls: flag("all_syscalls"),
            terminal: TERMINAL.map(flag),
        }
    }
}

/// The columns of `session_start`.
#[derive(Deserialize)]
pub struct Launched {
    pub command: Option<String>,
    pub argv: Option<Vec<String>>,
    pub environment: Option<Vec<String>>,
    pub image: Option<String>,
    pub policy: Option<String>,
    pub profile: Option<String>,
    pub setup: Option<Setup>,
    pub width: Option<u16>,
    pub height: Option<u16>,
}

#[derive(Deserialize)]
struct Program {
    exe: String,
    sha256: String,
}

impl Recorded {
    pub fn launched(&self) -> Result<Launched> {
        let sql = "select command, argv, environment, image, policy, profile, setup, width, height from lifecycle where event = 'session_start'";
        self.engine
            .rows(sql)?
            .pop()
            .ok_or_else(|| Error::Request(format!("session {} has no start", self.id)))
    }

    /// The SHA-256 that each program had when it first ran.
    pub fn programs(&self) -> Result<BTreeMap<String, String>> {
        let sql = "select exe, first_value(sha256 order by seq) as sha256 from execs where sha256 is not null and exe is not null group by exe";
        Ok(self.engine.rows::<Program>(sql)?.into_iter().map(|it| (it.exe, it.sha256)).collect())
    }
}
