//! Queries that list keys.

use std::cell::Cell;

use super::{ORDERS, Shop};
use crate::fixture::files;

impl Shop {
    async fn looks_up(&self, query: &str) -> bool {
        self.rows(&format!("EXPLAIN {query}")).await.concat().contains("LookupExec")
    }

    /// Checks `t` against `t$lake`, which is always scanned, and returns the sum of `n` over the rows.
    async fn agreed_sum(&self, filter: &str, by_lookup: bool) -> String {
        let query = |table| format!("SELECT coalesce(sum(n), 0) FROM {table} WHERE {filter}");
        assert!(!self.looks_up(&query("t$lake")).await);
        assert!(!by_lookup || self.looks_up(&query("t")).await, "{filter} is scanned");
        let (found, scanned) = (self.rows(&query("t")).await, self.rows(&query("t$lake")).await);
        assert_eq!(found, scanned, "{filter}");
        found.concat()
    }
}

#[tokio::test]
async fn keys_and_their_prefixes_are_looked_up() {
    let shop = Shop::open(
        "CREATE TABLE t (n INT, b INT, a STRING, c BOOLEAN, PRIMARY KEY (a, b, c) NOT ENFORCED);
         INSERT INTO t VALUES (1, 1, 'x', TRUE), (2, 1, 'x', FALSE), (4, 2, 'x', TRUE), (8, 1, 'xy', TRUE), (16, 2, '', FALSE);
         CALL sys.tier('t')",
    )
    .await;
    for (filter, sum) in [
        ("a = 'x' AND b = 1 AND c", "1"),
        ("c = FALSE AND 1 = b AND a = 'x'", "2"),
        ("a = 'x'", "7"),
        ("a = ''", "16"),
        ("a = 'x' AND c", "5"),
        ("a = 'x' AND n > 1", "6"),
        ("a IN ('x', 'xy', 'x', 'z', NULL) AND b IN (1, 3)", "11"),
        ("(a = 'x' AND b = 2) OR (a = 'xy' AND b = 1 AND c) OR a = 'x'", "15"),
        ("(a, b) IN (('x', 2), ('xy', 1), ('xy', 2))", "12"),
        ("(a, b, c) = ('x', 1, FALSE)", "2"),
    ] {
        assert_eq!(shop.agreed_sum(filter, true).await, sum, "{filter}");
    }
    for (filter, sum) in
        [("b = 1", "11"), ("a = 'x' OR n = 8", "15"), ("a NOT IN ('x')", "24"), ("a > 'x'", "8")]
    {
        assert!(!shop.looks_up(&format!("SELECT n FROM t WHERE {filter}")).await, "{filter}");
        assert_eq!(shop.agreed_sum(filter, false).await, sum, "{filter}");
    }
    assert_eq!(shop.rows("SELECT count(*) FROM t WHERE a = 'x'").await, ["3"]);
}

#[tokio::test]
async fn a_literal_of_another_type_finds_what_a_scan_finds() {
    let long = format!("k IN ('1', '{}')", "k".repeat(100_000));
    /// A filter, its sum, and whether it has to be looked up.
    type Filter<'a> = (&'a str, &'a str, bool);
    // The key's type, and the keys of the rows 1 and 2.
    let cases: [(&str, [&str; 2], &[Filter]); 6] = [
        (
            "TINYINT",
            ["1", "127"],
            &[
                ("k = 257", "0", false),
                ("k IN (1, 383, 99999999999, -129)", "1", true),
                ("k = 1.0", "1", true),
                ("k IN (1.4, 127.0)", "2", true),
                ("k = '127'", "2", true),
                ("k = 1e0", "1", false),
                ("k = NULL", "0", false),
            ],
        ),
        (
            "DECIMAL(4, 1)",
            ["1.5", "2"],
            &[("k = 2", "2", true), ("k = 1.50", "1", true), ("k IN (1.46, 1.54, 123456)", "0", true)],
        ),
        ("STRING", ["'1'", "'01'"], &[("CAST(k AS INT) = 1", "3", false), (&long, "1", true)]),
        (
            "TIMESTAMP(0)",
            ["'2024-01-01 00:00:00'", "'2024-01-01 00:00:01'"],
            &[
                ("k = '2024-01-01 00:00:01'", "2", true),
                ("k = TIMESTAMP '2024-01-01 00:00:00.5'", "0", false),
                ("k = TIMESTAMP '2024-01-01 00:00:00.000001'", "0", false),
                ("k = DATE '2024-01-01'", "1", true),
                ("CAST(k AS DATE) = DATE '2024-01-01'", "3", false),
            ],
        ),
        (
            "DATE",
            ["'2024-01-01'", "'2024-01-02'"],
            &[("k = '2024-01-02'", "2", true), ("k = TIMESTAMP '2024-01-01 00:00:01'", "0", false)],
        ),
        ("BYTES", ["x'00'", "x''"], &[("k = x'00'", "1", true), ("k IN (x'', x'0000')", "2", true)]),
    ];
    for (data_type, [first, second], filters) in cases {
        let shop = Shop::open(&format!(
            "CREATE TABLE t (k {data_type} PRIMARY KEY NOT ENFORCED, n INT);
             INSERT INTO t VALUES ({first}, 1), ({second}, 2); CALL sys.tier('t')"
        ))
        .await;
        for &(filter, sum, by_lookup) in filters {
            assert_eq!(shop.agreed_sum(filter, by_lookup).await, sum, "{data_type}: {filter:.80}");
        }
    }
}

#[tokio::test]
async fn statements_by_key_need_no_file_of_the_lake() {
    let shop = Shop::open(&format!("{ORDERS}; CALL sys.tier('orders')")).await;
    for file in files(&shop.node.site.folder.path().join("warehouse"), ".parquet") {
        std::fs::remove_file(file).unwrap();
    }
    shop.error("SELECT * FROM orders").await;
    let rows = shop.rows(
        "UPDATE orders SET amount = amount + 1 WHERE id IN (1, 2) AND city = 'Cork'; DELETE FROM orders o WHERE o.id = 3;
         SELECT id, amount FROM orders WHERE id = 1 OR id = 2 OR id = 3 ORDER BY id",
    );
    assert_eq!(rows.await, ["1,11.00", "2,20.00"]);
}

#[tokio::test]
async fn a_prefix_with_too_many_rows_is_scanned() {
    let shop = Shop::open(
        "CREATE TABLE t (a INT, b BIGINT, text STRING, PRIMARY KEY (a, b) NOT ENFORCED);
         INSERT INTO t SELECT 1, value, repeat('x', 1000000) FROM range(40)",
    )
    .await;
    let query = "SELECT count(*) FROM t WHERE a = 1";
    assert!(!shop.looks_up(query).await);
    assert_eq!(shop.rows(query).await, ["40"]);
}

#[tokio::test]
async fn lookups_see_one_moment_of_a_table() {
    let shop = Shop::open(ORDERS).await;
    let twice = "WITH rows AS (SELECT * FROM orders) SELECT b.amount - a.amount FROM rows a, rows b WHERE a.id = 1 AND b.id = 2";
    let once = "SELECT max(amount) - min(amount) FROM orders WHERE id IN (1, 2)";
    assert!(!shop.looks_up(twice).await && shop.looks_up(once).await);
    let writing = Cell::new(true);
    let writer = async {
        for _ in 0..20 {
            shop.summaries("UPDATE orders SET amount = amount + 1").await;
        }
        writing.set(false);
    };
    let reader = async |query| {
        while writing.get() {
            assert_eq!(shop.rows(query).await, ["10.00"]);
        }
    };
    tokio::join!(writer, reader(twice), reader(once));
}
