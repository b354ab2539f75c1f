//! Reads of the lake and the log.

use std::cell::Cell;

use lough_client::ErrorKind;

use super::{ORDERS, Shop};

const CHANGES_AFTER_TIERING: &str = "CALL sys.tier('shop.orders');
    UPDATE orders SET city = 'Galway' WHERE id = 1; DELETE FROM orders WHERE id = 2;
    INSERT INTO orders VALUES (4, 'Sligo', 40)";

#[tokio::test]
async fn a_table_is_its_lake_with_its_log_on_top() {
    let shop = Shop::open(ORDERS).await;
    assert_eq!(shop.rows("SELECT count(*) FROM \"orders$lake\"").await, ["0"]);
    shop.summaries(CHANGES_AFTER_TIERING).await;

    let current = ["Galway,1", "Cork,3", "Sligo,4"];
    assert_eq!(shop.rows("SELECT city, id FROM orders ORDER BY id").await, current);
    assert_eq!(
        shop.rows("SELECT city, id FROM `orders$lake` ORDER BY id").await,
        ["Cork,1", "Derry,2", "Cork,3"]
    );
    assert_eq!(shop.rows("SELECT count(*) FROM orders").await, ["3"]);

    shop.summaries("CALL sys.tier(`table` => 'shop.orders'); CALL sys.compact(table => 'orders')").await;
    assert_eq!(shop.rows("SELECT city, id FROM orders$lake ORDER BY id").await, current);
    assert_eq!(shop.summaries("CALL sys.tier('orders')").await, ["shop.orders has nothing to tier"]);
}

#[tokio::test]
async fn a_filter_never_matches_an_older_version_of_a_row() {
    let shop = Shop::open(&format!("{ORDERS}; {CHANGES_AFTER_TIERING}")).await;
    assert_eq!(shop.rows("SELECT id FROM orders WHERE city IN ('Cork', 'Derry')").await, ["3"]);
    assert_eq!(shop.rows("SELECT count(*) FROM orders WHERE id = 1 AND city = 'Cork'").await, ["0"]);
}

#[tokio::test]
async fn the_changelog_has_each_change_in_its_place() {
    let shop = Shop::open(&format!("{ORDERS}; {CHANGES_AFTER_TIERING}")).await;
    let changes = shop.rows("SELECT id, _op, city FROM orders$changelog ORDER BY id, _offset").await;
    let expected =
        ["1,+I,Cork", "1,-U,Cork", "1,+U,Galway", "2,+I,Derry", "2,-D,Derry", "3,+I,Cork", "4,+I,Sligo"];
    assert_eq!(changes, expected);
    let places = "SELECT DISTINCT min(_offset) = 0 AND max(_offset) + 1 = count(*), max(_timestamp) <= now()
                  FROM orders$changelog GROUP BY _bucket";
    assert_eq!(shop.rows(places).await, ["true,true"]);
    assert_eq!(shop.rows("SELECT count(*) FROM orders$changelog WHERE id = 1").await, ["3"]);

    let all = shop.client.sql("SELECT * FROM shop.orders$changelog").await.unwrap()[0].schema();
    let names: Vec<_> = all.fields().iter().map(|field| field.name()).collect();
    assert_eq!(names, ["_op", "_bucket", "_offset", "_timestamp", "id", "city", "amount"]);
    assert_eq!(shop.error("SELECT * FROM orders$nothing").await.kind(), ErrorKind::NotFound);
}

#[tokio::test]
async fn filters_on_the_bucket_key_read_one_bucket_and_miss_no_row() {
    // Each key type, and its value for the number `n`.
    for (data_type, value) in [
        ("INT", "n"),
        ("STRING", "repeat('k', n)"),
        ("DECIMAL(20, 2)", "n + 0.5"),
        ("TIMESTAMP(3)", "TIMESTAMP '2024-01-01 00:00:00.123' + CAST(n || ' days' AS INTERVAL)"),
    ] {
        let rows = |range| format!("SELECT {value}, n FROM generate_series({range}) numbers (n)");
        let shop = Shop::open(&format!(
            "CREATE TABLE t (k {data_type}, n INT, PRIMARY KEY (n, k) NOT ENFORCED)
               WITH ('bucket' = '8', 'bucket-key' = 'k');
             INSERT INTO t {}; CALL sys.tier('t'); INSERT INTO t {}",
            rows("1, 8"),
            rows("9, 12")
        ))
        .await;
        let keys = shop.rows("SELECT k FROM t ORDER BY n").await;
        let keys: Vec<_> = keys.iter().map(|key| format!("CAST('{key}' AS {data_type})")).collect();
        for (n, key) in (1..).zip(&keys) {
            assert_eq!(shop.rows(&format!("SELECT n FROM t WHERE k = {key}")).await, [n.to_string()]);
        }
        let listed = format!("SELECT sum(n) FROM t WHERE k IN ({})", keys[6..].join(", "));
        assert_eq!(shop.rows(&listed).await, ["57"]);
        let plan = shop.rows(&format!("EXPLAIN SELECT n FROM t WHERE k = {}", keys[0])).await.concat();
        assert!(plan.contains("partial_filters") && plan.contains("parts=1\""), "{plan}");
    }
}

#[tokio::test]
async fn a_statement_sees_one_moment_under_every_name_of_a_table() {
    let shop = Shop::open(ORDERS).await;
    let writing = Cell::new(true);
    let writer = async {
        for id in 4..24 {
            shop.summaries(&format!("INSERT INTO orders (id) VALUES ({id}), (-{id})")).await;
        }
        writing.set(false);
    };
    let reader = async {
        while writing.get() {
            let counts = shop.rows(
                "SELECT a.n = b.n, a.n = c.n, a.n % 2 FROM (SELECT count(*) n FROM orders) a,
                 (SELECT count(*) n FROM shop.orders) b, (SELECT count(*) n FROM orders$changelog) c",
            );
            assert_eq!(counts.await, ["true,true,1"]);
        }
    };
    tokio::join!(writer, reader);
}

#[tokio::test]
async fn a_common_table_expression_hides_the_table_of_its_name() {
    let shop = Shop::open(ORDERS).await;
    let query = "WITH orders AS (SELECT * FROM orders WHERE id > 1), last AS (SELECT max(id) id FROM orders)
                 SELECT count(*), min(last.id) FROM orders, last";
    assert_eq!(shop.rows(query).await, ["2,3"]);
}

#[tokio::test]
async fn a_query_without_rows_still_gives_its_columns() {
    let shop = Shop::open(ORDERS).await;
    let result = shop.client.sql("SELECT id, city FROM shop.orders WHERE id < 0").await.unwrap();
    assert_eq!(result.iter().map(|rows| (rows.num_rows(), rows.num_columns())).collect::<Vec<_>>(), [(0, 2)]);
}

#[tokio::test]
async fn a_result_larger_than_a_frame_arrives_in_pieces() {
    let shop = Shop::open("").await;
    let query = "SELECT arrow_cast(repeat('x', 100000) || value, 'Utf8View') FROM range(800)";
    let pieces = shop.client.sql(query).await.unwrap();
    assert_eq!(pieces.iter().map(|piece| piece.num_rows()).sum::<usize>(), 800);
    assert!(pieces.iter().all(|piece| piece.num_rows() < 40));
}
