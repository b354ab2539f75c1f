//! Runs each call as a task on threads that are SQL's own.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use datafusion::execution::SessionState;
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use futures::stream::BoxStream;
use lough_client::Client;
use lough_common::service::{Service, SqlEngine, SqlOutput};
use lough_common::wire::SqlCall;
use lough_common::{Error, Result};
use lough_tiering::{Threads, Tiering, Warehouse};
use tokio::task::JoinError;
use tokio_util::task::AbortOnDropHandle;

use crate::failure::Failure;
use crate::memory::QueryMemory;
use crate::output::Output;
use crate::statements::Call;
use crate::tables::Catalog;
use crate::{limits, planning};

/// Writers come before queries, and queries before compaction.
const NICER_BY: i32 = 5;

/// A node's SQL.
///
/// Statements run on a runtime of their own, so a query that computes for long never holds up a
/// thread that serves the log. Dropping the engine cancels them, and does not block.
pub struct Engine {
    warehouse: Warehouse,
    tiering: Tiering,
    state: SessionState,
    threads: Threads,
}

impl Engine {
    /// Queries share `memory_bytes`, and past that spill to `spill_dir`, which must be this engine's alone.
    pub fn new(
        warehouse: Warehouse,
        tiering: Tiering,
        spill_dir: PathBuf,
        memory_bytes: usize,
    ) -> Result<Self> {
        let state = planning::state(resources(spill_dir, memory_bytes)?);
        let threads = Threads::start("lough-sql", NICER_BY, limits::STACK_BYTES)?;
        Ok(Self { warehouse, tiering, state, threads })
    }
}

impl SqlEngine for Engine {
    fn execute(
        &self,
        session: Arc<dyn Service>,
        mut request: SqlCall,
    ) -> BoxStream<'static, Result<SqlOutput>> {
        let (output, mut pieces) = Output::channel();
        let catalog = Catalog::new(Client::new(session), self.warehouse.clone(), request.database.take());
        let call = Call {
            catalog,
            tiering: self.tiering.clone(),
            state: self.state.clone(),
            output,
            bindings: None,
            only_describes: request.only_describes,
        };
        let threads = self.threads.handle.clone();
        Box::pin(async_stream::try_stream! {
            let task = AbortOnDropHandle::new(threads.spawn(call.run(request)));
            while let Some(piece) = pieces.recv().await {
                yield piece;
            }
            task.await.map_err(cut_short)??;
        })
    }
}

fn cut_short(error: JoinError) -> Error {
    let Ok(panic) = error.try_into_panic() else {
        return Error::unavailable("the node stopped while the statement ran");
    };
    let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
    Error::internal(format!("the SQL engine failed on this statement: {}", text.unwrap_or("it panicked")))
}

/// The memory and the disk that all queries share.
pub(crate) fn resources(spill_dir: PathBuf, memory_bytes: usize) -> Result<Arc<RuntimeEnv>> {
    clear_spills(&spill_dir).map_err(|error| {
        Error::unavailable(format!("cannot use {} for queries to spill to: {error}", spill_dir.display()))
    })?;
    let memory = QueryMemory::new(memory_bytes);
    let resources = RuntimeEnvBuilder::new()
        .with_max_spill_merge_fan_in(memory.merge_fan_in())
        .with_memory_pool(Arc::new(memory))
        .with_temp_file_path(spill_dir);
    Ok(resources.build_arc().map_err(Failure::from)?)
}

/// Removes the folders that DataFusion made for a process that was killed, and nothing else.
fn clear_spills(spill_dir: &Path) -> io::Result<()> {
    std::fs::create_dir_all(spill_dir)?;
    for entry in std::fs::read_dir(spill_dir)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() && entry.file_name().to_string_lossy().starts_with("datafusion-") {
            std::fs::remove_dir_all(entry.path())?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use lough_common::ErrorKind;

    use super::*;

    #[tokio::test]
    async fn a_panic_becomes_an_error_and_the_threads_drop_from_async_code() {
        let threads = Threads::start("test", NICER_BY, limits::STACK_BYTES).unwrap();
        let error = cut_short(threads.handle.spawn(async { panic!("out of bounds") }).await.unwrap_err());
        assert_eq!(error.kind(), ErrorKind::Internal);
        assert!(error.to_string().ends_with("out of bounds"));

        let endless = threads.handle.spawn(std::future::pending::<()>());
        drop(threads);
        assert_eq!(cut_short(endless.await.unwrap_err()).kind(), ErrorKind::Unavailable);
    }

    #[test]
    fn a_start_clears_old_spills_and_nothing_else() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::create_dir(folder.path().join("notes")).unwrap();
        let killed = resources(folder.path().into(), 1 << 20).unwrap();
        let _spill = killed.disk_manager.create_tmp_file("sorting").unwrap();
        let killed = killed.disk_manager.temp_dir_paths();
        assert!(killed[0].exists());

        resources(folder.path().into(), 1 << 20).unwrap();
        assert!(!killed[0].exists() && folder.path().join("notes").exists());
    }
}
