//! Columns to rows. Each pass works on one column, so its type is settled outside the inner loop.

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer, OffsetBuffer};
use arrow::datatypes::DataType as Arrow;

use super::{Rows, cell};
use crate::{Error, Result};

/// A column, reduced to one byte string per row.
enum Cells {
    Boolean(BooleanBuffer),
    Fixed(Buffer, usize),
    Variable(BinaryArray),
    /// Each cell is the run of these rows that the offsets give, or without offsets one row.
    Nested(Rows, Option<OffsetBuffer<i32>>),
}

impl Rows {
    /// Encodes `len` rows of these columns.
    pub fn encode<'a>(columns: impl IntoIterator<Item = &'a ArrayRef>, len: usize) -> Result<Self> {
        Self::encode_after([], columns, len)
    }

    /// Like [`Rows::encode`], with the same bytes in front of each row.
    pub(crate) fn encode_after<'a, const HEAD: usize>(
        head: [u8; HEAD],
        columns: impl IntoIterator<Item = &'a ArrayRef>,
        len: usize,
    ) -> Result<Self> {
        let columns: Vec<_> = columns.into_iter().map(|array| cells(array)).collect::<Result<_>>()?;
        let even_len = |column: &&(Cells, Option<NullBuffer>)| match column {
            (Cells::Fixed(_, width), None) => Some(1 + width),
            _ => None,
        };
        let mut cursors =
            vec![HEAD + columns.iter().filter_map(|column| even_len(&column)).sum::<usize>(); len];
        for column in columns.iter().filter(|column| even_len(column).is_none()) {
            advance(column, &mut cursors, |_, value| cell::encoded_len(value));
        }
        let mut total = 0;
        for cursor in &mut cursors {
            (*cursor, total) = (total, total + *cursor);
        }
        let mut bytes = vec![0; total];
        for cursor in &mut cursors {
            bytes[*cursor..][..HEAD].copy_from_slice(&head);
            *cursor += HEAD;
        }
        for column in &columns {
            advance(column, &mut cursors, |cursor, value| cell::write(value, &mut bytes[cursor..]));
        }
        Ok(Self { bytes, ends: cursors })
    }
}

/// Moves each row's cursor on by what `step` makes of its cell. Each arm compiles to a loop of its own.
fn advance(
    (cells, nulls): &(Cells, Option<NullBuffer>),
    cursors: &mut [usize],
    mut step: impl FnMut(usize, Option<&[u8]>) -> usize,
) {
    macro_rules! each {
        ($row:ident => $value:expr) => {
            match (cursors.iter_mut().enumerate(), nulls) {
                (rows, None) => rows.for_each(|($row, cursor)| *cursor += step(*cursor, Some($value))),
                (rows, Some(nulls)) => rows.for_each(|($row, cursor)| {
                    *cursor += step(*cursor, nulls.is_valid($row).then(|| $value))
                }),
            }
        };
    }
    match cells {
        Cells::Boolean(bits) => each!(row => if bits.value(row) { &[1_u8][..] } else { &[0_u8][..] }),
        Cells::Fixed(values, 4) => {
            let (values, _) = values.as_chunks::<4>();
            each!(row => &values[row][..]);
        }
        Cells::Fixed(values, 8) => {
            let (values, _) = values.as_chunks::<8>();
            each!(row => &values[row][..]);
        }
        Cells::Fixed(values, 16) => {
            let (values, _) = values.as_chunks::<16>();
            each!(row => &values[row][..]);
        }
        Cells::Fixed(values, width) => each!(row => &values[row * width..][..*width]),
        Cells::Variable(values) => each!(row => values.value(row)),
        Cells::Nested(rows, None) => each!(row => rows.get(row)),
        Cells::Nested(rows, Some(offsets)) => {
            each!(row => rows.run((offsets[row] - offsets[0]) as usize, (offsets[row + 1] - offsets[0]) as usize));
        }
    }
}

fn cells(array: &dyn Array) -> Result<(Cells, Option<NullBuffer>)> {
    let elements = |values: &dyn Array, offsets: &OffsetBuffer<i32>| {
        let (start, end) = (offsets[0] as usize, offsets[offsets.len() - 1] as usize);
        let rows = Rows::encode([&values.slice(start, end - start)], end - start)?;
        Ok::<_, Error>(Cells::Nested(rows, Some(offsets.clone())))
    };
    let cells = match array.data_type() {
        Arrow::Boolean => Cells::Boolean(array.as_boolean().values().clone()),
        Arrow::Utf8 => Cells::Variable(array.as_string::<i32>().clone().into()),
        Arrow::Binary => Cells::Variable(array.as_binary().clone()),
        Arrow::List(_) => elements(array.as_list::<i32>().values(), array.as_list::<i32>().offsets())?,
        Arrow::Map(..) => elements(array.as_map().entries(), array.as_map().offsets())?,
        Arrow::Struct(_) => Cells::Nested(Rows::encode(array.as_struct().columns(), array.len())?, None),
        other => {
            let width = other
                .primitive_width()
                .ok_or_else(|| Error::invalid(format!("a row cannot hold {other}")))?;
            let data = array.to_data();
            Cells::Fixed(data.buffers()[0].slice(data.offset() * width), width)
        }
    };
    Ok((cells, array.nulls().filter(|nulls| nulls.null_count() > 0).cloned()))
}
