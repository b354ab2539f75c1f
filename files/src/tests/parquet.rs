use ::parquet::arrow::ArrowWriter;
use arrow::array::{ArrayRef, Float64Array, StringArray, Time64MicrosecondArray};

use super::*;

pub(super) fn encode(rows: &RecordBatch) -> Vec<u8> {
    let mut writer = ArrowWriter::try_new(Vec::new(), rows.schema(), None).unwrap();
    writer.write(rows).unwrap();
    writer.into_inner().unwrap()
}

fn file(ids: [f64; 2], days: [&str; 2]) -> Vec<u8> {
    let ids: ArrayRef = Arc::new(Float64Array::from(ids.to_vec()));
    encode(
        &RecordBatch::try_from_iter([("ID", ids), ("day", Arc::new(StringArray::from(days.to_vec())))])
            .unwrap(),
    )
}

#[test]
fn columns_are_cast_only_without_loss() {
    let table = table(&[("day", DataType::Date), ("id", DataType::Int)], &["id"]);
    let days = ["01/02/2024", "25/12/2024"];
    assert_eq!(loaded(file([1.0, 2.0], days), &table), "day,id\n2024-02-01,1\n2024-12-25,2\n");
    assert_refused(file([1.0, 2.5], days), &table, &["row 2", "\"id\"", "2.5"]);
    assert_refused(file([1.0, 2.0], ["NA", "soon"]), &table, &["row 2", "\"day\"", "soon"]);
    assert_refused(file([1.0, 2.0], days), &cities(&[]), &["no column \"day\""]);
    assert_refused(&file([1.0, 2.0], days)[..100], &table, &["Parquet"]);
}

#[test]
fn a_table_is_inferred_from_the_schema() {
    assert_eq!(
        created(file([1.5, 2.0], ["1", "2"]), InputOptions::default()).unwrap(),
        "ID,day\n1.5,1\n2.0,2\n"
    );
}

#[test]
fn a_time_that_is_too_fine_names_a_remedy_that_works() {
    let times: ArrayRef = Arc::new(Time64MicrosecondArray::from(vec![1]));
    let file = encode(&RecordBatch::try_from_iter([("at", times)]).unwrap());
    assert_refused(&file, &table(&[("at", DataType::Time(3))], &[]), &["milliseconds", "STRING"]);
    assert_eq!(loaded(&file, &table(&[("at", DataType::String)], &[])), "at\n00:00:00.000001\n");
}
