//! Partitioned tables.

use lough_client::ErrorKind;

use super::Shop;
use crate::fixture::files;

/// Two partitions are in the lake, and two in the log alone.
const SALES: &str = "
    CREATE TABLE sales (dt STRING, hh INT, id INT, n INT, PRIMARY KEY (dt, hh, id) NOT ENFORCED) PARTITIONED BY (dt, hh);
    INSERT INTO sales VALUES ('2020-01-01', 1, 1, 1), ('2020-01-02', 1, 2, 2); CALL sys.tier('sales');
    INSERT INTO sales VALUES ('2020-01-01', 2, 3, 4), ('2999-01-01', 1, 4, 8)";

#[tokio::test]
async fn every_way_to_declare_partitions_makes_the_same_table() {
    for definition in [
        "(id INT, dt STRING, PRIMARY KEY (dt, id) NOT ENFORCED) COMMENT 'c' PARTITIONED BY (dt)",
        "(id INT, dt STRING) COMMENT 'c' WITH ('primary-key' = 'dt, id', 'partition' = 'dt')",
        "(id INT) USING paimon PARTITIONED BY (dt STRING) COMMENT 'c' TBLPROPERTIES ('primary-key' = 'dt,id')",
    ] {
        let shop = Shop::open(&format!("CREATE TABLE t {definition}")).await;
        assert_eq!(shop.rows("DESCRIBE t").await, ["id,INT,false,true,false,", "dt,STRING,false,true,true,"]);
        let shown = shop.rows("SHOW CREATE TABLE t").await;
        assert_eq!(shown.last().unwrap(), ") COMMENT 'c' PARTITIONED BY (`dt`)\"");
    }
}

#[tokio::test]
async fn insert_takes_values_from_its_partition_clause() {
    let shop = Shop::open(SALES).await;
    shop.summaries(
        "DELETE FROM sales;
         INSERT INTO sales PARTITION (hh = 1, dt = 'a') VALUES (1, 10), (2, 20);
         INSERT INTO TABLE sales PARTITION (dt = 'b', hh) SELECT 2, 3, 30;
         INSERT INTO sales PARTITION (dt = 'c', hh = 1 + 2) (n, id) VALUES (40, 4);
         INSERT INTO sales (id, hh) PARTITION (dt = 'a') VALUES (1, 1)",
    )
    .await;
    assert_eq!(
        shop.rows("SELECT * FROM sales ORDER BY id").await,
        ["a,1,1,10", "a,1,2,20", "b,2,3,30", "c,3,4,40"]
    );
    for (rest, reason) in [
        ("PARTITION (n = 1) VALUES ('a', 1, 1)", "not a partition column"),
        ("PARTITION (dt = 'a') (dt, hh, id) VALUES ('b', 1, 1)", "twice"),
        ("PARTITION (dt = 'a') VALUES ('a', 1, 1, 1)", "4 values for 3 columns"),
        ("PARTITION (dt = 'a', hh = 'noon') VALUES (1, 1)", "'noon'"),
    ] {
        shop.refuses(&format!("INSERT INTO sales {rest}"), reason).await;
    }
}

#[tokio::test]
async fn partitions_of_lake_and_log_are_listed() {
    let shop = Shop::open(SALES).await;
    let all = ["dt=2020-01-01/hh=1", "dt=2020-01-01/hh=2", "dt=2020-01-02/hh=1", "dt=2999-01-01/hh=1"];
    assert_eq!(shop.rows("SHOW PARTITIONS sales").await, all);
    assert_eq!(shop.rows("SHOW PARTITIONS sales PARTITION (hh = 2)").await, [all[1]]);
    let listed =
        shop.rows("SELECT partition, record_count, file_count FROM sales$partitions ORDER BY 1").await;
    assert_eq!(
        listed,
        all.iter().zip([1, 0, 1, 0]).map(|(name, n)| format!("{name},{n},{n}")).collect::<Vec<_>>()
    );
    shop.refuses("CREATE TABLE flat (a INT); SHOW PARTITIONS flat", "not partitioned").await;
}

#[tokio::test]
async fn partitions_are_dropped_by_whole_or_partial_values() {
    for (statement, dropped, left) in [
        ("ALTER TABLE sales DROP PARTITION (hh = 1, dt = '2020-01-01')", "1 partition", "14"),
        ("ALTER TABLE sales DROP PARTITION (dt = '2020-01-01')", "2 partitions", "10"),
        ("ALTER TABLE sales DROP PARTITION (hh = 2), PARTITION (dt = '2020-01-02')", "2 partitions", "9"),
        ("ALTER TABLE sales DROP IF EXISTS PARTITION (hh = 9), PARTITION (hh = 1)", "3 partitions", "4"),
        (
            "CALL sys.drop_partition('shop.sales', 'dt=2020-01-01, hh=2', 'dt=2999-01-01', 'hh=9')",
            "2 partitions",
            "3",
        ),
    ] {
        let shop = Shop::open(SALES).await;
        assert_eq!(shop.summaries(statement).await, [format!("{dropped} of shop.sales dropped")]);
        let sums = "SELECT sum(n) FROM sales;
            SELECT sum(n) FROM sales WHERE dt IN ('2020-01-01', '2020-01-02', '2999-01-01') AND hh IN (1, 2) AND id IN (1, 2, 3, 4);
            CALL sys.tier('sales'); SELECT sum(n) FROM sales$lake";
        assert_eq!(shop.rows(sums).await, [left; 3], "{statement}");
    }
}

#[tokio::test]
async fn a_drop_that_names_a_missing_partition_drops_none() {
    let shop = Shop::open(SALES).await;
    let error = shop.error("ALTER TABLE sales DROP PARTITION (hh = 1), PARTITION (hh = 9)").await;
    assert!(error.kind() == ErrorKind::NotFound && error.to_string().contains("(hh = 9)"), "{error}");
    shop.refuses("ALTER TABLE sales DROP PARTITION (id = 1)", "not a partition column").await;
    shop.refuses("CALL sys.drop_partition('sales', '')", "empty").await;
    shop.refuses("CALL sys.drop_partition('sales', '2020-01-01')", "COLUMN=VALUE").await;
    assert_eq!(shop.rows("SELECT sum(n) FROM sales").await, ["15"]);
}

#[tokio::test]
async fn any_text_or_null_names_its_own_partition() {
    let shop = Shop::open(
        "CREATE TABLE t (p STRING, n INT) PARTITIONED BY (p);
         INSERT INTO t VALUES (NULL, 1), ('', 2), ('../a,p=b', 4), ('__DEFAULT_PARTITION__', 8), ('b', 16); CALL sys.tier('t')",
    )
    .await;
    assert_eq!(shop.rows("SELECT n FROM t WHERE p IS NULL").await, ["1"]);
    for (value, left) in
        [("NULL", "30"), ("''", "28"), ("'../a,p=b'", "24"), ("'__DEFAULT_PARTITION__'", "16")]
    {
        assert_eq!(
            shop.rows(&format!("ALTER TABLE t DROP PARTITION (p = {value}); SELECT sum(n) FROM t")).await,
            [left]
        );
    }
}

#[tokio::test]
async fn partitions_expire_by_the_tables_options_or_by_the_calls() {
    let shop = Shop::open(SALES).await;
    shop.refuses("CALL sys.expire_partitions('sales')", "partition.expiration-time").await;
    shop.refuses("CALL sys.expire_partitions('sales', '1 d', max_expires => 1)", "max_expires").await;
    let summaries = shop.summaries(
        "CALL sys.expire_partitions('sales', '36500 d', 'yyyy-MM-dd', '$dt', 'values-time');
         ALTER TABLE sales SET ('partition.expiration-time' = '1 d', 'partition.timestamp-pattern' = '$dt');
         CALL sys.expire_partitions(`table` => 'shop.sales')",
    );
    let expected = [
        "0 partitions of shop.sales expired",
        "table shop.sales altered",
        "3 partitions of shop.sales expired",
    ];
    assert_eq!(summaries.await, expected);
    assert_eq!(shop.rows("SELECT dt FROM sales").await, ["2999-01-01"]);
}

#[tokio::test]
async fn a_filter_on_partition_columns_opens_no_file_of_other_partitions() {
    let shop = Shop::open(SALES).await;
    let all = files(&shop.node.site.folder.path().join("warehouse"), ".parquet");
    std::fs::remove_file(all.iter().find(|path| path.to_str().unwrap().contains("dt=2020-01-02")).unwrap())
        .unwrap();
    shop.error("SELECT sum(n) FROM sales").await;
    for (filter, sum) in [
        ("dt = '2020-01-01'", "5"),
        ("dt <> '2020-01-02' AND n > 1", "12"),
        ("dt LIKE '%-01'", "13"),
        ("CAST(dt AS DATE) NOT BETWEEN DATE '2020-01-02' AND DATE '2030-01-01'", "13"),
        ("CAST(right(dt, 1) AS INT) <= hh", "13"),
        ("(hh = 2 AND n = 4) OR (dt > '2021' AND n = 8)", "12"),
    ] {
        assert_eq!(shop.rows(&format!("SELECT sum(n) FROM sales WHERE {filter}")).await, [sum], "{filter}");
    }
    assert_eq!(shop.rows("SELECT sum(n) FROM sales$lake WHERE dt < '2020-01-02'").await, ["1"]);
}

#[tokio::test]
async fn a_filter_that_fails_only_on_an_emptied_partition_still_works() {
    let shop = Shop::open(SALES).await;
    shop.summaries(
        "INSERT INTO sales VALUES ('bad', 0, 9, 9); CALL sys.tier('sales'); DELETE FROM sales WHERE hh = 0",
    )
    .await;
    assert_eq!(shop.rows("SELECT sum(n) FROM sales WHERE 2 / hh = 1").await, ["4"]);
}

#[tokio::test]
async fn an_update_moves_a_row_to_another_partition() {
    for key in ["dt, id", "id"] {
        let shop = Shop::open(&format!(
            "CREATE TABLE t (dt STRING, id INT, n INT, PRIMARY KEY ({key}) NOT ENFORCED) PARTITIONED BY (dt);
             INSERT INTO t VALUES ('a', 1, 10), ('a', 2, 20); CALL sys.tier('t'); UPDATE t SET dt = 'b' WHERE id = 1"
        ))
        .await;
        let by_partition = "SELECT * FROM t WHERE dt = 'a'; SELECT * FROM t WHERE dt = 'b'";
        assert_eq!(shop.rows(by_partition).await, ["a,2,20", "b,1,10"]);
        let rows = shop.rows("DELETE FROM t WHERE id = 2; CALL sys.tier('t'); SELECT * FROM t$lake");
        assert_eq!(rows.await, ["b,1,10"]);
    }
}

#[tokio::test]
async fn a_listed_name_drops_that_partition_and_no_other() {
    let values = ["a", "a ", " ", "", "/", "%2F", "x=1,q=2", "1,2", "__DEFAULT_PARTITION__", "é"];
    let rows = values.map(|value| format!("('{value}', 1, 1)")).join(", ");
    let shop = Shop::open(&format!(
        "CREATE TABLE t (p STRING, q INT, n INT) PARTITIONED BY (p, q); INSERT INTO t VALUES (NULL, 1, 1), {rows}"
    ))
    .await;
    let mut names = shop.rows("SHOW PARTITIONS t").await;
    assert_eq!(names.len(), values.len() + 1);
    while let Some(name) = names.pop() {
        shop.summaries(&format!("CALL sys.drop_partition('t', '{}')", name.trim_matches('"'))).await;
        assert_eq!(shop.rows("SHOW PARTITIONS t").await, names, "{name}");
    }
}
