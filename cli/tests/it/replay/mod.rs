//! `show`, `replay`, `checkout`, `diff` and `rerun`.

mod files;
mod rerun;
mod story;
mod terminal;

use crate::lab::{Lab, succeed};

fn print(lab: &Lab, args: &[&str]) -> String {
    succeed(&mut lab.porthole(args))
}

/// The `seq` of the first row that a `from` clause gives.
fn seq(lab: &Lab, from: &str) -> String {
    lab.row(&format!("select seq from {from} order by seq limit 1"))["seq"].to_string()
}

/// That the text has each of these, in this order.
#[track_caller]
fn assert_in_order(text: &str, wanted: &[&str]) {
    let mut rest = text;
    for words in wanted {
        rest = rest
            .split_once(words)
            .unwrap_or_else(|| panic!("no `{words}` in its place in:\n{text}"))
            .1;
    }
}

/// Made here, so that no scanner takes this file for a leak.
fn token() -> String {
    format!("sk-ant-api03-{}AA", "Zx81Qw7Lk3Vb9Nm2Hj5Rt6Yp4Ds0Fg-".repeat(3))
}
