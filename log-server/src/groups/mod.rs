//! Consumer groups.

use lough_common::{Result, TableId};
use serde::{Deserialize, Serialize};

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Ledger;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum LedgerCommand {}

impl Ledger {
    pub fn apply(&mut self, command: &LedgerCommand, _exists: impl Fn(TableId) -> bool) -> Result<()> {
        match *command {}
    }

    pub fn forget(&mut self, _: TableId) {}
}
