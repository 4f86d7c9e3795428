//! What two sessions were given that differs.

use std::collections::{BTreeMap, BTreeSet};

use porthole_policy::Policy;

use super::conduct::first_difference;
use super::{Loaded, files};
use crate::words::{WIDTH, brief};
use crate::{Error, Launched, Result};

/// A workload that stops reading leaves about this much of its input recorded, and the rest not.
const READ_AHEAD: usize = 192 << 10;

pub fn differences(a: &Loaded, b: &Loaded) -> Result<Vec<String>> {
    let (launched, mut lines) =
        ([a.side.session.launched()?, b.side.session.launched()?], Vec::new());
    let mut compare = |what: &str, [a, b]: [Option<&str>; 2]| {
        let [first, second] =
            [a, b].map(|it| it.map_or("none".into(), |it| format!("`{}`", brief(it, WIDTH))));
        lines.extend((a != b).then(|| format!("{what}: {first}, then {second}")));
    };
    compare("the command", launched.each_ref().map(|it| it.command.as_deref()));
    let input = [a, b].map(|it| it.tape.input(it.side.session, it.side.from));
    let [first, second] = input;
    let input =
        [first?, second?].map(|it| Vec::from_iter(it.pieces.into_iter().flat_map(|it| it.1)));
    let input = input.each_ref().map(|it| String::from_utf8_lossy(it));
    let shorter = input[0].len().min(input[1].len());
    if let Some((line, [first, second])) = first_difference([&input[0], &input[1]])
        && (shorter < READ_AHEAD
            || input[0].as_bytes()[..shorter] != input[1].as_bytes()[..shorter])
    {
        compare(&format!("standard input, line {line}"), [first, second]);
    }
    // A local session has only some of its variables recorded, and no guest.
    let is_alike = launched[0].image.is_some() == launched[1].image.is_some();
    let variables = launched.each_ref().map(variables);
    for name in BTreeSet::from_iter(variables.iter().flat_map(BTreeMap::keys)) {
        let values = variables.each_ref().map(|it| it.get(name).copied());
        if is_alike || values.iter().all(Option::is_some) {
            compare(&format!("the variable {name}"), values);
        }
    }
    if is_alike {
        compare("the image", launched.each_ref().map(|it| it.image.as_deref()));
        compare(
            "the kernel's digest",
            launched.each_ref().map(|it| it.setup.as_ref()?.kernel_digest.as_deref()),
        );
    }
    let policies = launched.each_ref().map(|it| {
        let mut policy =
            it.policy.as_deref().and_then(|it| Policy::parse(it).ok()).unwrap_or_default();
        // It names places on the host, which a rerun has elsewhere.
        policy.content.protect.clear();
        policy.to_toml()
    });
    let own = [0, 1].map(|side| {
        let own =
            policies[side].lines().filter(|line| !policies[1 - side].lines().any(|it| it == *line));
        Some(Vec::from_iter(own).join(" ")).filter(|it| !it.trim().is_empty())
    });
    compare("the policy", own.each_ref().map(Option::as_deref));
    let start = |it: &Loaded| match it.side.session.files(it.side.from) {
        Err(Error::Request(_)) => Ok(None),
        files => files,
    };
    if let (Some(a), Some(b)) = (start(a)?, start(b)?) {
        lines.extend(
            files::changed(&a.tree, &b.tree).iter().map(|it| format!("the file {}", it.line())),
        );
    }
    let [before, after] = [a.side.session.programs()?, b.side.session.programs()?];
    let is_made = |exe: &str| {
        exe.starts_with("/tmp/")
            || [a, b].iter().filter_map(|it| it.files.as_ref()).any(|it| exe.starts_with(&it.root))
    };
    let replaced = before
        .iter()
        .filter(|(exe, digest)| !is_made(exe) && after.get(*exe).is_some_and(|it| it != *digest));
    lines.extend(replaced.map(|(exe, _)| format!("the program {exe} has other bytes")));
    Ok(lines)
}

fn variables(launched: &Launched) -> BTreeMap<&str, &str> {
    launched.environment.iter().flatten().filter_map(|it| it.split_once('=')).collect()
}
