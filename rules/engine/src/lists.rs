//! A CSV file of indicators, as a table of text.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, StringBuilder};

use crate::rule::Problem;

/// A rule that joins a list goes through all of it for each batch.
const ROW_LIMIT: usize = 1_000_000;

/// The first row names the columns. `#` starts a comment, as in most published lists.
pub fn parse(file: &str, text: &str) -> Result<RecordBatch, Problem> {
    let is_skipped = |line: &str| {
        line.starts_with(['#', '\n'])
            || line.starts_with("sep=")
            || line.trim_matches([',', ';', '\t', ' ', '\n']).is_empty()
    };
    let mut skipped =
        Vec::from_iter(text.split_inclusive('\n').take_while(|line| is_skipped(line)));
    let mut body = &text[skipped.iter().map(|line| line.len()).sum()..];
    if let Some(header) = skipped.pop_if(|last| is_header_of(last, body)) {
        body = text[text.len() - body.len() - header.len()..].trim_start_matches(['#', ' ']);
    }
    let first_line = body.lines().next().unwrap_or_default();
    let delimiter =
        [b',', b';', b'\t', b'|'].into_iter().find(|&it| first_line.contains(char::from(it)));
    let mut reader = csv::ReaderBuilder::new()
        .delimiter(delimiter.unwrap_or(b','))
        .comment(Some(b'#'))
        .trim(csv::Trim::All)
        .flexible(true)
        .from_reader(body.as_bytes());
    let wrong = |line: u64, why: &dyn std::fmt::Display| {
        Problem::at(file, skipped.len() + line as usize, why)
    };

    let header = reader.headers().map_err(|why| wrong(1, &why))?;
    let mut names =
        Vec::from_iter(header.iter().map(|name| unquoted(name).to_lowercase().replace(' ', "_")));
    names.truncate(names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1));
    if names.is_empty() {
        return Err(wrong(1, &"a list starts with a row that names its columns"));
    }
    let quotes =
        body.lines().filter(|line| !line.starts_with('#')).map(|line| line.matches('"').count());
    let has_open_quote = quotes.sum::<usize>() % 2 == 1;
    let mut columns = Vec::from_iter(names.iter().map(|_| StringBuilder::new()));
    for (count, record) in reader.records().enumerate() {
        let record =
            record.map_err(|why| wrong(why.position().map_or(1, csv::Position::line), &why))?;
        let line = record.position().map_or(1, csv::Position::line);
        if count == ROW_LIMIT {
            return Err(wrong(line, &format!("a list has at most {ROW_LIMIT} rows")));
        }
        if has_open_quote && record.iter().any(|cell| cell.contains('\n')) {
            return Err(wrong(line, &"a quote opens here, and does not close"));
        }
        if record.iter().skip(names.len()).any(|cell| !cell.is_empty()) {
            let why =
                format!("this row has more cells than the first one names ({})", names.join(", "));
            return Err(wrong(line, &why));
        }
        if record.iter().any(|cell| !cell.is_empty()) {
            for (index, column) in columns.iter_mut().enumerate() {
                let cell = record
                    .get(index)
                    .map(|cell| if names.len() == 1 { uncommented(cell) } else { cell });
                column.append_option(cell.map(unquoted).filter(|cell| !cell.is_empty()));
            }
        }
    }
    let columns = columns.into_iter().map(|mut column| Arc::new(column.finish()) as ArrayRef);
    RecordBatch::try_from_iter(names.into_iter().zip(columns)).map_err(|why| wrong(1, &why))
}

/// Feeds often name their columns in the last comment before the rows.
fn is_header_of(comment: &str, body: &str) -> bool {
    let cells = |line: &str| {
        Vec::from_iter(
            line.split(',').map(|cell| cell.trim_matches(['#', ' ', '"', '\n']).to_owned()),
        )
    };
    let (names, first) = (cells(comment), cells(body.lines().next().unwrap_or_default()));
    let is_name = |cell: &String| {
        cell.starts_with(char::is_alphabetic)
            && cell.chars().all(|it| it.is_alphanumeric() || it == '_')
    };
    names.len() == first.len()
        && names.iter().all(is_name)
        && first.iter().any(|cell| cell.starts_with(|it: char| it.is_ascii_digit()))
}

/// The reader takes a quote after a space for text.
fn unquoted(cell: &str) -> &str {
    cell.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(cell)
}

fn uncommented(cell: &str) -> &str {
    cell.split(" # ").next().unwrap_or(cell).trim_end()
}
