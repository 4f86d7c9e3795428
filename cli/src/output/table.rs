use std::io::{IsTerminal, Write};
use std::sync::OnceLock;

use anyhow::Result;
use comfy_table::{CellAlignment, ContentArrangement, Table, TableComponent, presets};
use porthole_query::Answer;
use porthole_schema::text::{printable, shorten};

/// Columns are lined up within this many rows, so that a long answer need not be held whole.
const PAGE_ROWS: usize = 10_000;
/// Every row is padded to its widest cell. The other formats cut nothing.
const CELL_LIMIT: usize = 1000;
/// With less than this for each column, wrapped cells are harder to read than long lines.
const NARROWEST: usize = 12;

/// That of the terminal which a server's worker writes for.
pub static REMOTE_WIDTH: OnceLock<u16> = OnceLock::new();

pub fn terminal_width() -> Option<u16> {
    REMOTE_WIDTH
        .get()
        .copied()
        .or_else(|| Table::new().width().filter(|_| std::io::stdout().is_terminal()))
}

pub fn write(answer: Answer, out: &mut impl Write) -> Result<()> {
    let fields = answer.schema.fields();
    let page = || {
        let mut table = Table::new();
        table.load_preset(presets::NOTHING).set_style(TableComponent::HeaderLines, '-');
        table
            .set_style(TableComponent::MiddleHeaderIntersections, ' ')
            .set_style(TableComponent::VerticalLines, ' ');
        table.set_header(fields.iter().map(|field| printable(field.name())));
        if let Some(width) =
            terminal_width().filter(|it| usize::from(*it) >= NARROWEST * fields.len())
        {
            table.set_width(width).set_content_arrangement(ContentArrangement::Dynamic);
        }
        for (column, field) in table.column_iter_mut().zip(fields) {
            column.set_padding((0, 1));
            column.set_cell_alignment(if field.data_type().is_numeric() {
                CellAlignment::Right
            } else {
                CellAlignment::Left
            });
        }
        table
    };
    let mut table = page();
    for batch in answer.batches {
        for cells in porthole_query::text_rows(&batch?)? {
            if table.row_count() == PAGE_ROWS {
                writeln!(out, "{}\n", std::mem::replace(&mut table, page()).trim_fmt())?;
            }
            table.add_row(
                cells?.iter().map(|cell| printable(&shorten(cell, CELL_LIMIT)).into_owned()),
            );
        }
    }
    Ok(writeln!(out, "{}", table.trim_fmt())?)
}
