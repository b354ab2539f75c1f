//! `INSERT`, `UPDATE` and `DELETE`.

use futures::TryStreamExt;
use futures::future::join_all;

use super::{ORDERS, Shop};

#[tokio::test]
async fn every_type_comes_back_from_the_log_and_from_the_lake() {
    let columns = [
        ("BOOLEAN", "TRUE", "true"),
        ("TINYINT", "-128", "-128"),
        ("SMALLINT", "32767", "32767"),
        ("INT", "-2147483648", "-2147483648"),
        ("BIGINT", "9223372036854775807", "9223372036854775807"),
        ("FLOAT", "0.1", "0.1"),
        ("DOUBLE", "-1.5e300", "-1.5e300"),
        (
            "DECIMAL(38, 2)",
            "123456789012345678901234567890123456.78",
            "123456789012345678901234567890123456.78",
        ),
        ("STRING", "'Dún ''na'' nGall'", "Dún 'na' nGall"),
        ("BYTES", "x'00ff'", "AP8="),
        ("DATE", "DATE '1969-12-31'", "1969-12-31"),
        ("TIME(3)", "TIME '23:59:59.999'", "23:59:59.999"),
        ("TIMESTAMP(9)", "TIMESTAMP '2024-02-29 01:02:03.123456789'", "2024-02-29T01:02:03.123456789"),
        ("TIMESTAMP_LTZ(3)", "'2024-06-01 12:00:00+02:00'", "2024-06-01T10:00:00Z"),
        ("ARRAY<INT>", "ARRAY[1, NULL]", r#""[1,null]""#),
        ("MAP<STRING, ARRAY<DATE>>", "MAP['k', ARRAY['2024-01-02']]", r#""{""k"":[""2024-01-02""]}""#),
        ("ROW<a INT, b STRING>", "ROW(1, 'x')", r#""{""a"":1,""b"":""x""}""#),
    ];
    let fields: Vec<_> =
        (0..).zip(&columns).map(|(position, column)| format!("c{position} {}", column.0)).collect();
    let (literals, shown) =
        (columns.map(|column| column.1).join(", "), columns.map(|column| column.2).join(","));
    let shop = Shop::open(&format!(
        "CREATE TABLE kinds (id INT PRIMARY KEY NOT ENFORCED, {});
         INSERT INTO kinds VALUES (1, {literals}), (2{});
         INSERT INTO kinds SELECT 3, {literals};
         INSERT INTO kinds SELECT * REPLACE (id + 3 AS id) FROM kinds WHERE id = 1;
         UPDATE kinds SET c16 = c16, c15 = c15",
        fields.join(", "),
        ", NULL".repeat(columns.len()),
    ))
    .await;
    let expected = [
        format!("1,{shown}"),
        format!("2{}", ",".repeat(columns.len())),
        format!("3,{shown}"),
        format!("4,{shown}"),
    ];
    assert_eq!(shop.rows("SELECT * FROM kinds ORDER BY id").await, expected);
    assert_eq!(shop.rows("CALL sys.tier('kinds'); SELECT * FROM kinds$lake ORDER BY id").await, expected);
}

#[tokio::test]
async fn statements_say_how_many_rows_they_changed() {
    let shop = Shop::open(ORDERS).await;
    let summaries = shop.summaries(
        "INSERT INTO orders (city, id) VALUES ('Sligo', 4), (upper('derry'), (SELECT min(id) + 1 FROM orders));
         UPDATE orders AS o SET amount = o.amount * 1.105, city = city || '!' WHERE amount > (SELECT avg(amount) FROM orders);
         DELETE FROM orders WHERE id IN (SELECT min(id) FROM orders);
         DELETE FROM orders WHERE city = 'Paris'",
    );
    assert_eq!(summaries.await, ["2 rows inserted", "1 row updated", "1 row deleted", "0 rows deleted"]);
    assert_eq!(
        shop.rows("SELECT * FROM orders ORDER BY id").await,
        ["2,DERRY,20.00", "3,Cork!,33.15", "4,Sligo,"]
    );
    assert_eq!(shop.summaries("DELETE FROM orders").await, ["3 rows deleted"]);
    assert_eq!(shop.rows("SELECT count(*) FROM orders").await, ["0"]);
}

#[tokio::test]
async fn update_and_delete_take_correlated_subqueries() {
    let shop = Shop::open(ORDERS).await;
    let rows = shop.rows(
        "CREATE TABLE refunds (id BIGINT, amount DECIMAL(12, 2)); INSERT INTO refunds VALUES (1, 10), (2, 5), (2, 1);
         UPDATE orders SET amount = amount - (SELECT sum(r.amount) FROM refunds r WHERE r.id = orders.id)
           WHERE EXISTS (SELECT 1 FROM refunds r WHERE r.id = orders.id);
         DELETE FROM shop.orders o WHERE NOT EXISTS (SELECT 1 FROM refunds WHERE refunds.id = o.id);
         SELECT id, amount FROM orders ORDER BY id",
    );
    assert_eq!(rows.await, ["1,0.00", "2,14.00"]);
}

#[tokio::test]
async fn a_statement_that_fails_late_writes_nothing() {
    let shop = Shop::open(ORDERS).await;
    let late =
        "INSERT INTO orders (id, amount) SELECT value, 1 / (50000 - value) FROM generate_series(1, 50000)";
    shop.refuses(late, "division by zero").await;
    let values: Vec<_> = (0..5000).map(|id| format!("({id})")).collect();
    shop.refuses(&format!("INSERT INTO orders (id) VALUES {}, (NULL)", values.join(", ")), "cannot be null")
        .await;
    shop.refuses("UPDATE orders SET amount = amount * 400000000", "column `amount`").await;
    assert_eq!(shop.rows("SELECT count(*) FROM orders$changelog").await, ["3"]);
}

#[tokio::test]
async fn a_write_that_cannot_be_done_says_why() {
    let shop = Shop::open(&format!("{ORDERS}; CREATE TABLE clicks (page STRING)")).await;
    for (statement, reason) in [
        ("UPDATE orders SET city = 'a', city = 'b'", "twice"),
        ("UPDATE orders SET amount = TRUE WHERE FALSE", "CAST it"),
        ("UPDATE clicks SET page = ''", "only appended"),
        ("DELETE FROM clicks", "only appended"),
        ("DELETE FROM orders$changelog", "can only be read"),
        ("INSERT INTO orders VALUES (9, 'Cork')", "2 values for 3 columns"),
        ("INSERT INTO clicks SELECT * FROM orders WHERE FALSE", "3 values for 1 column"),
        ("INSERT INTO orders VALUES (9, DEFAULT, 1)", "DEFAULT is not supported"),
        ("INSERT INTO orders VALUES ('nine', 'Cork', 1)", "'nine'"),
    ] {
        shop.refuses(statement, reason).await;
    }
}

#[tokio::test]
async fn concurrent_updates_lose_nothing() {
    let shop = Shop::open(ORDERS).await;
    join_all((0..12).map(|_| shop.summaries("UPDATE orders SET amount = amount + 1"))).await;
    assert_eq!(shop.rows("SELECT amount FROM orders ORDER BY id").await, ["22.00", "32.00", "42.00"]);
}

#[tokio::test]
async fn a_table_can_be_inserted_into_itself() {
    let shop =
        Shop::open("CREATE TABLE numbers (n BIGINT); INSERT INTO numbers SELECT * FROM range(20000)").await;
    assert_eq!(shop.summaries("INSERT INTO numbers SELECT * FROM numbers").await, ["20000 rows inserted"]);
    assert_eq!(shop.rows("SELECT count(*), sum(n) FROM numbers").await, ["40000,399980000"]);
}

#[tokio::test]
async fn dropping_the_output_cancels_a_statement_and_frees_its_table() {
    let shop = Shop::open(ORDERS).await;
    let mut endless = shop.client.sql_stream(
        "USE shop; DELETE FROM orders WHERE id < (SELECT sum(value % 2) FROM range(9000000000000000000))",
    );
    endless.try_next().await.unwrap();
    assert_eq!(shop.rows("SELECT count(*) FROM orders").await, ["3"]);
    drop(endless);
    assert_eq!(shop.summaries("UPDATE orders SET amount = 0").await, ["3 rows updated"]);
}
