//! Finds a CSV file's delimiter and header from its first rows.

use std::cmp::Reverse;

use lough_common::{Error, Result};

use super::doubt;
use super::record::Dialect;
use super::sample::{Row, SAMPLE_ROWS, Sample};
use crate::input::InputOptions;
use crate::input::sink::Slot;
use crate::input::text::Text;
use crate::names::Names;

/// In order of preference.
const DELIMITERS: [u8; 4] = *b",;\t|";

/// The lines above a CSV header that were skipped as a title. Each is given by its number and its text.
#[derive(Debug, PartialEq, Eq)]
pub struct Titles {
    /// The lines that were skipped.
    pub skipped: Vec<String>,
    /// The line that was taken as the header.
    pub header: String,
}

/// Consumes what stands above the header. Returns `None` if there is no row at all.
pub(super) fn find(
    text: &mut Text,
    options: &InputOptions,
    columns: Option<&Names>,
) -> Result<Option<(Dialect, Option<Titles>)>> {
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
            None if is_complete => match by_shape(&samples, is_given) {
                // A table that exists refuses a wrong header by its names.
                found if is_given || columns.is_some() => found,
                (index, chosen) => (index, doubt::settle(&samples[index].rows, chosen)?),
            },
            None => {
                text.extend()?;
                continue;
            }
        };
        let (sample, position) = (&samples[found.0], found.1);
        let Some(header @ &Row { start: (bytes, lines), padded, .. }) = sample.rows.get(position) else {
            return Ok(None);
        };
        let skipped = sample.rows[..position].iter().map(Row::to_string).collect();
        let titles = (position > 0).then(|| Titles { skipped, header: header.to_string() });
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
