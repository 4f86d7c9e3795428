//! Text that a row must have for a condition to be true of it, letter case aside.

use datafusion::logical_expr::expr::{Case, InList, Like};
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use regex_syntax::hir::{Class, Hir, HirKind};

use super::patterns::{Pattern, text_of};

/// A word of these is in most rows, and comparing them is cheap.
const FEW_VALUES: [&str; 8] =
    ["op", "access", "direction", "protocol", "verdict", "event", "path_source", "witness"];
/// How many spellings of a part of a pattern are listed, before shorter needles do instead.
const SPELLINGS: usize = 64;

#[derive(Clone)]
pub struct Needle {
    pub column: String,
    pub text: String,
}

/// A row that passes has one of these, unless such a column is not ASCII in it.
pub fn of(condition: &Expr) -> Option<Vec<Needle>> {
    match condition {
        Expr::IsTrue(inner) => of(inner),
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => match op {
            Operator::And => rarest([of(left), of(right)].into_iter().flatten(), |it| &it.text),
            Operator::Or => Some([of(left)?, of(right)?].concat()),
            Operator::Eq => within(left, vec![text_of(right)?.to_owned()]),
            _ => None,
        },
        Expr::InList(InList { expr, list, negated: false }) => within(
            expr,
            list.iter().map(|it| text_of(it).map(str::to_owned)).collect::<Option<_>>()?,
        ),
        Expr::Like(Like {
            negated: false, expr, pattern, escape_char: None | Some('\\'), ..
        }) => {
            let longest =
                text_of(pattern)?.split(['%', '_', '\\']).max_by_key(|piece| piece.len())?;
            within(expr, vec![longest.to_owned()])
        }
        Expr::IsNotNull(inner) => match &**inner {
            Expr::ScalarFunction(call) if call.name() == "credential_kind" => within(
                &call.args[0],
                porthole_query::credential_marks().map(str::to_owned).collect(),
            ),
            _ => None,
        },
        Expr::ScalarFunction(call) => {
            match (Pattern::of(&call.func), call.name(), &call.args[..]) {
                (Some(pattern), _, [value]) => within(value, in_pattern(&pattern.parsed)?),
                (_, "starts_with" | "ends_with" | "contains", [value, text]) => {
                    within(value, vec![text_of(text)?.to_owned()])
                }
                _ => None,
            }
        }
        _ => None,
    }
}

/// The set whose shortest needle is longest, and then the smallest.
pub fn rarest<T>(
    sets: impl Iterator<Item = Vec<T>>,
    text: impl Fn(&T) -> &String,
) -> Option<Vec<T>> {
    sets.max_by_key(|set| {
        (set.iter().map(|it| text(it).len().min(12)).min(), std::cmp::Reverse(set.len()))
    })
}

fn within(value: &Expr, texts: Vec<String>) -> Option<Vec<Needle>> {
    // Outside ASCII, a letter in the needle can match one that is inside it.
    if texts.is_empty() || texts.iter().any(|text| text.is_empty() || !text.is_ascii()) {
        return None;
    }
    let needles =
        |column: &&str| {
            Vec::from_iter(texts.iter().map(|text| Needle {
                column: (*column).to_owned(),
                text: text.to_ascii_lowercase(),
            }))
        };
    Some(sources(value)?.iter().flat_map(needles).collect())
}

/// The columns that a value is one of, but for its letter case.
fn sources(value: &Expr) -> Option<Vec<&str>> {
    let all = |values: Vec<_>| {
        Some(values.into_iter().map(sources).collect::<Option<Vec<_>>>()?.concat())
    };
    match value {
        Expr::Column(column) if !FEW_VALUES.contains(&column.name.as_str()) => {
            Some(vec![&column.name])
        }
        Expr::Cast(cast) if cast.field.data_type().is_string() => sources(&cast.expr),
        Expr::ScalarFunction(call) if matches!(call.name(), "lower" | "upper" | "coalesce") => {
            all(call.args.iter().collect())
        }
        Expr::Case(Case { when_then_expr, else_expr, .. }) => all(when_then_expr
            .iter()
            .map(|(_, then)| &**then)
            .chain(else_expr.as_deref())
            .collect()),
        _ => None,
    }
}

/// Every ASCII text that a pattern matches, in lower case, if they are few.
fn spellings(pattern: &Hir) -> Option<Vec<String>> {
    let mut all: Vec<String> = match pattern.kind() {
        HirKind::Empty | HirKind::Look(_) => vec![String::new()],
        HirKind::Literal(literal) => vec![str::from_utf8(&literal.0).ok()?.to_ascii_lowercase()],
        HirKind::Class(Class::Unicode(class)) => {
            let ascii = class.iter().flat_map(|range| range.start()..=range.end().min('\x7f'));
            Some(Vec::from_iter(ascii.take(9).map(|it| it.to_ascii_lowercase().to_string())))
                .filter(|it| it.len() < 9)?
        }
        HirKind::Capture(group) => spellings(&group.sub)?,
        HirKind::Repetition(it) if it.min == 0 && it.max == Some(1) => {
            [spellings(&it.sub)?, vec![String::new()]].concat()
        }
        HirKind::Alternation(branches) => {
            branches.iter().map(spellings).collect::<Option<Vec<_>>>()?.concat()
        }
        HirKind::Concat(parts) => parts
            .iter()
            .try_fold(vec![String::new()], |all, part| followed(&all, &spellings(part)?))?,
        _ => return None,
    };
    all.sort_unstable();
    all.dedup();
    Some(all)
}

fn followed(starts: &[String], ends: &[String]) -> Option<Vec<String>> {
    let is_few = starts.len() * ends.len() <= SPELLINGS || starts.len().min(ends.len()) == 1;
    is_few.then(|| {
        starts
            .iter()
            .flat_map(|start| ends.iter().map(move |end| format!("{start}{end}")))
            .collect()
    })
}

fn in_pattern(pattern: &Hir) -> Option<Vec<String>> {
    match pattern.kind() {
        HirKind::Capture(group) => in_pattern(&group.sub),
        HirKind::Repetition(it) if it.min > 0 => in_pattern(&it.sub),
        HirKind::Alternation(branches) => {
            Some(branches.iter().map(in_pattern).collect::<Option<Vec<_>>>()?.concat())
        }
        HirKind::Concat(parts) => {
            let (mut sets, mut run) = (Vec::new(), vec![String::new()]);
            for part in parts {
                let own = spellings(part);
                match own.as_ref().and_then(|own| followed(&run, own)) {
                    Some(longer) => run = longer,
                    None => {
                        let inside = if own.is_none() { in_pattern(part) } else { None };
                        let next = own.unwrap_or_else(|| vec![String::new()]);
                        let before = std::mem::replace(&mut run, next);
                        // What comes just before an alternation makes each of its starts rarer.
                        sets.extend(starts(part).and_then(|starts| followed(&before, &starts)));
                        sets.extend(inside.into_iter().chain([before]));
                    }
                }
            }
            rarest(sets.into_iter().chain([run]), |text| text)
        }
        _ => spellings(pattern),
    }
}

/// Every match begins with one of these.
fn starts(pattern: &Hir) -> Option<Vec<String>> {
    spellings(pattern).or_else(|| match pattern.kind() {
        HirKind::Capture(group) => starts(&group.sub),
        HirKind::Alternation(branches) => {
            Some(branches.iter().map(starts).collect::<Option<Vec<_>>>()?.concat())
        }
        HirKind::Concat(parts) => {
            let mut run = vec![String::new()];
            for part in parts {
                let Some(longer) = spellings(part).and_then(|own| followed(&run, &own)) else {
                    break;
                };
                run = longer;
            }
            Some(run)
        }
        _ => None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whatever_a_pattern_matches_has_one_of_its_needles() {
        let mut random = fastrand::Rng::with_seed(5);
        let parts = [
            "a",
            "B",
            "k",
            "ab",
            "/",
            ".",
            ".*",
            "[ab]",
            "[^a]",
            "(a|bk)",
            "(a.*b|k+)",
            "b?",
            "(ab)+",
            "^",
            "$",
            "|",
            "(?i)",
            "(/|$)",
            "a{2}",
        ];
        let mut with_needles = 0;
        for _ in 0..1500 {
            let pattern = String::from_iter(
                (0..random.usize(1..6)).map(|_| parts[random.usize(..parts.len())]),
            );
            let Some(needles) = in_pattern(&regex_syntax::parse(&pattern).unwrap()) else {
                continue;
            };
            with_needles += usize::from(needles.iter().all(|needle| !needle.is_empty()));
            let regex = regex::Regex::new(&pattern).unwrap();
            for _ in 0..60 {
                let text = String::from_iter(
                    (0..random.usize(..7))
                        .map(|_| ['a', 'b', 'B', 'k', 'K', '/'][random.usize(..6)]),
                );
                let has_needle = needles.iter().any(|needle| text.to_lowercase().contains(needle));
                assert!(has_needle || !regex.is_match(&text), "{pattern} on {text}: {needles:?}");
            }
        }
        assert!(with_needles > 700, "{with_needles}");
    }
}
