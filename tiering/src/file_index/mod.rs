//! Paimon's file indexes: for one data file, a Bloom filter or bitmaps of some of its columns.
//!
//! A head names each column's indexes and their places, and their bytes follow. Numbers are big-endian.

mod bitmap;
mod bloom;
mod value;

use arrow::array::ArrayRef;
use arrow::buffer::BooleanBuffer;
use bytes::{Buf, BufMut, Bytes};
use lough_common::options::BloomOptions;
use lough_common::{Error, Result, Schema, SchemaId, Table};

use self::bitmap::Bitmaps;
use self::bloom::Hashes;
use crate::paimon::{DataFile, Draft, LakeBucket};
use crate::predicate::{Predicate, Test};

const MAGIC: i64 = 1_493_475_289_347_502;
const VERSION: i32 = 1;
const BLOOM: &[u8] = b"bloom-filter";
const BITMAP: &[u8] = b"bitmap";

/// Builds the indexes that a table's options ask for, from one file's rows in their order.
pub(crate) struct Indexer(Vec<IndexedColumn>);

struct IndexedColumn {
    position: usize,
    name: Vec<u8>,
    bloom: Option<(BloomOptions, Hashes)>,
    bitmaps: Option<Bitmaps>,
}

impl Indexer {
    pub fn new(table: &Table) -> Result<Self> {
        let (options, mut columns) = (&table.options, Vec::new());
        for (position, field) in table.schema.fields().iter().enumerate() {
            let bloom = options.bloom_columns.contains(&field.name).then(|| options.bloom(&field.name));
            let bloom = bloom.transpose()?.map(|options| (options, Hashes::default()));
            let bitmaps = options.bitmap_columns.contains(&field.name).then(Bitmaps::default);
            if bloom.is_some() || bitmaps.is_some() {
                columns.push(IndexedColumn { position, name: java_text(&field.name), bloom, bitmaps });
            }
        }
        Ok(Self(columns))
    }

    /// The positions of the indexed columns, rising.
    pub fn columns(&self) -> Vec<usize> {
        self.0.iter().map(|column| column.position).collect()
    }

    /// Takes the next rows, given how to find a column of the table among them.
    pub fn add(&mut self, column: impl Fn(usize) -> ArrayRef) -> Result<()> {
        for IndexedColumn { position, bloom, bitmaps, .. } in &mut self.0 {
            value::each(&column(*position), |value| {
                bloom.iter_mut().zip(value).for_each(|((_, hashes), value)| hashes.add(value));
                bitmaps.take_if(|bitmaps| !bitmaps.add(value));
            })?;
        }
        Ok(())
    }

    /// `None` if there is no index.
    pub fn finish(&mut self) -> Result<Option<Bytes>> {
        let mut columns = Vec::new();
        for IndexedColumn { name, bloom, bitmaps, .. } in self.0.drain(..) {
            let bloom = bloom.map(|(options, hashes)| (BLOOM, hashes.encode(options)));
            let bitmaps = bitmaps
                .map(Bitmaps::encode)
                .transpose()
                .map_err(Error::internal)?
                .map(|bytes| (BITMAP, bytes));
            let indexes: Vec<_> = bloom.into_iter().chain(bitmaps).collect();
            columns.extend((!indexes.is_empty()).then_some((name, indexes)));
        }
        let head = |head_bytes: usize| {
            let (mut head, mut start) = (Vec::new(), head_bytes);
            head.put_i64(MAGIC);
            [VERSION, head_bytes as i32, columns.len() as i32]
                .into_iter()
                .for_each(|number| head.put_i32(number));
            for (name, indexes) in &columns {
                put_text(&mut head, name);
                head.put_i32(indexes.len() as i32);
                for (kind, bytes) in indexes {
                    put_text(&mut head, kind);
                    [start, bytes.len()].into_iter().for_each(|number| head.put_i32(number as i32));
                    start += bytes.len();
                }
            }
            // The length of what later versions may add.
            head.put_i32(0);
            head
        };
        let mut content = head(head(0).len());
        columns
            .iter()
            .flat_map(|(_, indexes)| indexes)
            .for_each(|(_, bytes)| content.extend_from_slice(bytes));
        Ok((!columns.is_empty()).then(|| content.into()))
    }
}

/// The table with the columns that a file was written with, and today's indexes under those columns' names.
pub(crate) fn as_written(table: &Table, file: &DataFile) -> Result<Table> {
    let mut written = table.as_of(SchemaId(file.schema_id as u32))?;
    for names in [&mut written.options.bloom_columns, &mut written.options.bitmap_columns] {
        let then = |name: &String| {
            let now = &table.schema.fields()[table.schema.position(name).ok()?];
            let then = &written.schema.fields()[written.schema.position_of(now.id)?];
            (then.data_type == now.data_type).then(|| then.name.clone())
        };
        *names = names.iter().filter_map(then).collect();
    }
    Ok(written)
}

/// Gives a data file these indexes: in its manifest entry if they are small, and otherwise in a file beside it.
pub(crate) async fn attach(
    draft: &Draft,
    bucket: &LakeBucket,
    mut file: DataFile,
    indexes: Option<Bytes>,
) -> Result<DataFile> {
    (file.embedded_index, file.extra_files) = (None, Vec::new());
    match indexes {
        Some(content) if content.len() as u64 > draft.table.options.embedded_index_bytes => {
            let path = draft.folder.data_file(&draft.table, bucket, &file)?;
            file.extra_files.push(draft.write_file_index(&path, content).await?);
        }
        small => file.embedded_index = small,
    }
    Ok(file)
}

/// The rows of a file that its indexes do not rule out.
pub(crate) fn select(
    content: &[u8],
    file: &DataFile,
    schema: &Schema,
    predicate: &Predicate,
) -> Result<BooleanBuffer> {
    let damaged = || Error::damaged(format!("the indexes of {} are damaged", file.name));
    let (indexes, rows) = (parse(content).ok_or_else(damaged)?, file.row_count as usize);
    // An index has the name and the type that its column had when the file was written.
    let Ok(written) = schema.version(SchemaId(file.schema_id as u32)) else {
        return Ok(BooleanBuffer::new_set(rows));
    };
    predicate.select(rows, &mut |column, test| {
        let field = &schema.fields()[column];
        let then = written.position_of(field.id).map(|position| &written.fields()[position]);
        let Some(name) =
            then.filter(|then| then.data_type == field.data_type).map(|then| java_text(&then.name))
        else {
            return Ok(None);
        };
        let index = |wanted| {
            indexes.iter().find(|(column, kind, _)| *column == name && *kind == wanted).map(|it| it.2)
        };
        match (test, index(BITMAP), index(BLOOM)) {
            (Test::In(_) | Test::Null(true), Some(bitmaps), _) => {
                let values = if let Test::In(values) = test { Some(values) } else { None };
                bitmap::select(bitmaps, value::width(&field.data_type.to_arrow()), values, rows)?
                    .ok_or_else(damaged)
                    .map(Some)
            }
            (Test::In(values), _, Some(filter)) => {
                let may_have = bloom::may_have_any(filter, values)?.ok_or_else(damaged)?;
                Ok((!may_have).then(|| BooleanBuffer::new_unset(rows)))
            }
            _ => Ok(None),
        }
    })
}

/// A column's name, a kind of index, and that index.
type Index<'a> = (&'a [u8], &'a [u8], &'a [u8]);

fn parse(content: &[u8]) -> Option<Vec<Index<'_>>> {
    let (mut head, mut indexes) = (content, Vec::new());
    let number = |head: &mut &[u8]| head.try_get_u32().ok().map(|number| number as usize);
    (head.try_get_i64().ok()? == MAGIC && head.try_get_i32().ok()? == VERSION)
        .then(|| number(&mut head))??;
    for _ in 0..number(&mut head)? {
        let column = take_text(&mut head)?;
        for _ in 0..number(&mut head)? {
            let (kind, start, len) = (take_text(&mut head)?, number(&mut head)?, number(&mut head)?);
            indexes.push((column, kind, content.get(start..start + len)?));
        }
    }
    Some(indexes)
}

fn put_text(out: &mut Vec<u8>, text: &[u8]) {
    out.put_u16(text.len() as u16);
    out.put_slice(text);
}

fn take_text<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = rest.try_get_u16().ok()?;
    rest.split_off(..len.into())
}

/// Java's modified UTF-8, which encodes each UTF-16 unit by itself and has no zero byte.
fn java_text(text: &str) -> Vec<u8> {
    let tail = |bits: u16| 0x80 | (bits & 0x3f) as u8;
    let encode = |unit: u16| match unit {
        1..0x80 => vec![unit as u8],
        0 | 0x80..0x800 => vec![0xc0 | (unit >> 6) as u8, tail(unit)],
        _ => vec![0xe0 | (unit >> 12) as u8, tail(unit >> 6), tail(unit)],
    };
    text.encode_utf16().flat_map(encode).collect()
}
