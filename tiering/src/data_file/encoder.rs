//! Turns batches into the bytes of one Parquet file. No I/O happens here.

use std::mem::take;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{Schema as ArrowSchema, SchemaRef};
use bytes::Bytes;
use lough_common::Table;
use parquet::arrow::arrow_writer::{ArrowColumnWriter, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::basic::{Compression, Type as Physical, ZstdLevel};
use parquet::errors::Result;
use parquet::file::metadata::ParquetMetaData;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::{SchemaDescriptor, TypePtr};

use super::int96;
use super::layout::{SEQUENCE, arrow_schema, file_fields, parquet_schema};

/// A column with more distinct values than fit here gains little from a dictionary, and is slow to
/// write with one.
const DICTIONARY_BYTES: usize = 128 << 10;

pub(super) struct Encoder {
    file: SerializedFileWriter<Vec<u8>>,
    /// The columns as they are encoded: see [`int96`].
    disguised: SchemaRef,
    factory: ArrowRowGroupWriterFactory,
    /// The open row group's leaf columns. Empty between row groups.
    leaves: Vec<ArrowColumnWriter>,
}

impl Encoder {
    pub fn new(table: &Table) -> Result<Self> {
        let fields = file_fields(table);
        let root = parquet_schema(&fields)?;
        let properties = Arc::new(properties(table, &root)?);
        let disguised: Vec<_> = arrow_schema(&fields).fields().iter().map(int96::disguise_field).collect();
        let disguised = Arc::new(ArrowSchema::new(disguised));
        let template =
            SerializedFileWriter::new(std::io::sink(), int96::disguise_schema(&root)?, properties.clone())?;
        Ok(Self {
            factory: ArrowRowGroupWriterFactory::try_new(&template, disguised.clone())?,
            file: SerializedFileWriter::new(Vec::new(), root, properties)?,
            disguised,
            leaves: Vec::new(),
        })
    }

    /// Adds rows to the open row group. `columns` are all of the file's.
    pub fn write(&mut self, columns: &[ArrayRef]) -> Result<()> {
        if self.leaves.is_empty() {
            self.leaves = self.factory.create_column_writers(self.file.flushed_row_groups().len())?;
        }
        let mut writers = self.leaves.iter_mut();
        for (field, column) in self.disguised.fields().iter().zip(columns) {
            for (leaf, writer) in
                compute_leaves(field, &int96::disguise_array(column)?)?.iter().zip(&mut writers)
            {
                writer.write(leaf)?;
            }
        }
        Ok(())
    }

    /// The size of the closed row groups.
    pub fn written_bytes(&self) -> usize {
        self.file.bytes_written()
    }

    /// The size of all row groups, counting the pages that are still open as uncompressed.
    pub fn estimated_bytes(&self) -> usize {
        self.written_bytes()
            + self.leaves.iter().map(ArrowColumnWriter::get_estimated_total_bytes).sum::<usize>()
    }

    pub fn close_row_group(&mut self) -> Result<()> {
        if self.leaves.is_empty() {
            return Ok(());
        }
        let columns = self.file.schema_descr().columns().to_vec();
        let mut group = self.file.next_row_group()?;
        for (writer, column) in take(&mut self.leaves).into_iter().zip(&columns) {
            let mut chunk = writer.close()?;
            if column.physical_type() == Physical::INT96 {
                int96::relabel(chunk.close_mut(), column)?;
            }
            chunk.append_to_row_group(&mut group)?;
        }
        group.close().map(drop)
    }

    /// Writes the footer.
    pub fn finish(&mut self) -> Result<ParquetMetaData> {
        self.close_row_group()?;
        self.file.finish()
    }

    /// The next part of the file.
    pub fn take_bytes(&mut self) -> Bytes {
        take(self.file.inner_mut()).into()
    }
}

/// Parquet's first version of pages and encodings, which every version of Paimon reads.
fn properties(table: &Table, root: &TypePtr) -> Result<WriterProperties> {
    let mut properties = WriterProperties::builder()
        .set_compression(Compression::ZSTD(ZstdLevel::try_new(1)?))
        .set_dictionary_page_size_limit(DICTIONARY_BYTES)
        .set_column_dictionary_enabled(SEQUENCE.into(), false);
    if let [key] = table.lake_key()[..] {
        for unique in [root.get_fields()[0].name(), &table.schema.fields()[key].name] {
            properties = properties.set_column_dictionary_enabled(unique.into(), false);
        }
    }
    for column in SchemaDescriptor::new(root.clone()).columns() {
        if column.physical_type() == Physical::INT96 {
            properties = properties
                .set_column_dictionary_enabled(column.path().clone(), false)
                .set_column_statistics_enabled(column.path().clone(), EnabledStatistics::None);
        }
    }
    Ok(properties.build())
}
