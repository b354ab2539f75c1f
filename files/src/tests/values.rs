use lough_common::DataType::*;

use super::*;
use crate::parse_value;

const MONEY: DataType = Decimal { precision: 6, scale: 2 };

#[test]
fn usual_spellings_are_read() {
    for (data_type, spellings, expected) in [
        (Boolean, "true|Yes|T|1", "true"),
        (Int, " -1200 |-1200.00|-1.2e3|−1 200|-1'200|-1,200.0|(1200)|1200-", "-1200"),
        (MONEY, "1234.5|1.234,50|+1,234.500", "1234.50"),
        (Double, "-inf|-Infinity", "-Infinity"),
        (Float, "0.1|.1|0,1", "0.1"),
        (Bytes, "AP8=|\\x00ff", "AP8="),
        (
            Date,
            "2024-03-25|2024/3/25|20240325|25.03.2024|3/25/24|25-03-2024|2024-03-25 00:00:00",
            "2024-03-25",
        ),
        (Date, "2 Mar 2024|02-MAR-24|March 2nd, 2024|Sat, 2 March 2024|02.03.2024", "2024-03-02"),
        (Time(0), "13:05|1:05:00 PM|1:05pm|13:05:00.000", "13:05:00"),
        (Timestamp(3), "2024-03-25T00:05:00.5|3/25/2024 12:05:00,500 AM", "2024-03-25T00:05:00.500"),
        (
            TimestampLtz(0),
            "2024-03-25 01:30+01:30|2024-03-24T19:00:00-0500|2024-03-25 0:00 UTC",
            "2024-03-25T00:00:00Z",
        ),
        (Int, "|NA|n/a|NULL|\\N", "NULL"),
    ] {
        for text in spellings.split('|') {
            let rows = RecordBatch::try_from_iter([("v", parse_value(text, &data_type).unwrap())]).unwrap();
            assert_eq!(print(&rows, OutputFormat::Csv), format!("v\n{expected}\n"), "{text}");
        }
    }
}

#[test]
fn nothing_is_rounded_wrapped_or_guessed() {
    for (data_type, spellings, expected) in [
        (TinyInt, "128|1e30|1e300", "outside the range"),
        (MONEY, "10000", "outside the range"),
        (Float, "1e39|1e-50", "outside the range"),
        (Timestamp(9), "2300-01-01", "outside the range"),
        (MONEY, "0.001|1e-300", "more precise"),
        (Date, "2024-03-25 10:00", "more precise"),
        (Timestamp(0), "2024-03-25 10:00:00.5", "more precise"),
        (Timestamp(0), "2024-03-25 10:00+01:00", "time zone"),
        (Int, "1,234", "--decimal-mark"),
        (Date, "01/02/2024", "--date-order"),
        (Int, "-|.|1 2|1,23,4|1e|$5|0x10", "not a valid"),
        (Date, "2023-02-29|24-03-25|13/13/2024|2024-03|é|1711324800", "not a valid"),
        (Time(3), "24:00|13:00 PM|1:60", "not a valid"),
    ] {
        for text in spellings.split('|') {
            let message = parse_value(text, &data_type).unwrap_err().to_string();
            assert!(message.contains(expected), "{message}");
        }
    }
}
