//! The rules that issued numbers obey. Each takes letters and digits alone, as its pattern has them.

fn digits(number: &str) -> impl DoubleEndedIterator<Item = u32> {
    number.chars().filter_map(|it| it.to_digit(10))
}

fn value(digits: &str) -> u64 {
    digits.parse().unwrap_or(0)
}

fn is_uniform(number: &str) -> bool {
    number.bytes().all(|it| it == number.as_bytes()[0])
}

pub fn luhn(number: &str) -> bool {
    let term = |(place, digit): (usize, u32)| {
        if place % 2 == 1 { digit * 2 % 10 + digit / 5 } else { digit }
    };
    digits(number).rev().enumerate().map(term).sum::<u32>().is_multiple_of(10)
        && !is_uniform(number)
}

/// Whether a card scheme has numbers with this start and length.
pub fn is_issued(number: &str) -> bool {
    matches!(
        (value(&number[..4]), number.len()),
        (4000..=4999, 13 | 16 | 19)
            | (5100..=5599 | 2200..=2204 | 2221..=2720, 16)
            | (3400..=3499 | 3700..=3799 | 1800 | 2131, 15)
            | (3000..=3059 | 3600..=3699 | 3800..=3999, 14 | 16)
            | (3500..=3599 | 6011 | 6200..=6299 | 6440..=6599, 16 | 19)
            | (5018 | 5020 | 5038 | 5893 | 6304 | 6759 | 6761..=6763, 12..=19)
    )
}

pub fn us_ssn(number: &str) -> bool {
    matches!(
        [&number[..3], &number[3..5], &number[5..]].map(value),
        [1..=665 | 667..=899, 1..=99, 1..=9999]
    )
}

pub fn chinese_id(number: &str) -> bool {
    let sum = digits(&number[..17]).fold(0, |sum, digit| (sum + digit) * 2 % 11);
    (sum + digits(&number[17..]).next().unwrap_or(10)) % 11 == 1
}

pub fn french_nir(number: &str) -> bool {
    97 - value(&number[..13]) % 97 == value(&number[13..])
}

pub fn brazilian_cpf(number: &str) -> bool {
    let holds = |length: usize| {
        let sum: u32 =
            digits(&number[..length]).rev().zip(2..).map(|(digit, weight)| digit * weight).sum();
        digits(number).nth(length) == Some(sum * 10 % 11 % 10)
    };
    holds(9) && holds(10) && !is_uniform(number)
}

pub fn spanish_dni(number: &str) -> bool {
    let count = value(&number[..8].replace('X', "0").replace('Y', "1").replace('Z', "2"));
    b"TRWAGMYFPDXBNJZSQVHLCKE"[count as usize % 23] == number.as_bytes()[8]
}
