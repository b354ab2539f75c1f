//! Splits CSV text into records.
//!
//! CSV libraries hide two things that a load must know: whether an empty cell was quoted, which
//! tells the empty string from null, and whether a quote was left open, which swallows later rows.

use lough_common::{Error, Result, limits};

use crate::formula;
use crate::input::text::line_breaks;
use crate::value::{Cell, excerpt};

/// A spreadsheet may write empty cells well past a table's last column.
const RECORD_CELLS: usize = 4 * limits::FIELDS;

#[derive(Clone, Copy)]
pub(super) struct Dialect {
    pub delimiter: u8,
    /// Whether spaces around cells are layout, as in `a, b, c`.
    pub padded: bool,
}

/// Where the cells of one record lie in the text that it was split from.
#[derive(Default)]
pub(super) struct Record {
    pub spans: Vec<Span>,
    /// Its length and its line breaks, the last one included.
    pub bytes: usize,
    pub lines: u64,
}

/// A cell, without its quotes.
#[derive(Clone, Copy)]
pub(super) struct Span {
    start: usize,
    end: usize,
    quoting: Quoting,
    /// Whether spaces stand before it.
    pub indented: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Quoting {
    None,
    Plain,
    /// It has doubled quotes inside.
    Escaped,
}

impl Record {
    /// Splits off the first record, and says whether all of one is there. `is_whole` says that no
    /// more text will come.
    pub fn split(&mut self, text: &str, is_whole: bool, dialect: Dialect) -> Result<bool> {
        let bytes = text.as_bytes();
        let skip_spaces = |at: usize| at + bytes[at..].iter().take_while(|&&byte| byte == b' ').count();
        let ends_cell = |&byte: &u8| byte == dialect.delimiter || byte == b'\n' || byte == b'\r';
        self.spans.clear();
        self.lines = 1;
        let mut at = 0;
        self.bytes = loop {
            let start = if dialect.padded { skip_spaces(at) } else { at };
            let indented = start > at;
            if bytes.get(start) == Some(&b'"') {
                let Some((end, quoting)) = closing_quote(text, start + 1) else {
                    let left_open =
                        || format!("the quote before {} is never closed", excerpt(&text[start + 1..]));
                    return if is_whole { Err(Error::invalid(left_open())) } else { Ok(false) };
                };
                self.lines += line_breaks(&text[start..end]);
                self.spans.push(Span { start: start + 1, end, quoting, indented });
                at = skip_spaces(end + 1);
            } else {
                at = bytes[start..].iter().position(ends_cell).map_or(bytes.len(), |len| start + len);
                let end = if dialect.padded { start + text[start..at].trim_end().len() } else { at };
                self.spans.push(Span { start, end, quoting: Quoting::None, indented });
            }
            match bytes[at..] {
                [byte, ..] if byte == dialect.delimiter && self.spans.len() < RECORD_CELLS => at += 1,
                [byte, ..] if byte == dialect.delimiter => {
                    return Err(Error::invalid(format!("the row has more than {RECORD_CELLS} cells")));
                }
                [] | [b'\r'] if !is_whole => return Ok(false),
                [] => break at,
                [b'\r', b'\n', ..] => break at + 2,
                [b'\r' | b'\n', ..] => break at + 1,
                _ => {
                    return Err(Error::invalid(format!(
                        "the cell {} goes on after its closing quote; write a quote inside quotes as \"\"",
                        excerpt(&text[start..])
                    )));
                }
            }
        };
        Ok(self.bytes > 0)
    }

    /// Whether there is nothing but delimiters and spaces.
    pub fn is_empty(&self, text: &str) -> bool {
        self.spans.iter().all(|span| span.quoting == Quoting::None && span.is_blank(text))
    }

    /// The cells as text, without padding.
    pub fn texts(&self, text: &str) -> Vec<String> {
        let mut scratch = String::new();
        let own = |span: &Span| span.cell(text, &mut scratch).text().unwrap_or_default().trim().to_owned();
        self.spans.iter().map(own).collect()
    }
}

impl Span {
    pub fn is_blank(self, text: &str) -> bool {
        text[self.start..self.end].trim().is_empty()
    }

    #[inline]
    pub fn cell<'a>(self, text: &'a str, scratch: &'a mut String) -> Cell<'a> {
        let mut content = &text[self.start..self.end];
        match self.quoting {
            Quoting::None if content.is_empty() => return Cell::Null,
            Quoting::Escaped => {
                scratch.clear();
                scratch.extend(content.split_inclusive('"').step_by(2));
                content = scratch;
            }
            _ => {}
        }
        Cell::Text(formula::unguard(content))
    }
}

fn closing_quote(text: &str, mut at: usize) -> Option<(usize, Quoting)> {
    let mut quoting = Quoting::Plain;
    loop {
        at += text[at..].find('"')?;
        if text.as_bytes().get(at + 1) != Some(&b'"') {
            return Some((at, quoting));
        }
        (at, quoting) = (at + 2, Quoting::Escaped);
    }
}
