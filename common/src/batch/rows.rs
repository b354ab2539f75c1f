//! Turns rows into a batch and back.

use arrow::array::{ArrayRef, RecordBatch};

use super::buffer::{BufferReader, BufferWriter};
use super::images::APART_SECTION;
use super::{Batch, BodyWriter, Compression, Header, KINDS_SECTION, Section, column, stored_type};
use crate::{Changes, Error, FieldId, Projection, Result, RowKind, limits};

impl Batch {
    /// Encodes rows that have the projection's columns. The header's row count is set from them.
    pub fn encode(
        header: Header,
        changes: &Changes,
        columns: &Projection,
        compression: Compression,
    ) -> Result<Self> {
        let size_bytes = changes.size_bytes();
        if changes.len() > limits::BATCH_ROWS || size_bytes > limits::DECODED_BATCH_BYTES {
            return Err(Error::invalid("a batch may hold at most 1,048,576 rows and 128 MiB"));
        }
        let sections = columns.ids().len() + usize::from(changes.kinds().is_some());
        let mut body = BodyWriter::new(sections, size_bytes + 64 * sections);
        for (id, array) in columns.ids().iter().zip(changes.rows().columns()) {
            body.column(id.0, array, compression)?;
        }
        if let Some(kinds) = changes.kinds() {
            body.kinds(KINDS_SECTION, kinds, compression);
        }
        Ok(body.finish(Header { row_count: changes.len() as u32, ..header }))
    }

    /// Decodes the projection's columns. They may be of any version of the table: one that the batch
    /// lacks is null, and one of another type is cast. Whatever the bytes are, the result is valid
    /// Arrow data or an error, and the columns that the batch has are of bounded size.
    pub fn decode(&self, columns: &Projection) -> Result<Changes> {
        let len = self.header.row_count as usize;
        if len > limits::BATCH_ROWS || self.header.kind.is_kafkas() {
            return Err(Error::damaged(format!(
                "a batch of the kind {:?} claims {len} rows",
                self.header.kind
            )));
        }
        match self.sections().find(|section| section.id >= APART_SECTION) {
            None => Ok(Changes::inserts(self.columns(0, columns, len)?)),
            Some(kinds) if kinds.id == APART_SECTION => self.decode_apart(self.kinds(&kinds)?, columns),
            Some(kinds) => Changes::new(self.columns(0, columns, len)?, self.kinds(&kinds)?),
        }
    }

    /// `len` rows, from the sections whose ids are the columns' with these bits set.
    pub(super) fn columns(&self, bits: u32, columns: &Projection, len: usize) -> Result<RecordBatch> {
        let mut sections: Vec<Section> = self.sections().collect();
        sections.sort_by_key(|section| section.id);
        let find =
            |id: u32| sections.binary_search_by_key(&id, |section| section.id).ok().map(|at| &sections[at]);
        let content = |section| self.content(section).map(|content| self.body.slice_ref(content));

        // Twice the limit, because a reader also counts the null bitmaps and its own scratch space.
        let mut budget_bytes = 2 * limits::DECODED_BATCH_BYTES;
        let stored = columns.ids().iter().zip(columns.arrow().fields()).map(|(id, field)| {
            let Some(section) = find(id.0 | bits) else { return Ok(None) };
            let mut content = content(section)?;
            let array = stored_type::take(&mut content, field.data_type()).and_then(|data_type| {
                column::read(&data_type, len, &mut BufferReader::new(content, &mut budget_bytes))
            });
            array.map(Some).map_err(|error| error.context(format_args!("column {:?}", field.name())))
        });
        columns.assemble(stored, len)
    }

    pub(super) fn kinds(&self, section: &Section) -> Result<Vec<RowKind>> {
        let (content, mut budget_bytes) = (self.body.slice_ref(self.content(section)?), limits::BATCH_ROWS);
        let numbers = BufferReader::new(content, &mut budget_bytes).bytes(self.header.row_count as usize)?;
        let kinds = numbers.iter().map(|&number| RowKind::ALL.get(usize::from(number)).copied());
        kinds.collect::<Option<_>>().ok_or_else(|| Error::damaged("a row has an unknown kind"))
    }

    /// Those of the columns that the batch lacks. `None` unless all that it has are among them, in
    /// their order and of their types.
    pub fn lacking(&self, columns: &Projection) -> Option<Vec<FieldId>> {
        if self.header.kind.is_kafkas() {
            return None;
        }
        let (mut sections, mut lacking) = (self.sections().peekable(), Vec::new());
        for (&id, field) in columns.ids().iter().zip(columns.arrow().fields()) {
            match sections.next_if(|section| section.id == id.0) {
                Some(section)
                    if self.body[section.range.clone()].starts_with(&stored_type::of(field.data_type())) => {}
                Some(_) => return None,
                None => lacking.push(id),
            }
        }
        sections.next_if(|section| section.id == KINDS_SECTION);
        sections.next().is_none().then_some(lacking)
    }
}

impl BodyWriter {
    pub(super) fn column(&mut self, id: u32, array: &ArrayRef, compression: Compression) -> Result<()> {
        self.bytes.extend(stored_type::of(array.data_type()));
        column::write(array, &mut BufferWriter::new(&mut self.bytes, compression))?;
        self.close_section(id, None);
        Ok(())
    }

    pub(super) fn kinds(&mut self, id: u32, kinds: &[RowKind], compression: Compression) {
        let numbers: Vec<u8> = kinds.iter().map(|&kind| kind as u8).collect();
        BufferWriter::new(&mut self.bytes, compression).bytes(&numbers);
        self.close_section(id, None);
    }
}
