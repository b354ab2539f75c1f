//! The text and the JSON of any Arrow value. The text of a nested value is its JSON.

use std::collections::HashSet;
use std::io;
use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, downcast_run_array};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{ArrowNativeType, DataType as Arrow, Fields};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use base64::prelude::{BASE64_STANDARD, Engine};

const FORMAT: FormatOptions = FormatOptions::new().with_display_error(false);

/// Something that each row of an array has.
type PerRow<'a, T> = Box<dyn Fn(usize) -> T + 'a>;

/// Prints the values of one array.
pub(super) struct Printer<'a> {
    nulls: Option<NullBuffer>,
    shape: Shape<'a>,
}

enum Shape<'a> {
    /// Booleans and exact numbers, whose text is also JSON.
    Literal(ArrayFormatter<'a>),
    Float(ArrayFormatter<'a>),
    String(PerRow<'a, &'a str>),
    Bytes(PerRow<'a, &'a [u8]>),
    /// Dates, times and whatever else JSON holds in a string.
    Other(ArrayFormatter<'a>),
    List(PerRow<'a, Range<usize>>, Box<Printer<'a>>),
    Map(PerRow<'a, Range<usize>>, Box<[Printer<'a>; 2]>),
    Struct(Object<'a>),
    /// A dictionary or runs: each row points at a value.
    Indirect(PerRow<'a, usize>, Box<Printer<'a>>),
}

impl<'a> Printer<'a> {
    fn new(array: &'a dyn Array) -> io::Result<Self> {
        let formatter = || ArrayFormatter::try_new(array, &FORMAT).map_err(io::Error::other);
        let child = |values: &'a ArrayRef| Self::new(values).map(Box::new);
        macro_rules! values {
            ($array:expr) => {{
                let array = $array;
                Box::new(move |row| array.value(row))
            }};
        }
        macro_rules! list {
            ($list:expr, $length:ident) => {{
                let list = $list;
                let range = move |row: usize| {
                    let start = list.value_offsets()[row].as_usize();
                    start..start + list.$length(row).as_usize()
                };
                Shape::List(Box::new(range), child(list.values())?)
            }};
        }
        let shape = match array.data_type() {
            Arrow::Utf8 => Shape::String(values!(array.as_string::<i32>())),
            Arrow::LargeUtf8 => Shape::String(values!(array.as_string::<i64>())),
            Arrow::Utf8View => Shape::String(values!(array.as_string_view())),
            Arrow::Binary => Shape::Bytes(values!(array.as_binary::<i32>())),
            Arrow::LargeBinary => Shape::Bytes(values!(array.as_binary::<i64>())),
            Arrow::BinaryView => Shape::Bytes(values!(array.as_binary_view())),
            Arrow::FixedSizeBinary(_) => Shape::Bytes(values!(array.as_fixed_size_binary())),
            Arrow::List(_) => list!(array.as_list::<i32>(), value_length),
            Arrow::LargeList(_) => list!(array.as_list::<i64>(), value_length),
            Arrow::ListView(_) => list!(array.as_list_view::<i32>(), value_size),
            Arrow::LargeListView(_) => list!(array.as_list_view::<i64>(), value_size),
            &Arrow::FixedSizeList(_, size) => Shape::List(
                Box::new(move |row| row * size.as_usize()..(row + 1) * size.as_usize()),
                child(array.as_fixed_size_list().values())?,
            ),
            Arrow::Map(..) => {
                let (map, offsets) = (array.as_map(), array.as_map().value_offsets());
                Shape::Map(
                    Box::new(|row| offsets[row].as_usize()..offsets[row + 1].as_usize()),
                    Box::new([Self::new(map.keys())?, Self::new(map.values())?]),
                )
            }
            Arrow::Struct(fields) => Shape::Struct(Object::new(fields, array.as_struct().columns())?),
            Arrow::Dictionary(..) if !array.as_any_dictionary().values().is_empty() => {
                let keys = array.as_any_dictionary().normalized_keys();
                Shape::Indirect(Box::new(move |row| keys[row]), child(array.as_any_dictionary().values())?)
            }
            Arrow::RunEndEncoded(..) => downcast_run_array!(
                array => Shape::Indirect(Box::new(|row| array.get_physical_index(row)), child(array.values())?),
                _ => Shape::Other(formatter()?),
            ),
            other if other.is_floating() => Shape::Float(formatter()?),
            other if other.is_numeric() || *other == Arrow::Boolean => Shape::Literal(formatter()?),
            _ => Shape::Other(formatter()?),
        };
        Ok(Self { nulls: array.logical_nulls(), shape })
    }

    pub fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    /// Whether any text at all may be a value, `NULL` and `=1+1` included.
    pub fn is_text(&self) -> bool {
        match &self.shape {
            Shape::Indirect(_, values) => values.is_text(),
            shape => matches!(shape, Shape::String(_) | Shape::Bytes(_)),
        }
    }

    /// Appends the text of a value that is not null.
    pub fn text(&self, row: usize, out: &mut String) -> io::Result<()> {
        match &self.shape {
            Shape::Literal(formatter) | Shape::Other(formatter) => {
                formatter.value(row).write(out).map_err(io::Error::other)?;
            }
            Shape::Float(formatter) => {
                formatter.value(row).write(out).map_err(io::Error::other)?;
                if out.ends_with("inf") {
                    out.replace_range(out.len() - "inf".len().., "Infinity");
                }
            }
            Shape::String(value) => out.push_str(value(row)),
            Shape::Bytes(value) => BASE64_STANDARD.encode_string(value(row), out),
            Shape::List(range, elements) => {
                enclose(['[', ']'], range(row), out, |element, out| elements.json(element, out))?;
            }
            Shape::Map(range, pair) => enclose(['{', '}'], range(row), out, |entry, out| {
                pair[0].quoted(entry, out)?;
                out.push(':');
                pair[1].json(entry, out)
            })?,
            Shape::Struct(object) => object.json(row, out)?,
            Shape::Indirect(position, values) => values.text(position(row), out)?,
        }
        Ok(())
    }

    fn json(&self, row: usize, out: &mut String) -> io::Result<()> {
        match &self.shape {
            _ if self.is_null(row) => out.push_str("null"),
            Shape::String(_) | Shape::Bytes(_) | Shape::Other(_) => self.quoted(row, out)?,
            Shape::Indirect(position, values) => values.json(position(row), out)?,
            Shape::Float(_) => {
                let start = out.len();
                self.text(row, out)?;
                // JSON has no number for NaN or an infinity.
                if !out.ends_with(|last: char| last.is_ascii_digit()) {
                    quote_from(start, out)?;
                }
            }
            _ => self.text(row, out)?,
        }
        Ok(())
    }

    /// Appends a value's text as a JSON string.
    fn quoted(&self, row: usize, out: &mut String) -> io::Result<()> {
        let start = out.len();
        self.text(row, out)?;
        quote_from(start, out)
    }
}

/// Prints named columns as JSON objects.
pub(crate) struct Object<'a> {
    /// Each column's name as a JSON string, and a colon.
    labels: Vec<String>,
    columns: Vec<Printer<'a>>,
}

impl<'a> Object<'a> {
    /// A name that repeats gets a number, as in `id_2`, since most readers keep one value per name.
    pub fn new(fields: &Fields, columns: &'a [ArrayRef]) -> io::Result<Self> {
        let mut taken: HashSet<String> = fields.iter().map(|field| field.name().clone()).collect();
        let mut seen = HashSet::new();
        let labels = fields.iter().map(|field| {
            let name = field.name();
            let mut numbered = (2..).map(|number| format!("{name}_{number}"));
            let renamed =
                if seen.insert(name) { None } else { numbered.find(|name| taken.insert(name.clone())) };
            Ok(serde_json::to_string(renamed.as_ref().unwrap_or(name))? + ":")
        });
        Ok(Self {
            labels: labels.collect::<io::Result<_>>()?,
            columns: columns.iter().map(|column| Printer::new(column)).collect::<io::Result<_>>()?,
        })
    }

    pub(super) fn columns(&self) -> &[Printer<'a>] {
        &self.columns
    }

    pub fn json(&self, row: usize, out: &mut String) -> io::Result<()> {
        enclose(['{', '}'], 0..self.columns.len(), out, |column, out| {
            out.push_str(&self.labels[column]);
            self.columns[column].json(row, out)
        })
    }
}

/// Appends items between brackets, with commas between them.
fn enclose(
    [open, close]: [char; 2],
    items: Range<usize>,
    out: &mut String,
    print: impl Fn(usize, &mut String) -> io::Result<()>,
) -> io::Result<()> {
    out.push(open);
    for item in items.clone() {
        out.extend((item > items.start).then_some(','));
        print(item, out)?;
    }
    out.push(close);
    Ok(())
}

/// Turns the end of `out` into a JSON string.
fn quote_from(start: usize, out: &mut String) -> io::Result<()> {
    if out[start..].bytes().any(|byte| matches!(byte, ..b' ' | b'"' | b'\\')) {
        let escaped = serde_json::to_string(&out[start..])?;
        out.replace_range(start.., &escaped);
    } else {
        out.insert(start, '"');
        out.push('"');
    }
    Ok(())
}
