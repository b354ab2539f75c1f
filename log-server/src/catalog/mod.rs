//! Databases, tables, the state of their lakes, and the decisions of transactions.

mod state;
mod transactors;

use std::sync::Arc;

use lough_common::{Error, Result};
use parking_lot::{RwLock, RwLockReadGuard};
pub(crate) use state::{Catalog, CatalogCommand, CatalogTable};
pub use transactors::{Phase, Scope, Transactor};

use crate::consensus::{Capture, Command, Machine};

/// The catalog as its consensus group's machine.
pub(crate) struct CatalogMachine(RwLock<Catalog>);

impl CatalogMachine {
    pub fn new(catalog: Catalog) -> Arc<Self> {
        Arc::new(Self(RwLock::new(catalog)))
    }

    pub fn read(&self) -> RwLockReadGuard<'_, Catalog> {
        self.0.read()
    }
}

impl Machine for CatalogMachine {
    fn apply(&self, command: &Command) -> Result<Result<()>> {
        match command {
            Command::Catalog(command) => Ok(self.0.write().apply(command)),
            Command::Shard(_) => Err(Error::internal("a shard's entry is in the catalog's log")),
        }
    }

    fn capture(&self) -> Result<Capture> {
        Ok(Capture {
            state: postcard::to_stdvec(&*self.read()).map_err(Error::internal)?,
            ..Capture::default()
        })
    }
}
