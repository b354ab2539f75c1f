//! Seeded round trips of random columns through batches and rows, and random damage to batches.

use std::sync::Arc;

use arrow::array::{
    ArrayData, ArrayRef, AsArray, BooleanArray, ListArray, MapArray, RecordBatch, StringArray, StructArray,
    make_array,
};
use arrow::buffer::{Buffer, NullBuffer, OffsetBuffer};
use arrow::datatypes::DataType as Arrow;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::*;
use crate::row::{self, Rows};
use crate::{Changes, DataType, Field, RowKind, Schema};

fn random_type(random: &mut SmallRng, depth: usize) -> DataType {
    use DataType::*;
    let simple = [
        Boolean,
        TinyInt,
        SmallInt,
        Int,
        BigInt,
        Float,
        Double,
        Decimal { precision: 38, scale: 2 },
        String,
        Bytes,
        Date,
        TimestampLtz(9),
    ];
    match random.random_range(0..simple.len() + 3 * depth.min(2)) {
        index if index < simple.len() => simple[index].clone(),
        index if index % 3 == 0 => Array(random_type(random, depth - 1).into()),
        index if index % 3 == 1 => Map(String.into(), random_type(random, depth - 1).into()),
        _ => Row(vec![
            Field::new("a", random_type(random, depth - 1)),
            Field::new("b", random_type(random, depth - 1)),
        ]),
    }
}

fn random_array(random: &mut SmallRng, data_type: &Arrow, len: usize, nullable: bool) -> ArrayRef {
    let share = if nullable { [0.0, 0.3, 1.0][random.random_range(0..3)] } else { 0.0 };
    let nulls = Some(NullBuffer::from_iter((0..len).map(|_| !random.random_bool(share))))
        .filter(|nulls| nulls.null_count() > 0);
    let offsets =
        OffsetBuffer::<i32>::from_lengths((0..len).map(|_| random.random_range(0..3)).collect::<Vec<_>>());
    let children = offsets[len] as usize;
    match data_type {
        Arrow::Boolean => {
            Arc::new(BooleanArray::new((0..len).map(|_| random.random::<bool>()).collect(), nulls))
        }
        Arrow::Utf8 | Arrow::Binary => {
            let text = StringArray::from_iter_values(
                (0..len).map(|_| "é".repeat([0, 1, 126, 127, 300][random.random_range(0..5)])),
            );
            let (offsets, values, _) = text.into_parts();
            arrow::compute::cast(&StringArray::new(offsets, values, nulls), data_type).unwrap()
        }
        Arrow::List(element) => Arc::new(ListArray::new(
            element.clone(),
            offsets,
            random_array(random, element.data_type(), children, true),
            nulls,
        )),
        Arrow::Map(entry, _) => {
            let entries = random_array(random, entry.data_type(), children, false).as_struct().clone();
            Arc::new(MapArray::new(entry.clone(), offsets, entries, nulls, false))
        }
        Arrow::Struct(fields) => {
            let columns = fields
                .iter()
                .map(|field| random_array(random, field.data_type(), len, field.is_nullable()))
                .collect();
            Arc::new(StructArray::new(fields.clone(), columns, nulls))
        }
        fixed => {
            // Values that differ only in their lowest so many bytes, to meet every narrowing.
            let width = fixed.primitive_width().unwrap();
            let (varying, rest) = (random.random_range(0..=width), random.random::<u8>());
            let bytes: Vec<u8> = (0..len * width)
                .map(|at| if at % width < varying { random.random() } else { rest })
                .collect();
            make_array(
                ArrayData::builder(fixed.clone())
                    .len(len)
                    .nulls(nulls)
                    .add_buffer(Buffer::from(&bytes[..]))
                    .build()
                    .unwrap(),
            )
        }
    }
}

/// A schema, and a slice of random rows of it.
fn random_changes(random: &mut SmallRng) -> (Schema, Changes) {
    let schema = Schema::new(
        (0..4).map(|column| Field::new(format!("c{column}"), random_type(random, 3))).collect(),
        &[],
    )
    .unwrap();
    let (arrow, len) = (schema.all().arrow().clone(), random.random_range(1..200));
    let columns =
        arrow.fields().iter().map(|field| random_array(random, field.data_type(), len, true)).collect();
    let kinds = (0..len).map(|_| RowKind::ALL[random.random_range(0..4)]).collect();
    let start = random.random_range(0..len);
    (
        schema,
        Changes::new(RecordBatch::try_new(arrow, columns).unwrap(), kinds).unwrap().slice(start, len - start),
    )
}

fn stored(schema: &Schema, changes: &Changes, compression: Compression) -> Vec<u8> {
    let batch = Batch::encode(Header::default(), changes, &schema.all(), compression).unwrap();
    [&batch.header_bytes()[..], batch.body()].concat()
}

#[test]
fn any_columns_come_back_from_a_batch_whole_or_pruned() {
    for seed in 0..300 {
        let (schema, changes) = random_changes(&mut SmallRng::seed_from_u64(seed));
        let compression = [Compression::None, Compression::Lz4, Compression::Zstd][seed as usize % 3];
        let batch = Batch::parse(&mut stored(&schema, &changes, compression).into()).unwrap();
        assert_eq!(batch.decode(&schema.all()).unwrap(), changes, "seed {seed}");
        let (some, expected) = (schema.project(&[3, 1]).unwrap(), changes.rows().project(&[3, 1]).unwrap());
        assert_eq!(
            batch.prune(some.ids()).decode(&some).unwrap(),
            changes.with_rows(expected),
            "seed {seed}"
        );
    }
}

#[test]
fn any_columns_come_back_from_rows() {
    for seed in 0..300 {
        let (schema, changes) = random_changes(&mut SmallRng::seed_from_u64(seed));
        let rows = Rows::encode(changes.rows().columns(), changes.len()).unwrap();
        assert_eq!(
            &row::decode(rows.iter().collect(), schema.all().arrow()).unwrap(),
            changes.rows(),
            "seed {seed}"
        );
    }
}

#[test]
fn a_flipped_bit_is_always_noticed() {
    for seed in 0..300 {
        let random = &mut SmallRng::seed_from_u64(seed);
        let (schema, changes) = random_changes(random);
        let mut bytes = stored(&schema, &changes, Compression::Lz4);
        let at = random.random_range(0..bytes.len().min(if seed % 2 == 0 { 120 } else { usize::MAX }));
        bytes[at] ^= 1 << random.random_range(0..8);
        assert!(
            Batch::parse(&mut bytes.into()).and_then(|batch| batch.decode(&schema.all())).is_err(),
            "seed {seed}"
        );
    }
}

#[test]
fn wrong_bytes_under_right_checksums_give_an_error_or_valid_arrow() {
    let mut refused = 0;
    for seed in 0..1000 {
        let random = &mut SmallRng::seed_from_u64(seed);
        let (schema, changes) = random_changes(random);
        let sound = Batch::encode(Header::default(), &changes, &schema.all(), Compression::Lz4).unwrap();
        let mut body = BodyWriter::new(sound.section_count.into(), 0);
        for section in sound.sections() {
            let mut content = sound.body[section.range].to_vec();
            let at = random.random_range(0..content.len().min(40));
            content[at] = if random.random_bool(0.3) { random.random() } else { content[at] };
            body.bytes.extend(content);
            body.close_section(section.id, None);
        }
        match body.finish(sound.header).decode(&schema.all()) {
            Ok(changes) => {
                changes.rows().columns().iter().for_each(|column| column.to_data().validate_full().unwrap())
            }
            Err(_) => refused += 1,
        }
    }
    assert!(refused > 100);
}
