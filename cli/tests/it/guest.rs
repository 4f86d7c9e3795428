//! What a guest sees and can do, for an ordinary caller and for root.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::process::Command;

use data_encoding::HEXLOWER;
use sha2::{Digest, Sha256};

use crate::lab::{self, Lab, PORTHOLE, succeed};

/// Ids that no account has.
const ORDINARY: (u32, u32) = (41_234, 41_235);

#[test]
fn an_ordinary_user_runs_shows_and_queries() {
    crate::network::world::within(|_| as_an_ordinary_user());
}

fn as_an_ordinary_user() {
    let lab = Lab::new();
    let (home, kernel) = (lab.path("home"), lab::kernel_folder());
    let kernels = home.join(".cache/porthole/kernels");
    fs::create_dir_all(&kernels).unwrap();
    // The build's own folder, and the cache, may be closed to other users.
    succeed(Command::new("cp").arg("-r").arg(&kernel).arg(&kernels));
    fs::copy(PORTHOLE, lab.path("porthole")).unwrap();
    succeed(Command::new("git").args(["init", "--quiet"]).arg(lab.workspace()));
    let owner = format!("{}:{}", ORDINARY.0, ORDINARY.1);
    succeed(Command::new("chown").args(["-R", &owner]).arg(lab.path("")));
    let porthole = |args: &[&str]| {
        let mut command = Command::new(lab.path("porthole"));
        command.env_clear().env("HOME", &home).env("PATH", "/usr/bin:/bin").args(args);
        succeed(command.current_dir(lab.workspace()).uid(ORDINARY.0).gid(ORDINARY.1))
    };

    let script = "git status && python3 -m venv /tmp/v && echo $(id -u):$(id -g) > ~/ids && cp ~/ids . \
        && bash -c 'echo hello > /dev/tcp/192.0.2.10/80'";
    assert!(
        porthole(&["run", "--workspace", ".", "--allow", "*", "--", "sh", "-c", script])
            .contains("No commits yet")
    );
    let ids = lab.workspace().join("ids");
    assert_eq!(fs::read_to_string(&ids).unwrap().trim(), owner);
    assert_eq!((ids.metadata().unwrap().uid(), ids.metadata().unwrap().gid()), ORDINARY);

    let story = porthole(&["show", "last"]);
    for expected in [
        "git status",
        "python3 -m venv /tmp/v",
        "the record is complete",
        "(tcg)",
        "Findings: none",
        "192.0.2.10 port 80, 6 bytes out",
        "what the VMM does is not watched",
    ] {
        assert!(story.contains(expected), "no {expected:?} in {story}");
    }
    let counts = porthole(&["sql", "select exe, count(*) from execs group by 1"]);
    assert!(counts.lines().any(|line| line.contains("/bin/git ")), "{counts}");
    assert!(home.join(".local/share/porthole/tables/execs").is_dir());
}

#[test]
fn root_in_a_guest_has_what_was_shared_and_no_more() {
    let lab = Lab::new();
    let mut options = Vec::new();
    for (name, mode) in [("ro", ":ro"), ("default", ""), ("rw", ":rw"), ("copy", ":copy")] {
        fs::create_dir(lab.path(name)).unwrap();
        fs::write(lab.path(name).join("file"), "host").unwrap();
        options.push(format!("--mount={}:/shares/{name}{mode}", lab.path(name).display()));
    }
    for name in ["single", "sibling"] {
        fs::write(lab.path(name), "host").unwrap();
    }
    options.push(format!("--mount={}:/shares/single", lab.path("single").display()));
    options.extend(["--env=PASSED", "--env=GIVEN=a=b", "--user=0"].map(str::to_owned));
    let options: Vec<&str> = options.iter().map(String::as_str).collect();
    let mut run = lab.shell(&options, include_str!("../programs/guest_view.sh"));
    let printed = succeed(run.env("KEPT_BACK", "secret").env("PASSED", "passed"));

    let answers: HashMap<_, _> = printed.lines().filter_map(|line| line.split_once('=')).collect();
    let digest = |path| format!("{}  -", HEXLOWER.encode(&Sha256::digest(fs::read(path).unwrap())));
    let awk = fs::canonicalize("/usr/bin/awk").unwrap();
    for (questions, expected) in [
        (&["folder"][..], "/workspace"),
        (&["home"], "/root"),
        (&["home_files", "private_etc"], ""),
        (&["home_write", "tmp_write"], "yes"),
        (&["program"], &digest("/usr/bin/env")),
        (&["certificates"], &digest("/etc/ssl/certs/ca-certificates.crt")),
        (&["alternative"], awk.to_str().unwrap()),
        (&["variables"], "unset,passed,a=b"),
        (&["ro_read", "default_read", "rw_read", "copy_read", "single_read"], "host"),
        (&["rw_write", "copy_write"], "guest"),
        (&["ro_write", "default_write", "single_write"], "refused"),
        (&["single_sibling"], "0"),
        (&["remount"], "rw"),
        (
            &["remounted_write", "remounted_create", "remounted_remove", "remounted_chmod"],
            "refused",
        ),
    ] {
        questions.iter().for_each(|question| assert_eq!(answers[question], expected, "{question}"));
    }
    for (name, left) in [("ro", "host"), ("default", "host"), ("copy", "host"), ("rw", "guest\n")] {
        assert_eq!(fs::read_to_string(lab.path(name).join("file")).unwrap(), left);
        assert_eq!(fs::read_dir(lab.path(name)).unwrap().count(), 1);
    }
    for name in ["by_chmod", "by_open"] {
        assert_eq!(lab.workspace().join(name).metadata().unwrap().permissions().mode() & 0o6000, 0);
    }
}

#[test]
fn an_emulated_guest_survives_its_kernel_patching_itself() {
    let lab = Lab::new();
    lab.compile("patch_kernel.c", "patch_kernel", &[]);
    lab.record(&["--user=0"], "./patch_kernel");
}

/// The outer guest is emulated, and its processor offers virtualisation to the inner one.
#[test]
fn a_guest_boots_under_real_kvm() {
    let lab = Lab::new();
    lab.compile("load_module.c", "load_module", &[]);
    let kernel = format!("--mount={}:/kernel", lab::kernel_folder().display());
    let porthole = format!("--mount={PORTHOLE}:/opt/porthole");
    let options = [&kernel, &porthole, "--user=0", "--memory=3GiB", "--cpus=1"];
    let clocks = lab.record(&options, include_str!("../programs/nested_kvm.sh"));
    assert!(clocks.contains("kvm-clock"), "{clocks}");
    let query =
        "select runtime from sessions join execs using (session_id) where complete and errno = 0";
    let runtime = succeed(&mut lab.porthole(&["--store", "inner", "sql", query]));
    assert!(runtime.contains("(kvm)"), "{runtime}");
}
