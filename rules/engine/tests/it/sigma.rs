//! Sigma rules give what rsigma-eval gives, on events made from each rule's own values.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use fastrand::Rng;
use porthole_rules::Sources;
use regex_syntax::hir::{Class, Hir, HirKind};
use rsigma_eval::event::JsonEvent;
use rsigma_eval::{CorrelationConfig, CorrelationEngine, Engine};
use rsigma_parser::{
    Detection, DetectionItem, Modifier, SigmaCollection, SigmaRule, SigmaValue, StringPart,
};
use serde_json::{Value, json};

use crate::{judge, pack, rows};

/// Sigma's names for an event's fields.
type Event = BTreeMap<String, String>;

const CATEGORIES: [&str; 3] = ["process_creation", "file_event", "network_connection"];
const TRIES: usize = 3000;
const PAIRS: usize = 8;

fn items(detection: &Detection) -> Vec<&DetectionItem> {
    match detection {
        Detection::AllOf(items) => items.iter().collect(),
        Detection::AnyOf(parts) | Detection::And(parts) => parts.iter().flat_map(items).collect(),
        _ => Vec::new(),
    }
}

fn matching(pattern: &Hir, random: &mut Rng) -> String {
    match pattern.kind() {
        HirKind::Literal(literal) => String::from_utf8_lossy(&literal.0).into_owned(),
        HirKind::Class(Class::Unicode(class)) => {
            let has =
                |it: &char| class.iter().any(|range| (range.start()..=range.end()).contains(it));
            random.choice(Vec::from_iter((' '..='~').filter(has))).into_iter().collect()
        }
        HirKind::Repetition(it) => {
            (0..it.min.max(random.u32(..2))).map(|_| matching(&it.sub, random)).collect()
        }
        HirKind::Capture(group) => matching(&group.sub, random),
        HirKind::Concat(parts) => parts.iter().map(|part| matching(part, random)).collect(),
        HirKind::Alternation(branches) => {
            matching(&branches[random.usize(..branches.len())], random)
        }
        _ => String::new(),
    }
}

fn sample(item: &DetectionItem, value: &SigmaValue, random: &mut Rng) -> String {
    let has = |modifier| item.field.has_modifier(modifier);
    match value {
        _ if has(Modifier::Re) => {
            matching(&regex_syntax::parse(&value.to_string()).unwrap(), random)
        }
        _ if has(Modifier::Cidr) => value.to_string().split('/').next().unwrap().to_owned(),
        SigmaValue::String(text) if has(Modifier::Base64Offset) || has(Modifier::Base64) => {
            // The peer wrongly misses such text unless nothing follows it.
            let before = if has(Modifier::Base64) { 0 } else { random.usize(..3) };
            data_encoding::BASE64
                .encode(format!("{}{}", "x".repeat(before), text.original).as_bytes())
        }
        SigmaValue::String(text) => {
            let text: String = text
                .parts
                .iter()
                .map(|part| if let StringPart::Plain(text) = part { text } else { "q" })
                .collect();
            if has(Modifier::WindAsh) && random.bool() { text.replace(" -", " /") } else { text }
        }
        other => other.to_string(),
    }
}

/// An event that meets some of the rule's items.
fn aimed_at(rule: &SigmaRule, random: &mut Rng) -> Event {
    let mut parts = BTreeMap::<String, [String; 4]>::new();
    let named = BTreeMap::from_iter(&rule.detection.named);
    let share = random.u8(3..=10);
    for item in
        Vec::from_iter(named.values().flat_map(|it| items(it)).filter(|_| random.u8(..10) < share))
    {
        let has = |modifier| item.field.has_modifier(modifier);
        let values = if has(Modifier::All) {
            &item.values[..]
        } else {
            std::slice::from_ref(&item.values[random.usize(..item.values.len())])
        };
        for value in values.iter().filter(|it| **it != SigmaValue::Null) {
            let (text, [whole, start, middle, end]) = (
                sample(item, value, random),
                parts.entry(item.field.name.clone().unwrap()).or_default(),
            );
            match () {
                () if has(Modifier::Contains) || has(Modifier::Re) => *middle += &text,
                () if has(Modifier::StartsWith) => *start = text,
                () if has(Modifier::EndsWith) => *end = text,
                () => *whole = text,
            }
        }
    }
    let mut event = Event::from_iter(parts.into_iter().map(|(field, [whole, rest @ ..])| {
        (field, if whole.is_empty() { rest.concat() } else { whole })
    }));
    if rule.logsource.category.as_deref() == Some("network_connection") {
        event.entry("DestinationIp".into()).or_insert("203.0.113.9".into());
        event.entry("SourceIp".into()).or_insert("198.51.100.1".into());
        event.entry("Initiated".into()).or_insert("true".into());
    }
    event
}

/// The same event but for one character of one field, or without that field.
fn altered(event: &Event, random: &mut Rng) -> Event {
    let mut event = event.clone();
    let Some(field) = random.choice(event.keys()).cloned() else { return event };
    let mut characters = Vec::from_iter(event[&field].chars());
    let place = random.usize(..characters.len().max(1));
    let text = match field.as_str() {
        "Initiated" => (event[&field] != "true").to_string(),
        "DestinationIp" | "SourceIp" => {
            ["10.1.2.3", "192.0.2.1", "::1"][random.usize(..3)].to_owned()
        }
        "DestinationPort" | "SourcePort" | "LogonId" | "User" | "ProcessId" => {
            random.u16(1..).to_string()
        }
        _ if characters.is_empty() || random.u8(..6) == 0 => {
            event.remove(&field);
            return event;
        }
        _ => {
            characters[place] = [characters[place].to_ascii_uppercase(), 'Z', '%', '_', 'é', '\n']
                [random.usize(..6)];
            characters.into_iter().collect()
        }
    };
    event.insert(field, text);
    event
}

fn row(category: &str, event: &Event, after: u64) -> String {
    let text = |field: &str| json!(event.get(field));
    let number = |field: &str| {
        json!(event.get(field).map(|it| if it == "root" { 0 } else { it.parse::<i64>().unwrap() }))
    };
    let (table, mut row) = match category {
        "process_creation" => (
            "execs",
            json!({
                "cmdline": text("CommandLine"), "cwd": text("CurrentDirectory"), "parent_cmdline": text("ParentCommandLine"),
                "euid": number("User"), "uid": number("LogonId"),
            }),
        ),
        "file_event" => {
            ("files", json!({"op": "open", "created": true, "path": text("TargetFilename")}))
        }
        _ => {
            let (direction, remote, local) = if event["Initiated"] == "true" {
                ("out", "Destination", "Source")
            } else {
                ("in", "Source", "Destination")
            };
            (
                "connections",
                json!({
                    "direction": direction, "domain": text("DestinationHostname"), "protocol": text("Protocol"),
                    "remote_ip": text(&format!("{remote}Ip")), "remote_port": number(&format!("{remote}Port")),
                    "local_ip": text(&format!("{local}Ip")), "local_port": number(&format!("{local}Port")),
                }),
            )
        }
    };
    (row["exe"], row["parent_exe"], row["pid"], row["after"]) =
        (text("Image"), text("ParentImage"), number("ProcessId"), json!(format!("{after}s")));
    format!("{table} {row}")
}

/// As a log would have it: whoever has a logon has a user, and numbers are numbers.
fn as_json(event: &Event) -> Value {
    let mut event = event.clone();
    if let Some(logon) = event.get("LogonId").cloned() {
        event.entry("User".into()).or_insert(if logon == "0" { "root".into() } else { logon });
    }
    let is_number = |field: &str| field.ends_with("Port") || field.ends_with("Id");
    event
        .into_iter()
        .map(|(field, text)| {
            (
                field.clone(),
                if is_number(&field) { json!(text.parse::<i64>().unwrap()) } else { json!(text) },
            )
        })
        .collect()
}

/// Gives how many rules were compared.
fn agree_on(folder: &Path) -> usize {
    let pack = Arc::new(Sources::read(&[folder.to_owned()]).unwrap().plan());
    let all = rsigma_parser::parse_sigma_directory(folder).unwrap().rules;
    let (mut random, mut count) = (Rng::with_seed(7), 0);
    for category in CATEGORIES {
        let rules = Vec::from_iter(
            all.iter().filter(|it| it.logsource.category.as_deref() == Some(category)).cloned(),
        );
        let mut peer = Engine::new();
        peer.add_collection(&SigmaCollection { rules: rules.clone(), ..SigmaCollection::new() })
            .unwrap();
        let fired = |event: &Event| {
            BTreeSet::from_iter(
                peer.evaluate(&JsonEvent::borrow(&as_json(event)))
                    .into_iter()
                    .filter_map(|it| it.header.rule_id),
            )
        };
        for rule in &rules {
            let id = rule.id.as_ref().unwrap();
            let (mut events, mut near_misses) = (Vec::new(), 0);
            for _ in 0..TRIES {
                let event = aimed_at(rule, &mut random);
                if fired(&event).contains(id) {
                    let near = altered(&event, &mut random);
                    let is_miss = !fired(&near).contains(id);
                    near_misses += usize::from(is_miss);
                    events.extend(
                        (is_miss || events.len() < 2 * PAIRS)
                            .then_some([event, near])
                            .into_iter()
                            .flatten(),
                    );
                }
                if near_misses == PAIRS {
                    break;
                }
            }
            assert!(near_misses > 0, "no match and near miss were made for {}", rule.title);
            let found = judge(&pack, [&rows(events.iter().map(|event| row(category, event, 1)))]);
            for (seq, event) in (1..).zip(&events) {
                let own = found
                    .findings
                    .iter()
                    .filter(|it| !it.rule().is_built_in() && it.evidence().eq([seq]));
                assert_eq!(
                    BTreeSet::from_iter(own.map(|it| it.rule().id.clone())),
                    fired(event),
                    "{}: {event:?}",
                    rule.title
                );
            }
            count += 1;
        }
    }
    count
}

#[test]
fn each_modifier_and_condition_agrees_with_the_peer() {
    assert_eq!(agree_on(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/sigma")), 16);
}

#[test]
#[ignore = "`cargo xtask evaluate` gives it the public rules"]
fn the_public_rules_agree_with_the_peer() {
    let data = std::env::var("PORTHOLE_TEST_DATA").unwrap();
    let count = agree_on(&Path::new(&data).join("sigma-linux"));
    println!("{count} public Sigma rules agree with rsigma-eval");
    assert!(count > 0);
}

#[test]
fn each_kind_of_correlation_fires_at_the_event_that_the_peer_does() {
    let base = |name: &str, field: &str, value: &str| {
        format!(
            "title: {name}\nid: {name}\nname: {name}\nlogsource: {{category: network_connection, product: linux}}\ndetection:\n  s: {{{field}: '{value}'}}\n  condition: s\n---\n"
        )
    };
    let kinds = [
        ("event_count", "[a]", "condition: {gte: 4}"),
        ("event_count", "[a, b]", "condition: {gt: 4, lt: 6}"),
        ("value_count", "[a]", "condition: {field: DestinationPort, gte: 3}"),
        ("value_sum", "[a]", "condition: {field: DestinationPort, gt: 20}"),
        ("value_avg", "[a]", "condition: {field: DestinationPort, gte: 7}"),
        ("value_median", "[a]", "condition: {field: DestinationPort, lte: 2}"),
        ("temporal", "[a, b, c]", "condition: {gte: 3}"),
        ("temporal", "[a, b, c]", "condition: a and b and not c"),
        ("temporal_ordered", "[c, a, b]", "condition: {gte: 3}"),
    ];
    let mut yaml = ["a", "b", "c"].map(|name| base(name, "DestinationHostname", name)).concat();
    for (number, (kind, rules, condition)) in kinds.iter().enumerate() {
        yaml += &format!(
            "title: {kind}\nid: k{number}\ncorrelation:\n  type: {kind}\n  rules: {rules}\n  group-by: [Image]\n  timespan: 21s\n  {condition}\n---\n"
        );
    }
    let pack = pack(&[("all.yml", &yaml)]);
    let mut peer = CorrelationEngine::new(CorrelationConfig::default());
    peer.add_collection(&rsigma_parser::parse_sigma_yaml(&yaml).unwrap()).unwrap();

    let (mut random, mut now, mut lines, mut firsts) =
        (Rng::with_seed(3), 0, Vec::new(), BTreeMap::new());
    for seq in 1..=150 {
        let (image, name, pause) = (
            format!("/bin/{}", random.u8(..3)),
            ["a", "a", "b", "c"][random.usize(..4)],
            2 * random.u64(..3),
        );
        let fields = [
            ("Image", &*image),
            ("DestinationHostname", name),
            ("DestinationPort", &random.u8(1..10).to_string()),
            ("DestinationIp", "192.0.2.1"),
            ("Initiated", "true"),
        ];
        let event =
            Event::from_iter(fields.map(|(field, text)| (field.to_owned(), text.to_owned())));
        now += pause as i64;
        lines.push(row("network_connection", &event, pause));
        for result in peer
            .process_event_at(&JsonEvent::borrow(&as_json(&event)), now)
            .into_iter()
            .filter(|it| it.is_correlation())
        {
            firsts.entry((result.header.rule_id.unwrap(), image.clone())).or_insert(seq);
        }
    }
    let found = judge(&pack, [&rows(lines)]);
    let own = found.findings.iter().filter(|it| !it.rule().is_built_in());
    let own = own.map(|it| {
        (
            (it.rule().id.clone(), it.summary.rsplit(" = ").next().unwrap().to_owned()),
            it.evidence().last().unwrap(),
        )
    });
    let own = BTreeMap::from_iter(own);
    for group in own.keys().chain(firsts.keys()) {
        assert_eq!(own.get(group), firsts.get(group), "{group:?}");
    }
    assert_eq!(BTreeSet::from_iter(firsts.keys().map(|it| &it.0)).len(), kinds.len());
}

#[test]
fn a_correlation_spans_tables_by_alias_and_a_filter_narrows_a_rule() {
    let yaml = "
title: wrote\nname: wrote\nlogsource: {category: file_event}\ndetection: {s: {TargetFilename|startswith: /w/}, condition: s}\n---
title: ran\nname: ran\nlogsource: {category: process_creation}\ndetection: {s: [marker], condition: s}\n---
title: but not this\nlogsource: {category: file_event}\nfilter: {rules: [wrote], s: {Image: /bin/trusted}, condition: not s}\n---
title: wrote, then ran\nid: both\ncorrelation:
  {type: temporal_ordered, rules: [wrote, ran], group-by: [file], timespan: 1m, aliases: {file: {wrote: TargetFilename, ran: Image}}}";
    let lines = [
        r#"execs {"exe": "/w/early", "cmdline": "x MARKER y"}"#,
        r#"files {"exe": "/bin/cp", "op": "open", "created": true, "path": "/w/early"}"#,
        r#"files {"exe": "/bin/trusted", "op": "open", "created": true, "path": "/w/fine"}"#,
        r#"files {"exe": "/bin/mv", "op": "rename", "path": "/x", "new_path": "/w/late"}"#,
        r#"execs {"exe": "/w/fine", "cmdline": "marker"}"#,
        r#"execs {"exe": "/w/late", "cmdline": "x MARKER y"}"#,
    ];
    let found = judge(&pack(&[("all.yml", yaml)]), [&rows(lines.map(str::to_owned))]);
    let found = Vec::from_iter(
        found.findings.iter().map(|it| (&*it.rule().id, Vec::from_iter(it.evidence()))),
    );
    assert_eq!(found, [("both", vec![4, 6])]);
}

/// The peer fires on any percentile, whatever the condition.
#[test]
fn a_percentile_is_of_the_numbers_or_else_how_rare_the_value_is() {
    let correlation = |id: &str, condition: &str| {
        format!(
            "---\ntitle: t\nid: {id}\ncorrelation: {{type: value_percentile, rules: [any], timespan: 1h, condition: {{field: DestinationPort, {condition}}}}}\n"
        )
    };
    let yaml = "title: t\nname: any\nlogsource: {category: network_connection}\ndetection: {s: {Initiated: true}, condition: s}\n".to_owned()
        + &correlation("high", "percentile: 75, gte: 50")
        + &correlation("rare", "lte: 20");
    let dial = |port| {
        format!(
            r#"connections {{"direction": "out", "remote_ip": "192.0.2.1", "remote_port": {port}}}"#
        )
    };
    let found = judge(&pack(&[("all.yml", &yaml)]), [&rows([1, 1, 1, 2, 100, 100].map(dial))]);
    let found = Vec::from_iter(
        found.findings.iter().map(|it| (&*it.rule().id, it.evidence().last().unwrap())),
    );
    assert_eq!(found, [("rare", 5), ("high", 6)]);
}
