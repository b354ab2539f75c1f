//! Turns rows into a batch and back.

use arrow::array::{RecordBatch, RecordBatchOptions, new_null_array};

use super::buffer::{BufferReader, BufferWriter};
use super::{Batch, BodyWriter, Compression, Header, KINDS_SECTION, Section, column};
use crate::{Changes, Error, Projection, Result, RowKind, limits};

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
            column::write(array, &mut BufferWriter::new(&mut body.bytes, compression))?;
            body.close_section(id.0, None);
        }
        if let Some(kinds) = changes.kinds() {
            let numbers: Vec<u8> = kinds.iter().map(|&kind| kind as u8).collect();
            BufferWriter::new(&mut body.bytes, compression).bytes(&numbers);
            body.close_section(KINDS_SECTION, None);
        }
        Ok(body.finish(Header { row_count: changes.len() as u32, ..header }))
    }

    /// Decodes the projection's columns. One that was added after the batch was written is null.
    /// Whatever the bytes are, the result is valid Arrow data of
    /// bounded size, or an error.
    pub fn decode(&self, columns: &Projection) -> Result<Changes> {
        let len = self.header.row_count as usize;
        if len > limits::BATCH_ROWS {
            return Err(Error::damaged(format!("a batch claims {len} rows")));
        }
        let mut sections: Vec<Section> = self.sections().collect();
        sections.sort_by_key(|section| section.id);
        let find =
            |id: u32| sections.binary_search_by_key(&id, |section| section.id).ok().map(|at| &sections[at]);
        let content = |section| self.content(section).map(|content| self.body.slice_ref(content));

        // Twice the limit, because a reader also counts the null bitmaps and its own scratch space.
        let mut budget_bytes = 2 * limits::DECODED_BATCH_BYTES;
        let mut arrays = Vec::with_capacity(columns.ids().len());
        for ((id, field), added_in) in
            columns.ids().iter().zip(columns.arrow().fields()).zip(&*columns.added_in)
        {
            if *added_in > self.header.schema {
                arrays.push(new_null_array(field.data_type(), len));
                continue;
            }
            let section = find(id.0)
                .ok_or_else(|| Error::damaged(format!("a batch lacks column {:?}", field.name())))?;
            let mut buffers = BufferReader::new(content(section)?, &mut budget_bytes);
            let array = column::read(field.data_type(), len, &mut buffers);
            arrays.push(array.map_err(|error| error.context(format_args!("column {:?}", field.name())))?);
        }
        let options = RecordBatchOptions::new().with_row_count(Some(len));
        let rows = RecordBatch::try_new_with_options(columns.arrow().clone(), arrays, &options)?;

        let Some(section) = find(KINDS_SECTION) else { return Ok(Changes::inserts(rows)) };
        let numbers = BufferReader::new(content(section)?, &mut budget_bytes).bytes(len)?;
        let kinds = numbers.iter().map(|&number| RowKind::ALL.get(usize::from(number)).copied());
        Changes::new(
            rows,
            kinds.collect::<Option<_>>().ok_or_else(|| Error::damaged("a row has an unknown kind"))?,
        )
    }

    /// Whether the batch has a section for each of these columns that its schema has and, row kinds
    /// aside, no other.
    pub fn has_exactly(&self, columns: &Projection) -> bool {
        let count = columns.added_in.partition_point(|&added_in| added_in <= self.header.schema);
        let with_kinds = usize::from(self.section_count) > count;
        let expected =
            columns.ids()[..count].iter().map(|id| id.0).chain(with_kinds.then_some(KINDS_SECTION));
        self.sections().map(|section| section.id).eq(expected)
    }
}
