//! The first rows of a CSV file, as one delimiter splits them.

use super::record::{Dialect, Record};
use crate::input::text::Text;
use crate::value::{Cell, Moment, Number, excerpt};
use crate::{DateOrder, DecimalMark};

pub(super) const SAMPLE_ROWS: usize = 50;
/// A sample is cut short here, if it has a row.
const SAMPLE_BYTES: usize = 1 << 20;

/// The first rows that are not empty, as one delimiter splits them.
pub(super) struct Sample {
    pub delimiter: u8,
    pub rows: Vec<Row>,
    /// More text would add nothing to it.
    pub is_full: bool,
}

pub(super) struct Row {
    /// The bytes and the lines before it.
    pub start: (usize, u64),
    pub line: u64,
    excerpt: String,
    pub cells: Vec<String>,
    pub kinds: Vec<Kind>,
    pub padded: bool,
    /// An empty row stands right above it.
    pub follows_gap: bool,
}

/// What a cell looks like.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Blank,
    Word,
    /// A number that may well name a column.
    Year,
    Number,
    Moment,
}

impl Sample {
    pub fn new(text: &Text, delimiter: u8) -> Self {
        let (mut rows, mut record, mut start) = (Vec::new(), Record::default(), (0, 0));
        let is_full =
            |rows: &[Row], bytes| rows.len() == SAMPLE_ROWS || (bytes > SAMPLE_BYTES && !rows.is_empty());
        let mut follows_gap = false;
        while !is_full(&rows, start.0) {
            let rest = &text.rest()[start.0..];
            let mut push = |source: &str, cells: Vec<String>, padded| {
                let kinds = cells.iter().map(|cell| Kind::of(cell)).collect();
                let (line, excerpt) = (text.line + start.1, excerpt(source.trim_end()));
                rows.push(Row { start, line, excerpt, cells, kinds, padded, follows_gap });
            };
            let mut is_empty = false;
            match record.split(rest, text.is_whole, Dialect { delimiter, padded: true }) {
                Ok(false) => break,
                Ok(true) if record.is_empty(rest) => is_empty = true,
                Ok(true) => {
                    let padded = record.spans.len() > 1 && record.spans[1..].iter().all(|span| span.indented);
                    push(&rest[..record.bytes], record.texts(rest), padded);
                }
                // With this delimiter it is no record, but it may be a title.
                Err(_) => {
                    let line = rest.split_inclusive('\n').next().unwrap_or(rest);
                    push(line, vec![line.trim().to_owned()], false);
                    (record.bytes, record.lines) = (line.len(), 1);
                }
            }
            follows_gap = is_empty;
            start = (start.0 + record.bytes, start.1 + record.lines);
        }
        Self { delimiter, is_full: is_full(&rows, start.0), rows }
    }
}

impl Row {
    /// How many cells there are up to the last that is not blank.
    pub fn extent(&self) -> usize {
        self.cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1)
    }

    pub fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_empty()).count()
    }

    pub fn numbers(&self) -> usize {
        self.kinds.iter().filter(|kind| kind.is_number()).count()
    }

    pub fn has_value(&self) -> bool {
        self.kinds.iter().any(|kind| kind.is_value())
    }

    /// Whether it starts as `Exported:` does.
    pub fn is_labelled(&self) -> bool {
        self.cells.first().is_some_and(|cell| cell.ends_with(':'))
    }

    /// Whether every cell is written like `order_id`, as titles seldom are.
    pub fn is_identifiers(&self) -> bool {
        let fits = |letter: char| letter.is_lowercase() || letter.is_ascii_digit() || letter == '_';
        !self.has_value() && self.cells.iter().all(|cell| cell.chars().all(fits))
    }

    /// Whether it has one year beside the next, as in `2023,2024`.
    pub fn counts_years(&self) -> bool {
        self.cells
            .windows(2)
            .any(|pair| year(&pair[0]).zip(year(&pair[1])).is_some_and(|(a, b)| a.abs_diff(b) == 1))
    }
}

impl std::fmt::Display for Row {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "line {} ({})", self.line, self.excerpt)
    }
}

impl Kind {
    fn of(cell: &str) -> Self {
        let is_number = |&mark| Number::read(cell, mark).is_some();
        let is_moment = |&order| Moment::read(cell, order).0.is_some();
        match cell {
            _ if Cell::Text(cell).content().is_none() => Self::Blank,
            _ if year(cell).is_some() => Self::Year,
            _ if [DecimalMark::Point, DecimalMark::Comma].iter().any(is_number) => Self::Number,
            _ if [DateOrder::DayFirst, DateOrder::MonthFirst].iter().any(is_moment) => Self::Moment,
            _ => Self::Word,
        }
    }

    pub fn is_number(self) -> bool {
        matches!(self, Self::Year | Self::Number)
    }

    pub fn is_value(self) -> bool {
        self.is_number() || self == Self::Moment
    }
}

fn year(cell: &str) -> Option<u16> {
    cell.parse().ok().filter(|year| (1800..2200).contains(year))
}
