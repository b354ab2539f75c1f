//! The warehouse as the home of a node's old log segments.

use std::ops::Range;

use async_trait::async_trait;
use bytes::Bytes;
use lough_common::Result;
use lough_common::service::Archive;
use object_store::path::Path;

use super::Warehouse;

/// Not a database's folder, whose names end in `.db`.
const FOLDER: &str = ".lough/log/";

fn path(name: &str) -> Path {
    format!("{FOLDER}{name}").into()
}

#[async_trait]
impl Archive for Warehouse {
    async fn put(&self, name: &str, content: Bytes) -> Result<()> {
        const PART_BYTES: usize = 8 << 20;
        let mut upload = self.upload(path(name));
        for start in (0..content.len()).step_by(PART_BYTES) {
            upload.send(content.slice(start..content.len().min(start + PART_BYTES))).await?;
        }
        upload.finish().await
    }

    async fn read(&self, name: &str, range: Range<u64>) -> Result<Bytes> {
        self.read_range(&path(name), range).await
    }

    async fn list(&self, folder: &str) -> Result<Vec<String>> {
        let paths = Warehouse::list(self, &path(folder)).await?;
        Ok(paths.iter().filter_map(|path| path.as_ref().strip_prefix(FOLDER).map(String::from)).collect())
    }

    async fn remove(&self, names: Vec<String>) -> Result<()> {
        self.remove_all(names.iter().map(|name| path(name)).collect::<Vec<_>>()).await
    }
}
