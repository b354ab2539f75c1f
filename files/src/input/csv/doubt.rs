//! Tests a header that was chosen by the shape of the rows against what the cells hold.
//!
//! A wrong choice loses a row or misnames every column, so a real doubt goes to the user.

use lough_common::{Error, Result};

use super::sample::{Kind, Row};

/// How many rows below the chosen one may yet be the true header.
const RIVALS: usize = 10;

/// Returns the position of the header: `chosen`, unless the row above it only looked like a title.
pub(super) fn settle(rows: &[Row], chosen: usize) -> Result<usize> {
    let Some(header) = rows.get(chosen) else { return Ok(chosen) };
    if let Some(rival) = (chosen + 1..rows.len()).take(RIVALS).find(|&rival| is_rival(rows, chosen, rival)) {
        return Err(either(header, &rows[rival], ""));
    }
    let is_data = is_data(rows, chosen);
    let has_evidence = heads_values(rows, chosen) > 0
        || (!is_data && (is_set_off(rows, chosen) || heads_capitals(rows, chosen)));
    let doubtful_title = rows[..chosen].iter().find(|title| {
        // `Smith, John` may be one cell of prose, and `Name,` a header whose last column has no name.
        is_data || header.padded || title.is_identifiers() || title.cells.len() == 2 || title.filled() > 1
    });
    match doubtful_title {
        _ if has_evidence => Ok(chosen),
        Some(title) if chosen == 1 && title.is_identifiers() && title.cells.len() == header.cells.len() => {
            Ok(0)
        }
        Some(title) if title.cells.len() == 1 => Err(either(
            title,
            header,
            "; if each line is one cell, put it in quotes or give another --delimiter",
        )),
        Some(title) => Err(either(title, header, "")),
        None if is_data => Err(Error::invalid(format!(
            "{header} looks like data, not a header; add a line of column names above it, \
             or give --header-line {} if it is the header",
            header.line
        ))),
        None => Ok(chosen),
    }
}

fn either(upper: &Row, lower: &Row, remedy: &str) -> Error {
    Error::invalid(format!(
        "the header may be {upper} or {lower}; say which with --header-line {} or --header-line {}{remedy}",
        upper.line, lower.line
    ))
}

/// Whether a lower row looks like the header, and the chosen one like a title as wide as the table.
fn is_rival(rows: &[Row], chosen: usize, rival: usize) -> bool {
    let (title, row) = (&rows[chosen], &rows[rival]);
    let (is_set_off, has_label) = (is_set_off(rows, rival), rows[rival - 1].is_labelled());
    let may_end_title = rival == chosen + 1 || is_set_off || has_label;
    if !may_end_title || row.is_labelled() || row.has_value() || row.filled() < title.filled() {
        return false;
    }
    match heads_values(rows, rival) {
        0 => title.has_value() && heads_values(rows, chosen) == 0 && (is_set_off || has_label),
        // One word above numbers may be just a missing value, so it takes a second sign.
        columns => {
            is_set_off || has_label || title.has_value() || (columns > 1 && 2 * columns > row.filled())
        }
    }
}

/// Whether a row holds values like those below it.
fn is_data(rows: &[Row], position: usize) -> bool {
    let row = &rows[position];
    let counts_years = row.counts_years();
    let is_alike = |(column, &kind): (usize, &Kind)| match kind {
        Kind::Blank | Kind::Word => false,
        Kind::Year if counts_years => false,
        Kind::Year if row.kinds.contains(&Kind::Word) => {
            all_below(rows, position, column, |below| below == kind)
        }
        Kind::Moment => all_below(rows, position, column, |below| below == kind),
        Kind::Year | Kind::Number => {
            below(rows, position, column).any(|(_, below)| below.is_number())
                || !row.kinds.contains(&Kind::Word)
        }
    };
    row.kinds.iter().enumerate().any(is_alike)
}

/// How many cells of a row are words above nothing but numbers or dates.
fn heads_values(rows: &[Row], position: usize) -> usize {
    let words = rows[position].kinds.iter().enumerate().filter(|(_, kind)| **kind == Kind::Word);
    words.filter(|&(column, _)| all_below(rows, position, column, Kind::is_value)).count()
}

/// Whether a row is written like `first_name`, above a column that is written like `Ann`.
fn heads_capitals(rows: &[Row], position: usize) -> bool {
    let has_capital =
        |column| below(rows, position, column).any(|(cell, _)| cell.starts_with(char::is_uppercase));
    rows[position].is_identifiers() && (0..rows[position].cells.len()).any(has_capital)
}

/// Whether an empty line stands above a row. It means nothing where one follows every row.
fn is_set_off(rows: &[Row], position: usize) -> bool {
    rows[position].follows_gap && rows.get(position + 1).is_some_and(|next| !next.follows_gap)
}

fn all_below(rows: &[Row], position: usize, column: usize, test: impl Fn(Kind) -> bool) -> bool {
    let mut cells = below(rows, position, column).peekable();
    cells.peek().is_some() && cells.all(|(_, kind)| test(kind))
}

/// The cells of a column that are under a row and not blank.
fn below(rows: &[Row], position: usize, column: usize) -> impl Iterator<Item = (&String, Kind)> {
    let cells =
        rows[position + 1..].iter().filter_map(move |row| Some((row.cells.get(column)?, row.kinds[column])));
    cells.filter(|(_, kind)| *kind != Kind::Blank)
}
