//! Keeps text from running as a formula when a spreadsheet opens a CSV file.
//!
//! Such text is written after an apostrophe, which reading takes off again. Text that already looks
//! guarded gets one more, so the two steps are exact inverses.

use lough_common::RowKind;

pub(crate) const GUARD: char = '\'';

/// Whether a cell needs a [`GUARD`] in front. A lone sign, a number and a row kind can do no harm.
pub(crate) fn needs_guard(text: &str) -> bool {
    let text = text.trim_start_matches(GUARD);
    let Some(rest) = text.strip_prefix(['=', '+', '-', '@', '\t', '\r']) else { return false };
    let is_number = text.starts_with(['+', '-']) && rest.bytes().all(|b| b.is_ascii_digit() || b == b'.');
    !(rest.is_empty() || is_number || RowKind::ALL.iter().any(|kind| kind.symbol() == text))
}

/// The text that a cell stands for.
#[inline]
pub(crate) fn unguard(cell: &str) -> &str {
    cell.strip_prefix(GUARD).filter(|text| needs_guard(text)).unwrap_or(cell)
}
