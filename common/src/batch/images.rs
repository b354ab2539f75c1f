//! A changelog batch whose `-U` rows have sections of their own.
//!
//! The other rows are then often just those that a producer sent, whose sections are kept as they came. And
//! a reader that wants only the new rows, as tiering does, gets them without decoding the old ones.

use arrow::array::RecordBatch;
use arrow::compute::interleave_record_batch;

use super::{Batch, BodyWriter, Compression, Header, KINDS_SECTION, Section};
use crate::{Changes, FieldId, Projection, Result, RowKind};

/// Set in the id of a section that holds a column of the `-U` rows.
pub(super) const BEFORE: u32 = 1 << 31;
/// In place of [`KINDS_SECTION`], this says that the batch is laid out so.
pub(super) const APART_SECTION: u32 = KINDS_SECTION - 1;

impl Batch {
    /// Makes a changelog batch of this one's rows, which are all but the `-U` rows of `kinds`, and those.
    pub(crate) fn with_before_images(
        &self,
        kinds: &[RowKind],
        before: &RecordBatch,
        columns: &Projection,
        compression: Compression,
    ) -> Result<Self> {
        let own: Vec<Section> = self.sections().filter(|section| section.id < BEFORE).collect();
        let before_ids = if before.num_rows() > 0 { columns.ids() } else { &[] };
        let has_kinds = kinds.iter().any(|&kind| kind != RowKind::Insert);
        let mut body =
            BodyWriter::new(own.len() + before_ids.len() + usize::from(has_kinds), 3 * self.body.len());
        own.into_iter().for_each(|section| body.copy(self, section));
        for (id, array) in before_ids.iter().zip(before.columns()) {
            body.column(id.0 | BEFORE, array, compression)?;
        }
        if has_kinds {
            body.kinds(if before.num_rows() > 0 { APART_SECTION } else { KINDS_SECTION }, kinds, compression);
        }
        Ok(body.finish(Header { row_count: kinds.len() as u32, ..self.header }))
    }

    /// Like [`Batch::prune`], and without the `-U` rows. It then has fewer rows than offsets.
    pub fn new_rows(&self, columns: &[FieldId]) -> Result<Self> {
        let Some(apart) = self.sections().find(|section| section.id == APART_SECTION) else {
            return Ok(self.prune(columns));
        };
        let mut kinds = self.kinds(&apart)?;
        kinds.retain(|&kind| kind != RowKind::UpdateBefore);
        let kept: Vec<Section> =
            self.sections().filter(|section| columns.contains(&FieldId(section.id))).collect();
        let content_len = kept.iter().map(|section| section.range.len()).sum::<usize>();
        let mut body = BodyWriter::new(kept.len() + 1, content_len + kinds.len() + 1);
        kept.into_iter().for_each(|section| body.copy(self, section));
        body.kinds(KINDS_SECTION, &kinds, Compression::None);
        Ok(body.finish(Header { row_count: kinds.len() as u32, ..self.header }))
    }

    /// Puts the `-U` rows back among the others.
    pub(super) fn decode_apart(&self, kinds: Vec<RowKind>, columns: &Projection) -> Result<Changes> {
        let mut counts = [0, 0];
        let place = |kind: &RowKind| {
            let part = usize::from(*kind == RowKind::UpdateBefore);
            counts[part] += 1;
            (part, counts[part] - 1)
        };
        let places: Vec<_> = kinds.iter().map(place).collect();
        let rows = if columns.ids().is_empty() {
            self.columns(0, columns, kinds.len())?
        } else {
            let parts = [self.columns(0, columns, counts[0])?, self.columns(BEFORE, columns, counts[1])?];
            interleave_record_batch(&parts.each_ref(), &places)?
        };
        Changes::new(rows, kinds)
    }
}
