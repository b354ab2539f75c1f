//! Turns rows into a batch and back.

use super::buffer::{BufferReader, BufferWriter};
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
            body.bytes.extend(stored_type::of(array.data_type()));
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

    /// Decodes the projection's columns. They may be of any version of the table: one that the batch
    /// lacks is null, and one of another type is cast. Whatever the bytes are, the result is valid
    /// Arrow data or an error, and the columns that the batch has are of bounded size.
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
        let stored = columns.ids().iter().zip(columns.arrow().fields()).map(|(id, field)| {
            let Some(section) = find(id.0) else { return Ok(None) };
            let mut content = content(section)?;
            let array = stored_type::take(&mut content, field.data_type()).and_then(|data_type| {
                column::read(&data_type, len, &mut BufferReader::new(content, &mut budget_bytes))
            });
            array.map(Some).map_err(|error| error.context(format_args!("column {:?}", field.name())))
        });
        let rows = columns.assemble(stored, len)?;

        let Some(section) = find(KINDS_SECTION) else { return Ok(Changes::inserts(rows)) };
        let numbers = BufferReader::new(content(section)?, &mut budget_bytes).bytes(len)?;
        let kinds = numbers.iter().map(|&number| RowKind::ALL.get(usize::from(number)).copied());
        Changes::new(
            rows,
            kinds.collect::<Option<_>>().ok_or_else(|| Error::damaged("a row has an unknown kind"))?,
        )
    }

    /// Those of the columns that the batch lacks. `None` unless all that it has are among them, in
    /// their order and of their types.
    pub fn lacking(&self, columns: &Projection) -> Option<Vec<FieldId>> {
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
