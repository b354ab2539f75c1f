use lough_common::{DataType, RowKind, limits};

use super::*;
use crate::{DateOrder, DecimalMark};

const CITIES: &str = "id,city\n1,Oslo\n2,São Paulo\n";

#[test]
fn dialects_and_titles_give_the_same_rows() {
    let utf16: Vec<u8> = format!("\u{FEFF}{CITIES}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let files = [
        "id;city\r\n1;Oslo\r\n2;São Paulo",
        "\u{FEFF}id\tcity\r1\tOslo\r2\tSão Paulo\r",
        "id|city\n1|Oslo\n2|São Paulo\n",
        "\"id\", \"city\"\n1, Oslo\n2, \"São Paulo\"\n",
        "Cities\n\nid,city\n\n1,Oslo\n,\n2,São Paulo\n\n",
        "Cities, by size\nid;city\n1;Oslo\n2;São Paulo\n",
        "\"Big\" cities,,\nid,city,\n1,Oslo,\n2,São Paulo,\n",
        "sep=;\nid;city\n1;Oslo\n2;São Paulo\n",
    ];
    for file in files.map(str::as_bytes).into_iter().chain([&utf16[..]]) {
        assert_eq!(loaded(file, &cities(&[])), CITIES);
        assert_eq!(created(file, InputOptions::default()).unwrap(), CITIES);
    }
}

#[test]
fn a_header_matches_in_any_case_order_and_spacing() {
    let table =
        table(&[("order_id", DataType::Int), ("city", DataType::String), ("offset", DataType::Int)], &[]);
    assert_eq!(loaded(" CITY ,Order ID,_offset\nOslo,1,7\n", &table), "order_id,city,offset\n1,Oslo,\n");
}

#[test]
fn options_name_the_delimiter_and_the_header() {
    let options =
        InputOptions { delimiter: "~".parse().ok(), header_line: 2.try_into().ok(), ..Default::default() };
    assert_eq!(created("made~today\nid~city\n1~Oslo\n2~São Paulo\n", options).unwrap(), CITIES);
    assert!(created("{\"id\":1}", options).unwrap_err().to_string().contains("not CSV"));
}

#[test]
fn null_words_stay_text_in_a_text_column() {
    assert_eq!(loaded("id,city\nNA,NA\nnull,\"\"\n3,\n", &cities(&[])), "id,city\n,NA\n,\"\"\n3,\n");
}

#[test]
fn a_column_without_a_name_is_not_dropped() {
    assert_eq!(created(",city\n0,Oslo\n", InputOptions::default()).unwrap(), "column_1,city\n0,Oslo\n");
    assert_refused("id,city,\n1,Oslo,x\n", &cities(&[]), &["line 2", "cell 3 has no name"]);
}

#[test]
fn op_gives_the_row_kind() {
    let file =
        input("_op,id,city,_bucket\n+I,1,Oslo,0\n-D,1,,0\n,2,Rome,0\n", InputOptions::default()).unwrap();
    let changes = load(file, &cities(&["id"])).unwrap();
    assert_eq!(changes.kinds().unwrap(), [RowKind::Insert, RowKind::Delete, RowKind::Insert]);
}

#[test]
fn a_bad_row_is_reported_by_line_column_and_value() {
    let (log, keyed) = (cities(&[]), cities(&["city"]));
    assert_refused("Title\nid,city\n1,\"a\nb\"\nx,Rome\n", &log, &["line 5", "\"id\"", "\"x\"", "BIGINT"]);
    assert_refused("id,town\n1,Oslo\n", &log, &["line 1", "no column \"town\""]);
    assert_refused("id,city,City\n1,a,b\n", &log, &["line 1", "the same column"]);
    assert_refused("id,city\n1,Oslo\n2\n", &log, &["line 3", "has 1"]);
    assert_refused("id\n1,2\n", &log, &["has 1 cell,"]);
    let large = format!("id,city\n1,{}\n", "b".repeat(limits::ROW_BYTES + 1));
    assert_refused(large, &cities(&["id"]), &["line 2", "a row may", "largest column is \"city\""]);
    assert_refused("id,city\n1,Oslo,Norway\n", &log, &["line 2", "has 3"]);
    assert_refused("id,city\n1,\"Oslo\n2,Rome\n", &log, &["line 2", "never closed"]);
    assert_refused("id,city\n1,\"Oslo\n2,\"Rome\"\n", &log, &["line 2", "after its closing quote"]);
    assert_refused(b"id,city\n1,Oslo\n2,S\xE3o Paulo\n", &log, &["line 3", "UTF-8"]);
    assert_refused("_op,id\n+I,1\n-D,1\n", &log, &["line 3", "only inserts"]);
    assert_refused("_op,id\nD,1\n", &log, &["line 2", "\"D\""]);
    assert_refused("id,city\n1,Oslo\n2,\nx,Rome\n", &keyed, &["line 3", "\"city\"", "null"]);
    assert_refused(
        format!("city\na\n{}\n", "b".repeat(limits::KEY_BYTES + 1)),
        &keyed,
        &["line 3", "primary key", "largest column is \"city\""],
    );
    assert_refused(format!("id,city\n1{}\n", ",".repeat(20_000)), &log, &["line 2", "more than"]);
    assert_refused(b"\x1F\x8B\x08\x00", &log, &["gzip"]);
}

#[test]
fn a_later_value_settles_an_ambiguous_one() {
    let created = |file| created(file, InputOptions::default()).unwrap();
    assert_eq!(created("day\n01/02/2024\n25/12/2024\n"), "day\n2024-02-01\n2024-12-25\n");
    assert_eq!(created("day\n01/02/2024\n12/25/2024\n"), "day\n2024-01-02\n2024-12-25\n");
    assert_eq!(created("a;b\n1.234;1.234\n2,5;2.5\n"), "a,b\n1234.0,1.234\n2.5,2.5\n");
}

#[test]
fn an_unsettled_value_asks_for_an_option() {
    let (dates, numbers) = ("day\n03/03/2024\n01/02/2024\n", "a;b\n7;1\n1.234;2\n");
    let message = |file| created(file, InputOptions::default()).unwrap_err().to_string();
    assert!(message(dates).starts_with("line 3: column \"day\": \"01/02/2024\""));
    assert!(message(dates).contains("--date-order") && message(numbers).contains("--decimal-mark"));

    let options = InputOptions {
        date_order: Some(DateOrder::MonthFirst),
        decimal_mark: Some(DecimalMark::Comma),
        ..Default::default()
    };
    assert_eq!(created(dates, options).unwrap(), "day\n2024-03-03\n2024-01-02\n");
    assert_eq!(created(numbers, options).unwrap(), "a,b\n7,1\n1234,2\n");
}

#[test]
fn a_column_keeps_to_one_convention() {
    let days = table(&[("day", DataType::Date)], &[]);
    assert_refused("day\n01.02.2024\n12/25/2024\n", &days, &["line 3", "order of day and month"]);
    assert_refused("day\n25/12/2024\n12/25/2024\n", &days, &["line 3", "order of day and month"]);
}
