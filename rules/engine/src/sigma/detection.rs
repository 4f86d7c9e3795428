//! A rule's `detection`, as a condition that is never NULL.

use std::collections::BTreeMap;

use rsigma_parser::{
    ConditionExpr, Detection, DetectionItem, Detections, FieldSpec, Modifier, Quantifier,
};

use super::sources::Source;
use super::{Refusal, refuse, values};

/// A condition can name a large selection many times.
const SQL_BYTES: usize = 8 << 20;

/// Balanced, as a chain would be as deep as it is long.
fn joined(mut parts: Vec<String>, word: &str, of_none: &str) -> String {
    if parts.len() < 2 {
        return format!("({})", parts.pop().as_deref().unwrap_or(of_none));
    }
    let rest = parts.split_off(parts.len() / 2);
    format!("({} {word} {})", joined(parts, word, of_none), joined(rest, word, of_none))
}

pub fn all(parts: Vec<String>) -> String {
    joined(parts, "and", "true")
}

pub fn any(parts: Vec<String>) -> String {
    joined(parts, "or", "false")
}

pub fn sql(detections: &Detections, source: &Source) -> Result<String, Refusal> {
    let named =
        detections.named.iter().map(|(name, it)| (name.as_str(), it)).collect::<BTreeMap<_, _>>();
    let named = named
        .into_iter()
        .map(|(name, it)| Ok((name, selection(it, source)?)))
        .collect::<Result<_, _>>()?;
    Ok(any(detections
        .conditions
        .iter()
        .map(|it| condition(it, &named))
        .collect::<Result<_, _>>()?))
}

/// `named` has the SQL of each name that the condition can use.
pub fn condition(expr: &ConditionExpr, named: &BTreeMap<&str, String>) -> Result<String, Refusal> {
    let each = |parts: &[ConditionExpr]| {
        parts.iter().try_fold(Vec::<String>::new(), |mut done, part| {
            done.push(condition(part, named)?);
            match done.iter().map(String::len).sum() {
                SQL_BYTES.. => refuse("condition:", "its condition is too large"),
                _ => Ok(done),
            }
        })
    };
    Ok(match expr {
        ConditionExpr::And(parts) => all(each(parts)?),
        ConditionExpr::Or(parts) => any(each(parts)?),
        ConditionExpr::Not(inner) => format!("(not {})", condition(inner, named)?),
        ConditionExpr::Identifier(name) => match named.get(name.as_str()) {
            Some(sql) => sql.clone(),
            None => {
                return refuse(
                    "condition:",
                    format!("its condition names `{name}`, which it does not have"),
                );
            }
        },
        ConditionExpr::Selector { quantifier, pattern } => {
            let chosen = Vec::from_iter(
                named
                    .iter()
                    .filter(|it| pattern.matches_detection_name(it.0))
                    .map(|it| it.1.clone()),
            );
            match quantifier {
                _ if chosen.is_empty() => {
                    return refuse(
                        "condition:",
                        format!("its condition names `{pattern}`, which it does not have"),
                    );
                }
                Quantifier::Any => any(chosen),
                Quantifier::All => all(chosen),
                Quantifier::Count(least) => {
                    let ones = chosen.iter().map(|it| format!("cast({it} as int)")).collect();
                    format!("({} >= {least})", joined(ones, "+", "0"))
                }
            }
        }
    })
}

fn selection(detection: &Detection, source: &Source) -> Result<String, Refusal> {
    let each = |parts: &[Detection]| {
        parts.iter().map(|it| selection(it, source)).collect::<Result<_, _>>()
    };
    Ok(match detection {
        Detection::AllOf(items) => {
            all(items.iter().map(|it| values::sql(it, source)).collect::<Result<_, _>>()?)
        }
        Detection::AnyOf(parts) => any(each(parts)?),
        Detection::And(parts) => all(each(parts)?),
        Detection::Keywords(words) => values::sql(
            &DetectionItem {
                field: FieldSpec::new(None, vec![Modifier::Contains]),
                values: words.clone(),
            },
            source,
        )?,
        Detection::ArrayMatch { .. } | Detection::Conditional { .. } => {
            return refuse("detection:", "it looks into an array, and no field here is one");
        }
    })
}
