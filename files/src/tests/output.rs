use std::io;

use arrow::array::{ArrayRef, Float64Array, Int32Array, NullArray, StringArray};
use arrow::compute::cast;
use arrow::datatypes::DataType as Arrow;

use super::*;
use crate::parse_value;

fn rows(ids: &[i32], cities: &[&str]) -> RecordBatch {
    let ids: ArrayRef = Arc::new(Int32Array::from(ids.to_vec()));
    RecordBatch::try_from_iter([("id", ids), ("city", Arc::new(StringArray::from(cities.to_vec())))]).unwrap()
}

#[test]
fn a_table_is_aligned_and_cannot_drive_the_terminal() {
    let printed = print(&rows(&[1, 200], &["東京", "\u{1b}[2J\n"]), OutputFormat::Table);
    assert_eq!(printed, " id | city\n----+------------\n  1 | 東京\n200 | \\u{1b}[2J\\n\n");
}

#[test]
fn a_header_is_printed_once_for_each_result() {
    let mut out = Vec::new();
    let mut writer = RowWriter::new(&mut out, OutputFormat::Csv);
    for _ in 0..2 {
        writer.write(&rows(&[1], &["a"])).unwrap();
        writer.flush().unwrap();
    }
    writer.end_result().unwrap();
    writer.write(&rows(&[], &[])).unwrap();
    writer.end_result().unwrap();
    assert_eq!(out, b"id,city\n1,a\n1,a\nid,city\n");
    assert_eq!(print(&rows(&[], &[]), OutputFormat::Jsonl), "");
    assert_eq!(print(&rows(&[], &[]), OutputFormat::Table), "id | city\n---+-----\n");
}

#[test]
fn formulas_are_guarded_and_numbers_are_not() {
    let printed = print(&rows(&[-1, 2, 3, 4, 5], &["=1+1", "'@a", "-1.5", "-D", "'tis"]), OutputFormat::Csv);
    assert_eq!(printed, "id,city\n-1,'=1+1\n2,''@a\n3,-1.5\n4,-D\n5,'tis\n");
}

#[test]
fn json_keeps_every_column_of_any_arrow_type() {
    let text = parse_value("a\"b", &DataType::String).unwrap();
    let list = parse_value("[1,null]", &DataType::Array(Box::new(DataType::Int))).unwrap();
    let element = Arc::new(Field::new("element", DataType::Int).to_arrow());
    let dictionary = Arrow::Dictionary(Box::new(Arrow::Int8), Box::new(Arrow::Utf8));
    let columns: [(&str, ArrayRef); 6] = [
        ("a", cast(&text, &Arrow::Utf8View).unwrap()),
        ("a", cast(&text, &dictionary).unwrap()),
        ("a_2", cast(&list, &Arrow::LargeList(element.clone())).unwrap()),
        ("b", cast(&list, &Arrow::FixedSizeList(element, 2)).unwrap()),
        ("c", Arc::new(Float64Array::from(vec![f64::NAN]))),
        ("d", Arc::new(NullArray::new(1))),
    ];
    let expected = r#"{"a":"a\"b","a_3":"a\"b","a_2":[1,null],"b":[1,null],"c":"NaN","d":null}"#;
    assert_eq!(
        print(&RecordBatch::try_from_iter(columns).unwrap(), OutputFormat::Jsonl).trim_end(),
        expected
    );
}

#[test]
fn a_closed_pipe_stays_recognisable() {
    let (_, pipe) = io::pipe().unwrap();
    let mut writer = RowWriter::new(pipe, OutputFormat::Jsonl);
    writer.write(&rows(&[1], &["a"])).unwrap();
    assert_eq!(writer.flush().unwrap_err().kind(), io::ErrorKind::BrokenPipe);
}
