//! The values that options take.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime, TimeDelta, Utc};
use porthole_detect::{Keys, Place, Vault};
use porthole_ledger::{Checkpoint, PublicKey};
use porthole_policy::{Policy, size};
use porthole_replay::Point;

/// A mistake that shows only once the options are taken together.
#[derive(Debug)]
pub struct Usage(pub String);

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Usage {}

pub const DETECTORS: [&str; 5] = ["secret", "pii", "protected", "injection", "harmful"];

pub fn label(text: &str) -> Result<(String, String), String> {
    let (key, value) =
        text.split_once('=').filter(|(key, _)| !key.is_empty()).ok_or("expected KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}

pub fn label_map(labels: &[(String, String)]) -> Result<BTreeMap<String, String>, Usage> {
    let map = BTreeMap::from_iter(labels.iter().cloned());
    match labels.iter().find(|(key, value)| map[key] != *value) {
        Some((key, _)) => {
            Err(Usage(format!("--label gives `{key}` two values, and no session can have both")))
        }
        None => Ok(map),
    }
}

pub fn session_name(text: &str) -> Result<String, String> {
    match text {
        "" => Err("a name cannot be empty".to_owned()),
        "last" => Err("`last` always stands for the newest session".to_owned()),
        _ => Ok(text.to_owned()),
    }
}

pub fn words(text: &str) -> Result<String, String> {
    // These words are sealed as they are, and some never expire.
    let hits = Vault::new(Keys::fleeting().into()).find(text.as_bytes(), Place::Text);
    match hits.iter().find_map(|hit| hit.secret.as_ref()) {
        Some(secret) => {
            Err(format!("it holds a secret ({}); give its fingerprint instead", secret.kind))
        }
        None if text.trim().is_empty() => Err("it cannot be empty".to_owned()),
        None => Ok(text.to_owned()),
    }
}

/// `[TABLE=]AGE`. No age is for ever.
pub fn lifetime(text: &str) -> Result<(Option<String>, Option<Duration>), String> {
    let (table, age) =
        text.split_once('=').map_or((None, text), |(table, age)| (Some(table.to_owned()), age));
    // To a reader `6m` may be months, and the rows would be gone in minutes.
    if age.trim_start_matches(|it: char| it.is_ascii_digit() || it == ' ') == "m" {
        return Err(format!("`{age}` could be minutes or months; write min or months"));
    }
    match (age, humantime::parse_duration(age)) {
        ("forever", _) => Ok((table, None)),
        (_, Ok(age)) if !age.is_zero() => Ok((table, Some(age))),
        _ => Err("expected an age above zero, such as 90d, or forever".to_owned()),
    }
}

pub fn text_file(path: &Path) -> Result<String, Usage> {
    porthole_policy::text_file(path).map_err(Usage)
}

/// Mail and editors change a note's line ends, and the space around its lines.
pub fn checkpoint(path: &str) -> Result<Checkpoint, String> {
    let text = text_file(path.as_ref()).map_err(|why| why.0)?;
    let lines = text.trim().lines().map(|line| format!("{}\n", line.trim()));
    Checkpoint::parse(&String::from_iter(lines)).map_err(|why| why.0)
}

/// The key itself, or a file that has it.
pub fn public_key(text: &str) -> Result<PublicKey, String> {
    let parse = |text: &str| PublicKey::try_from(text.trim().to_owned()).map_err(|why| why.0);
    match parse(text) {
        Err(_) if Path::new(text).exists() => {
            parse(&text_file(text.as_ref()).map_err(|why| why.0)?)
        }
        parsed => parsed.map_err(|why| format!("{why}, and no file has that name")),
    }
}

/// A time to come: how long from now, or as [`time`] takes it.
pub fn expiry(text: &str) -> Result<i64, String> {
    let now = porthole_schema::now_ns();
    let until = match humantime::parse_duration(text) {
        Ok(_) => {
            lifetime(text)?.1.and_then(|left| now.checked_add(left.as_nanos().try_into().ok()?))
        }
        Err(_) => time(text).ok().filter(|&until| now < until && until < i64::MAX - 1),
    };
    until.ok_or_else(|| {
        "expected how long it lasts, such as 30d, or a date to come, before 2262".to_owned()
    })
}

/// Nanoseconds since 1970. A time with no zone is UTC, like every time that is shown.
pub fn time(text: &str) -> Result<i64, String> {
    let spelled = text.replacen(' ', "T", 1);
    let ago = || {
        Utc::now().checked_sub_signed(
            TimeDelta::from_std(humantime::parse_duration(text.trim_end_matches(" ago")).ok()?)
                .ok()?,
        )
    };
    let time = (text.parse::<DateTime<Utc>>().ok())
        .or_else(|| Some(spelled.parse::<NaiveDateTime>().ok()?.and_utc()))
        .or_else(|| Some(NaiveDateTime::parse_from_str(&spelled, "%FT%R").ok()?.and_utc()))
        .or_else(|| Some(text.parse::<NaiveDate>().ok()?.and_time(NaiveTime::MIN).and_utc()))
        .or_else(ago)
        .ok_or(
            "expected a time such as 2026-03-01 or 2026-03-01T09:30:00Z, or an age such as 2h",
        )?;
    Ok(time.timestamp_nanos_opt().unwrap_or(if time.timestamp() < 0 {
        i64::MIN + 1
    } else {
        i64::MAX
    }))
}

pub fn seq(text: &str) -> Result<i64, String> {
    let seq = text.trim_start_matches('#').parse().ok().filter(|&seq| seq >= 0);
    seq.ok_or_else(|| "expected the number of a row, its `seq`".to_owned())
}

pub fn point(text: &str) -> Result<Point, String> {
    match (text, text.strip_prefix('+')) {
        ("start", _) => Some(Point::Start),
        ("end", _) => Some(Point::End),
        (_, Some(length)) => duration(length).ok().map(Point::After),
        // An age would be taken for a time from the start.
        _ => seq(text).map(Point::Seq).or(time(text).map(Point::Time)).ok().filter(|it| matches!(it, Point::Seq(_)) || text.contains('-')),
    }
    .ok_or_else(|| "expected start, end, a row's number, a time such as 2026-03-01T09:30:00Z, or one from the start such as +90s".to_owned())
}

pub fn speed(text: &str) -> Result<f64, String> {
    let speed = text.trim_end_matches('x').parse().ok().filter(|it| (0.01..=1e6).contains(it));
    speed.ok_or_else(|| "expected a number from 0.01 to 1000000".to_owned())
}

pub fn placing(text: &str) -> Result<(PathBuf, PathBuf), String> {
    let both = text.split_once('=').filter(|(path, file)| !path.is_empty() && !file.is_empty());
    both.map(|(path, file)| (path.into(), file.into()))
        .ok_or_else(|| "expected PATH=FILE".to_owned())
}

pub fn duration(text: &str) -> Result<Duration, String> {
    humantime::parse_duration(text)
        .map_err(|_| "expected a length of time, such as 500ms or 2m".to_owned())
}

pub fn policy(path: &str) -> Result<Box<Policy>, String> {
    Policy::read(path.as_ref()).map(Box::new)
}

pub fn memory_mib(text: &str) -> Result<u64, String> {
    match text.parse().or_else(|_| size(text).map(|bytes| bytes >> 20))? {
        mib @ 256..=0x40_0000 => Ok(mib),
        _ => Err("a guest takes from 256MiB to 4TiB".to_owned()),
    }
}

pub fn ring_bytes(text: &str) -> Result<u32, String> {
    match size(text)? {
        bytes @ 0x10_0000..=0x4000_0000 if bytes.is_power_of_two() => Ok(bytes as u32),
        _ => Err("expected a power of two, from 1MiB to 1GiB".to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_can_be_spelled_in_the_usual_ways() {
        let midnight = Ok(1_772_323_200_000_000_000);
        for text in
            ["2026-03-01", "2026-03-01 00:00", "2026-03-01T00:00:00", "2026-03-01T01:00:00+01:00"]
        {
            assert_eq!(time(text), midnight, "{text}");
        }
        assert!(time("2h").unwrap() < time("1h ago").unwrap());
        assert!(time("03/01/2026").is_err());
    }

    #[test]
    fn memory_is_in_powers_of_two_and_a_bare_number_is_mebibytes() {
        for text in ["2048", "2G", "2gb", "2GiB", "2048M", "2.0 GiB"] {
            assert_eq!(memory_mib(text), Ok(2048), "{text}");
        }
        assert!(memory_mib("2").is_err() && memory_mib("lots").is_err() && memory_mib("").is_err());
    }
}
