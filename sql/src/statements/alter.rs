//! `ALTER TABLE`, but for its partitions.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::TableReference;
use lough_common::{Alteration, ErrorKind, Field, Table};

use super::Call;
use crate::failure::Result;
use crate::syntax::Change;

impl Call {
    pub(super) async fn alter_table(
        &self,
        name: &TableReference,
        if_exists: bool,
        changes: Vec<Change>,
    ) -> Result<String> {
        let Some(table) = self.table_to_alter(name, if_exists).await? else {
            return Ok(format!("table {} does not exist", self.catalog.name(name)?));
        };
        let alterations = resolve(&table, changes);
        if alterations.is_empty() {
            return Ok(format!("table {} needs no change", table.name));
        }
        self.catalog.client.alter_table(&table.name, alterations).await?;
        Ok(format!("table {} altered", table.name))
    }

    pub(super) async fn table_to_alter(
        &self,
        name: &TableReference,
        if_exists: bool,
    ) -> Result<Option<Arc<Table>>> {
        match self.catalog.table(&self.catalog.name(name)?).await {
            Err(failure) if if_exists && failure.0.kind() == ErrorKind::NotFound => Ok(None),
            table => table.map(Some),
        }
    }
}

/// The alterations that the changes come to on this table. The node refuses those that it cannot make.
fn resolve(table: &Table, changes: Vec<Change>) -> Vec<Alteration> {
    // The columns as the changes so far leave them, and whether each is in the primary key.
    let fields = table.schema.fields().iter().enumerate();
    let mut columns: HashMap<String, bool> = fields
        .map(|(column, field)| (field.name.clone(), table.schema.primary_key().contains(&column)))
        .collect();
    let mut alterations = Vec::new();
    for change in changes {
        let alteration = match change {
            Change::Plain(alteration) => alteration,
            Change::AddIfAbsent(field, _) if columns.contains_key(&field.name) => continue,
            Change::AddIfAbsent(field, place) => Alteration::AddColumn { field, place },
            Change::DropIfPresent(name) if !columns.contains_key(&name) => continue,
            Change::DropIfPresent(name) => Alteration::DropColumn(name),
            // As in Flink, a key's column stays `NOT NULL` and a comment stays, even if they are not repeated.
            Change::Restate(Field { name: column, data_type, nullable, comment, .. }) => {
                let nullable = nullable && columns.get(&column) != Some(&true);
                alterations.push(Alteration::SetNullable { column: column.clone(), nullable });
                if comment.is_some() {
                    alterations.push(Alteration::SetComment { column: column.clone(), comment });
                }
                Alteration::SetType { column, data_type }
            }
        };
        match &alteration {
            Alteration::AddColumn { field, .. } => _ = columns.insert(field.name.clone(), false),
            Alteration::DropColumn(name) => _ = columns.remove(name),
            Alteration::RenameColumn { from, to } if let Some(in_key) = columns.remove(from) => {
                columns.insert(to.clone(), in_key);
            }
            _ => {}
        }
        alterations.push(alteration);
    }
    alterations
}
