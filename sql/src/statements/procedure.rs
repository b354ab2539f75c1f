//! `CALL sys.…`.

use datafusion::common::TableReference;

use super::Call;
use crate::failure::Result;
use crate::syntax::Procedure;

impl Call {
    /// `table` is the argument's text: `database.table`, or a table of the current database.
    pub(super) async fn call_procedure(&self, procedure: Procedure, table: &str) -> Result<String> {
        let reference = match table.split_once('.') {
            Some((database, table)) => TableReference::partial(database, table),
            None => TableReference::bare(table),
        };
        let name = self.catalog.name(&reference)?;
        let name = &self.catalog.table(&name).await?.name;
        Ok(match procedure {
            Procedure::Tier => match self.tiering.tier(name).await? {
                Some(snapshot) => format!("{name} tiered to snapshot {snapshot}"),
                None => format!("{name} has nothing to tier"),
            },
            Procedure::Compact => match self.tiering.compact(name).await? {
                Some(snapshot) => format!("{name} compacted in snapshot {snapshot}"),
                None => format!("{name} has nothing to compact"),
            },
        })
    }
}
