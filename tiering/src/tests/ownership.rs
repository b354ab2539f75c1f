use bytes::Bytes;
use lough_common::{DataType, ErrorKind, Field, SnapshotId, TableDefinition, TableId};

use super::{BUCKET, Lake, table, warehouse};
use crate::paimon::{Draft, Folder};

fn definition() -> TableDefinition {
    TableDefinition::new([Field::new("id", DataType::Int)])
}

async fn file_count(folder: &Folder) -> usize {
    folder.warehouse.list(folder.root()).await.unwrap().len()
}

#[tokio::test]
async fn a_folder_with_someone_elses_file_is_neither_claimed_nor_removed() {
    let (warehouse, table) = (warehouse(), table(1, definition()));
    let folder = Folder::new(&warehouse, &table.name);
    warehouse.write(&folder.root().clone().join("notes.txt"), "mine".into()).await.unwrap();
    assert_eq!(folder.claim(&table).await.unwrap_err().kind(), ErrorKind::Conflict);
    folder.remove(table.id).await.unwrap();
    assert_eq!(file_count(&folder).await, 1);
}

#[tokio::test]
async fn a_successor_waits_for_the_removal_and_survives_a_second_one() {
    let Lake { folder, table: dropped, .. } = Lake::new(&warehouse(), table(1, definition())).await;
    let successor = table(2, definition());
    assert_eq!(folder.claim(&successor).await.unwrap_err().kind(), ErrorKind::Conflict);
    folder.remove(dropped.id).await.unwrap();
    assert_eq!(file_count(&folder).await, 0);

    let late = Draft::new(&folder, &dropped);
    folder.warehouse.write(&late.new_data_file("data", &BUCKET).unwrap().1, Bytes::new()).await.unwrap();
    folder.claim(&successor).await.unwrap();
    folder.remove(dropped.id).await.unwrap();
    assert_eq!((folder.owner().await.unwrap(), file_count(&folder).await), (Some(TableId(2)), 1));
}

#[tokio::test]
async fn a_snapshot_can_be_put_again_but_never_replaced() {
    let folder = Lake::new(&warehouse(), table(1, definition())).await.folder;
    let publish =
        async |id, content: &'static str| folder.publish(SnapshotId(id), &content.into(), id == 7).await;
    publish(7, "ours").await.unwrap();
    publish(8, "ours too").await.unwrap();
    publish(7, "ours").await.unwrap();
    assert!(publish(8, "theirs").await.unwrap_err().to_string().contains("another program"));
    assert_eq!(folder.warehouse.read(&folder.snapshot(SnapshotId(8))).await.unwrap(), "ours too");
    assert_eq!(folder.warehouse.read(&folder.earliest()).await.unwrap(), "7");
    assert_eq!(folder.warehouse.read(&folder.latest()).await.unwrap(), "8");
}

#[tokio::test]
async fn a_snapshot_put_after_the_removal_does_not_reach_the_successor() {
    let mut lake = Lake::new(&warehouse(), table(1, definition())).await;
    lake.append([]).await;
    let (folder, id) = (&lake.folder, SnapshotId(1));
    let content = folder.warehouse.read(&folder.snapshot(id)).await.unwrap();
    folder.remove(lake.table.id).await.unwrap();
    folder.publish(id, &content, true).await.unwrap();

    folder.claim(&table(2, definition())).await.unwrap();
    assert_eq!(file_count(folder).await, 1);
}
