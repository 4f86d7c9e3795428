//! Files over time.

use std::collections::{BTreeMap, HashMap};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use walkdir::WalkDir;

use super::{assert_in_order, print, seq, token};
use crate::lab::{Lab, fail, fixture, lines, python, scaled, succeed, wait_until};

/// Each path's mode, bytes or target, and the first path that shares its inode.
fn contents(folder: &Path) -> BTreeMap<PathBuf, String> {
    let mut first = HashMap::new();
    let entries =
        WalkDir::new(folder).min_depth(1).sort_by_file_name().into_iter().map(Result::unwrap);
    let describe = |entry: walkdir::DirEntry| {
        let (name, about) =
            (entry.path().strip_prefix(folder).unwrap().to_owned(), entry.metadata().unwrap());
        let file = about.is_file().then(|| {
            let bytes = std::fs::read(entry.path()).unwrap();
            (
                bytes.len(),
                crc32fast::hash(&bytes),
                first.entry(about.ino()).or_insert(name.clone()).clone(),
            )
        });
        (name, format!("{:o} {file:?} {:?}", about.mode(), entry.path().read_link().ok()))
    };
    entries.map(describe).collect()
}

fn checkout(lab: &Lab, session: &str, at: &str) -> (PathBuf, String) {
    let folder = tempfile::tempdir_in(lab.path("")).unwrap().keep();
    let listed = print(lab, &["checkout", session, "--at", at, folder.to_str().unwrap()]);
    (folder, listed)
}

fn objects(lab: &Lab) -> Vec<PathBuf> {
    let all = WalkDir::new(lab.path("store/blobs")).into_iter();
    let all = all.filter_entry(|it| it.file_name() != "incoming").map(Result::unwrap);
    all.filter(|it| it.file_type().is_file()).map(walkdir::DirEntry::into_path).collect()
}

/// What every object unpacks to.
fn stored(lab: &Lab) -> String {
    let unpack = |path: PathBuf| {
        let bytes = std::fs::read(path).unwrap();
        String::from_utf8_lossy(&zstd::decode_all(&bytes[1..bytes.len() - 4]).unwrap()).into_owned()
    };
    objects(lab).into_iter().map(unpack).collect()
}

#[test]
fn a_checkout_equals_the_copy_that_was_taken_then() {
    for seed in 0..scaled(1, 4) {
        let lab = Lab::new();
        lab.write("a", "at the start\n".repeat(30_000));
        lab.write("folder/b", [0, 255]);
        std::fs::hard_link(lab.workspace().join("a"), lab.workspace().join("folder/twin")).unwrap();
        std::fs::create_dir(lab.path("copies")).unwrap();
        let mounts = [
            format!("{}:/copies:rw", lab.path("copies").display()),
            format!("{}:/opt/test", fixture("programs/replay").display()),
        ];
        let script =
            format!("python3 /opt/test/random_files.py {seed} {} /copies", scaled(220, 1100));
        lab.record(&["--mount", &mounts[0], "--mount", &mounts[1]], &script);

        let marks = (1..=10).map(|point| seq(&lab, &format!("files where path = '/mark-{point}'")));
        let points = ["start".to_owned()]
            .into_iter()
            .chain(marks)
            .chain([seq(&lab, "files where path = '/mark-11'")]);
        for (number, at) in points.enumerate().chain([(11, "end".to_owned())]) {
            let wanted = contents(&lab.path(&format!("copies/{number}")));
            assert_eq!(
                contents(&checkout(&lab, "last", &at).0),
                wanted,
                "seed {seed}, point {number}"
            );
        }
        assert!(
            contents(&lab.workspace()).len() > 8
                && lab.count("versions where kind = 'removed'") > 8
        );
        assert_eq!(lines(&lab, "select reason from gaps where source = 'versions'"), [""; 0]);
    }
}

#[test]
fn a_deleted_script_can_be_read_and_no_secret_or_outside_file_is_kept() {
    let lab = Lab::new();
    std::fs::write(lab.path("outside"), "for the host's eyes only").unwrap();
    std::os::unix::fs::symlink(lab.path(""), lab.workspace().join("way-out")).unwrap();
    lab.write("a-note", "it is Vq7hLm2Zx9Kd\n");
    lab.write("zz/.env", "DATABASE_PASSWORD=Vq7hLm2Zx9Kd\n");
    lab.write("target/built", "left out by its name");
    lab.write("large", "left out by its size".repeat(200));
    std::fs::write(lab.path("policy"), "[workspace]\nfile_limit = '2K'\n").unwrap();
    let script = format!(
        "echo 'echo ran' > once.sh; sh once.sh; rm once.sh
        cut -d= -f2 zz/.env > copy; touch $(cat copy).bak; printf 'key: %.20s' \"$KEY\" > split; printf '%s\\n' \"$KEY\" | base64 -w0 > encoded
        ln -s {} link; mkdir in; rmdir in; ln -s {} in; echo more > target/more",
        lab.path("outside").display(),
        lab.path("").display()
    );
    let key = format!("KEY={}", token());
    lab.record(&["--env", &key, "--ignore", "target/", "--policy", "../policy"], &script);

    let (folder, _) = checkout(&lab, "last", &seq(&lab, "execs where cmdline = 'sh once.sh'"));
    assert_eq!(std::fs::read_to_string(folder.join("once.sh")).unwrap(), "echo ran\n");
    let (folder, listed) = checkout(&lab, "last", "end");
    assert!(!folder.join("once.sh").exists() && !folder.join("target").exists());
    assert_eq!(folder.join("link").read_link().unwrap(), lab.path("outside"));
    assert_in_order(
        &listed,
        &[
            ".bak",
            "masked    a-note",
            "masked    copy",
            "masked    encoded",
            "masked    zz/.env",
            "left out  large: it is larger than",
        ],
    );
    let all = stored(&lab);
    for hidden in ["Vq7hLm2Zx9Kd", &token()[13..40], "eyes only", "left out by"] {
        assert!(!all.contains(hidden), "{hidden}");
    }
    assert!(all.contains("DATABASE_PASSWORD=[masked"));
    assert_eq!(
        lab.count(&format!(
            "lifecycle where array_to_string(environment, ' ') like '%{}%'",
            &token()[13..40]
        )),
        0
    );
    assert_eq!(
        lines(&lab, "select kind, reason from gaps where source = 'versions' order by reason"),
        [
            "cut /workspace/large: it is larger than `file_limit`, 2048 bytes",
            "unwatched /workspace/target: it is ignored, as `target/`"
        ]
    );
    assert_in_order(
        &print(&lab, &["diff", "last@start", "last", "--patch"]),
        &["+ copy (", "+ link (a link to", "+++ b/copy", "+[masked"],
    );

    fail(&mut lab.porthole(&["checkout", "last", "."]), 2, "is not empty");
    fail(&mut lab.porthole(&["checkout", "last", "--at", "99999", "new"]), 2, "has no row 99999");
    fail(&mut lab.porthole(&["checkout", "last", "--at", "2h", "new"]), 2, "expected start, end");
    fail(&mut lab.porthole(&["checkout", "last", "../store/new"]), 2, "inside the store");
    assert!(!lab.workspace().join("new").exists());
}

#[test]
fn a_key_that_is_appended_line_by_line_is_masked_and_only_the_host_need_watch() {
    let lab = Lab::new();
    let mut random = fastrand::Rng::with_seed(1);
    let body = [(); 20].map(|()| String::from_iter((0..64).map(|_| random.alphanumeric())));
    let [begin, end] = ["BEGIN", "END"].map(|edge| format!("-----{edge} PRIVATE KEY-----"));
    std::fs::write(lab.path("lines"), format!("{begin}\n{}\n{end}\nafter it\n", body.join("\n")))
        .unwrap();
    let before = "an earlier line\n".repeat(20_000);
    lab.write("log", &before);
    let mount = format!("{}:/lines", lab.path("lines").display());
    let script =
        r#"while read -r line; do echo "$line" >> log; echo "$line" >> short; done < /lines"#;
    lab.record(&["--probes", "off", "--mount", &mount], script);

    let all = stored(&lab);
    assert!(body.iter().all(|line| !all.contains(&line[..20])));
    let log = std::fs::read_to_string(checkout(&lab, "last", "end").0.join("log")).unwrap();
    assert!(log.starts_with(&before) && log.ends_with("after it\n") && log.contains("[masked"));
    assert_in_order(&print(&lab, &["show"]), &["Programs: not seen", "changed  /workspace/log"]);
    assert!(print(&lab, &["replay"]).contains("file /workspace/short"));
}

#[test]
fn blobs_are_shared_sealed_exported_and_erased() {
    let lab = Lab::new();
    let long = String::from_iter((0..60_000).map(|line| format!("line {line}\n")));
    lab.write("long", &long);
    lab.record(
        &["--local", "--name", "first"],
        "echo only in the first > own; sleep 0.3; rm own; sleep 0.3",
    );
    let before = objects(&lab).len();
    lab.record(&["--local", "--name", "second"], "echo one more line >> long");
    assert!(
        before > 10 && objects(&lab).len() <= before + 5,
        "{before}, then {}",
        objects(&lab).len()
    );
    assert!(print(&lab, &["verify"]).contains("files are as they were sealed"));

    print(&lab, &["export", "second", "-o", "../bundle"]);
    succeed(python().arg(fixture("programs/verify_bundle.py")).arg(lab.path("bundle")));
    print(&lab, &["--store", "../bundle", "checkout", "second", "--at", "start", "../from-bundle"]);
    assert_eq!(std::fs::read_to_string(lab.path("from-bundle/long")).unwrap(), long);
    print(&lab, &["export", "second", "--no-files", "-o", "../bare"]);
    assert!(print(&lab, &["verify", "../bare"]).contains("only their digests"));
    fail(
        &mut lab.porthole(&["--store", "../bare", "checkout", "last", "../none"]),
        2,
        "without files",
    );

    for path in objects(&lab).iter().step_by(3) {
        let bytes = std::fs::read(path).unwrap();
        for forged in [Some([&bytes[..5], b"?", &bytes[6..]].concat()), None] {
            forged
                .map_or_else(|| std::fs::remove_file(path), |it| std::fs::write(path, it))
                .unwrap();
            assert_eq!(
                lab.porthole(&["verify"]).output().unwrap().status.code(),
                Some(1),
                "{path:?}"
            );
        }
        std::fs::write(path, bytes).unwrap();
    }

    // A session that runs keeps its own, while another is erased.
    let mut running = lab
        .shell(&["--local", "--name", "third"], "echo fresh > fresh; read -r _; true")
        .stdin(Stdio::piped())
        .spawn()
        .unwrap();
    wait_until("it has written", || lab.workspace().join("fresh").exists());
    assert!(stored(&lab).contains("only in the first"));
    print(&lab, &["erase", "first", "--reason", "asked"]);
    drop(running.stdin.take());
    assert!(running.wait().unwrap().success() && !stored(&lab).contains("only in the first"));
    assert_eq!(contents(&checkout(&lab, "third", "end").0), contents(&lab.workspace()));
    print(&lab, &["retention", "set", "forever", "versions=1ms"]);
    print(&lab, &["retention", "--apply"]);
    assert_eq!(objects(&lab), [""; 0].map(PathBuf::from));
    fail(&mut lab.porthole(&["checkout", "third", "../gone"]), 2, "have expired");
    print(&lab, &["verify"]);
}

#[test]
fn a_local_session_has_each_version_or_a_gap() {
    let lab = Lab::new();
    let script = "for n in $(seq 200); do echo $n > quick$n; rm quick$n; done; mkdir -p a/b; echo kept > a/b/c; mv a d";
    lab.record(&["--local"], script);
    let kept = "select path from versions where kind = 'file' and size > 0";
    let missed = "select split_part(reason, ': ', 1) from gaps where source = 'versions'";
    assert_eq!(lab.count(&format!("({kept} union {missed}) where path like '%/quick%'")), 200);
    assert_eq!(contents(&checkout(&lab, "last", "end").0), contents(&lab.workspace()));
    assert_eq!(contents(&checkout(&lab, "last", "start").0).len(), 0);
}
