//! A correlation, as the query of a window rule. It finds each group once in a session.

use porthole_query::literal;
use rsigma_parser::{
    ConditionOperator, CorrelationCondition, CorrelationRule, CorrelationType, WindowMode,
};

use super::detection::{all, condition};
use super::{Library, Refusal, Selection, refuse};

pub fn sql(rule: &CorrelationRule, library: &Library) -> Result<String, Refusal> {
    if rule.window != WindowMode::Sliding {
        return refuse(
            "window:",
            format!("its window is {}, and Porthole's windows slide", rule.window.as_str()),
        );
    }
    if rule.rules.is_empty() || rule.timespan.seconds == 0 {
        return refuse("correlation:", "it needs rules, and a timespan above zero");
    }
    let steps =
        rule.rules.iter().enumerate().map(|(number, name)| step(rule, number, name, library));
    let steps = steps.collect::<Result<Vec<_>, _>>()?;
    let title = literal(&rule.title);
    let group = match rule.group_by.is_empty() {
        true => "''".to_owned(),
        false => format!(
            "concat({}, replace(key, chr(31), ', '))",
            literal(&format!(" with {} = ", rule.group_by.join(", ")))
        ),
    };
    if rule.correlation_type == CorrelationType::TemporalOrdered {
        return in_order(
            rule,
            &steps,
            &format!("concat({title}, ': {} events in order', {group})", steps.len()),
        );
    }
    let mut rows = format!("({})", steps.join(" union all "));
    let is_temporal = rule.correlation_type == CorrelationType::Temporal;
    if steps.len() > 1 && !is_temporal {
        // An event that two of its rules match is one event.
        rows = format!(
            "(select seq, key, value, min(step) as step from {rows} group by seq, key, value)"
        );
    }
    let mut threshold = threshold(rule)?;
    if can_be_met_by_fewer(rule) {
        // A group is judged at its own events, and not when old ones leave the window.
        rows = format!(
            "(select *, max(seq) over () as newest, first_value(value) over (order by seq desc) as newest_value from {rows})"
        );
        threshold += " and max(seq) = max(newest)";
    }
    Ok(format!(
        "select key, concat({title}, ': ', count(*), ' events', {group}) as summary, array_agg(seq) as evidence
        from {rows} group by key having {threshold}"
    ))
}

fn can_be_met_by_fewer(rule: &CorrelationRule) -> bool {
    use CorrelationType::{EventCount, Temporal, ValueCount};
    let is_floor = |(operator, _): &(_, u64)| {
        matches!(operator, ConditionOperator::Gt | ConditionOperator::Gte)
    };
    match &rule.condition {
        CorrelationCondition::Threshold { predicates, .. } => {
            !(matches!(rule.correlation_type, EventCount | ValueCount | Temporal)
                && predicates.iter().all(is_floor))
        }
        CorrelationCondition::Extended(expr) => expr.to_string().contains("not "),
    }
}

fn step(
    rule: &CorrelationRule,
    number: usize,
    name: &str,
    library: &Library,
) -> Result<String, Refusal> {
    let Some(named) = library.rule(name) else {
        return refuse(
            name,
            match library.correlation(name) {
                Some(_) => format!(
                    "it is built on the correlation {name}, and Porthole does not chain correlations"
                ),
                None => format!("no rule has the id or name {name}"),
            },
        );
    };
    let Selection { source, condition } = library
        .selection(named)
        .or_else(|refusal| refuse(name, format!("its rule {name} cannot run: {}", refusal.why)))?;
    let joined = |fields: &[String]| {
        let column = |field: &String| {
            let alias = rule.aliases.iter().find(|it| it.alias == *field);
            let own = alias.and_then(|it| {
                [&named.name, &named.id].into_iter().flatten().find_map(|key| it.mapping.get(key))
            });
            source.field(own.unwrap_or(field))
        };
        fields.iter().map(column).collect::<Result<Vec<_>, _>>()
    };
    let key =
        Vec::from_iter(joined(&rule.group_by)?.iter().map(|sql| format!("coalesce({sql}, '')")))
            .join(" || chr(31) || ");
    let value = match &rule.condition {
        CorrelationCondition::Threshold { field: Some(fields), .. } => {
            Vec::from_iter(joined(fields)?.iter().map(|sql| format!("({sql})")))
                .join(" || chr(31) || ")
        }
        _ => String::new(),
    };
    let [key, value] =
        [key, value].map(|sql| if sql.is_empty() { "left(session_id, 0)".to_owned() } else { sql });
    Ok(format!(
        "select seq, {key} as key, {value} as value, {number} as step from {} where {condition}",
        source.table.name
    ))
}

/// The parser gives `gte: 1` for a temporal rule with no condition, which asks for all of its rules.
fn asks_for_all(rule: &CorrelationRule) -> bool {
    matches!(&rule.condition, CorrelationCondition::Threshold { predicates, .. }
        if matches!(predicates[..], [(ConditionOperator::Gte, least)] if least == 1 || least == rule.rules.len() as u64))
}

fn threshold(rule: &CorrelationRule) -> Result<String, Refusal> {
    let has_step = |number| format!("bool_or(step = {number})");
    let (predicates, field, percentile) = match &rule.condition {
        CorrelationCondition::Extended(expr) => {
            return condition(
                expr,
                &rule
                    .rules
                    .iter()
                    .enumerate()
                    .map(|(number, name)| (name.as_str(), has_step(number)))
                    .collect(),
            );
        }
        CorrelationCondition::Threshold { predicates, field, percentile } => {
            (predicates, field, percentile)
        }
    };
    let number = "try_cast(value as double)";
    let measure = match rule.correlation_type {
        CorrelationType::Temporal if asks_for_all(rule) => {
            return Ok(all((0..rule.rules.len()).map(has_step).collect()));
        }
        CorrelationType::Temporal | CorrelationType::TemporalOrdered => {
            "count(distinct step)".to_owned()
        }
        CorrelationType::EventCount => "count(*)".to_owned(),
        _ if field.is_none() => return refuse("condition:", "its condition needs a `field`"),
        CorrelationType::ValueCount => "count(distinct value)".to_owned(),
        CorrelationType::ValueSum => format!("sum({number})"),
        CorrelationType::ValueAvg => format!("avg({number})"),
        CorrelationType::ValueMedian => format!("median({number})"),
        CorrelationType::ValuePercentile => match percentile {
            Some(rank) => {
                format!("percentile_cont({number}, {:?})", *rank.min(&100) as f64 / 100.0)
            }
            // As in Sigma's specification: how common the newest event's value is.
            None => {
                "100.0 * count(case when value = newest_value then 1 end) / count(*)".to_owned()
            }
        },
    };
    let test = |(operator, limit): &(ConditionOperator, u64)| {
        let sign = match operator {
            ConditionOperator::Lt => "<",
            ConditionOperator::Lte => "<=",
            ConditionOperator::Gt => ">",
            ConditionOperator::Gte => ">=",
            ConditionOperator::Eq => "=",
            ConditionOperator::Neq => "!=",
        };
        format!("{measure} {sign} {limit}")
    };
    Ok(all(predicates.iter().map(test).collect()))
}

/// Each step takes its first event after the step before.
fn in_order(rule: &CorrelationRule, steps: &[String], summary: &str) -> Result<String, Refusal> {
    if !asks_for_all(rule) {
        return refuse(
            "condition:",
            "an ordered correlation takes no condition here: it asks for all of its rules",
        );
    }
    let mut chain = format!(
        "select key, min(seq) as last, make_array(min(seq)) as evidence from ({}) group by key",
        steps[0]
    );
    for step in &steps[1..] {
        chain = format!(
            "select done.key, min(next.seq) as last, array_append(first_value(done.evidence), min(next.seq)) as evidence
            from ({chain}) as done join ({step}) as next on next.key = done.key and next.seq > done.last group by done.key"
        );
    }
    Ok(format!("select key, {summary} as summary, evidence from ({chain})"))
}
