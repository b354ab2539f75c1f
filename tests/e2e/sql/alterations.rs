//! `ALTER TABLE`.

use std::cell::Cell;

use lough_client::ErrorKind;

use super::{ORDERS, Shop};

const STOCK: &str = "CREATE TABLE stock (id INT PRIMARY KEY NOT ENFORCED, n INT NOT NULL, old STRING, price FLOAT COMMENT 'net');
    INSERT INTO stock VALUES (1, 10, 'x', 0.5); CALL sys.tier('stock'); INSERT INTO stock VALUES (2, 20, 'y', 1.5)";

#[tokio::test]
async fn flinks_forms_and_sparks_make_the_same_changes() {
    let flink = [
        "ADD (a INT FIRST, b STRING COMMENT 'new' AFTER n)",
        "ADD c INT",
        "DROP (old, c)",
        "RENAME n TO amount",
        "MODIFY (amount BIGINT, price DOUBLE AFTER a, id INT COMMENT 'key')",
        "SET ('owner' = 'sales', 'table.log.ttl' = '1 d', 'comment' = 'In store')",
        "RESET ('table.log.ttl')",
    ];
    let spark = [
        "ADD COLUMN a INT FIRST",
        "ADD COLUMNS b STRING COMMENT 'new' AFTER n, c INT",
        "DROP COLUMNS (old, c)",
        "RENAME COLUMN n TO amount",
        "ALTER COLUMN amount TYPE BIGINT",
        "ALTER COLUMN amount DROP NOT NULL",
        "ALTER COLUMN price TYPE DOUBLE",
        "ALTER COLUMN price AFTER a",
        "ALTER id COMMENT 'key'",
        "SET TBLPROPERTIES ('owner' = 'sales', 'table.log.ttl' = '1 d', 'comment' = 'In store')",
        "UNSET TBLPROPERTIES IF EXISTS ('table.log.ttl')",
    ];
    let at_once = [flink.join(", ")];
    for actions in [&flink[..], &spark, &[&at_once[0]]] {
        let shop = Shop::open(STOCK).await;
        for action in actions {
            assert_eq!(
                shop.summaries(&format!("ALTER TABLE stock {action}")).await,
                ["table shop.stock altered"]
            );
        }
        let described = [
            "a,INT,true,false,false,",
            "price,DOUBLE,true,false,false,net",
            "id,INT,false,true,false,key",
            "amount,BIGINT,true,false,false,",
            "b,STRING,true,false,false,new",
        ];
        assert_eq!(shop.rows("DESCRIBE stock").await, described);
        assert_eq!(shop.rows("SELECT * FROM stock$options").await, ["owner,sales"]);
        assert_eq!(shop.table("stock").await.comment.as_deref(), Some("In store"));

        shop.summaries("INSERT INTO stock VALUES (7, 2.5, 3, 5000000000, 'z')").await;
        let rows = [",0.5,1,10,", ",1.5,2,20,", "7,2.5,3,5000000000,z"];
        assert_eq!(shop.rows("SELECT * FROM stock ORDER BY id").await, rows);
        assert_eq!(shop.rows("SELECT * FROM stock WHERE id IN (1, 2, 3) ORDER BY id").await, rows);
        assert_eq!(shop.rows("SELECT a, price, id, amount, b FROM stock$changelog ORDER BY id").await, rows);
        assert_eq!(shop.rows("CALL sys.tier('stock'); SELECT * FROM stock$lake ORDER BY id").await, rows);
    }
}

#[tokio::test]
async fn a_change_that_is_refused_takes_the_others_with_it() {
    let shop = Shop::open(STOCK).await;
    let before = shop.table("stock").await;
    for (action, reason) in [
        ("MODIFY n SMALLINT NOT NULL", "widen"),
        ("DROP id", "primary key"),
        ("DROP missing", "missing"),
        ("ADD n INT", "\"n\""),
        ("ADD m INT NOT NULL", "allow nulls"),
        ("ALTER old SET NOT NULL", "NOT NULL"),
        ("SET ('bucket' = '8')", "sys.rescale"),
        ("SET ('merge-engine' = 'first-row')", "cannot change"),
        ("SET ('table.log.tll' = '1 d')", "table.log.ttl"),
    ] {
        shop.refuses(&format!("ALTER TABLE stock ADD fine INT, {action}"), reason).await;
    }
    assert_eq!(shop.table("stock").await, before);
}

#[tokio::test]
async fn if_exists_skips_what_is_already_so() {
    let shop = Shop::open(STOCK).await;
    let summaries = shop.summaries(
        "ALTER TABLE IF EXISTS missing ADD a INT;
         ALTER TABLE stock ADD COLUMN IF NOT EXISTS n STRING, DROP COLUMN IF EXISTS gone;
         ALTER TABLE stock DROP COLUMN IF EXISTS old, ADD COLUMN IF NOT EXISTS old INT",
    );
    let expected =
        ["table shop.missing does not exist", "table shop.stock needs no change", "table shop.stock altered"];
    assert_eq!(summaries.await, expected);
    assert_eq!(shop.rows("SELECT n, old FROM stock ORDER BY id").await, ["10,", "20,"]);
}

#[tokio::test]
async fn a_query_that_races_with_an_alter_is_right_or_says_so() {
    let shop =
        Shop::open(&format!("{ORDERS}; ALTER TABLE orders ADD mark INT; UPDATE orders SET mark = 1")).await;
    let altering = Cell::new(true);
    // Whenever there is a column `mark`, it is 1 in every row.
    let writer = async {
        for _ in 0..15 {
            let statements = "ALTER TABLE orders DROP mark; UPDATE orders SET amount = amount + 1;
                ALTER TABLE orders ADD next INT FIRST; UPDATE orders SET next = 1; ALTER TABLE orders RENAME next TO mark";
            shop.summaries(statements).await;
        }
        altering.set(false);
    };
    let reader = async |filter: &str| {
        while altering.get() {
            match shop.client.sql(&format!("SELECT sum(mark), sum(id) FROM shop.orders {filter}")).await {
                Ok(rows) => assert_eq!(crate::fixture::lines(&rows), ["3,6"]),
                Err(error) if error.kind() == ErrorKind::Conflict => {
                    assert!(error.to_string().contains("altered"))
                }
                Err(error) => assert!(error.to_string().contains("no column `mark`"), "{error}"),
            }
        }
    };
    tokio::join!(writer, reader(""), reader("WHERE id IN (1, 2, 3)"));
}
