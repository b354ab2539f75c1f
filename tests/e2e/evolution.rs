//! Tables that are altered while producers and consumers of their earlier versions run.

use std::sync::Arc;

use lough_client::{Alteration, DataType, ErrorKind, Field, Place, Start, Table};
use lough_common::SchemaId;
use rand::SeedableRng;
use rand::rngs::SmallRng;

use crate::fixture::{Fixture, Site};
use crate::pairs;
use crate::rows::{self, query, whole};
use crate::simulated_disk::SimulatedDisk;

const COLUMNS: &str = "(k INT, n INT, old STRING, PRIMARY KEY (k) NOT ENFORCED)";

async fn alter(fixture: &Fixture, table: &Table, alterations: impl Into<Vec<Alteration>>) -> Arc<Table> {
    fixture.client.alter_table(&table.name, alterations.into()).await.unwrap()
}

fn widen(column: &str, data_type: DataType) -> Alteration {
    Alteration::SetType { column: column.into(), data_type }
}

fn set(key: &str, value: &str) -> Alteration {
    Alteration::SetOption { key: key.into(), value: value.into() }
}

fn rename(from: &str, to: &str) -> Alteration {
    Alteration::RenameColumn { from: from.into(), to: to.into() }
}

#[tokio::test(flavor = "multi_thread")]
async fn writers_and_readers_of_an_earlier_version_go_on() {
    let fixture = Fixture::start().await;
    let first = fixture.create("t", &format!("{COLUMNS} WITH ('bucket' = '1')")).await;
    let consumer = || fixture.client.consumer(&first).start(Start::Earliest);
    let mut keeping = consumer().open().await.unwrap();
    let mut following = consumer().follow_schema(true).open().await.unwrap();
    let (mut producer, mut transaction) =
        (fixture.client.producer(&first), fixture.client.begin(&first).await.unwrap());
    transaction.write(whole(&first, "+I 1,1,staged")).await.unwrap();

    let again = Alteration::AddColumn { field: Field::new("old", DataType::Date), place: Place::First };
    let changes =
        [Alteration::DropColumn("old".into()), again, rename("n", "total"), widen("total", DataType::BigInt)];
    let second = alter(&fixture, &first, changes).await;
    assert_eq!(second.schema.version(SchemaId(0)).unwrap(), first.schema);

    transaction.commit().await.unwrap();
    producer.write(whole(&first, "+I 2,2,late")).await.unwrap();
    producer.flush().await.unwrap();
    rows::write(&fixture.client, &second, "+I 2020-01-01,3,5000000000").await.unwrap();

    for (kept, followed) in [("+I 1,1,_", "+I _,1,1"), ("+I 2,2,_", "+I _,2,2")] {
        assert_eq!(rows::next(&mut keeping).await.unwrap().unwrap(), kept);
        assert_eq!(rows::next(&mut following).await.unwrap().unwrap(), followed);
    }
    assert_eq!(rows::next(&mut following).await.unwrap().unwrap(), "+I 2020-01-01,3,5000000000");
    let refusal = rows::next(&mut keeping).await.unwrap_err();
    assert!(refusal.to_string().contains(r#"column "n" has been altered"#), "{refusal}");
    assert_eq!(rows::lines(&fixture.client.get(&first, &[2.into()]).await.unwrap().unwrap()), ["2,2,_"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_widened_value_is_the_same_in_key_state_log_and_lake() {
    let decimal = |precision, scale| DataType::Decimal { precision, scale };
    let fixture = Fixture::start().await;
    for (case, (from, to, value, widened)) in [
        ("TINYINT", DataType::BigInt, "-128", "-128"),
        ("INT", DataType::Double, "-7", "-7.0"),
        ("BIGINT", decimal(21, 2), "-9223372036854775808", "-9223372036854775808.00"),
        ("FLOAT", DataType::Double, "0.1", "0.10000000149011612"),
        ("DECIMAL(5,1)", decimal(38, 30), "-1234.5", "-1234.500000000000000000000000000000"),
        ("TIMESTAMP(0)", DataType::Timestamp(4), "1969-12-31T23:59:59", "1969-12-31T23:59:59"),
        ("TIME(0)", DataType::Time(3), "12:00:01", "12:00:01"),
    ]
    .into_iter()
    .enumerate()
    {
        let table = fixture
            .create(&format!("t{case}"), &format!("(k INT, v {from}, PRIMARY KEY (k) NOT ENFORCED)"))
            .await;
        for key in [1, 2] {
            fixture.tiering.tier(&table.name).await.unwrap();
            rows::write(&fixture.client, &table, &format!("+I {key},{value}")).await.unwrap();
        }
        let table = alter(&fixture, &table, [widen("v", to)]).await;
        let found = fixture.client.get(&table, &[1.into()]).await.unwrap().unwrap();
        assert_eq!(rows::lines(&found), [format!("1,{widened}")]);
        assert_eq!(
            query(&fixture.client, &format!("SELECT v FROM {}", table.name)).await,
            format!("{widened}; {widened}")
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn options_follow_their_columns_and_a_widened_sum_has_room() {
    let fixture = Fixture::start().await;
    let options = "'merge-engine' = 'partial-update', 'fields.at.sequence-group' = 'n,x',
                   'fields.n.aggregate-function' = 'sum', 'fields.x.aggregate-function' = 'max'";
    let table = fixture
        .create("t", &format!("(k INT, n INT, x INT, at INT, PRIMARY KEY (k) NOT ENFORCED) WITH ({options})"))
        .await;
    rows::write(&fixture.client, &table, "+I 1,2147483647,1,1").await.unwrap();
    assert!(rows::write(&fixture.client, &table, "+I 1,1,1,2").await.is_err());

    let changes = [
        rename("n", "total"),
        rename("at", "seen"),
        widen("total", DataType::BigInt),
        Alteration::DropColumn("x".into()),
    ];
    let altered = alter(&fixture, &table, changes).await;
    let given = Vec::from_iter(altered.options.given().iter().map(|(key, value)| format!("{key}={value}")));
    assert_eq!(
        given,
        [
            "fields.seen.sequence-group=total",
            "fields.total.aggregate-function=sum",
            "merge-engine=partial-update"
        ]
    );

    alter(
        &fixture,
        &table,
        [Alteration::add(Field::new("y", DataType::Int)), set("fields.seen.sequence-group", "total,y")],
    )
    .await;
    let fixture = fixture.restart().await;
    rows::write(&fixture.client, &table, "+I 1,1,1,2").await.unwrap();
    assert_eq!(query(&fixture.client, "SELECT * FROM db.t").await, "1,2147483648,2,_");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_change_that_could_lose_or_misplace_a_value_is_refused_with_all_beside_it() {
    let fixture = Fixture::start().await;
    let columns = "k INT, p INT, at TIMESTAMP(3), n BIGINT, d DECIMAL(5,2), PRIMARY KEY (k, p) NOT ENFORCED";
    let table =
        fixture.create("t", &format!("({columns}) PARTITIONED BY (p) WITH ('sequence.field' = 'at')")).await;
    for (alteration, cause) in [
        (widen("n", DataType::Int), "can only widen"),
        (widen("n", DataType::Double), "can only widen"),
        (widen("d", DataType::Decimal { precision: 5, scale: 3 }), "can only widen"),
        (widen("at", DataType::Timestamp(9)), "can only widen"),
        (widen("k", DataType::BigInt), "in the primary key"),
        (Alteration::DropColumn("k".into()), "in the primary key"),
        (Alteration::DropColumn("at".into()), "puts writes in order"),
        (rename("p", "q"), "cannot be renamed"),
        (rename("n", "D"), "two columns"),
        (Alteration::add(Field::new("x", DataType::Int).not_null()), "must allow nulls"),
        (Alteration::SetNullable { column: "n".into(), nullable: false }, "may have nulls"),
        (set("merge-engine", "aggregation"), "cannot change"),
        (set("bucket.num", "8"), "sys.rescale"),
        (set("table.log.tll", "1d"), "did you mean"),
        (Alteration::ResetOption("sequence.field".into()), "cannot change"),
    ] {
        let refusal =
            fixture.client.alter_table(&table.name, vec![set("owner", "me"), alteration]).await.unwrap_err();
        assert!(
            refusal.kind() == ErrorKind::Invalid && refusal.to_string().contains(cause),
            "{cause}: {refusal}"
        );
    }
    assert_eq!(fixture.client.refresh(&table).await.unwrap(), table);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_writer_of_some_columns_never_touches_others_whatever_is_added_or_dropped() {
    let fixture = Fixture::start().await;
    let table = fixture.create("t", pairs::KEYED).await;
    let mut producer = fixture.client.partial_producer(&table, &["k", "v"], Default::default()).unwrap();
    let wider = alter(&fixture, &table, [Alteration::add(Field::new("w", DataType::Int))]).await;
    rows::write(&fixture.client, &wider, "+I 1,a,7").await.unwrap();
    producer.write(whole(&table, "+I 1,b")).await.unwrap();
    producer.flush().await.unwrap();
    assert_eq!(query(&fixture.client, "SELECT * FROM db.t").await, "1,b,7");

    alter(&fixture, &table, [Alteration::DropColumn("v".into())]).await;
    producer.write(whole(&table, "-D 1,b")).await.unwrap();
    producer.flush().await.unwrap();
    assert_eq!(query(&fixture.client, "SELECT * FROM db.t").await, "1,7");
}

#[tokio::test(flavor = "multi_thread")]
async fn retention_goes_by_the_newest_options_after_a_power_cut() {
    let disk = SimulatedDisk::default();
    let site = Site { disk: Arc::new(disk.clone()), ..Site::new() };
    let fixture = site.start().await;
    let options = "'table.datalake.enabled' = 'false', 'segment.bytes' = '1kb', 'retention.bytes' = '1'";
    let table = fixture.create("t", &format!("{} WITH ({options})", pairs::LOG)).await;
    // A reader keeps the log until the option is gone.
    let reader = fixture.client.view(table.id).await.unwrap();
    for start in 0..20 {
        fixture.write(&table, &pairs::pairs(start * 10..start * 10 + 10, "value")).await;
    }
    fixture.node.checkpoint().await.unwrap();
    alter(&fixture, &table, [Alteration::ResetOption("retention.bytes".into())]).await;

    let disk = disk.reboot(&mut SmallRng::seed_from_u64(1));
    _ = fixture.node.shutdown().await;
    drop(reader);
    let fixture = Site { disk: Arc::new(disk), ..site }.start().await;
    fixture.node.enforce_retention().await.unwrap();
    assert_eq!(fixture.union(&table).await.len(), 200);
}
