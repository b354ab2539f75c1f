//! Aligned columns. Rows are laid out a page at a time, so a result of any length can stream.

use std::io;

use arrow::datatypes::Fields;
use unicode_width::UnicodeWidthStr;

use super::printer::Printer;

const PAGE_ROWS: usize = 1000;
const PAGE_BYTES: usize = 1 << 20;
/// A wider value is printed whole, and does not widen its column.
const WIDEST_COLUMN: usize = 80;

#[derive(Default)]
pub(super) struct Page {
    columns: Vec<Column>,
    rows: Vec<Vec<String>>,
    bytes: usize,
    /// No header has been printed at the columns' present widths.
    header_is_due: bool,
    /// An earlier header has been printed, so the next comes after an empty line.
    has_printed: bool,
}

struct Column {
    name: String,
    width: usize,
    right_aligned: bool,
}

impl Page {
    pub fn begin(&mut self, fields: &Fields) {
        let columns = fields.iter().map(|field| {
            let name = printable(field.name().clone());
            Column { width: name.width(), name, right_aligned: field.data_type().is_numeric() }
        });
        self.columns = columns.collect();
        self.header_is_due = !fields.is_empty();
    }

    /// Adds a row, and prints the page if that fills it.
    pub fn push(&mut self, printers: &[Printer], row: usize, out: &mut String) -> io::Result<()> {
        let mut cells = Vec::with_capacity(printers.len());
        for (printer, column) in printers.iter().zip(&mut self.columns) {
            let mut cell = String::new();
            if printer.is_null(row) {
                cell.push_str("NULL");
            } else {
                printer.text(row, &mut cell)?;
            }
            let cell = printable(cell);
            let width = cell.width().min(WIDEST_COLUMN);
            if width > column.width {
                (column.width, self.header_is_due) = (width, true);
            }
            self.bytes += cell.len();
            cells.push(cell);
        }
        self.rows.push(cells);
        if self.rows.len() == PAGE_ROWS || self.bytes >= PAGE_BYTES {
            self.print(out);
        }
        Ok(())
    }

    pub fn print(&mut self, out: &mut String) {
        if std::mem::take(&mut self.header_is_due) {
            out.extend(std::mem::replace(&mut self.has_printed, true).then_some('\n'));
            self.line(self.columns.iter().map(|column| &column.name), out);
            let rules: Vec<String> = self.columns.iter().map(|column| "-".repeat(column.width)).collect();
            out.push_str(&rules.join("-+-"));
            out.push('\n');
        }
        for cells in std::mem::take(&mut self.rows) {
            self.line(cells.iter(), out);
        }
        self.bytes = 0;
    }

    fn line<'a>(&self, cells: impl Iterator<Item = &'a String>, out: &mut String) {
        for (position, (cell, column)) in cells.zip(&self.columns).enumerate() {
            let padding = column.width.saturating_sub(cell.width());
            let (before, after) = match position + 1 == self.columns.len() {
                _ if column.right_aligned => (padding, 0),
                true => (0, 0),
                false => (0, padding),
            };
            out.extend((position > 0).then_some(" | "));
            out.extend(std::iter::repeat_n(' ', before));
            out.push_str(cell);
            out.extend(std::iter::repeat_n(' ', after));
        }
        out.push('\n');
    }
}

/// Escapes what a terminal would obey: control characters, and those that reorder text.
fn printable(text: String) -> String {
    let is_command =
        |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202E}' | '\u{2066}'..='\u{2069}');
    if !text.contains(is_command) {
        return text;
    }
    let mut escaped = String::new();
    for character in text.chars() {
        if is_command(character) {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    escaped
}
