//! What the rounds of a benchmark come to.

use std::fmt;

/// The median, and the quartiles around it.
#[derive(Clone, Copy)]
pub struct Spread {
    pub median: f64,
    quartiles: [f64; 2],
}

impl Spread {
    pub fn of(values: impl IntoIterator<Item = f64>) -> Self {
        let mut values = Vec::from_iter(values);
        values.sort_by(f64::total_cmp);
        let quarter = values.len() / 4;
        Self {
            median: values[values.len() / 2],
            quartiles: [values[quarter], values[values.len() - 1 - quarter]],
        }
    }

    /// Of each round's own ratio.
    pub fn of_ratios(own: &[f64], peers: &[f64]) -> Self {
        Self::of(own.iter().zip(peers).map(|(own, peers)| own / peers))
    }
}

impl fmt::Display for Spread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self { median, quartiles: [low, high] }, digits) = (self, f.precision().unwrap_or(2));
        let text = format!("{median:.digits$} ({low:.digits$} to {high:.digits$})");
        write!(f, "{text:>width$}", width = f.width().unwrap_or(0))
    }
}

pub fn median(values: &[f64]) -> f64 {
    Spread::of(values.iter().copied()).median
}

/// Each contender's figure in each round. The one that goes first changes from round to round.
pub fn in_turns<T>(
    rounds: usize,
    contenders: usize,
    mut measure: impl FnMut(usize) -> anyhow::Result<T>,
) -> anyhow::Result<Vec<Vec<T>>> {
    let mut figures = Vec::from_iter((0..contenders).map(|_| Vec::new()));
    for turn in 0..rounds * contenders {
        let contender = (turn + turn / contenders) % contenders;
        figures[contender].push(measure(contender)?);
    }
    Ok(figures)
}
