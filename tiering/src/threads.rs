//! Threads for work that is to give way when the cores are busy.

use lough_common::{Error, Result};
use rustix::process::{getpid, getpriority_process, setpriority_process};
use tokio::runtime::{Builder, Handle, Runtime};

/// A runtime of a lower priority than the process has. Dropping it cancels its tasks and does not block,
/// so async code may do that.
#[derive(Debug)]
pub struct Threads {
    /// Spawns on it.
    pub handle: Handle,
    runtime: Option<Runtime>,
}

impl Threads {
    /// Starts a worker for each core. Its blocking threads get the same niceness and the same stack.
    pub fn start(name: &str, nicer_by: i32, stack_bytes: usize) -> Result<Self> {
        // On Linux a priority is one thread's.
        let give_way = move || {
            _ = getpriority_process(Some(getpid()))
                .and_then(|usual| setpriority_process(None, usual + nicer_by))
        };
        let runtime = Builder::new_multi_thread()
            .thread_name(name)
            .thread_stack_size(stack_bytes)
            .on_thread_start(give_way)
            .enable_all()
            .build();
        let runtime = runtime
            .map_err(|error| Error::unavailable(format!("cannot start the threads {name}: {error}")))?;
        Ok(Self { handle: runtime.handle().clone(), runtime: Some(runtime) })
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}
