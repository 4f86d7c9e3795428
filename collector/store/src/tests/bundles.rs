//! Bundles from an exporter who has the key and cheats, and bundles that are mutated at random.

use std::collections::BTreeMap;
use std::io::{Read, Write};

use porthole_ledger::{Checkpoint, Digest, Entry, SecretKey, Tree};
use porthole_schema::now_ns;
use serde_json::{Value, json};

use super::*;
use crate::{Bundle, Sample, Selection, Verdict};

type Members = BTreeMap<String, Vec<u8>>;

fn export(store: &Store, selection: Selection, among: Option<&SessionId>) -> Members {
    let (among, mut packed) = (among.map(|id| BTreeSet::from([id.clone()])), Vec::new());
    keeper(store)
        .export(selection, among.as_ref(), None, "bundle", None)
        .unwrap()
        .write("report", &mut packed)
        .unwrap();
    let mut tar = tar::Archive::new(flate2::read::GzDecoder::new(&packed[..]));
    let member = |mut entry: tar::Entry<_>| {
        let mut bytes = Vec::new();
        entry.read_to_end(&mut bytes).unwrap();
        (entry.path().unwrap().display().to_string(), bytes)
    };
    tar.entries().unwrap().flatten().map(member).collect()
}

/// Names are written raw, as the `tar` crate would refuse some of them.
fn tar_of(members: &Members) -> Vec<u8> {
    let mut tar = tar::Builder::new(Vec::new());
    for (name, bytes) in members {
        let mut header = tar::Header::new_ustar();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_size(bytes.len() as u64);
        header.set_cksum();
        tar.append(&header, &bytes[..]).unwrap();
    }
    tar.into_inner().unwrap()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn open(store: &Store, packed: &[u8], trusted: &Trusted) -> Verdict {
    let path = store.root.with_file_name("bundle");
    fs::write(&path, packed).unwrap();
    match Bundle::open(&path, trusted) {
        Err(error @ crate::Error::Format { .. }) => {
            Verdict { faults: vec![error.to_string()], ..Verdict::default() }
        }
        other => other.unwrap().0,
    }
}

fn signer(store: &Store) -> SecretKey {
    store.signer(&store.state().unwrap()).unwrap()
}

/// Packs the members as they now are, under a true signature.
fn sign(store: &Store, mut members: Members, edit: impl FnOnce(&mut Value)) -> Vec<u8> {
    let mut manifest: Value =
        serde_json::from_slice(&members.remove("manifest.json").unwrap()).unwrap();
    members.remove("manifest.sig");
    manifest["files"] = json!(BTreeMap::from_iter(
        members.iter().map(|(name, bytes)| (name, Digest::blake3(bytes)))
    ));
    edit(&mut manifest);
    let manifest = manifest.to_string().into_bytes();
    let note = signer(store).sign(&format!("porthole bundle\n{}\n", Digest::blake3(&manifest)));
    members
        .extend([("manifest.json".into(), manifest), ("manifest.sig".into(), note.into_bytes())]);
    gzip(&tar_of(&members))
}

fn entries(members: &Members) -> Vec<Entry> {
    members["ledger"]
        .split_inclusive(|&byte| byte == b'\n')
        .map(|line| Entry::parse(line).unwrap())
        .collect()
}

fn with_ledger(members: &Members, entries: impl Iterator<Item = Entry>) -> Members {
    let ledger = String::from_iter(entries.map(|entry| format!("{entry}\n")));
    members.clone().into_iter().chain([("ledger".into(), ledger.into_bytes())]).collect()
}

fn exported_ids(members: &Members) -> BTreeSet<SessionId> {
    let manifest: Value = serde_json::from_slice(&members["manifest.json"]).unwrap();
    manifest["salts"].as_object().unwrap().keys().map(|id| id.as_str().into()).collect()
}

#[test]
fn a_range_has_those_that_span_its_edges_and_cannot_lose_one() {
    let (_folder, store) = new_store();
    record(&store, 2);
    let (mut writer, spanning) = (store.writer().unwrap(), SessionId::random().unwrap());
    writer.commit_durably(&spanning, &traffic(0), Milestone::Start).unwrap();
    record(&store, 2);
    let (since, inside, until) = (Some(now_ns()), record(&store, 2), Some(now_ns()));
    record(&store, 2);
    let members = export(&store, Selection { since, until, ..Selection::default() }, None);
    assert_eq!(exported_ids(&members), [spanning.clone(), inside.clone()].into());
    let faults = |packed: Vec<u8>| open(&store, &packed, &Trusted::default()).faults.join("\n");
    assert_eq!(faults(sign(&store, members.clone(), |_| {})), "");

    // A true bundle of one session, passed off as the whole range.
    let claim = |manifest: &mut Value| {
        manifest["selection"] =
            json!({"since": since, "until": until, "whole_range": true, "labels": []})
    };
    assert!(
        faults(sign(&store, export(&store, Selection::default(), Some(&inside)), claim))
            .contains("starts too late")
    );
    assert!(
        faults(sign(&store, export(&store, Selection::default(), Some(&spanning)), claim))
            .contains("is in its range, and is left out")
    );
    // A session's newest seal, withheld.
    let last_seal =
        entries(&members).iter().rposition(|it| it.to_string().contains("\"traffic\"")).unwrap();
    let hidden = entries(&members)
        .into_iter()
        .enumerate()
        .map(|(index, it)| if index == last_seal { it.withheld() } else { it });
    assert!(
        faults(sign(&store, with_ledger(&members, hidden), |_| {}))
            .contains("entries about it are left out")
    );
    // A table's rows, left out.
    let mut fewer = members.clone();
    fewer.retain(|name, _| !name.starts_with("tables/traffic/"));
    assert!(
        faults(sign(&store, fewer, |_| {}))
            .contains(&format!("session {inside}, table traffic, rows 1 to"))
    );
}

#[test]
fn a_ledger_that_the_key_holder_rewrote_fails_against_a_kept_checkpoint() {
    let (_folder, store) = new_store();
    record(&store, 2);
    let kept = Trusted {
        max_age: None,
        checkpoint: Checkpoint::parse(&store.checkpoint().unwrap()).ok(),
        ..Trusted::default()
    };
    let members = export(&store, Selection::default(), None);
    assert!(open(&store, &sign(&store, members.clone(), |_| {}), &kept).faults.is_empty());

    let (mut rewritten, mut tree) = (entries(&members), Tree::default());
    rewritten[0].time -= 1;
    rewritten.iter().for_each(|entry| tree.push(&entry.leaf()));
    let mut forged = with_ledger(&members, rewritten.into_iter());
    forged.insert("checkpoint".into(), Checkpoint::sign(&tree, &signer(&store)).into_bytes());
    let forged = sign(&store, forged, |_| {});
    assert!(open(&store, &forged, &Trusted::default()).faults.is_empty());
    assert!(open(&store, &forged, &kept).faults[0].contains("it was rewritten"));
}

#[test]
fn a_sample_follows_from_its_seed_alone() {
    let (_folder, store) = new_store();
    (0..5).for_each(|_| drop(record(&store, 2)));
    let drawn = |seed: u32| {
        export(
            &store,
            Selection {
                sample: Some(Sample { size: 2, seed: seed.to_string() }),
                ..Selection::default()
            },
            None,
        )
    };
    let first = drawn(0);
    assert_eq!((exported_ids(&first).len(), exported_ids(&drawn(0))), (2, exported_ids(&first)));
    assert_eq!(String::from_utf8_lossy(&first["population.csv"]).lines().count(), 6);
    let other = (1..).find(|&seed| exported_ids(&drawn(seed)) != exported_ids(&first)).unwrap();
    let passed_off = sign(&store, first, |manifest| {
        manifest["selection"]["sample"]["seed"] = json!(other.to_string())
    });
    assert!(
        open(&store, &passed_off, &Trusted::default()).faults[0]
            .contains("not one that the selection gives")
    );
}

#[test]
fn a_bundle_unpacks_nothing_under_any_name() {
    let (folder, store) = new_store();
    record(&store, 2);
    let (members, outside) =
        (export(&store, Selection::default(), None), folder.path().join("made"));
    let before = files_under(folder.path());
    for name in ["../made", outside.to_str().unwrap(), "tables/../../made", "tables//x"] {
        let with_it =
            members.clone().into_iter().chain([(name.to_owned(), b"x".to_vec())]).collect();
        assert!(
            open(&store, &sign(&store, with_it, |_| {}), &Trusted::default()).faults[0]
                .contains("not a plain file")
        );
    }
    let mut huge = tar::Header::new_ustar();
    huge.set_size(900 << 20);
    huge.set_cksum();
    assert!(
        open(&store, &gzip(huge.as_bytes()), &Trusted::default()).faults[0]
            .contains("is larger than")
    );
    assert_eq!(
        Vec::from_iter(files_under(folder.path()).difference(&before)),
        [&folder.path().join("bundle")]
    );
}

fn mutate(bytes: &mut Vec<u8>, random: &mut fastrand::Rng) {
    const WORDS: [&[u8]; 6] = [
        b"18446744073709551615",
        b"9223372036854775807",
        b"-1",
        b"null",
        b"\xff\xff\xff\xff\x0f",
        b"\0\0\0\0",
    ];
    for _ in 0..random.usize(1..4) {
        let start = random.usize(..=bytes.len());
        let span = start..bytes.len().min(start + random.usize(1..12));
        let new = match random.u8(..6) {
            0 => Vec::new(),
            1 => bytes[span.clone()].repeat(2),
            2 => WORDS[random.usize(..WORDS.len())].to_vec(),
            3 => bytes[span.clone()].iter().map(|_| random.u8(..)).collect(),
            _ => bytes[span.clone()]
                .iter()
                .enumerate()
                .map(|(at, byte)| byte ^ if at == 0 { 1 << random.u8(..8) } else { 0 })
                .collect(),
        };
        bytes.splice(span, new);
    }
}

fn mutate_json(value: &mut Value, random: &mut fastrand::Rng) {
    let is_last = random.u8(..5) == 0;
    match value {
        Value::Object(map) if !is_last && !map.is_empty() => {
            mutate_json(random.choice(map.values_mut()).unwrap(), random)
        }
        Value::Array(items) if !is_last && !items.is_empty() => {
            mutate_json(random.choice(items.iter_mut()).unwrap(), random)
        }
        _ => {
            *value = random
                .choice([
                    json!(null),
                    json!(u64::MAX),
                    json!(i64::MIN),
                    json!(1_u64 << 61),
                    json!(0),
                    json!(""),
                    json!([]),
                    json!({}),
                ])
                .unwrap()
        }
    }
}

/// Mutations go in at every layer. The inner ones are signed again, so that they reach the parsers.
#[test]
fn a_fuzzed_bundle_gives_a_fault_or_the_true_rows() {
    let ((_folder, store), mut random) = (new_store(), fastrand::Rng::with_seed(6));
    let sessions = [(); 3].map(|()| record(&store, 3));
    keeper(&store).erase(&[sessions[1].clone()].into(), "asked").unwrap();
    keeper(&store).rotate_key(false, None).unwrap();
    let members = export(&store, Selection { since: Some(0), ..Selection::default() }, None);
    let rows = open(&store, &sign(&store, members.clone(), |_| {}), &Trusted::default()).rows;
    let (cases, mut refused) = (scaled(600, 12_000), 0);
    let inner = Vec::from_iter(members.keys().filter(|name| {
        name.starts_with("tables/") || ["ledger", "checkpoint"].contains(&name.as_str())
    }));
    for case in 0..cases {
        let mut changed = members.clone();
        let packed = match case % 6 {
            0 | 1 => {
                let mut bytes =
                    if case % 6 == 0 { gzip(&tar_of(&members)) } else { tar_of(&members) };
                mutate(&mut bytes, &mut random);
                if case % 6 == 0 { bytes } else { gzip(&bytes) }
            }
            2 => sign(&store, changed, |manifest| mutate_json(manifest, &mut random)),
            _ => {
                mutate(changed.get_mut(*random.choice(&inner).unwrap()).unwrap(), &mut random);
                sign(&store, changed, |_| {})
            }
        };
        let verdict = open(&store, &packed, &Trusted::default());
        assert!(!verdict.faults.is_empty() || verdict.rows == rows, "case {case}: {verdict:?}");
        refused += usize::from(!verdict.faults.is_empty());
    }
    assert!(refused > cases / 2, "only {refused} were refused");
}
