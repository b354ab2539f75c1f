//! The columns that a consumer delivers.

use std::sync::Arc;

use lough_common::wire::Request;
use lough_common::{FieldId, Projection, Result, Table};

use crate::log::pruned_to;

pub(crate) struct Columns {
    /// The version of the table that they are of.
    pub table: Arc<Table>,
    /// Those that were asked for by name.
    chosen: Option<Vec<FieldId>>,
    pub positions: Vec<usize>,
    pub projection: Projection,
}

impl Columns {
    /// Without names, all of them.
    pub fn new(table: Arc<Table>, names: Option<&[String]>) -> Result<Self> {
        let id = |name: &String| Ok(table.schema.fields()[table.schema.position(name)?].id);
        let chosen = names.map(|names| names.iter().map(id).collect::<Result<_>>()).transpose()?;
        Self::with_ids(table, chosen)
    }

    /// The same choice, in another version of the table.
    pub fn under(&self, table: Arc<Table>) -> Result<Self> {
        Self::with_ids(table, self.chosen.clone())
    }

    /// Asks for these columns of the table's rows.
    pub fn snapshot_request(&self) -> Request {
        Request::Snapshot { table: self.table.id, columns: pruned_to(&self.table, &self.projection) }
    }

    fn with_ids(table: Arc<Table>, chosen: Option<Vec<FieldId>>) -> Result<Self> {
        let schema = &table.schema;
        let positions: Vec<usize> = match &chosen {
            Some(ids) => ids.iter().filter_map(|&id| schema.position_of(id)).collect(),
            None => (0..schema.fields().len()).collect(),
        };
        Ok(Self { projection: schema.project(&positions)?, positions, chosen, table })
    }
}
