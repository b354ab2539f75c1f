//! Each aggregate function, on each kind of type that it takes.

use lough_client::{Changes, RowKind};

use crate::fixture::Fixture;
use crate::rows::query;

/// A type, a function with any options after it, values that are added or with `-` in front retracted, and the
/// result or a part of the refusal.
const CASES: &[(&str, &str, &[&str], &str)] = &[
    ("TINYINT", "sum", &["100", "27", "- 3"], "124"),
    ("TINYINT", "sum", &["100", "28"], "overflows TINYINT"),
    ("BIGINT", "sum", &["(-9223372036854775807)", "- 2"], "overflows BIGINT"),
    ("FLOAT", "sum", &["0.5", "NULL", "- 0.25"], "0.25"),
    ("DECIMAL(4,2)", "sum", &["99.98", "0.01"], "99.99"),
    ("DECIMAL(4,2)", "sum", &["99.99", "0.01"], "overflows DECIMAL(4, 2)"),
    ("INT", "product", &["(-7)", "3", "- 2"], "-10"),
    ("INT", "product", &["7", "- 0"], "by zero"),
    ("SMALLINT", "product", &["200", "200"], "overflows SMALLINT"),
    ("DECIMAL(6,2)", "product", &["(-1.25)", "0.5"], "-0.63"),
    ("DECIMAL(38,20)", "product", &["2", "1000000", "- 3"], "666666.66666666666666666667"),
    ("STRING", "min", &["'é'", "'z'", "NULL"], "z"),
    ("DATE", "max", &["DATE '1969-12-31'", "DATE '1970-01-02'", "DATE '1960-01-01'"], "1970-01-02"),
    ("DOUBLE", "max", &["(-1.5)", "CAST('NaN' AS DOUBLE)", "2"], "NaN"),
    ("DECIMAL(30,1)", "min", &["1.5", "(-300.5)", "(-2)"], "-300.5"),
    ("BOOLEAN", "bool_and", &["true", "NULL", "false", "true"], "false"),
    ("BOOLEAN", "bool_or", &["false", "true", "false"], "true"),
    ("BOOLEAN", "bool_or", &["true", "- true"], "cannot be retracted"),
    ("INT", "last_value", &["1", "- 2"], "_"),
    ("INT", "first_not_null_value", &["NULL", "1", "2"], "1"),
    ("STRING", "listagg", &["' '", "'a'", "NULL", "''", "'b'", "'a'"], "a,b,a"),
    (
        "STRING",
        "listagg', 'fields.v.list-agg-delimiter' = ' | ', 'fields.v.distinct' = 'true",
        &["'a'", "'b | a'", "'b'"],
        "a | b",
    ),
    ("ARRAY<INT>", "collect", &["[1, 2]", "NULL", "[1, NULL, 1]", "- [1, 1, 7]"], "[2, _, 1]"),
    ("ARRAY<STRING>", "collect', 'fields.v.distinct' = 'true", &["['a', 'a']", "['b', 'a']"], "[a, b]"),
    (
        "MAP<STRING, INT>",
        "merge_map",
        &["MAP {'a': 1, 'b': 2}", "MAP {'c': 3, 'a': 4}", "- MAP {'b': 0}"],
        "{a: 4, c: 3}",
    ),
    // The sets {1} and {2}, as the Roaring format specification lays them out.
    (
        "BYTES",
        "rbm32",
        &["X'3a3000000100000000000000100000000100'", "X'3a3000000100000000000000100000000200'"],
        "3a30000001000000000001001000000001000200",
    ),
    ("BYTES", "rbm32", &["X'3a30'"], "needs a Roaring bitmap"),
    ("BYTES", "rbm64", &["X'ffffffffffffffff'"], "needs a Roaring bitmap"),
];

#[tokio::test(flavor = "multi_thread")]
async fn each_function_folds_retracts_and_refuses_as_documented() {
    let fixture = Fixture::start().await;
    for (case, (data_type, function, values, expected)) in CASES.iter().enumerate() {
        let options = format!("'merge-engine' = 'aggregation', 'fields.v.aggregate-function' = '{function}'");
        let definition = format!("(k INT, v {data_type}, PRIMARY KEY (k) NOT ENFORCED) WITH ({options})");
        let table = fixture.create(&format!("t{case}"), &definition).await;
        let written = async {
            for value in *values {
                let (kind, value) = value
                    .strip_prefix("- ")
                    .map_or((RowKind::Insert, *value), |it| (RowKind::UpdateBefore, it));
                let cast = if data_type.contains('<') {
                    value.into()
                } else {
                    format!("CAST({value} AS {data_type})")
                };
                let row = fixture.client.sql(&format!("SELECT 1 AS k, {cast} AS v")).await.unwrap().remove(0);
                crate::pairs::write(&fixture.client, &table, Changes::new(row, vec![kind]).unwrap()).await?;
            }
            Ok::<_, lough_client::Error>(
                query(&fixture.client, &format!("SELECT v FROM {}", table.name)).await,
            )
        };
        match written.await {
            Ok(value) => assert_eq!(value, *expected, "{function} of {values:?}"),
            Err(error) => assert!(
                expected.len() > 6 && error.to_string().contains(expected),
                "{function} of {values:?}: {error}"
            ),
        }
    }
}
