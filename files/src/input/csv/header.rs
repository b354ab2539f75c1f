//! Finds a CSV file's delimiter and header from its first rows.

use std::cmp::Reverse;

use lough_common::{Error, Result};

use super::record::{Dialect, Record};
use crate::DecimalMark;
use crate::input::InputOptions;
use crate::input::sink::Slot;
use crate::input::text::Text;
use crate::names::Names;
use crate::value::Number;

/// In order of preference.
const DELIMITERS: [u8; 4] = *b",;\t|";
const SAMPLE_ROWS: usize = 50;
/// A sample is cut short here, if it has a row.
const SAMPLE_BYTES: usize = 1 << 20;

/// The first rows that are not empty, as one delimiter splits them.
struct Sample {
    delimiter: u8,
    rows: Vec<Row>,
    /// More text would add nothing to it.
    is_full: bool,
}

struct Row {
    /// The bytes and the lines before it.
    start: (usize, u64),
    cells: Vec<String>,
    padded: bool,
}

/// Consumes what stands above the header. Returns the dialect and the number of title lines, or
/// `None` if there is no row at all.
pub(super) fn find(
    text: &mut Text,
    options: &InputOptions,
    columns: Option<&Names>,
) -> Result<Option<(Dialect, usize)>> {
    let is_given = options.header_line.is_some();
    skip_to_line(text, options.header_line.map_or(1, u64::from))?;
    let delimiters = options.delimiter.map_or(DELIMITERS.to_vec(), |delimiter| vec![delimiter.0]);
    loop {
        let rest = text.rest();
        text.consume(rest.len() - rest.trim_start_matches(['\r', '\n']).len());
        let samples: Vec<Sample> = delimiters.iter().map(|&delimiter| Sample::new(text, delimiter)).collect();
        let is_complete = text.is_whole || samples.iter().any(|sample| sample.is_full);
        let candidates = if is_given { 1 } else { SAMPLE_ROWS };
        let found = match columns.and_then(|columns| by_names(&samples, columns, candidates)) {
            Some(found) => found,
            None if is_complete => by_shape(&samples, is_given),
            None => {
                text.extend()?;
                continue;
            }
        };
        let (sample, titles) = (&samples[found.0], found.1);
        let Some(&Row { start: (bytes, lines), padded, .. }) = sample.rows.get(titles) else {
            return Ok(None);
        };
        text.consume_lines(bytes, lines);
        return Ok(Some((Dialect { delimiter: sample.delimiter, padded }, titles)));
    }
}

fn skip_to_line(text: &mut Text, line: u64) -> Result<()> {
    while text.line < line {
        match text.rest().find('\n') {
            Some(end) => text.consume(end + 1),
            None if text.is_whole => {
                return Err(Error::invalid(format!("--header-line {line} is past the last line")));
            }
            None => text.extend()?,
        }
    }
    Ok(())
}

/// The sample and the row that name the most columns. This needs no row after the header, so the
/// first row of a pipe is not held up.
fn by_names(samples: &[Sample], columns: &Names, candidates: usize) -> Option<(usize, usize)> {
    let known = |row: &Row| {
        let names = || row.cells.iter().filter(|cell| !cell.is_empty());
        let known =
            names().filter(|name| Slot::reserved(name).is_some() || columns.find(name).is_some()).count();
        (2 * known > names().count()).then_some(known)
    };
    let rows = samples.iter().enumerate().flat_map(|(index, sample)| {
        let rows = sample.rows.iter().take(candidates).enumerate();
        rows.filter_map(move |(position, row)| Some((Reverse(known(row)?), position, index)))
    });
    rows.min().map(|(_, position, index)| (index, position))
}

/// The sample in which the most rows have one width, and its header. If no delimiter makes a table,
/// the file has one column.
fn by_shape(samples: &[Sample], is_given: bool) -> (usize, usize) {
    let tables = samples.iter().enumerate().filter_map(|(index, sample)| {
        let (rows, width) = sample.usual_width()?;
        let header = if is_given { 0 } else { sample.header(width) };
        let is_table = sample.rows[header].cells.len() > 1 && (header == 0 || rows > 1);
        is_table.then_some((Reverse((rows, width)), index, header))
    });
    tables.min().map_or((0, 0), |(_, index, header)| (index, header))
}

impl Sample {
    fn new(text: &Text, delimiter: u8) -> Self {
        let (mut rows, mut record, mut start) = (Vec::new(), Record::default(), (0, 0));
        let is_full =
            |rows: &[Row], bytes| rows.len() == SAMPLE_ROWS || (bytes > SAMPLE_BYTES && !rows.is_empty());
        while !is_full(&rows, start.0) {
            let rest = &text.rest()[start.0..];
            match record.split(rest, text.is_whole, Dialect { delimiter, padded: true }) {
                Ok(false) => break,
                Ok(true) if record.is_empty(rest) => {}
                Ok(true) => {
                    let padded = record.spans.len() > 1 && record.spans[1..].iter().all(|span| span.indented);
                    rows.push(Row { start, cells: record.texts(rest), padded });
                }
                // With this delimiter it is no record, but it may be a title.
                Err(_) => {
                    let line = rest.split_inclusive('\n').next().unwrap_or(rest);
                    rows.push(Row { start, cells: vec![line.trim().to_owned()], padded: false });
                    (record.bytes, record.lines) = (line.len(), 1);
                }
            }
            start = (start.0 + record.bytes, start.1 + record.lines);
        }
        Self { delimiter, is_full: is_full(&rows, start.0), rows }
    }

    /// How many rows have the commonest number of cells above one, and that number.
    fn usual_width(&self) -> Option<(usize, usize)> {
        let widths = || self.rows.iter().map(|row| row.cells.len()).filter(|&width| width > 1);
        widths().map(|width| (widths().filter(|&other| other == width).count(), width)).max()
    }

    /// The first row that is not a title. Skipping the true header would lose a row, so a row counts
    /// as a title only if it is narrow, or ragged and above a row that has only names.
    fn header(&self, width: usize) -> usize {
        let full = || self.rows.iter().enumerate().filter(|(_, row)| row.cells.len() == width);
        let extent = full().map(|(_, row)| row.extent()).max().unwrap_or(width);
        let is_narrow = |row: &Row| 2 * row.extent() <= extent;
        let first_wide = self.rows.iter().position(|row| !is_narrow(row)).unwrap_or(0);
        let (wide, is_names) =
            (&self.rows[first_wide], |row: &Row| row.extent() == extent && row.numbers() == 0);
        match full().find(|(_, row)| !is_narrow(row)) {
            Some((position, row)) if is_names(row) && wide.extent() != extent => position,
            _ if wide.numbers() == wide.extent() => 0,
            _ => first_wide,
        }
    }
}

impl Row {
    /// How many cells there are up to the last that is not blank.
    fn extent(&self) -> usize {
        self.cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1)
    }

    fn numbers(&self) -> usize {
        let is_number = |cell: &&String| {
            [DecimalMark::Point, DecimalMark::Comma].iter().any(|&mark| Number::read(cell, mark).is_some())
        };
        self.cells.iter().filter(is_number).count()
    }
}
