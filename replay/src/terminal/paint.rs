//! An emulator's cells, as text and colours that can do nothing else.

use avt::{Color, Pen, Row};
use porthole_schema::text::is_unsafe;

pub const PLAIN: &str = "\x1b[0m";

pub fn harmless(text: &str) -> String {
    text.replace(is_unsafe, "\u{fffd}")
}

/// The parameters that choose it. `base` is 30 for text, and 40 for what is behind it.
pub fn colour(colour: Color, base: u8) -> String {
    match colour {
        Color::Indexed(index @ ..8) => (base + index).to_string(),
        Color::Indexed(index @ ..16) => (base + 52 + index).to_string(),
        Color::Indexed(index) => format!("{};5;{index}", base + 8),
        Color::RGB(it) => format!("{};2;{};{};{}", base + 8, it.r, it.g, it.b),
    }
}

fn pen(pen: &Pen) -> String {
    let styles = [
        (pen.is_bold(), 1),
        (pen.is_faint(), 2),
        (pen.is_italic(), 3),
        (pen.is_underline(), 4),
        (pen.is_inverse(), 7),
        (pen.is_strikethrough(), 9),
    ];
    let styles = styles.into_iter().filter(|it| it.0).map(|it| it.1.to_string());
    let colours =
        [pen.foreground().map(|it| colour(it, 30)), pen.background().map(|it| colour(it, 40))];
    format!(
        "\x1b[0{}m",
        String::from_iter(styles.chain(colours.into_iter().flatten()).map(|it| format!(";{it}")))
    )
}

/// Its first `width` columns.
pub fn row(row: &Row, width: usize) -> String {
    let (mut text, mut last) = (String::new(), Pen::default());
    let fitting =
        row.cells().iter().enumerate().filter(|(column, cell)| {
            cell.width() > 0 && column + usize::from(cell.width()) <= width
        });
    for (_, cell) in fitting {
        if std::mem::replace(&mut last, *cell.pen()) != last {
            text += &pen(&last);
        }
        text.push(if is_unsafe(cell.char()) { '\u{fffd}' } else { cell.char() });
    }
    text + PLAIN
}
