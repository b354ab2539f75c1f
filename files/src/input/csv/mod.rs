//! Reads delimited text under a header.

mod doubt;
mod header;
mod record;
mod sample;

use lough_common::{Error, Result, RowKind};

pub use self::header::Titles;
use self::record::{Dialect, Record};
use super::sink::{Slot, distinct_slots};
use super::text::Text;
use super::{InputOptions, Sink};
use crate::names::Names;
use crate::value::excerpt;

struct Reader<'a> {
    text: Text<'a>,
    dialect: Dialect,
    record: Record,
    /// What each cell of the header stands for, or `None` for one without a name.
    slots: Vec<Option<Slot>>,
    /// How many cells a row needs: those up to the last that has a name.
    width: usize,
    scratch: String,
}

/// Returns the title that stood above the header. `columns` are the table's, if it exists.
pub(super) fn read(
    mut text: Text,
    options: &InputOptions,
    columns: Option<&Names>,
    sink: &mut impl Sink,
) -> Result<Option<Titles>> {
    let Some((dialect, titles)) = header::find(&mut text, options, columns)? else { return Ok(None) };
    if dialect.delimiter == b';' {
        sink.let_points_group();
    }
    let (record, slots, scratch) = Default::default();
    let mut reader = Reader { text, dialect, record, slots, width: 0, scratch };
    if reader.advance(sink)? {
        reader.header(sink).map_err(|error| reader.text.at_line(error.context("the header")))?;
    }
    while reader.advance(sink)? {
        let kind = reader.row(sink).map_err(|error| reader.text.at_line(error))?;
        sink.end_row(kind, reader.text.line)?;
    }
    let columns = reader.slots.iter().filter_map(|slot| match slot {
        Some(Slot::Column(position)) => Some(*position),
        _ => None,
    });
    sink.arrange(columns.collect());
    Ok(titles)
}

impl Reader<'_> {
    /// Moves to the next record that is not empty, and says whether there is one.
    fn advance(&mut self, sink: &mut impl Sink) -> Result<bool> {
        let Self { text, record, .. } = self;
        loop {
            text.consume_lines(record.bytes, record.lines);
            while !record
                .split(text.rest(), text.is_whole, self.dialect)
                .map_err(|error| text.at_line(error))?
            {
                if text.is_whole {
                    return Ok(false);
                }
                sink.pause()?;
                text.extend()?;
            }
            if !record.is_empty(text.rest()) {
                return Ok(true);
            }
        }
    }

    fn header(&mut self, sink: &mut impl Sink) -> Result<()> {
        let names = self.record.texts(self.text.rest());
        let named = names.iter().map(String::as_str).filter(|name| !name.is_empty());
        let mut slots = distinct_slots(named, sink)?.into_iter();
        self.slots = names.iter().map(|name| if name.is_empty() { None } else { slots.next() }).collect();
        self.width = self.slots.iter().rposition(Option::is_some).map_or(0, |last| last + 1);
        Ok(())
    }

    fn row(&mut self, sink: &mut impl Sink) -> Result<RowKind> {
        let (text, spans) = (self.text.rest(), &self.record.spans);
        let surplus = spans.get(self.slots.len()..).unwrap_or_default();
        if spans.len() < self.width || surplus.iter().any(|span| !span.is_blank(text)) {
            let remedy =
                if surplus.is_empty() { "" } else { "; put quotes around a cell that holds the delimiter" };
            return Err(Error::invalid(format!(
                "the header has {} cell{}, and the row {} has {}{remedy}",
                self.slots.len(),
                if self.slots.len() == 1 { "" } else { "s" },
                excerpt(text[..self.record.bytes].trim_end()),
                spans.len(),
            )));
        }
        let mut kind = RowKind::Insert;
        for (index, (span, slot)) in spans.iter().zip(&mut self.slots).enumerate() {
            let slot =
                match *slot {
                    Some(slot) => slot,
                    None if span.is_blank(text) => continue,
                    // A column without a name counts only once it holds something.
                    None => *slot.insert(Slot::named(&format!("column_{}", index + 1), sink).map_err(
                        |error| error.context(format_args!("cell {} has no name in the header", index + 1)),
                    )?),
                };
            slot.fill(&span.cell(text, &mut self.scratch), &mut kind, sink)?;
        }
        Ok(kind)
    }
}
