//! Random values of every type are printed and loaded again.

use arrow::array::*;
use arrow::buffer::OffsetBuffer;
use arrow::compute::{cast, nullif};
use arrow::datatypes::DataType as Arrow;
use rand::prelude::*;

use super::*;

const PIECES: [&str; 20] = [
    "", "a", "NA", "NULL", " ", ",", ";", "\t", "\"", "'", "\n", "\r", "\\", "=", "-", "+I", "1", "é", "\0",
    "{",
];

fn types() -> Vec<DataType> {
    use DataType::*;
    let decimals = [(38, 0), (38, 38), (6, 3)].map(|(precision, scale)| Decimal { precision, scale });
    let mut types =
        vec![Boolean, TinyInt, SmallInt, Int, BigInt, Float, Double, String, Bytes, Date, Time(3)];
    types.extend([Timestamp(3), Timestamp(9), TimestampLtz(6)].into_iter().chain(decimals));
    let row = Row(types
        .iter()
        .enumerate()
        .map(|(index, of)| Field::new(format!("f{index}"), of.clone()))
        .collect());
    let maps: Vec<_> = types.iter().map(|of| Map(Box::new(of.clone()), Box::new(of.clone()))).collect();
    let deep = Map(Box::new(Array(Box::new(Int))), Box::new(Array(Box::new(row.clone()))));
    types.into_iter().chain(maps).chain([row, deep]).collect()
}

fn values(data_type: &DataType, len: usize, rng: &mut StdRng) -> ArrayRef {
    macro_rules! random {
        ($array:ty, $value:expr) => {
            Arc::new(<$array>::from((0..len).map(|_| $value).collect::<Vec<_>>())) as ArrayRef
        };
    }
    let offsets = OffsetBuffer::<i32>::from_lengths((0..len).map(|_| rng.random_range(0..3)));
    let count = offsets[len] as usize;
    let float = |rng: &mut StdRng| {
        let any = f64::from_bits(rng.random::<u64>() >> 2);
        *[any, rng.random(), 1.234, -0.0, 1e30, f64::NAN, f64::NEG_INFINITY].choose(rng).unwrap()
    };
    let arrow = data_type.to_arrow();
    let array = match (data_type, &arrow) {
        (DataType::Boolean, _) => random!(BooleanArray, rng.random::<bool>()),
        (DataType::TinyInt, _) => random!(Int8Array, rng.random::<i8>()),
        (DataType::SmallInt, _) => random!(Int16Array, rng.random::<i16>()),
        (DataType::Int, _) => random!(Int32Array, rng.random::<i32>()),
        (DataType::Float | DataType::Double, _) => random!(Float64Array, float(rng)),
        (DataType::Date, _) => random!(Int32Array, rng.random_range(-1_000_000..4_000_000)),
        (DataType::Time(_), _) => random!(Int32Array, rng.random_range(0..86_400_000)),
        (DataType::BigInt | DataType::Timestamp(9), _) => random!(Int64Array, rng.random::<i64>()),
        (DataType::Timestamp(_) | DataType::TimestampLtz(_), _) => {
            random!(Int64Array, rng.random::<i64>() >> 14)
        }
        (DataType::String | DataType::Bytes, _) => {
            random!(
                StringArray,
                (0..rng.random_range(0..4)).map(|_| *PIECES.choose(rng).unwrap()).collect::<String>()
            )
        }
        (DataType::Decimal { precision, .. }, _) => {
            let bound = 10_i128.pow((*precision).into());
            let values = (0..len).map(|_| rng.random_range(1 - bound..bound));
            Arc::new(Decimal128Array::from_iter_values(values).with_data_type(arrow.clone()))
        }
        (DataType::Array(element), Arrow::List(field)) => {
            Arc::new(ListArray::new(field.clone(), offsets, with_nulls(element, count, rng), None))
        }
        (DataType::Map(key, value), Arrow::Map(entry, _)) if let Arrow::Struct(pair) = entry.data_type() => {
            let columns = vec![values(key, count, rng), with_nulls(value, count, rng)];
            Arc::new(MapArray::new(
                entry.clone(),
                offsets,
                StructArray::new(pair.clone(), columns, None),
                None,
                false,
            ))
        }
        (DataType::Row(fields), Arrow::Struct(arrow)) => {
            let columns = fields.iter().map(|field| with_nulls(&field.data_type, len, rng)).collect();
            Arc::new(StructArray::new(arrow.clone(), columns, None))
        }
        _ => unreachable!("{data_type} is {arrow}"),
    };
    cast(&array, &arrow).unwrap()
}

fn with_nulls(data_type: &DataType, len: usize, rng: &mut StdRng) -> ArrayRef {
    let nulls: BooleanArray = (0..len).map(|_| Some(rng.random_bool(0.2))).collect();
    nullif(&values(data_type, len, rng), &nulls).unwrap()
}

fn assert_round_trips(types: &[DataType], seed: u64) {
    let rng = &mut StdRng::seed_from_u64(seed);
    let fields = types.iter().enumerate().map(|(index, of)| Field::new(format!("=c{index}"), of.clone()));
    let table = create(TableDefinition::new(fields)).unwrap();
    let columns = types.iter().map(|data_type| with_nulls(data_type, 40, rng)).collect();
    let rows = RecordBatch::try_new(table.schema.for_writes().arrow().clone(), columns).unwrap();

    let printed = [OutputFormat::Csv, OutputFormat::Jsonl].map(|format| print(&rows, format).into_bytes());
    for (format, file) in printed.into_iter().chain([parquet::encode(&rows)]).enumerate() {
        let loaded = load(input(file, InputOptions::default()).unwrap(), &table).unwrap();
        for (actual, expected) in loaded.rows().columns().iter().zip(rows.columns()) {
            assert_eq!(actual, expected, "seed {seed}, format {format}");
        }
    }
}

#[test]
fn every_type_loads_back_unchanged() {
    (0..10).for_each(|seed| assert_round_trips(&types(), seed));
}

#[test]
fn rows_of_nulls_load_back_too() {
    assert_round_trips(&[DataType::Int], 0);
    (0..10).for_each(|seed| assert_round_trips(&[DataType::String, DataType::Date], seed));
}
