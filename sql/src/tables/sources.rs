//! The tables that one statement reads.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::TableReference;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::TableSource;
use lough_common::{Offset, Table, TableName};
use lough_tiering::{History, TableRead};
use tokio::sync::OnceCell;

use super::Catalog;
use super::changelog::Changelog;
use super::face::{Face, Past};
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
    /// Each read has the label that the statement knows it by, and then its table.
    /// The table that it writes is read with the columns that `written` has.
    pub async fn open(
        &self,
        reads: Vec<(TableReference, TableReference, Option<Past>)>,
        written: Option<&Arc<Table>>,
    ) -> Sources {
        let mut sources = HashMap::new();
        let mut spellings = BTreeMap::<TableName, BTreeMap<Face, Vec<_>>>::new();
        for (label, reference, past) in reads {
            if let Some(system) = self.system_table(&reference).await.transpose().filter(|_| past.is_none()) {
                sources.insert(label, system.map(provider_as_source));
                continue;
            }
            let named = self.name_and_face(&reference).and_then(|(name, face)| match (face, past) {
                (_, None) => Ok((name, face)),
                (Face::Union | Face::Lake, Some(past)) => Ok((name, Face::Past(past))),
                _ => Err(Failure::unsupported(
                    format!("time travel in {reference}"),
                    format!("name {name} itself"),
                )),
            });
            match named {
                Ok((name, face)) => spellings.entry(name).or_default().entry(face).or_default().push(label),
                Err(failure) => drop(sources.insert(label, Err(failure))),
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
            Face::Listing(listing) => return self.listing(listing, table).await,
            Face::Past(Past::At(moment)) => {
                let read = History::open(client, warehouse, table).await?.read(moment).await?;
                return Ok(Arc::new(Scan::new(client.clone(), read.table().clone(), Origin::Past(read))));
            }
            Face::Past(Past::Between(from, to)) => Origin::Changes(
                History::open(client, warehouse, table).await?.changes(table, from, to).await?,
            ),
            Face::Past(Past::NoChanges) => Origin::Changes(Vec::new()),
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
