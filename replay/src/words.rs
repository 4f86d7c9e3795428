//! Numbers, times and errors, as a story gives them.

use chrono::DateTime;
use porthole_schema::text::{printable, shorten};

/// Command lines and paths are shortened to this.
pub const WIDTH: usize = 160;

pub fn number(count: usize) -> String {
    match count {
        ..1000 => count.to_string(),
        _ => format!("{},{:03}", number(count / 1000), count % 1000),
    }
}

pub fn counted(count: usize, one: &str, many: &str) -> String {
    format!("{} {}", number(count), if count == 1 { one } else { many })
}

pub fn clock(ts: i64) -> String {
    DateTime::from_timestamp_nanos(ts).format("%T").to_string()
}

/// On one line, and no longer than `limit`.
pub fn brief(text: &str, limit: usize) -> String {
    let start = shorten(text, 4 * limit);
    shorten(&Vec::from_iter(start.split_whitespace()).join(" "), limit).into_owned()
}

pub fn base_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

pub fn error_name(errno: i32) -> String {
    let text = std::io::Error::from_raw_os_error(errno).to_string();
    text.split(" (os error").next().unwrap_or_default().to_lowercase()
}

/// Its lines may hold anything that a workload chose.
pub struct Section {
    pub heading: String,
    pub lines: Vec<String>,
}

impl Section {
    /// `lines` are the first of `total`.
    pub fn of(title: &str, mut lines: Vec<String>, total: usize, table: &str) -> Self {
        if total > lines.len() {
            lines.push(format!("and {} more, in the table `{table}`", number(total - lines.len())));
        }
        Self {
            heading: if lines.is_empty() { format!("{title}: none") } else { title.to_owned() },
            lines,
        }
    }

    /// After an empty line. It is safe to print.
    pub fn text(&self) -> String {
        let lines = self.lines.iter().map(|line| format!("  {}\n", printable(line)));
        format!("\n{}\n{}", printable(&self.heading), String::from_iter(lines))
    }
}
