//! System tables, and the procedures whose work they show.

use lough_client::ErrorKind;

use super::{ORDERS, Shop};

#[tokio::test]
async fn the_binlog_pairs_the_rows_of_an_update() {
    let shop = Shop::open(&format!(
        "{ORDERS}; UPDATE orders SET city = NULL WHERE id = 1; DELETE FROM orders WHERE id = 2;
         ALTER TABLE orders ADD tags ARRAY<INT> FIRST, RENAME city TO town; UPDATE orders SET tags = ARRAY[7] WHERE id = 3"
    ))
    .await;
    let changes =
        shop.rows("SELECT rowkind, id, town, tags FROM orders$binlog ORDER BY id[1], _offset").await;
    let expected = [
        "+I,[1],[Cork],[null]",
        "+U,[1,1],[Cork,null],[null,null]",
        "+I,[2],[Derry],[null]",
        "-D,[2],[Derry],[null]",
        "+I,[3],[Cork],[null]",
        "+U,[3,3],[Cork,Cork],[null,[7]]",
    ];
    assert_eq!(changes.iter().map(|line| line.replace('"', "")).collect::<Vec<_>>(), expected);
    assert_eq!(shop.rows("SELECT count(*) FROM orders$binlog").await, ["6"]);
    assert_eq!(shop.rows("SELECT rowkind FROM orders$binlog WHERE id = ARRAY[1, 1]").await, ["+U"]);
    assert_eq!(shop.rows("DESCRIBE orders$binlog").await[5], "id,ARRAY<BIGINT>,false,false,false,");

    let audit = shop.rows("SELECT rowkind, town FROM orders$audit_log WHERE id = 1 ORDER BY _offset").await;
    assert_eq!(audit, ["+I,Cork", "-U,Cork", "+U,"]);
}

#[tokio::test]
async fn the_changelog_has_a_keys_changes_from_every_bucket_that_it_has_been_in() {
    let shop = Shop::open(
        "CREATE TABLE t (k BIGINT PRIMARY KEY NOT ENFORCED, n INT) WITH ('bucket' = '2');
         INSERT INTO t SELECT value, 0 FROM range(12)",
    )
    .await;
    let summaries = shop.summaries(
        "CALL sys.rescale('t', 3); UPDATE t SET n = 1;
         CALL sys.rescale(`table` => 'shop.t', bucket_num => CAST(8 AS INT)); UPDATE t SET n = 2",
    );
    assert_eq!(
        summaries.await,
        ["shop.t has 3 buckets", "12 rows updated", "shop.t has 8 buckets", "12 rows updated"]
    );
    for k in 0..12 {
        let changes = shop
            .rows(&format!("SELECT _op, n FROM t$changelog WHERE k = {k} ORDER BY _timestamp, _offset"))
            .await;
        assert_eq!(changes, ["+I,0", "-U,0", "+U,1", "-U,1", "+U,2"]);
    }
    assert_eq!(shop.rows("SELECT count(*) FROM t$binlog").await, ["36"]);
    assert_eq!(shop.rows("SELECT bucket_count FROM t$schemas ORDER BY schema_id").await, ["2", "3", "8"]);
    for (arguments, reason) in [
        ("4", "8"),
        ("-1", "count of buckets"),
        ("9.5", "count of buckets"),
        ("NULL", "count of buckets"),
        ("16, 'dt=1'", "rescaled together"),
    ] {
        shop.refuses(&format!("CALL sys.rescale('t', {arguments})"), reason).await;
    }
}

#[tokio::test]
async fn the_changelog_passes_over_offsets_that_hold_no_row() {
    let shop = Shop::open(
        "CREATE TABLE t (k INT PRIMARY KEY NOT ENFORCED, at INT) WITH ('bucket' = '1', 'sequence.field' = 'at');
         INSERT INTO t VALUES (1, 5); DELETE FROM t; INSERT INTO t VALUES (1, 9); DELETE FROM t",
    )
    .await;
    for name in ["t$audit_log", "t$binlog"] {
        assert_eq!(
            shop.rows(&format!("SELECT rowkind FROM {name} ORDER BY _offset")).await,
            ["+I", "-D", "+I", "-D"]
        );
    }
    assert_eq!(shop.rows("SELECT max(_offset) >= count(*) FROM t$changelog").await, ["true"]);
}

#[tokio::test]
async fn files_add_up_to_buckets_and_partitions() {
    let shop = Shop::open(
        "CREATE TABLE t (k BIGINT PRIMARY KEY NOT ENFORCED) WITH ('bucket' = '2'); INSERT INTO t SELECT * FROM range(50)",
    )
    .await;
    assert_eq!(shop.rows("SELECT count(*) FROM t$files; SELECT count(*) FROM t$buckets").await, ["0", "0"]);
    shop.summaries("CALL sys.tier('t'); INSERT INTO t SELECT * FROM range(50, 100); CALL sys.tier('t')")
        .await;
    let on_disk = crate::fixture::files(&shop.node.site.folder.path().join("warehouse"), ".parquet");
    let totals = format!("100,4,{}", on_disk.iter().map(|file| file.metadata().unwrap().len()).sum::<u64>());
    for (name, files) in
        [("files", "count(*)"), ("buckets", "sum(file_count)"), ("partitions", "sum(file_count)")]
    {
        let query = format!("SELECT sum(record_count), {files}, sum(file_size_in_bytes) FROM t${name}");
        assert_eq!(shop.rows(&query).await, [totals.as_str()], "{name}");
    }
    shop.refuses("CALL sys.compact('t', order_strategy => 'zorder')", "order_strategy").await;
    shop.summaries("CALL sys.compact('t', '', 'none', compact_strategy => 'full')").await;
    assert_eq!(shop.rows("SELECT bucket, file_count FROM t$buckets ORDER BY 1").await, ["0,1", "1,1"]);
    assert_eq!(shop.rows("DESCRIBE t$buckets").await[1], "bucket,INT,true,false,false,");
}

#[tokio::test]
async fn each_version_of_a_table_is_listed() {
    let shop = Shop::open(
        "CREATE TABLE t (k INT PRIMARY KEY NOT ENFORCED, a INT); ALTER TABLE t DROP a, ADD a BIGINT COMMENT 'new', RENAME k TO id",
    )
    .await;
    let versions = shop.rows("SELECT schema_id, fields, primary_keys FROM t$schemas ORDER BY 1").await;
    let expected = [
        "0,[{id:0,name:k,type:INT NOT NULL},{id:1,name:a,type:INT}],[k]",
        "1,[{id:0,name:id,type:INT NOT NULL},{id:2,name:a,type:BIGINT,description:new}],[id]",
    ];
    assert_eq!(versions.iter().map(|line| line.replace('"', "")).collect::<Vec<_>>(), expected);
}

#[tokio::test]
async fn a_group_is_moved_and_deleted() {
    let shop = Shop::open(ORDERS).await;
    let standing = "SELECT consumer_id, state, count(bucket), count(member), sum(next_offset), sum(lag) FROM orders$consumers GROUP BY 1, 2";
    for (arguments, expected) in [
        ("'g', 'earliest'", "g,idle,4,0,0,3"),
        ("'g', 'LATEST'", "g,idle,4,0,3,0"),
        ("consumer_id => 'g', position => '2020-01-01T00:00:00Z'", "g,idle,4,0,0,3"),
        ("consumerId => 'g', position => now() + INTERVAL '1' HOUR", "g,idle,4,0,3,0"),
    ] {
        assert_eq!(
            shop.rows(&format!("CALL sys.reset_consumer('orders', {arguments}); {standing}")).await,
            [expected]
        );
    }
    for position in ["NULL", "''", "'soon'", "next_snapshot_id => 10"] {
        shop.refuses(&format!("CALL sys.reset_consumer('orders', 'g', {position})"), "'earliest'").await;
    }
    assert_eq!(
        shop.summaries("CALL sys.reset_consumer('orders', 'g')").await,
        ["group g of shop.orders deleted"]
    );
    assert_eq!(shop.rows("SELECT count(*) FROM orders$consumers").await, ["0"]);
    assert_eq!(shop.error("CALL sys.reset_consumer('orders', 'g')").await.kind(), ErrorKind::NotFound);
}
