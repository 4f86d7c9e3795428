//! `rerun` and `diff`.

use std::process::Output;

use super::{assert_in_order, print, seq, token};
use crate::lab::{Lab, assert_failed, lines, stderr};

fn rerun(lab: &Lab, args: &[&str]) -> Output {
    lab.porthole(&["rerun", "job"]).args(args).output().unwrap()
}

#[test]
fn a_rerun_is_the_same_until_an_input_differs() {
    let lab = Lab::new();
    lab.write("words", "pear\napple\n");
    std::fs::create_dir(lab.path("shared")).unwrap();
    std::fs::write(lab.path("input"), "first\nsecond\n").unwrap();
    let job = r#"read -r one; read -r two; scratch=$(mktemp); sort words > "$scratch"; cp "$scratch" sorted
        sed -i s/apple/$one/ sorted; echo "$GREETING $two" > greeting; cat sorted greeting; echo $scratch >&2; echo x >> /shared/log; exit 3"#;
    let (mount, key) =
        (format!("{}:/shared:rw", lab.path("shared").display()), format!("API_KEY={}", token()));
    let mut run = lab.shell(
        &["--name", "job", "--env", "GREETING=hello", "--env", &key, "--mount", &mount],
        job,
    );
    let original = run.stdin(std::fs::File::open(lab.path("input")).unwrap()).output().unwrap();
    assert_eq!(original.stdout, b"first\npear\nhello second\n");
    lab.write("words", "changed since\n");

    let same = rerun(&lab, &[]);
    assert_failed(&same, 3, "No difference");
    assert_eq!(same.stdout, original.stdout);
    assert!(stderr(&same).contains("secret in API_KEY; supply it again"));
    assert_eq!(std::fs::read_to_string(lab.workspace().join("words")).unwrap(), "changed since\n");
    assert_eq!(std::fs::read_to_string(lab.path("shared/log")).unwrap(), "x\n");
    assert_eq!(
        lines(
            &lab,
            "select parent.name from sessions child join sessions parent on parent.session_id = child.parent_session_id"
        ),
        ["job"]
    );
    print(&lab, &["diff", "job", "last", "--exit-code"]);

    std::fs::write(lab.path("input"), "first\nother\n").unwrap();
    let other = stderr(&rerun(&lab, &["--input", "../input", "--env", &key]));
    let first = [
        "first part",
        "standard input, line 2: `second`, then `other`",
        "wrote greeting",
        "Files",
        "~ greeting",
        "+ stdout, line 3: hello other",
    ];
    assert_in_order(&other, &first);
    assert!(!other.contains("API_KEY") && !other.contains("Programs"), "{other}");
    assert_eq!(
        lab.porthole(&["diff", "job", "last", "--exit-code"]).output().unwrap().status.code(),
        Some(1)
    );

    let at = seq(
        &lab,
        "execs where cmdline like 'sed %' and session_id in (select session_id from sessions where name = 'job')",
    );
    let later = rerun(
        &lab,
        &[
            "--at",
            &at,
            "--file",
            "words=../input",
            "--env",
            "GREETING=hi",
            "--",
            "sh",
            "-c",
            "cat sorted words; echo $GREETING; ls; cat",
        ],
    );
    assert_eq!(
        String::from_utf8_lossy(&later.stdout),
        "apple\npear\nfirst\nother\nhi\nsorted\nwords\n"
    );
    assert_in_order(
        &stderr(&later),
        &["Given", "the command", "GREETING: `hello`, then `hi`", "the file ~ words"],
    );

    assert_failed(&rerun(&lab, &["--keep", "."]), 2, "is not empty");
    assert_failed(&rerun(&lab, &["--file", "../escaped=../input"]), 2, "no such folder");
}
