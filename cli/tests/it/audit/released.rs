//! What each release stored still opens, whole.

use super::*;
use crate::lab::fixture;

/// Each archive has a store, its keys, a bundle, and each table's rows as that release printed them.
#[test]
fn the_store_and_the_bundle_of_every_release_open_whole() {
    let archives = Vec::from_iter(fs::read_dir(fixture("released")).unwrap().flatten());
    assert!(!archives.is_empty());
    for archive in archives {
        let lab = Lab::new();
        succeed(Command::new("tar").arg("-xf").arg(archive.path()).arg("-C").arg(lab.path("")));
        let pinned = |what: &[&str]| {
            succeed(
                lab.porthole(&["verify"]).args(what).arg("--public-key").arg(lab.path("store.pub")),
            )
        };
        pinned(&[lab.path("bundle.tar.gz").to_str().unwrap()]);
        // The first command recovers a recorder that was killed, from its log.
        assert_eq!(lab.count("sessions where name = 'killed' and not complete"), 1);
        lab.record(&["--local", "--profile", "ci"], "true");
        succeed(&mut lab.porthole(&["compact"]));
        pinned(&["--checkpoint", lab.path("checkpoint").to_str().unwrap()]);

        for table in fs::read_dir(lab.path("rows")).unwrap().flatten() {
            let now = lab.sql(&format!(
                "select * from {} order by position, seq",
                table.file_name().display()
            ));
            let then = fs::read_to_string(table.path()).unwrap();
            assert!(now.len() >= then.lines().count(), "{table:?}");
            for (old, new) in then.lines().zip(now) {
                let old: serde_json::Map<_, _> = serde_json::from_str(old).unwrap();
                assert!(old.iter().all(|(column, value)| new[column] == *value), "{old:?}\n{new}");
            }
        }
        succeed(&mut lab.porthole(&["checkout", "guest", "then"]));
        assert_eq!(fs::read_to_string(lab.workspace().join("then/note")).unwrap(), "kept\n");
        succeed(&mut lab.porthole(&["baseline", "show", "--profile", "ci"]));
    }
}
