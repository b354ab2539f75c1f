//! A reader's place in a log.

use lough_common::batch::{Batch, BatchKind};
use lough_common::wire::Content;
use lough_common::{Error, Offset, Result};

use super::Log;
use crate::tables::Aborted;

/// A shorter read is left to ordinary page faults, which map their neighbours too.
const LEAST_LOADED_BYTES: usize = 128 << 10;

pub(crate) struct Cursor {
    next: Offset,
    /// The base offset and the generation of a segment, and the position in it of the batch that holds `next`.
    place: Option<((Offset, u32), usize)>,
}

impl Cursor {
    pub fn at(next: Offset) -> Self {
        Self { next, place: None }
    }

    pub fn next(&self) -> Offset {
        self.next
    }

    /// Adds the next batches of one segment to `out`, checked and cut down to `content`, until they
    /// reach `until` or `budget_bytes` are spent. The first may begin before the cursor, and of those
    /// that are `aborted` only the headers come. May block.
    ///
    /// The batches before a damaged one are delivered, and the next call reports the damage.
    pub fn read(
        &mut self,
        log: &Log,
        until: Offset,
        content: &Content,
        aborted: &Aborted,
        budget_bytes: &mut usize,
        out: &mut Vec<Batch>,
    ) -> Result<()> {
        let holding =
            log.first_segment(|extent| extent.end > self.next).filter(|(_, extent)| extent.base <= self.next);
        let (segment, extent) =
            holding.ok_or_else(|| Error::out_of_range(format!("offset {} is not in the log", self.next)))?;
        let start = match self.place {
            Some((file, position)) if file == (extent.base, extent.generation) => position,
            _ if self.next == extent.base => 0,
            _ => segment.find(&log.files, &extent, |header| header.end_offset() > self.next)?.0,
        };
        let wanted = start..extent.size_bytes.min(start + *budget_bytes);
        let load = *content == Content::Rows && wanted.len() >= LEAST_LOADED_BYTES;
        let mut rest = segment.read(&log.files, &extent, wanted, load)?;
        let end = start + rest.len();
        while !rest.is_empty() && self.next < until && *budget_bytes > 0 {
            let position = end - rest.len();
            let parsed = segment.parse(&mut rest, position);
            // Kafka's consumers take no more than they ask for, so such a batch would be checked for nothing.
            let is_too_large = |batch: &Batch| batch.has_records() && batch.body().len() > *budget_bytes;
            if position > start && parsed.as_ref().is_ok_and(is_too_large) {
                break;
            }
            let checked = parsed.and_then(|batch| {
                let batch = match (content, batch.header.kind == BatchKind::Hidden) {
                    _ if batch.has_records() && aborted.has(&batch.header) => batch.emptied(),
                    _ if batch.header.kind.is_kafkas() => batch,
                    (Content::Rows, false) | (Content::Hidden, true) => batch,
                    (Content::Columns(columns), false) => batch.prune(columns),
                    (Content::NewRows(columns), false) => {
                        batch.new_rows(columns).map_err(|error| segment.damaged_at(position, error))?
                    }
                    _ => batch.emptied(),
                };
                if !(batch.header.base_offset..batch.header.end_offset()).contains(&self.next) {
                    return Err(segment.damaged_at(position, format_args!("offset {} is missing", self.next)));
                }
                batch.verify().map_err(|error| segment.damaged_at(position, error))?;
                Ok(batch)
            });
            let batch = match checked {
                Err(_) if position > start => break,
                other => other?,
            };
            *budget_bytes = budget_bytes.saturating_sub(batch.size_bytes());
            self.next = batch.header.end_offset();
            self.place = Some(((extent.base, extent.generation), end - rest.len()));
            out.push(batch);
        }
        Ok(())
    }
}
