//! How statements meet a table's merge engine.

use super::{ORDERS, Shop};

async fn table(columns: &str, options: &str) -> Shop {
    Shop::open(&format!("CREATE TABLE t (k INT PRIMARY KEY NOT ENFORCED, {columns}) WITH ({options})")).await
}

#[tokio::test]
async fn an_insert_that_names_columns_changes_only_those() {
    let shop = Shop::open(ORDERS).await;
    let rows = shop.rows(
        "INSERT INTO orders (amount, id) VALUES (11, 1), (NULL, 2), (40, 4);
         INSERT INTO orders (id, city) SELECT id, upper(city) FROM orders WHERE id = 3;
         SELECT * FROM orders ORDER BY id",
    );
    assert_eq!(rows.await, ["1,Cork,11.00", "2,Derry,", "3,CORK,30.00", "4,,40.00"]);
    shop.refuses("INSERT INTO orders (city) VALUES ('Bray')", "primary key").await;
    shop.refuses("INSERT INTO orders (city) SELECT 'Bray' WHERE FALSE", "primary key").await;
}

#[tokio::test]
async fn rows_of_values_are_merged_in_the_order_written() {
    let shop =
        table("s STRING", "'merge-engine' = 'aggregation', 'fields.s.aggregate-function' = 'listagg'").await;
    // Values of two types, and more rows than one write takes.
    let row = |n: usize| {
        if n.is_multiple_of(5) { format!("({}, {n})", n % 3) } else { format!("({}, '{n}')", n % 3) }
    };
    shop.summaries(&format!("INSERT INTO t VALUES {}", (0..9000).map(row).collect::<Vec<_>>().join(", ")))
        .await;
    let list =
        |k| format!("\"{}\"", (k..9000).step_by(3).map(|n| n.to_string()).collect::<Vec<_>>().join(","));
    assert_eq!(shop.rows("SELECT s FROM t ORDER BY k").await, [0, 1, 2].map(list));
}

#[tokio::test]
async fn update_and_delete_do_what_they_say_on_every_engine() {
    for options in [
        "'merge-engine' = 'deduplicate', 'sequence.field' = 'a'",
        "'ignore-delete' = 'true'",
        "'merge-engine' = 'first-row'",
        "'merge-engine' = 'partial-update'",
        "'merge-engine' = 'partial-update', 'fields.a.sequence-group' = 'b'",
        "'merge-engine' = 'aggregation', 'fields.a.aggregate-function' = 'max', 'fields.b.aggregate-function' = 'sum'",
    ] {
        let shop = table("a INT, b INT", options).await;
        shop.summaries(
            "INSERT INTO t VALUES (1, 5, 5), (2, 5, 5), (3, 5, 5), (4, 5, 5); CALL sys.tier('t');
             UPDATE t SET a = 1 WHERE k = 1; UPDATE t SET b = NULL WHERE k = 2; DELETE FROM t WHERE k = 3;
             UPDATE t SET k = 9, b = b + 1 WHERE k = 4",
        )
        .await;
        let expected = ["1,1,5", "2,5,", "9,5,6"];
        assert_eq!(shop.rows("SELECT * FROM t ORDER BY k").await, expected, "{options}");
        assert_eq!(
            shop.rows("SELECT * FROM t WHERE k IN (1, 2, 3, 4, 9) ORDER BY k").await,
            expected,
            "{options}"
        );
    }
}

#[tokio::test]
async fn keys_have_to_be_distinct_only_when_an_update_is_done() {
    let shop = table("n BIGINT", "").await;
    shop.summaries("INSERT INTO t SELECT value, value FROM range(20000); UPDATE t SET k = k + 1").await;
    let state = "SELECT count(*), min(k), min(k - n), max(k - n) FROM t";
    assert_eq!(shop.rows(state).await, ["20000,1,1,1"]);
    shop.refuses("UPDATE t SET k = 2 WHERE k = 1", "primary key (2)").await;
    shop.refuses("UPDATE t SET k = -1 WHERE k < 3", "primary key (-1)").await;
    shop.refuses("UPDATE t SET k = NULL WHERE k = 1", "cannot be null").await;
    assert_eq!(shop.rows(state).await, ["20000,1,1,1"]);
    let swapped =
        shop.rows("UPDATE t SET k = 3 - k WHERE k IN (1, 2); SELECT * FROM t WHERE k < 3 ORDER BY k");
    assert_eq!(swapped.await, ["1,1", "2,0"]);
}

#[tokio::test]
async fn an_insert_that_overflows_changes_nothing() {
    let shop =
        table("n TINYINT", "'merge-engine' = 'aggregation', 'fields.n.aggregate-function' = 'sum'").await;
    shop.summaries("INSERT INTO t VALUES (1, 100), (2, 1), (2, 1)").await;
    shop.refuses("INSERT INTO t VALUES (2, 1), (3, 1), (4, 1), (1, 20), (1, 20)", "\"n\"").await;
    assert_eq!(shop.rows("SELECT * FROM t ORDER BY k").await, ["1,100", "2,2"]);
}

#[tokio::test]
async fn arrays_maps_and_bitmaps_are_written_as_literals() {
    let shop = table(
        "tags ARRAY<STRING>, seen MAP<STRING, INT>, users BYTES",
        "'merge-engine' = 'aggregation', 'fields.tags.aggregate-function' = 'collect',
         'fields.seen.aggregate-function' = 'merge_map', 'fields.users.aggregate-function' = 'rbm32'",
    )
    .await;
    // Roaring bitmaps of {1}, {2} and {1, 2}.
    let [one, two] = ["01", "02"].map(|value| format!("3a300000010000000000000010000000{value}00"));
    let statements = format!(
        "INSERT INTO t VALUES (1, ARRAY['a'], MAP['x', 1], x'{one}'), (1, ARRAY['b'], MAP['x', 2, 'y', 3], decode('{two}', 'hex'));
         SELECT array_to_string(tags, ''), seen['x'], seen['y'], encode(users, 'hex') FROM t"
    );
    assert_eq!(shop.rows(&statements).await, ["ab,2,3,3a30000001000000000001001000000001000200"]);
}
