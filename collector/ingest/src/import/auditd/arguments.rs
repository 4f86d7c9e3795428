//! An exec's arguments, from EXECVE records that may come in any order and split any of them.

use std::collections::{BTreeMap, HashMap};
use std::sync::LazyLock;

use porthole_schema::text;
use regex::Regex;

use super::record::Record;

static KEY: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?:^| )a([0-9]{1,7})(?:(_len)|\[([0-9]{1,7})\])?=").expect("a valid pattern")
});

const MISSING: &str = "the log lacks some of an exec's arguments";
const OPEN: &str = "the log breaks off in an exec's last argument, or just after it";
const AMBIGUOUS: &str = "`ausearch -i` wrote an exec's arguments so that they can be read two ways";

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Key {
    Whole(usize),
    Length(usize),
    Piece(usize, usize),
}

impl Key {
    fn successors(self) -> Vec<Self> {
        match self {
            Self::Whole(n) => vec![Self::Whole(n + 1), Self::Length(n + 1)],
            Self::Length(n) => vec![Self::Piece(n, 0)],
            Self::Piece(n, piece) => {
                vec![Self::Piece(n, piece + 1), Self::Whole(n + 1), Self::Length(n + 1)]
            }
        }
    }
}

/// The arguments, and why they may not be what the program got.
pub fn of(records: &[&Record]) -> (Vec<String>, Option<&'static str>) {
    let count = records.iter().find_map(|record| {
        record.body.strip_prefix("argc=")?.split(' ').next()?.parse::<usize>().ok()
    });
    let (mut pieces, mut lengths, mut doubt) = (BTreeMap::new(), HashMap::new(), None);
    for record in records {
        for (key, value) in fields(record, count, &mut doubt) {
            match key {
                Key::Whole(n) => drop(pieces.insert((n, 0), record.decode(value))),
                Key::Piece(n, piece) => drop(pieces.insert((n, piece), record.decode(value))),
                Key::Length(n) => drop(lengths.insert(n, value.parse::<usize>().unwrap_or(0))),
            }
        }
    }
    let mut arguments = BTreeMap::<usize, Vec<u8>>::new();
    pieces.into_iter().for_each(|((n, _), piece)| arguments.entry(n).or_default().extend(piece));
    // The length is that of the hex, if the argument was written so.
    let is_whole = |(n, bytes): (&usize, &Vec<u8>)| {
        lengths.get(n).is_none_or(|&length| [bytes.len(), 2 * bytes.len()].contains(&length))
    };
    if records.iter().any(|record| record.is_open) {
        doubt = Some(OPEN);
    }
    if count != Some(arguments.len()) || !arguments.iter().all(is_whole) {
        doubt = Some(MISSING);
    }
    (arguments.values().map(|bytes| text::from_bytes(bytes).into_owned()).collect(), doubt)
}

/// Interpreted, a value can look like the next field. Only a key that can come next ends it.
fn fields<'a>(
    record: &Record<'a>,
    count: Option<usize>,
    doubt: &mut Option<&'static str>,
) -> Vec<(Key, &'a str)> {
    let found = KEY.captures_iter(record.body).filter_map(|parts| {
        let n = parts[1].parse().ok().filter(|&n| count.is_none_or(|count| n < count))?;
        let key = match (parts.get(2), parts.get(3)) {
            (Some(_), _) => Key::Length(n),
            (_, Some(piece)) => Key::Piece(n, piece.as_str().parse().ok()?),
            _ => Key::Whole(n),
        };
        Some((key, parts.get_match().range()))
    });
    let mut keys = Vec::from_iter(found);
    if record.is_interpreted {
        let last_place: HashMap<Key, usize> =
            keys.iter().enumerate().map(|(place, it)| (it.0, place)).collect();
        let next = |&place: &usize| {
            keys[place]
                .0
                .successors()
                .iter()
                .find_map(|key| last_place.get(key).copied().filter(|&it| it > place))
        };
        let places = Vec::from_iter(std::iter::successors((!keys.is_empty()).then_some(0), next));
        if places
            .windows(2)
            .any(|pair| keys[pair[0] + 1..pair[1]].iter().any(|it| it.0 == keys[pair[1]].0))
        {
            *doubt = Some(AMBIGUOUS);
        }
        keys = places.into_iter().map(|place| keys[place].clone()).collect();
    }
    let ends = keys.iter().skip(1).map(|(_, range)| range.start).chain([record.body.len()]);
    let value = |text: &'a str| {
        if record.is_interpreted { text } else { text.split(' ').next().unwrap_or_default() }
    };
    keys.iter()
        .zip(ends)
        .map(|((key, range), end)| (*key, value(&record.body[range.end..end])))
        .collect()
}
