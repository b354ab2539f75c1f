//! The tables that one statement reads.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use datafusion::catalog::{MemTable, TableProvider};
use datafusion::common::TableReference;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::TableSource;
use lough_common::{Offset, Table, TableName};
use lough_tiering::TableRead;
use tokio::sync::OnceCell;

use super::Catalog;
use super::changelog::Changelog;
use super::face::Face;
use super::scan::{Origin, Scan};
use crate::failure::{Failure, Result};

/// The tables that a statement reads, each of which it sees at one moment.
///
/// A name that is not a table's keeps its error until the planner asks for it, which it never does
/// for the name of a common table expression.
#[derive(Default)]
pub struct Sources(HashMap<TableReference, Result<Arc<dyn TableSource>>>);

impl Sources {
    pub fn get(&self, name: &TableReference) -> Result<Arc<dyn TableSource>> {
        let unopened = || Err(Failure::invalid(format!("the table {name} cannot be read here")));
        self.0.get(name).cloned().unwrap_or_else(unopened)
    }
}

/// What the faces of one table have in common.
struct Shared {
    table: Arc<Table>,
    face_count: usize,
    /// Where the log ends, once a face has fixed that.
    ends: Option<Vec<Offset>>,
}

impl Catalog {
    /// Opens each table once, however many times and in whatever spelling the statement names it.
    /// The table that it writes is read with the columns that `written` has.
    pub async fn open(&self, references: Vec<TableReference>, written: Option<&Arc<Table>>) -> Sources {
        let mut sources = HashMap::new();
        let mut spellings = BTreeMap::<TableName, BTreeMap<Face, Vec<_>>>::new();
        for reference in references {
            match self.name_and_face(&reference) {
                Ok((name, face)) => {
                    spellings.entry(name).or_default().entry(face).or_default().push(reference)
                }
                Err(failure) => drop(sources.insert(reference, Err(failure))),
            }
        }
        for (name, faces) in spellings {
            let table = match written {
                Some(table) if table.name == name => Ok(table.clone()),
                _ => self.table(&name).await,
            };
            let mut shared = table.map(|table| Shared { table, face_count: faces.len(), ends: None });
            for (face, references) in faces {
                let source = match &mut shared {
                    Ok(shared) => self.open_face(face, shared).await.map(provider_as_source),
                    Err(failure) => Err(failure.clone()),
                };
                sources.extend(references.into_iter().map(|reference| (reference, source.clone())));
            }
        }
        Sources(sources)
    }

    async fn open_face(&self, face: Face, shared: &mut Shared) -> Result<Arc<dyn TableProvider>> {
        let (client, warehouse, table) = (&self.client, &self.warehouse, &shared.table);
        let origin = match face {
            Face::Listing(listing) => {
                let rows = self.listing(listing, table).await?;
                return Ok(Arc::new(MemTable::try_new(rows.schema(), vec![vec![rows]])?));
            }
            Face::Lake => Origin::Lake(TableRead::lake(client, warehouse, table).await?),
            // With no other face to agree with, its moment can wait: a lookup may make it needless.
            Face::Union if shared.face_count == 1 => Origin::Union(warehouse.clone(), OnceCell::new()),
            Face::Union => {
                let read = TableRead::union(client, warehouse, table).await?;
                shared.ends = Some(read.offsets().to_vec());
                Origin::Union(warehouse.clone(), read.into())
            }
            Face::Log(form) => {
                let ends = match &shared.ends {
                    Some(ends) => ends,
                    None => shared.ends.insert(client.view(table.id).await?.end.offsets.clone()),
                };
                Origin::Log(Changelog::new(client.clone(), table.clone(), form, ends))
            }
        };
        Ok(Arc::new(Scan::new(client.clone(), table.clone(), origin)))
    }
}
