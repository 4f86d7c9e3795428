//! Personal data that has a form, and mostly a checksum.

mod checks;

use std::borrow::Cow;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::ops::Range;
use std::sync::LazyLock;

use regex_automata::Input;
use regex_automata::meta::Regex;
use regex_automata::util::syntax;

/// What a policy can mask.
pub const GROUPS: [&str; 6] = ["card", "email", "iban", "ip_address", "national_id", "phone"];
/// The longest of them but for an address, with its spaces.
pub const LONGEST: usize = 48;

/// A kind, its pattern, and whether a match is one. The first that takes some bytes has them.
type Form = (&'static str, &'static str, fn(&Match) -> bool);

const FORMS: [Form; 11] = [
    ("iban", r"\b[A-Za-z]{2}\d\d(?:GAP?[[:alnum:]]{4}){2,7}(?:GAP?[[:alnum:]]{1,3})?\b", |it| {
        it.value.to_ascii_uppercase().parse::<iban::Iban>().is_ok()
    }),
    ("cn_resident_id", r"\b[1-8]\d{5}(?:19|20)\d\d[01]\d[0-3]\d{4}[\dXx]\b", |it| {
        checks::chinese_id(&it.value)
    }),
    ("fr_nir", r"\b[12] ?\d\d ?[01]\d ?\d\d ?\d{3} ?\d{3} ?\d\d\b", |it| {
        checks::french_nir(&it.value) && (it.is_grouped() || it.follows(NATIONAL))
    }),
    (
        "card",
        r"\b(?:\d{12,19}|\d{4}(?:GAP\d{4}){2,3}(?:GAP\d{1,3})?|\d{4}GAP\d{6}GAP\d{4,5})\b",
        |it| {
            checks::luhn(&it.value)
                && (checks::is_issued(&it.value)
                    || it.follows("card cc visa maestro mastercard amex"))
                && !it.has_just("phone tel fax mobile")
        },
    ),
    ("br_cpf", r"\b\d{3}\.\d{3}\.\d{3}-\d\d\b", |it| checks::brazilian_cpf(&it.value)),
    ("us_ssn", r"\b(?:\d{3}-\d\d-\d{4}|\d{3} \d\d \d{4}|\d{9})\b", |it| {
        checks::us_ssn(&it.value)
            && ((it.text().contains(&b'-') && !it.has_just(PHONE)) || it.follows("ssn social"))
    }),
    ("ca_sin", r"\b[1-79]\d\d[ -]?\d{3}[ -]?\d{3}\b", |it| {
        checks::luhn(&it.value) && it.follows("sin nas insurance")
    }),
    ("es_dni", r"\b[\dXYZ]\d{7}-?[A-Z]\b", |it| checks::spanish_dni(&it.value)),
    ("uk_nino", r"\b[A-CEGHJ-PR-TW-Z][A-CEGHJ-NPR-TW-Z] ?\d\d ?\d\d ?\d\d ?[A-D]\b", |it| {
        !["BG", "GB", "KN", "NK", "NT", "TN", "ZZ"].contains(&&it.value[..2])
            && (it.is_grouped() || it.follows(NATIONAL))
    }),
    ("ip_address", r"\b\d{1,3}(?:\.\d{1,3}){3}\b", is_ipv4),
    (
        "phone",
        r"(?:\+|\(\+?|\b)\d(?:(?:[ .-]|\) ?| ?\(|\)-)?\d){6,16}(?: ?(?:x|ext\.? ?)\d{1,5})?\b",
        is_phone,
    ),
];
/// Between groups: a space, also a non-breaking or a form's, or a dash.
const GAP: &str = r"(?:[ +-]|\xC2\xA0|\xE2\x80[\x89\x93\xAF])";
const NATIONAL: &str = "national insurance nino ni nir insee sociale";
const PHONE: &str = "phone phones telephone tel mobile cell cellphone fax desk call calls calling called dial ring reach text texts sms whatsapp \
    message messages answering contact hotline landline telefon teléfono téléphone";
const FILE_ENDINGS: &str =
    "png jpg jpeg gif svg webp js ts css json service socket timer target patch tgz local";

pub struct Datum {
    pub range: Range<usize>,
    pub kind: &'static str,
    /// The same however it is spaced.
    pub value: String,
}

struct Match<'a> {
    whole: &'a [u8],
    range: Range<usize>,
    /// Its letters and digits.
    value: String,
}

/// The one of [`GROUPS`] that a kind is in, if it is personal.
pub fn group_of(kind: &str) -> Option<&'static str> {
    let is_national = || FORMS.iter().any(|it| it.0 == kind);
    GROUPS.into_iter().find(|it| *it == kind).or_else(|| is_national().then_some("national_id"))
}

impl Match<'_> {
    fn text(&self) -> &[u8] {
        &self.whole[self.range.clone()]
    }

    fn is_grouped(&self) -> bool {
        self.value.len() < self.range.len()
    }

    fn has_among_last(&self, count: usize, words: &str) -> bool {
        let before = String::from_utf8_lossy(
            &self.whole[self.range.start.saturating_sub(64)..self.range.start],
        )
        .to_lowercase();
        let last = before.rsplit(|it: char| !it.is_alphabetic()).filter(|it| !it.is_empty());
        last.take(count).any(|word| {
            words.split(' ').any(|it| it == word || word.strip_suffix("number") == Some(it))
        })
    }

    fn follows(&self, words: &str) -> bool {
        self.has_among_last(5, words)
    }

    fn has_just(&self, words: &str) -> bool {
        self.has_among_last(1, words)
    }

    /// Whether it is part of a longer number, a name, or a mask.
    fn is_joined(&self) -> bool {
        let (before, after) = (&self.whole[..self.range.start], &self.whole[self.range.end..]);
        let links = |mark: &u8, next: &u8| {
            (*mark == b'.' && next.is_ascii_digit())
                || (*mark == b'-' && next.is_ascii_alphanumeric())
        };
        matches!(before, [.., next, mark] if links(mark, next))
            || matches!(after, [mark, next, ..] if links(mark, next))
            || (after.starts_with(b"]") && self.has_among_last(4, "masked"))
    }
}

fn is_ipv4(found: &Match) -> bool {
    let Some(address) =
        str::from_utf8(found.text()).ok().and_then(|it| it.parse::<Ipv4Addr>().ok())
    else {
        return false;
    };
    let octets = address.octets();
    let is_version = (octets.iter().all(|&it| it < 10) && octets != [octets[0]; 4])
        || found.has_just("v version ver release section oid chrome");
    let is_network = address.octets()[3] == 0 && found.whole.get(found.range.end) == Some(&b'/');
    matches!(address.octets(), [1..=126 | 128..=223, ..])
        && !address.is_link_local()
        && !is_version
        && !is_network
}

fn is_phone(found: &Match) -> bool {
    static FORMS: LazyLock<[Regex; 2]> = LazyLock::new(|| {
        [r"^(?:(?:00)?1[ .-])?(?:\([2-9]\d\d\) ?\d{3}[ .-]|[2-9]\d\d-\d{3}-|[2-9]\d\d\.\d{3}\.)\d{4}(?:$|\D)", r"^(?:(?:19|20)\d\d[.-][01]\d[.-][0-3]\d|[0-3]\d[.-][0-3]\d[.-](?:19|20)\d\d|\d+\.\d+$)"].map(compiled)
    });
    let ([north_american, date_or_fraction], text) = (&*FORMS, found.text());
    let digits = found.value.bytes().take_while(u8::is_ascii_digit).count();
    let [opened, closed] = [b'(', b')'].map(|mark| text.iter().filter(|&&it| it == mark).count());
    let is_international = matches!(text, [b'+', b'1'..=b'9', ..] | [b'(', b'+', ..])
        && digits >= 9
        && (found.is_grouped() && text.len() > digits + 1 || digits >= 11);
    let is_labelled = || {
        let after = String::from_utf8_lossy(
            &found.whole[found.range.end..found.whole.len().min(found.range.end + 9)],
        )
        .to_lowercase();
        let is_number = text.iter().all(u8::is_ascii_digit);
        let label = after.trim_start_matches([' ', '(']);
        (if is_number {
            found.has_among_last(3, "phone telephone tel mobile cell fax desk")
        } else {
            found.follows(PHONE)
        }) || ["office", "mobile", "fax", "cell", "home"].iter().any(|it| label.starts_with(it))
    };
    (7..=15).contains(&digits)
        && opened == closed
        && !date_or_fraction.is_match(text)
        && (is_international || north_american.is_match(text) || is_labelled())
}

fn compiled(pattern: &str) -> Regex {
    Regex::builder()
        .syntax(syntax::Config::new().unicode(false).utf8(false))
        .build(pattern)
        .expect("it is well formed")
}

/// In order.
pub fn find(text: &[u8]) -> Vec<Datum> {
    static NUMBERS: LazyLock<Regex> = LazyLock::new(|| compiled(r"\d(?:[ ().-]{0,2}\d){3,}"));
    static IPV6: LazyLock<Regex> =
        LazyLock::new(|| compiled(r"\b[[:xdigit:]]{4}(?:::?[[:xdigit:]]{1,4}){2,7}\b"));
    let text = &*without_colours(text);
    let mut found =
        Vec::from_iter(memchr::memchr_iter(b'@', text).filter_map(|at| email(text, at)));
    for range in IPV6.find_iter(text).map(|it| it.range()) {
        let address =
            str::from_utf8(&text[range.clone()]).ok().and_then(|it| it.parse::<Ipv6Addr>().ok());
        let address = address.filter(|it| {
            !it.is_unicast_link_local() && !it.is_multicast() && text.get(range.end) != Some(&b':')
        });
        found.extend(address.map(|it| Datum { range, kind: "ip_address", value: it.to_string() }));
    }
    let mut zones = Vec::from_iter(
        NUMBERS
            .find_iter(text)
            .map(|it| it.start().saturating_sub(LONGEST)..text.len().min(it.end() + LONGEST)),
    );
    zones.dedup_by(|later, first| {
        (later.start <= first.end).then(|| first.end = later.end).is_some()
    });
    zones.into_iter().for_each(|zone| numbers(text, zone, &mut found));
    // Of two that start together, the earlier form stays.
    found.sort_by_key(|it| it.range.start);
    found.dedup_by(|later, first| later.range.start < first.range.end);
    found
}

/// With spaces in their place, since a colour's last letter would join the word after it.
fn without_colours(text: &[u8]) -> Cow<'_, [u8]> {
    static COLOUR: LazyLock<Regex> = LazyLock::new(|| compiled(r"\x1b\[[0-9;]{0,24}[mK]"));
    let mut plain = Cow::Borrowed(text);
    COLOUR.find_iter(text).for_each(|it| plain.to_mut()[it.range()].fill(b' '));
    plain
}

fn numbers(whole: &[u8], zone: Range<usize>, found: &mut Vec<Datum>) {
    static PATTERNS: LazyLock<[Regex; FORMS.len()]> =
        LazyLock::new(|| FORMS.map(|it| compiled(&it.1.replace("GAP", GAP))));
    for (pattern, (kind, _, is_one)) in PATTERNS.iter().zip(FORMS) {
        for range in pattern.find_iter(Input::new(whole).range(zone.clone())).map(|it| it.range()) {
            // A pattern may have taken the next word too.
            let shorter = range
                .clone()
                .rev()
                .filter(|&at| whole[at] == b' ' && at - range.start >= 15 && kind != "phone");
            found.extend([range.end].into_iter().chain(shorter.take(2)).find_map(|end| {
                let letters =
                    whole[range.start..end].iter().filter(|it| it.is_ascii_alphanumeric());
                let it = Match {
                    whole,
                    range: range.start..end,
                    value: letters.map(|&it| char::from(it)).collect(),
                };
                let value = || {
                    if kind == "ip_address" {
                        String::from_utf8_lossy(it.text()).into_owned()
                    } else {
                        it.value.to_ascii_uppercase()
                    }
                };
                (!it.is_joined() && is_one(&it)).then(|| Datum {
                    range: it.range.clone(),
                    kind,
                    value: value(),
                })
            }));
        }
    }
}

fn email(text: &[u8], at: usize) -> Option<Datum> {
    let is_letter = |byte: &u8| byte.is_ascii_alphanumeric() || !byte.is_ascii();
    let before = text[..at]
        .iter()
        .rev()
        .take(65)
        .take_while(|it| is_letter(it) || b"._+-'".contains(it))
        .count();
    let after = text[at + 1..]
        .iter()
        .take(254)
        .take_while(|it| it.is_ascii_alphanumeric() || b".-".contains(it))
        .count();
    let name = text[at - before..at].utf8_chunks().last()?.valid();
    let name = name
        .rsplit(|it: char| !it.is_ascii() && (!it.is_alphabetic() || it > '\u{24f}'))
        .next()?
        .trim_start_matches(['.', '\'', '-', '+']);
    // The letter of an escape is no part of it.
    let name = if text[..at - name.len()].ends_with(b"\\") {
        name.strip_prefix(['n', 't', 'r'])?
    } else {
        name
    };
    let domain = str::from_utf8(&text[at + 1..=at + after]).ok()?.trim_end_matches(['.', '-']);
    let (range, ending) = (at - name.len()..at + 1 + domain.len(), domain.rsplit_once('.')?.1);
    let word = text[..range.start]
        .iter()
        .rev()
        .take(256)
        .take_while(|it| it.is_ascii_graphic() && !b"\"'?=<(,".contains(it));
    let is_login = name == "git" || word.filter(|&&it| it == b'/').count() >= 2;
    let is_ending = (2..=24).contains(&ending.len())
        && ending.bytes().all(|it| it.is_ascii_alphabetic())
        && !FILE_ENDINGS.split(' ').any(|it| it == ending);
    ((1..=64).contains(&name.len())
        && text[..at].ends_with(name.as_bytes())
        && !name.ends_with('.')
        && is_ending
        && !is_login
        && !domain.split('.').any(str::is_empty))
    .then(|| Datum { range, kind: "email", value: format!("{name}@{domain}").to_lowercase() })
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::{Keys, Stream, Vault};

    fn found(text: &str) -> Vec<(&'static str, &str)> {
        find(text.as_bytes()).into_iter().map(|it| (it.kind, &text[it.range])).collect()
    }

    #[test]
    fn each_kind_is_found_whole() {
        for (kind, before, value, after) in [
            ("card", "paid with ", "4111 1111 1111 1111", " 12/29"),
            ("card", "", "4242\u{a0}4242\u{a0}4242\u{a0}4242", ""),
            ("card", "\x1b[01;31m", "6011111111111117", "\x1b[m"),
            ("card", "n=", "5555+5555+5555+4444", "&"),
            ("iban", "", "DE89-3704-0044-0532-0130-00", ""),
            ("ip_address", "", "8.8.8.8", ":53"),
            ("card", "7,", "5555555555554444", ",2"),
            ("card", "", "3782-822463-10005", "."),
            ("iban", "to ", "DE89 3704 0044 0532 0130 00", " now"),
            ("iban", "", "BE68 5390 0754 7034", " from"),
            ("email", "Ann <", "ann.o'neil+x@mail.example.org", ">"),
            ("email", r"\n", "zoë@example.org", "."),
            ("us_ssn", "", "512-44-7093", ""),
            ("us_ssn", "SSN: ", "512447093", ""),
            ("ca_sin", "SIN ", "130 692 544", ""),
            ("es_dni", "", "12345678Z", ""),
            ("br_cpf", "", "529.982.247-25", ""),
            ("cn_resident_id", "", "11010519491231002X", ""),
            ("fr_nir", "", "2 55 08 14 168 025 38", ""),
            ("uk_nino", "", "AB 12 34 56 C", ""),
            ("ip_address", "from ", "203.0.113.9", ":443"),
            ("ip_address", "[", "2001:db8::8a2e:370:7334", "]"),
            ("phone", "", "+44 20 7946 0958", "."),
            ("phone", "or ", "(415) 555-0132", ""),
            ("phone", "Tel: ", "030 901820", "\n"),
        ] {
            assert_eq!(found(&format!("{before}{value}{after}")), [(kind, value)]);
        }
    }

    #[test]
    fn what_only_looks_like_one_is_not() {
        for text in [
            "4111 1111 1111 1112",
            "0.4111111111111111",
            "at 1767225600004 ms",
            "DE88 3704 0044 0532 0130 00",
            "666-44-7093 and 512447093",
            "12345678A",
            "git@example.org:a/b.git logo@2x.png left-pad@1.3.0 https://app:pw@db.example.org/",
            "127.0.0.1 192.168.0.0/16 255.255.255.0 version 10.2.0.14 1.2.3.4 300.1.1.1 1.22.33.44.55",
            "12:34:56 de:ad:be:ef:00:01",
            "call on 2026-01-02, or call 3.14159265",
            "[masked phone 12345678]",
            "123e4567-e89b-12d3-a456-426614174000",
        ] {
            assert_eq!(found(text), [], "{text}");
        }
    }

    #[test]
    fn a_stream_masks_the_chosen_groups_however_it_is_cut() {
        let text =
            b"pay=\"4111 1111 1111 1111\" or DE89 3704 0044 0532 0130 00 for ann@example.org\n";
        for size in 1..text.len() {
            let (mut vault, mut stream, mut stored) =
                (Vault::new(Arc::new(Keys::fleeting())), Stream::default(), Vec::new());
            vault.personal = vec!["card", "iban"];
            for piece in text.chunks(size).chain([&b""[..]]) {
                stream.push((), piece, |()| true);
                stored.extend(
                    stream
                        .release(&mut vault, piece.is_empty())
                        .into_iter()
                        .flat_map(|it| it.masked.unwrap()),
                );
            }
            let stored = String::from_utf8(stored).unwrap();
            let words = Vec::from_iter(stored.split(' ').filter(|it| !it.contains(']')));
            assert_eq!(
                words,
                ["pay=\"[masked", "card", "or", "[masked", "iban", "for", "ann@example.org\n"],
                "{size}"
            );
        }
    }
}
