//! Databases, tables and their names.

use arrow::array::AsArray;
use lough_client::ErrorKind;

use super::Shop;

#[tokio::test]
async fn databases_and_tables_are_created_listed_and_dropped() {
    let shop = Shop::open("CREATE TABLE orders (id INT); CREATE TABLE stock (id INT)").await;
    assert_eq!(shop.rows("SHOW DATABASES LIKE 'sh%'").await, ["shop"]);
    assert_eq!(shop.rows("SHOW TABLES").await, ["orders", "stock"]);
    assert_eq!(shop.rows("SHOW TABLES IN shop NOT LIKE 'o%'").await, ["stock"]);

    assert_eq!(shop.error("CREATE TABLE orders (id INT)").await.kind(), ErrorKind::AlreadyExists);
    assert_eq!(shop.error("DROP TABLE missing").await.kind(), ErrorKind::NotFound);
    shop.error("DROP DATABASE shop").await;
    let summaries = shop.summaries(
        "CREATE TABLE IF NOT EXISTS orders (other INT); DROP TABLE stock; DROP TABLE IF EXISTS stock;
         CREATE DATABASE IF NOT EXISTS shop; DROP DATABASE shop CASCADE; DROP DATABASE IF EXISTS shop",
    );
    let expected = [
        "table shop.orders already exists",
        "table shop.stock dropped",
        "table shop.stock does not exist",
        "database shop already exists",
        "database shop dropped",
        "database shop does not exist",
    ];
    assert_eq!(summaries.await, expected);
}

#[tokio::test]
async fn show_create_table_makes_the_same_table() {
    let shop = Shop::open(
        "CREATE TABLE `Orders` (
           `order id` BIGINT COMMENT 'the shop''s own', city VARCHAR(20) NOT NULL, at TIMESTAMP_LTZ(3),
           lines ARRAY<ROW<sku STRING, price DECIMAL>>, PRIMARY KEY (city, `order id`) NOT ENFORCED
         ) COMMENT 'All orders' WITH ('bucket' = '2', 'bucket-key' = 'city', 'owner' = 'sales')",
    )
    .await;
    let described = [
        "order id,BIGINT,false,true,false,the shop's own",
        "city,STRING,false,true,false,",
        "at,TIMESTAMP(3) WITH LOCAL TIME ZONE,true,false,false,",
        "lines,\"ARRAY<ROW<`sku` STRING, `price` DECIMAL(10, 0)>>\",true,false,false,",
    ];
    assert_eq!(shop.rows("DESCRIBE Orders").await, described);

    let before = shop.table("Orders").await;
    let shown = shop.client.sql("SHOW CREATE TABLE shop.Orders").await.unwrap();
    let statement = shown[0].column(0).as_string::<i32>().value(0);
    shop.summaries(&format!("DROP TABLE Orders; {statement}")).await;
    let after = shop.table("Orders").await;
    assert_ne!(after.id, before.id);
    assert_eq!(
        (&after.schema, &after.options, &after.comment),
        (&before.schema, &before.options, &before.comment)
    );
}

#[tokio::test]
async fn names_keep_their_case_and_errors_give_the_right_spelling() {
    let shop = Shop::open(
        "CREATE DATABASE Sales; CREATE TABLE Sales.Orders (userId INT PRIMARY KEY NOT ENFORCED, `a.b` INT);
         INSERT INTO Sales.Orders VALUES (7, 1); UPDATE Sales.Orders SET `a.b` = \"a.b\" + userId",
    )
    .await;
    assert_eq!(shop.rows("select MAX(userId), Min(Orders.`a.b`) from \"Sales\".Orders").await, ["7,8"]);
    for (statement, spelling) in [
        ("SELECT userid FROM Sales.Orders", "write `userId`"),
        ("INSERT INTO Sales.Orders (USERID) VALUES (1)", "write `userId`"),
        ("SELECT * FROM sales.orders", "write Sales.Orders"),
        ("DROP TABLE Sales.orders", "write Sales.Orders"),
        ("USE sales", "write Sales"),
    ] {
        shop.refuses(statement, spelling).await;
    }
}

#[tokio::test]
async fn use_lasts_for_one_call() {
    let shop = Shop::open("CREATE TABLE orders (id INT)").await;
    let error = shop.client.sql("SELECT * FROM orders").await.unwrap_err();
    assert!(error.to_string().contains("DATABASE.TABLE"), "{error}");
}

#[tokio::test]
async fn nothing_runs_unless_all_parses_and_nothing_runs_after_a_failure() {
    let shop = Shop::open("").await;
    shop.refuses("CREATE TABLE a (id INT); SELEKT 1", "SELEKT").await;
    shop.refuses("CREATE TABLE b (id INT); SELECT 1 / 0; CREATE TABLE c (id INT)", "division by zero").await;
    assert_eq!(shop.rows("SHOW TABLES").await, ["b"]);
}

#[tokio::test]
async fn a_file_is_not_a_table() {
    let shop = Shop::open("").await;
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("rows.csv");
    std::fs::write(&file, "id\n1\n").unwrap();
    assert_eq!(shop.error(&format!("SELECT * FROM '{}'", file.display())).await.kind(), ErrorKind::NotFound);
    shop.refuses(&format!("COPY (SELECT 2) TO '{}'", file.display()), "not supported").await;
    assert_eq!(std::fs::read_to_string(&file).unwrap(), "id\n1\n");
}
