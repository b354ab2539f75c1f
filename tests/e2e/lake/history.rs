//! Time travel, the changes between snapshots, and the system tables that describe them.

use super::folder;
use crate::fixture::{Fixture, files};
use crate::pairs::{KEYED, LOG};

#[tokio::test(flavor = "multi_thread")]
async fn a_snapshot_is_read_by_its_id_or_its_time_with_the_columns_that_it_had() {
    let fixture = Fixture::start().await;
    fixture.create("t", KEYED).await;
    fixture.sql("INSERT INTO db.t VALUES (1, 'a'), (2, 'b'); CALL sys.tier('db.t')").await;
    let time = fixture.sql("SELECT commit_time FROM db.`t$snapshots`").await.remove(0);
    fixture.sql("ALTER TABLE db.t ADD n INT FIRST; ALTER TABLE db.t DROP v; INSERT INTO db.t VALUES (7, 2); CALL sys.tier('db.t')").await;
    for when in [
        "VERSION AS OF 1".into(),
        format!("TIMESTAMP AS OF '{time}'"),
        format!("FOR SYSTEM_TIME AS OF TIMESTAMP '{time}'"),
    ] {
        assert_eq!(
            fixture.sql(&format!("SELECT * FROM db.t {when} WHERE t.k > 0 ORDER BY k")).await,
            ["1,a", "2,b"]
        );
    }
    let both = "SELECT old.v, new.n FROM db.t VERSION AS OF 1 AS old JOIN db.t TIMESTAMP AS OF now() AS new USING (k) WHERE old.k = 2";
    assert_eq!(fixture.sql(both).await, ["b,7"]);
    for (when, reason) in
        [("VERSION AS OF 9", "it has 1 to 2"), ("TIMESTAMP AS OF '2001-01-01'", "no snapshot from that time")]
    {
        let refused = fixture.client.sql(&format!("SELECT * FROM db.t {when}")).await.unwrap_err();
        assert!(refused.to_string().contains(reason), "{refused}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_keyed_tables_changes_are_its_difference_across_compactions_and_rescales() {
    for options in ["'bucket' = '2'", "'bucket' = '2', 'deletion-vectors.enabled' = 'true'"] {
        let fixture = Fixture::start().await;
        fixture.create("t", &format!("{KEYED} WITH ({options})")).await;
        fixture.sql("INSERT INTO db.t SELECT value, 'a' FROM range(100); CALL sys.tier('db.t')").await;
        let changes = "INSERT INTO db.t VALUES (1, 'b'), (2, 'a'), (100, 'new'), (101, 'brief'); CALL sys.tier('db.t');
            DELETE FROM db.t WHERE k IN (3, 101); CALL sys.rescale('db.t', 3); CALL sys.tier('db.t'); CALL sys.compact('db.t')";
        fixture.sql(changes).await;
        let found =
            fixture.sql("SELECT * FROM paimon_incremental_query('db.t', 1, now()) ORDER BY k, v").await;
        assert_eq!(found, ["-U,1,a", "+U,1,b", "-D,3,a", "+I,100,new"]);
        assert_eq!(fixture.sql("SELECT count(*) FROM paimon_incremental_query('db.t', 0, 2)").await, ["102"]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_log_tables_changes_are_its_appends_and_its_dropped_partitions() {
    let fixture = Fixture::start().await;
    fixture.create("t", &format!("{LOG} PARTITIONED BY (v)")).await;
    for row in ["1, 'a'", "2, 'a'", "3, 'b'"] {
        fixture
            .sql(&format!("INSERT INTO db.t VALUES ({row}); CALL sys.tier('db.t'); CALL sys.compact('db.t')"))
            .await;
    }
    fixture.sql("ALTER TABLE db.t DROP PARTITION (v = 'b'); CALL sys.tier('db.t'); CALL sys.compact_manifest('db.t')").await;
    let kinds = fixture.sql("SELECT commit_kind FROM db.`t$snapshots` ORDER BY snapshot_id").await;
    assert_eq!(kinds, ["APPEND", "APPEND", "COMPACT", "APPEND", "OVERWRITE", "COMPACT"]);
    let found = fixture.sql("SELECT * FROM paimon_incremental_query('db.t', '1', '6') ORDER BY k, _op").await;
    assert_eq!(found, ["+I,2,a", "+I,3,b", "-D,3,b"]);
    assert_eq!(fixture.sql("SELECT num_added_files, num_deleted_files FROM db.`t$manifests`").await, ["1,0"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_filter_on_an_id_opens_no_other_schema_or_snapshot() {
    let fixture = Fixture::start().await;
    let table = fixture.create("t", LOG).await;
    for round in 0..3 {
        let alterations: String =
            (0..1000).map(|n| format!("ALTER TABLE db.t SET ('round' = '{round}.{n}');")).collect();
        fixture.sql(&format!("{alterations} INSERT INTO db.t VALUES (1, 'a'); CALL sys.tier('db.t')")).await;
    }
    let lake = folder(&fixture, &table);
    assert_eq!(files(&lake.join("schema"), "").len(), 3001);
    std::fs::remove_dir_all(lake.join("schema")).unwrap();
    [1, 3]
        .into_iter()
        .for_each(|id| std::fs::remove_file(lake.join(format!("snapshot/snapshot-{id}"))).unwrap());
    assert_eq!(fixture.sql("SELECT schema_id FROM db.`t$schemas` WHERE schema_id = 1234").await, ["1234"]);
    assert_eq!(
        fixture.sql("SELECT schema_id FROM db.`t$snapshots` WHERE snapshot_id BETWEEN 2 AND 2").await,
        ["2000"]
    );
    assert!(fixture.client.sql("SELECT * FROM db.`t$snapshots`").await.is_err());
}

#[tokio::test(flavor = "multi_thread")]
async fn the_catalog_is_listed_by_sys_and_by_information_schema() {
    let fixture = Fixture::start().await;
    fixture.create("a", &format!("{KEYED} WITH ('owner' = 'sales')")).await;
    fixture.create("b", &format!("{LOG} WITH ('table.datalake.enabled' = 'false')")).await;
    assert_eq!(
        fixture.sql("SELECT table_name, primary_key, tiering FROM sys.tables").await,
        ["a,true,ok", "b,false,off"]
    );
    assert_eq!(
        fixture.sql("SELECT table_name, value FROM sys.all_table_options WHERE key = 'owner'").await,
        ["a,sales"]
    );
    let columns = "SELECT column_name, data_type, is_nullable FROM INFORMATION_SCHEMA.COLUMNS c
        JOIN information_schema.tables USING (table_schema, table_name)
        JOIN information_schema.schemata ON schema_name = c.table_schema WHERE c.table_name = 'a' ORDER BY ordinal_position";
    assert_eq!(fixture.sql(columns).await, ["k,BIGINT,NO", "v,STRING,YES"]);
}
