//! What statistics, indexes and clustering let a query skip, and that they change no answer.

use std::collections::HashMap;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::fixture::Fixture;

/// The counts that `EXPLAIN ANALYZE` shows of a query's one scan. Those from a thousand on are rounded.
async fn counts(fixture: &Fixture, filter: &str) -> impl Fn(&str) -> f64 + use<> {
    let plan = fixture.sql(&format!("EXPLAIN ANALYZE SELECT * FROM db.t WHERE {filter}")).await;
    let scan = plan.iter().find(|line| line.contains("ScanExec")).unwrap();
    let count = |entry: &str| {
        let (name, value) = entry.split_once('=')?;
        let (digits, unit) = value.strip_suffix(" K").map_or((value, 1.0), |digits| (digits, 1000.0));
        Some((name.trim().to_owned(), digits.parse::<f64>().ok()? * unit))
    };
    let found: HashMap<_, _> = scan.split([',', '[', ']']).filter_map(count).collect();
    move |name| found.get(name).copied().unwrap_or(0.0)
}

async fn files_read(fixture: &Fixture, filter: &str) -> f64 {
    let count = counts(fixture, filter).await;
    let skipped =
        ["partition", "bucket", "statistics", "index"].map(|by| count(&format!("files_skipped_by_{by}")));
    count("files") - skipped.iter().sum::<f64>()
}

const UNJOINED: &str = "'compaction.min.file-num' = '1000'";

#[tokio::test(flavor = "multi_thread")]
async fn each_index_skips_the_files_that_bounds_cannot() {
    let fixture = Fixture::start().await;
    fixture.create("t", &format!("(id BIGINT, code STRING, kind INT) WITH ({UNJOINED})")).await;
    for file in 0..20 {
        let kind = format!("CASE value % 3 WHEN 0 THEN -1 WHEN 1 THEN 99 ELSE {file} END");
        let rows =
            format!("SELECT {file} * 600 + value, concat('c', value * 20 + {file}), {kind} FROM range(600)");
        fixture.sql(&format!("INSERT INTO db.t {rows}; CALL sys.tier('db.t')")).await;
    }
    let read = async || {
        [
            files_read(&fixture, "id = 700").await,
            files_read(&fixture, "code = 'c5007'").await,
            files_read(&fixture, "kind IN (3, 4)").await,
        ]
    };
    assert_eq!(read().await, [1.0, 20.0, 20.0]);

    let indexes = "'file-index.bloom-filter.columns' = 'code', 'file-index.bloom-filter.code.fpp' = '0.001', 'file-index.bitmap.columns' = 'kind'";
    fixture.sql(&format!("ALTER TABLE db.t SET ({indexes}); CALL sys.rewrite_file_index('db.t')")).await;
    assert_eq!(read().await, [1.0, 1.0, 2.0]);
    assert_eq!(counts(&fixture, "kind = 3").await("lake_rows"), 200.0);
    fixture.sql("ALTER TABLE db.t RENAME code TO label; ALTER TABLE db.t MODIFY kind BIGINT").await;
    assert_eq!(files_read(&fixture, "label = 'c5007'").await, 1.0);
    assert_eq!(fixture.sql("SELECT count(*) FROM db.t WHERE kind = 3 OR label = 'c5007'").await, ["201"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn each_clustering_skips_files_by_its_columns() {
    let fixture = Fixture::start().await;
    fixture
        .create("t", &format!("(x INT, y INT, noise STRING) WITH ('target-file-size' = '16kb', {UNJOINED})"))
        .await;
    let points = "SELECT value * 7919 % 40000 / 200, value * 7919 % 200, uuid() FROM range(40000)";
    fixture.sql(&format!("INSERT INTO db.t {points}; CALL sys.tier('db.t')")).await;
    // The share of files that a strip along each axis has to read, at the most and at the least.
    for (strategy, by_x, by_y) in [
        ("none", 0.9..=1.0, 0.9..=1.0),
        ("order", 0.0..=0.15, 0.9..=1.0),
        ("zorder", 0.0..=0.5, 0.0..=0.6),
        ("hilbert", 0.0..=0.45, 0.0..=0.45),
    ] {
        if strategy != "none" {
            fixture
                .sql(&format!(
                    "CALL sys.compact(`table` => 'db.t', order_strategy => '{strategy}', order_by => 'x,y')"
                ))
                .await;
        }
        let all = counts(&fixture, "x >= 0").await("files");
        let shares = [files_read(&fixture, "x = 70").await / all, files_read(&fixture, "y = 70").await / all];
        assert!(
            all >= 10.0 && by_x.contains(&shares[0]) && by_y.contains(&shares[1]),
            "{strategy}: {shares:?} of {all}"
        );
        assert_eq!(
            fixture.sql("SELECT count(*), count(DISTINCT x * 200 + y) FROM db.t").await,
            ["40000,40000"]
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn pages_are_skipped_and_with_deletion_vectors_in_every_run() {
    for (marks, most_rows) in [(false, 70_000.0), (true, 25_000.0)] {
        let fixture = Fixture::start().await;
        let options = format!("'bucket' = '1', 'deletion-vectors.enabled' = '{marks}'");
        fixture
            .create("t", &format!("(k BIGINT, n BIGINT, PRIMARY KEY (k) NOT ENFORCED) WITH ({options})"))
            .await;
        fixture.sql("INSERT INTO db.t SELECT value, value FROM range(200000); CALL sys.tier('db.t')").await;
        fixture.sql("INSERT INTO db.t SELECT value * 5, -1 FROM range(40000); CALL sys.tier('db.t')").await;
        fixture.sql("INSERT INTO db.t VALUES (1001, -1), (300000, 1002)").await;
        let filter = "n BETWEEN 1000 AND 1002";
        assert_eq!(
            fixture.sql(&format!("SELECT k FROM db.t WHERE {filter} ORDER BY k")).await,
            ["1002", "300000"]
        );
        let count = counts(&fixture, filter).await;
        assert!(
            count("lake_rows") <= most_rows && count("rows_skipped_by_pages") > 170_000.0,
            "{}",
            count("lake_rows")
        );
        assert_eq!(counts(&fixture, "k > 250000").await("log_rows_skipped"), 1.0);
        assert_eq!(fixture.sql("SELECT count(*) FROM db.`t$lake`").await, ["200000"]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn no_filter_gives_other_rows_than_it_does_on_the_log_alone() {
    let values: [(&str, &[&str]); 8] = [
        ("INT", &["-5", "0", "7", "2147483647"]),
        ("DOUBLE", &["CAST('NaN' AS DOUBLE)", "-0e0", "0e0", "1.5e0", "CAST('-inf' AS DOUBLE)"]),
        ("STRING", &["''", "'a'", "'ab'", "'é'", "repeat('z', 100)", "concat(repeat('z', 100), 'a')"]),
        ("BOOLEAN", &["true", "false"]),
        ("DECIMAL(25, 2)", &["-1.25", "0.00", "99999999999999999999.99"]),
        ("DATE", &["DATE '1969-12-31'", "DATE '2024-02-29'"]),
        (
            "TIMESTAMP(9)",
            &[
                "TIMESTAMP '1969-12-31 23:59:59.999999999'",
                "TIMESTAMP '2024-01-01 00:00:00.000000001'",
                "TIMESTAMP '2024-01-01 00:00:00.000000002'",
            ],
        ),
        ("TIMESTAMP_LTZ(3)", &["TIMESTAMP '2001-01-01 00:00:00'", "TIMESTAMP '2024-01-01 00:00:00.5'"]),
    ];
    let columns: String =
        (0..).zip(values).map(|(column, (kind, _))| format!(", c{column} {kind}")).collect();
    let indexes = "'file-index.bloom-filter.columns' = 'c0,c1,c2,c5,c6,c7', 'file-index.bitmap.columns' = 'c1,c3,c5,c6'";
    let (key, mut random) = (", PRIMARY KEY (k) NOT ENFORCED", StdRng::seed_from_u64(1));
    for (key, options) in [
        ("", UNJOINED),
        (key, "'bucket' = '1'"),
        (key, "'bucket' = '1', 'deletion-vectors.enabled' = 'true'"),
    ] {
        let fixture = Fixture::start().await;
        fixture.create("t", &format!("(k INT {columns} {key}) WITH ({options}, {indexes})")).await;
        fixture
            .create("plain", &format!("(k INT {columns} {key}) WITH ('table.datalake.enabled' = 'false')"))
            .await;
        let value = |random: &mut StdRng, column: usize| {
            *values[column].1.get(random.random_range(0..=values[column].1.len())).unwrap_or(&"NULL")
        };
        for _ in 0..14 {
            let row = |_| {
                format!(
                    "({}, {})",
                    random.random_range(0..24),
                    Vec::from_iter((0..values.len()).map(|column| value(&mut random, column))).join(", ")
                )
            };
            let rows = Vec::from_iter((0..3).map(row)).join(", ");
            fixture.sql(&format!("CALL sys.tier('db.t'); INSERT INTO db.t VALUES {rows}; INSERT INTO db.plain VALUES {rows}")).await;
        }
        for _ in 0..80 {
            let mut test = || {
                let column = random.random_range(0..values.len());
                let [first, second] = [(); 2].map(|()| value(&mut random, column));
                match ["=", "=", "<>", "<", "<=", ">", ">=", "IN", "NULL", "LIKE", "KEY"]
                    [random.random_range(0..11)]
                {
                    "IN" => format!("c{column} IN ({first}, {second}, {first}, {second})"),
                    "NULL" => format!("c{column} IS {}NULL", ["", "NOT "][random.random_range(0..2)]),
                    "LIKE" => format!("c2 LIKE '{}%'", ["a", "zz", "é"][random.random_range(0..3)]),
                    "KEY" => format!("k < {}", random.random_range(0..24)),
                    operator => format!("c{column} {operator} {first}"),
                }
            };
            for filter in [test(), format!("{} AND ({} OR {})", test(), test(), test())] {
                let rows = async |table, filter| {
                    fixture.sql(&format!("SELECT k FROM {table} WHERE {filter} ORDER BY k")).await
                };
                // Nothing is pushed past a limit.
                assert_eq!(
                    rows("db.t", &filter).await,
                    rows("(SELECT * FROM db.plain LIMIT 1000)", &filter).await,
                    "{options}: {filter}"
                );
            }
        }
    }
}
