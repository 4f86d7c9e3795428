//! A scratch store and workspace, and the real binary pointed at them.
//!
//! `PORTHOLE_KERNEL` and `PORTHOLE_HOOKS` pass through to the binary, so that `cargo xtask accept`
//! can run the same tests on each kernel, with and without fentry.

use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::TempDir;

pub const PORTHOLE: &str = env!("CARGO_BIN_EXE_porthole");

pub struct Lab {
    root: TempDir,
}

impl Lab {
    pub fn new() -> Self {
        let root = tempfile::Builder::new().prefix("porthole-lab-").tempdir().unwrap();
        std::fs::create_dir(root.path().join("workspace")).unwrap();
        Self { root }
    }

    /// For a lab in a `static`, which is never dropped: each run replaces the last one's folder.
    pub fn shared(name: &str) -> Self {
        let parent = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
        let _ = std::fs::remove_dir_all(&parent);
        std::fs::create_dir_all(&parent).unwrap();
        let root = TempDir::new_in(parent).unwrap();
        std::fs::create_dir(root.path().join("workspace")).unwrap();
        Self { root }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    pub fn workspace(&self) -> PathBuf {
        self.path("workspace")
    }

    /// `porthole ARGS`, in the workspace, with no standard input.
    pub fn porthole(&self, args: &[&str]) -> Command {
        self.with_settings(Command::new(PORTHOLE), args)
    }

    pub fn with_settings(&self, mut command: Command, args: &[&str]) -> Command {
        command
            .args(args)
            .current_dir(self.workspace())
            .env("PORTHOLE_STORE", self.path("store"))
            .env("XDG_CONFIG_HOME", self.path("config"))
            .env("PORTHOLE_ACCEL", "tcg")
            .stdin(Stdio::null());
        command
    }

    /// `porthole run --workspace . OPTIONS -- sh -c SCRIPT`. Pass `--local` for no guest.
    pub fn shell(&self, options: &[&str], script: &str) -> Command {
        let mut command = self.porthole(&["run", "--workspace", "."]);
        command.args(options).args(["--", "sh", "-c", script]);
        command
    }

    /// Runs [`Self::shell`], which must succeed, and gives its standard output.
    pub fn record(&self, options: &[&str], script: &str) -> String {
        succeed(&mut self.shell(options, script))
    }

    /// The rows of a query. NULL is `Value::Null`; a time is RFC 3339 text.
    pub fn sql(&self, query: &str) -> Vec<Value> {
        self.list(&["sql", query])
    }

    /// The only row of a query.
    pub fn row(&self, query: &str) -> Value {
        let mut rows = self.sql(query);
        assert_eq!(rows.len(), 1, "{query}\ngave {rows:#?}");
        rows.remove(0)
    }

    /// The rows of a listing.
    pub fn list(&self, args: &[&str]) -> Vec<Value> {
        serde_json::from_str(&succeed(self.porthole(args).args(["--format", "json"]))).unwrap()
    }

    /// Writes a file in the workspace, with its folders.
    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        let path = self.workspace().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, bytes).unwrap();
    }

    /// `select count(*) from FROM`.
    pub fn count(&self, from: &str) -> i64 {
        self.row(&format!("select count(*) as n from {from}"))["n"].as_i64().unwrap()
    }

    /// Compiles `tests/programs/SOURCE` into the workspace, as `name`.
    pub fn compile(&self, source: &str, name: &str, flags: &[&str]) {
        let source = fixture("programs").join(source);
        let mut cc = Command::new("cc");
        cc.args(["-O1", "-Wall", "-Wextra", "-Werror", "-pthread", "-D_GNU_SOURCE", "-o"]);
        succeed(cc.arg(self.workspace().join(name)).arg(source).args(flags));
    }
}

/// Runs a command that must exit 0, and gives its standard output.
pub fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}\n{}", output.status, stderr(&output));
    String::from_utf8_lossy(&output.stdout).into_owned()
}

/// Runs a command that must exit with `code`, and say `message` on stderr.
pub fn fail(command: &mut Command, code: i32, message: &str) {
    assert_failed(&command.output().unwrap(), code, message);
}

pub fn assert_failed(output: &Output, code: i32, message: &str) {
    let said = stderr(output);
    assert!(
        output.status.code() == Some(code) && said.contains(message),
        "wanted {code} and {message:?}, and got {}: {said}",
        output.status
    );
}

/// The folder of the cached kernel that this run's guests boot.
pub fn kernel_folder() -> PathBuf {
    let kernel = std::env::var("PORTHOLE_KERNEL").unwrap_or_else(|_| {
        let cached = succeed(Command::new(PORTHOLE).args(["kernel", "list"]));
        cached.lines().last().expect("`porthole kernel fetch` has been run").to_owned()
    });
    Path::new(&kernel).parent().unwrap().to_owned()
}

/// A file or folder under `tests`.
pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests").join(name)
}

/// A folder of the public data that `cargo xtask evaluate` is given.
pub fn public_data(name: &str) -> PathBuf {
    Path::new(&std::env::var("PORTHOLE_TEST_DATA").unwrap()).join(name)
}

/// One that has the independent readers.
pub fn python() -> Command {
    Command::new(std::env::var_os("PORTHOLE_TEST_PYTHON").expect("`cargo xtask test` provides it"))
}

/// The folder of a process's cgroup.
pub fn cgroup_of(pid: u32) -> PathBuf {
    let listed = std::fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap();
    let mounts = std::fs::read_to_string("/proc/mounts").unwrap();
    let root = mounts.lines().find(|line| line.contains(" cgroup2 ")).unwrap().split(' ').nth(1);
    Path::new(root.unwrap()).join(listed.lines().find_map(|it| it.strip_prefix("0::/")).unwrap())
}

pub fn stderr(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into_owned()
}

/// Waits for a condition. The limit only stops a hung test; it measures nothing.
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(600);
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(50));
    }
}

/// The small count in CI, and the full one under `cargo xtask accept`.
pub fn scaled(small: u64, full: u64) -> u64 {
    if std::env::var("PORTHOLE_TEST_FULL").is_ok_and(|it| it == "1") { full } else { small }
}

/// Whether guests load fentry programs in this run.
pub fn hooks_enabled() -> bool {
    std::env::var("PORTHOLE_HOOKS").map_or(true, |hooks| hooks != "off")
}

/// The rules that have fired, in order of their names.
pub fn fired(lab: &Lab) -> Vec<String> {
    let rules = lab.sql("select distinct rule from findings order by 1");
    rules.iter().map(|row| row["rule"].as_str().unwrap().to_owned()).collect()
}

/// Each row's values, with a space between them.
pub fn lines(lab: &Lab, query: &str) -> Vec<String> {
    let word = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let line = |row: &Value| Vec::from_iter(row.as_object().unwrap().values().map(word)).join(" ");
    lab.sql(query).iter().map(line).collect()
}
