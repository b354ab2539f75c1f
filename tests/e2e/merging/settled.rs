//! Where Paimon's answer depends on when it compacts, Lough's depends on nothing.

use crate::fixture::Fixture;
use crate::rows::{self, query};

const SEQUENCED: &str = "'sequence.field' = 'at'";
const PARTIAL: &str = "'merge-engine' = 'partial-update', 'sequence.field' = 'at'";
const REMOVING: &str = "'merge-engine' = 'partial-update', 'partial-update.remove-record-on-delete' = 'true'";
const GROUPS: &str =
    "'merge-engine' = 'partial-update', 'fields.at.sequence-group' = 'a', 'fields.bt.sequence-group' = 'b'";
const OWNED: &str = ", 'partial-update.remove-record-on-sequence-group' = 'at'";
const FOR_GOOD: &str = ", 'partial-update.revive-removed-record' = 'false'";
const AGGREGATION: &str = "'merge-engine' = 'aggregation'";
const SUM: &str = ", 'fields.a.aggregate-function' = 'sum'";

/// Options, writes of the columns `a, at, b, bt` to one key, and the row that they leave.
const CASES: &[(&[&str], &str, &str)] = &[
    (&[SEQUENCED], "+I 1,10,_,_; -D _,30,_,_; +I 2,20,_,_", ""),
    (&[SEQUENCED], "-D _,9,_,_; +I 1,1,_,_; +I 2,9,_,_; -D _,_,_,_", "2,9,_,_"),
    (&[PARTIAL], "+I 1,10,_,_; +I _,30,2,_; +I 3,20,_,_", "1,30,2,_"),
    (&[REMOVING], "+I 1,_,2,_; -D 1,_,2,_; +I 3,_,_,_", "3,_,_,_"),
    (&[REMOVING], "+I 1,_,2,_; -U 1,_,2,_; -U 1,_,2,_", "1,_,2,_"),
    (&[REMOVING], "+I 1,_,2,_; -U 1,_,9,_; +U 3,_,_,_", "3,_,2,_"),
    (&[GROUPS, OWNED], "+I 1,10,2,10; -D 1,20,_,_; -D _,_,2,20", ""),
    (&[GROUPS, OWNED], "+I 1,10,2,10; -D 1,20,_,_; +U _,_,3,20", "_,20,3,20"),
    (&[GROUPS, OWNED, FOR_GOOD], "+I 1,10,2,10; -D 1,20,_,_; +U _,_,3,20", ""),
    (&[GROUPS, OWNED, FOR_GOOD], "+I 1,10,2,10; -D 1,20,_,_; +U _,_,3,20; +I 4,30,_,_", "4,30,3,20"),
    (&[GROUPS, OWNED], "+I 1,10,2,10; -D 1,20,_,_; +I 3,30,_,_", "3,30,_,_"),
    (&[GROUPS, OWNED], "+I 1,10,_,_; -D 1,20,_,_; +I 3,15,4,15", ""),
    (&[GROUPS, OWNED], "+I 1,10,2,10; -U 1,10,_,_; -D _,_,2,10", "_,10,_,10"),
    (&[GROUPS], "-D 1,20,_,_; +I 2,10,_,_", "_,20,_,_"),
    (&[GROUPS], "+I 1,_,2,_", "_,_,_,_"),
    (&[GROUPS, SUM], "+I 10,1,_,_; -U 10,1,_,_; +U 7,2,_,_", "7,2,_,_"),
    (
        &[GROUPS, ", 'fields.a.aggregate-function' = 'first_value'"],
        "+I 1,10,_,_; +I 3,30,_,_; +I 2,20,_,_",
        "2,30,_,_",
    ),
    (&[AGGREGATION, SUM], "-D 4,_,_,_", ""),
    (&[AGGREGATION, SUM], "-D 4,_,5,_; +I 10,_,_,_", "6,_,_,_"),
    (
        &[AGGREGATION, ", 'fields.a.aggregate-function' = 'product'"],
        "+I 6,_,_,_; -U 6,_,_,_; +U 5,_,_,_",
        "5,_,_,_",
    ),
    (
        &[AGGREGATION, SUM, ", 'aggregation.remove-record-on-delete' = 'true'"],
        "+I 10,_,_,_; -D 4,_,_,_; +I 1,_,_,_",
        "1,_,_,_",
    ),
    (&[AGGREGATION], "+I 10,_,_,_; +I _,_,_,_; -U 10,_,_,_", "_,_,_,_"),
];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Between {
    Nothing,
    Compaction,
    /// A compaction and a restart, after which the log is gone and so is key state.
    Amnesia,
}

#[tokio::test(flavor = "multi_thread")]
async fn the_answer_is_the_same_whatever_happens_between_the_writes() {
    for between in [Between::Nothing, Between::Compaction, Between::Amnesia] {
        let (mut fixture, mut tables) = (Fixture::start().await, Vec::new());
        for (case, (options, ..)) in CASES.iter().enumerate() {
            let columns = "k INT, a INT, at INT, b INT, bt INT, PRIMARY KEY (k) NOT ENFORCED";
            let definition =
                format!("({columns}) WITH ('bucket' = '1', 'table.log.ttl' = '0s', {})", options.concat());
            tables.push(fixture.create(&format!("t{case}"), &definition).await);
        }
        for turn in 0..4 {
            for (table, (_, writes, _)) in tables.iter().zip(CASES) {
                if let Some(write) = writes.split("; ").nth(turn) {
                    rows::write(&fixture.client, table, &write.replacen(' ', " 1,", 1)).await.unwrap();
                }
                if between != Between::Nothing {
                    fixture.tiering.tier(&table.name).await.unwrap();
                    fixture.tiering.compact(&table.name).await.unwrap();
                }
            }
            if between == Between::Amnesia {
                fixture.node.enforce_retention().await.unwrap();
                fixture.node.shutdown().await.unwrap();
                std::fs::remove_dir_all(fixture.site.data_dir().join("keys")).unwrap();
                fixture = fixture.site.start().await;
            }
        }
        for (table, (_, writes, expected)) in tables.iter().zip(CASES) {
            let scanned = query(&fixture.client, &format!("SELECT a, at, b, bt FROM {}", table.name)).await;
            let found = fixture
                .client
                .get(table, &[1.into()])
                .await
                .unwrap()
                .map(|row| row.project(&[1, 2, 3, 4]).unwrap());
            let found: String = found.iter().flat_map(rows::lines).collect();
            assert_eq!([scanned, found], [*expected; 2], "{writes}, with {between:?} in between");
        }
    }
}
