//! CSV that loads back as it was: null is nothing, and the empty string is `""`.

use std::io;

use arrow::datatypes::Fields;

use super::printer::Printer;
use crate::formula;

pub(super) fn header(fields: &Fields, out: &mut String) {
    for (position, field) in fields.iter().enumerate() {
        if position > 0 {
            out.push(',');
        }
        cell(field.name(), true, out);
    }
    if !fields.is_empty() {
        out.push('\n');
    }
}

pub(super) fn row(columns: &[Printer], row: usize, scratch: &mut String, out: &mut String) -> io::Result<()> {
    // Readers skip a row with nothing in it, so one of its nulls is spelled out.
    let spelled_out = columns.iter().all(|column| column.is_null(row));
    let spelled_out = spelled_out.then(|| columns.iter().position(|column| !column.is_text()).unwrap_or(0));
    for (position, column) in columns.iter().enumerate() {
        if position > 0 {
            out.push(',');
        }
        if !column.is_null(row) {
            scratch.clear();
            column.text(row, scratch)?;
            cell(scratch, column.is_text(), out);
        } else if spelled_out == Some(position) {
            out.push_str(if column.is_text() { "\"\"" } else { "NULL" });
        }
    }
    out.push('\n');
    Ok(())
}

fn cell(text: &str, is_text: bool, out: &mut String) {
    // Other delimiters are quoted too, because a spreadsheet may split at them.
    let quoted = text.is_empty()
        || text.trim().len() < text.len()
        || text.bytes().any(|byte| matches!(byte, b',' | b';' | b'\t' | b'|' | b'"' | b'\n' | b'\r'));
    out.extend(quoted.then_some('"'));
    out.extend((is_text && formula::needs_guard(text)).then_some(formula::GUARD));
    for piece in text.split_inclusive('"') {
        out.push_str(piece);
        out.extend(piece.ends_with('"').then_some('"'));
    }
    out.extend(quoted.then_some('"'));
}
