//! A node in this process, with its lake and SQL. Tiering runs only when a test calls it.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use lough_client::{Client, Result, Table};
use lough_common::service::Service;
use lough_files::{OutputFormat, RowWriter};
use lough_log_server::disk::{Disk, LocalDisk};
use lough_log_server::{Node, NodeConfig, Principal};
use lough_sql::Engine;
use lough_tiering::{TableRead, Tiering, UnionSnapshots, Warehouse};
use tempfile::TempDir;

use crate::pairs::{self, Pair};

/// What lasts from one start of a node to the next.
#[derive(Clone)]
pub struct Site {
    pub folder: Arc<TempDir>,
    pub config: NodeConfig,
    pub disk: Arc<dyn Disk>,
    pub warehouse: Warehouse,
}

impl Site {
    pub fn new() -> Self {
        let folder = Arc::new(TempDir::new().unwrap());
        let warehouse = Warehouse::open(folder.path().join("warehouse").to_str().unwrap()).unwrap();
        let config = NodeConfig {
            shards: 3,
            checkpoint_bytes: 4 << 20,
            checkpoint_interval: Duration::from_secs(3600),
            ..NodeConfig::default()
        };
        Self { folder, config, disk: Arc::new(LocalDisk), warehouse }
    }

    pub fn data_dir(&self) -> PathBuf {
        self.folder.path().join("data")
    }

    pub async fn try_start(&self) -> Result<Fixture> {
        let snapshots = Arc::new(UnionSnapshots::new(self.warehouse.clone()));
        std::fs::create_dir_all(self.data_dir()).unwrap();
        let node = Node::open(
            &self.data_dir(),
            self.config.clone(),
            self.disk.clone(),
            snapshots,
            Arc::new(self.warehouse.clone()),
        )
        .await?;
        let tiering = Tiering::new(Client::new(node.session(Principal::Node, None)), self.warehouse.clone());
        let sql = Engine::new(
            self.warehouse.clone(),
            tiering.clone(),
            self.folder.path().join("spill"),
            256 << 20,
        )?;
        let session = node.session(Principal::Admin, Some(Arc::new(sql)));
        Ok(Fixture { client: Client::new(session.clone()), session, node, tiering, site: self.clone() })
    }

    pub async fn start(&self) -> Fixture {
        self.try_start().await.unwrap()
    }
}

pub struct Fixture {
    pub client: Client,
    pub session: Arc<dyn Service>,
    pub node: Node,
    pub tiering: Tiering,
    pub site: Site,
}

impl Fixture {
    /// A node in a new folder, with no databases.
    pub async fn start() -> Self {
        Site::new().start().await
    }

    /// Stops cleanly and starts again.
    pub async fn restart(self) -> Self {
        self.node.shutdown().await.unwrap();
        self.site.start().await
    }

    /// Runs statements, and returns their rows as lines of CSV without the header.
    pub async fn sql(&self, statements: &str) -> Vec<String> {
        lines(&self.client.sql(statements).await.unwrap_or_else(|error| panic!("{statements}: {error}")))
    }

    /// Writes and flushes rows of [`pairs`].
    pub async fn write(&self, table: &Arc<Table>, rows: &[Pair]) {
        pairs::write(&self.client, table, pairs::batch(rows)).await.unwrap();
    }

    /// A table of [`pairs`], by union read.
    pub async fn union(&self, table: &Arc<Table>) -> Vec<Pair> {
        pairs::read(TableRead::union(&self.client, &self.site.warehouse, table).await).await.unwrap()
    }

    /// A table of [`pairs`], as a reader of the warehouse alone finds it.
    pub async fn lake(&self, table: &Table) -> Vec<Pair> {
        pairs::read(TableRead::offline(&self.site.warehouse, &table.name).await).await.unwrap()
    }

    /// Creates `db.<name>` from the rest of its `CREATE TABLE` statement, and `db` if need be.
    pub async fn create(&self, name: &str, definition: &str) -> Arc<Table> {
        self.sql(&format!("CREATE DATABASE IF NOT EXISTS db; CREATE TABLE db.{name} {definition}")).await;
        self.client.table(&format!("db.{name}").parse().unwrap()).await.unwrap()
    }
}

/// Rows as lines of CSV without the header.
pub fn lines(batches: &[RecordBatch]) -> Vec<String> {
    let lines_of = |batch| {
        let mut text = Vec::new();
        let mut writer = RowWriter::new(&mut text, OutputFormat::Csv);
        writer.write(batch).unwrap();
        writer.end_result().unwrap();
        drop(writer);
        String::from_utf8(text).unwrap().lines().skip(1).map(String::from).collect::<Vec<_>>()
    };
    batches.iter().flat_map(lines_of).collect()
}

/// The files under a folder whose names end in `extension`, sorted.
pub fn files(folder: &Path, extension: &str) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for path in std::fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path()) {
        found.extend(files(&path, extension));
        found.extend((path.is_file() && path.to_str().unwrap().ends_with(extension)).then_some(path));
    }
    found.sort();
    found
}

/// Waits until a condition holds, and fails the test if that takes absurdly long.
pub async fn eventually(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let deadline = tokio::time::Instant::now() + Duration::from_secs(60);
    while !condition().await {
        assert!(tokio::time::Instant::now() < deadline, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}
