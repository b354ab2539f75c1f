use lough_common::limits;

use super::*;

fn inferred(file: impl AsRef<[u8]>, primary_key: &[String]) -> Result<String> {
    let fields = input(file, InputOptions::default())?.infer(primary_key, &[])?.definition.fields;
    Ok(fields.iter().map(|field| field.data_type.to_string()).collect::<Vec<_>>().join("; "))
}

#[test]
fn a_csv_column_gets_a_type_that_loses_nothing() {
    for (values, expected) in [
        ("1|-2|NA|", "BIGINT"),
        ("1,234,567|1,234", "BIGINT"),
        ("10115|01067", "STRING"),
        ("+4930123456|4930123457", "STRING"),
        ("192.168.100.200", "STRING"),
        ("1|9223372036854775808", "DECIMAL(38, 0)"),
        ("1234567890123456789012345678901234567890", "STRING"),
        ("1.5|2|10.357019999999999", "DOUBLE"),
        ("1e21|NaN", "DOUBLE"),
        ("19.90|5", "DECIMAL(18, 2)"),
        ("0.5|9007199254740993", "DECIMAL(38, 1)"),
        ("0.12345678901234567891", "DECIMAL(38, 20)"),
        ("(5.00)|1.25-", "DECIMAL(18, 2)"),
        ("1|2-", "STRING"),
        ("1.10|1.1", "STRING"),
        ("19.90|5.5|7|7.00", "DECIMAL(18, 2)"),
        ("1E5|2E3|3E10", "STRING"),
        ("12|1e5", "STRING"),
        ("1E5|1.5E3", "DOUBLE"),
        ("1e999", "STRING"),
        ("TRUE|false", "BOOLEAN"),
        ("1|true", "STRING"),
        ("NA|NULL", "STRING"),
        ("Nan", "STRING"),
        ("2024-01-02|3 Feb 2024", "DATE"),
        ("2024-02-30", "STRING"),
        ("1.2.10", "STRING"),
        ("2024-01-02|2024-01-02 10:00", "TIMESTAMP(6)"),
        ("2024-01-02T10:00:00.123456789Z", "TIMESTAMP(9) WITH LOCAL TIME ZONE"),
        ("2024-01-02 10:00|2024-01-02 10:00+01", "STRING"),
        ("10:00:01", "TIME(3)"),
        ("10:05", "STRING"),
    ] {
        let rows: String = values.split('|').map(|value| format!("\"{value}\"\n")).collect();
        assert_eq!(inferred(format!("value\n{rows}"), &[]).unwrap(), expected, "{values}");
    }
}

#[test]
fn the_last_row_counts() {
    let file = format!("id,code\n{}1,A\n", "1,2\n".repeat(1000));
    assert_eq!(inferred(&file, &[]).unwrap(), "BIGINT; STRING");
    let notes = input(file, InputOptions::default()).unwrap().infer(&[], &[]).unwrap().notes;
    assert_eq!(notes, ["column \"code\" is STRING because of \"A\" on line 1002"]);
}

#[test]
fn json_keeps_its_strings_and_its_nesting() {
    let file = r#"{"a":"1","b":[1],"c":{"x":1},"d":1,"e":{},"f":"2024-01-02","_op":"+I"}
                  {"b":[2.5,null],"c":{"y":[]},"d":[1],"g":null}"#;
    let expected = "STRING; ARRAY<DOUBLE>; ROW<`x` BIGINT, `y` ARRAY<STRING>>; STRING; STRING; DATE; STRING";
    assert_eq!(inferred(file, &[]).unwrap(), expected);
}

#[test]
fn a_key_gets_an_exact_type() {
    assert_eq!(inferred("Part No,weight\n1.5,1.5\n", &["part_no".into()]).unwrap(), "DECIMAL(18, 1); DOUBLE");
}

#[test]
fn nesting_past_the_limit_is_kept_as_text() {
    let file = format!("{{\"a\":{}{}}}", "[".repeat(5000), "]".repeat(5000));
    assert_eq!(inferred(&file, &[]).unwrap().matches("ARRAY").count(), limits::NESTING);
    assert_eq!(created(&file, InputOptions::default()).unwrap().matches('[').count(), 5000);
}

#[test]
fn too_many_fields_or_no_rows_are_refused() {
    let file: String = (0..limits::FIELDS).map(|key| format!("{{\"a\":{{\"k{key}\":1}}}}\n")).collect();
    assert!(inferred(file, &[]).unwrap_err().to_string().contains("MAP"));
    assert!(inferred("id,city\n", &[]).unwrap_err().to_string().contains("no rows"));
}
