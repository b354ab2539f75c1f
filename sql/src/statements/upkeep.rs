//! The procedures that do now what upkeep does by itself, and those for dropped tables.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::or;
use lough_common::options::parse_names;
use lough_common::{Error, Table, TableName};
use lough_tiering::{Clustering, Curve, Extent, PartitionFilter};

use super::given::{Given, time_ms};
use super::partitions::{matching, partition_values};
use super::{Call, counted};
use crate::failure::{Failure, Result};
use crate::planning::Planner;
use crate::syntax::spec_of_text;

impl Call {
    pub(super) async fn compact(&self, planner: &Planner, table: &Table, mut given: Given) -> Result<String> {
        given.accept("compact_strategy", "full");
        given.accept("order_strategy", "none");
        let curve =
            given.text("order_strategy")?.map(|strategy| match strategy.to_ascii_lowercase().as_str() {
                "order" => Ok(Curve::Order),
                "zorder" => Ok(Curve::ZOrder),
                "hilbert" => Ok(Curve::Hilbert),
                _ => Err(Failure::invalid(format!(
                    "there is no order_strategy '{strategy}'; give 'order', 'zorder' or 'hilbert'"
                ))),
            });
        let extent = match (curve.transpose()?, given.text("order_by")?) {
            (Some(curve), Some(columns)) => {
                Extent::Clustered(Clustering { curve, columns: parse_names(&columns) })
            }
            (None, None) => Extent::Full,
            _ => {
                return Err(Failure::invalid(
                    "`order_strategy` and `order_by` go together; give both or neither",
                ));
            }
        };
        self.rewrite(planner, table, extent, given).await
    }

    pub(super) async fn rewrite(
        &self,
        planner: &Planner,
        table: &Table,
        extent: Extent,
        mut given: Given,
    ) -> Result<String> {
        let (name, specs) = (&table.name, given.text("partitions")?);
        given.finish("leave it out")?;
        let partitions = match specs {
            Some(specs) => Some(partition_filter(planner, table, &specs).await?),
            None => None,
        };
        let (verb, done) =
            if extent == Extent::Indexes { ("index", "indexed") } else { ("compact", "compacted") };
        Ok(match self.tiering.rewrite(name, extent, partitions).await? {
            Some(snapshot) => format!("{name} {done} in snapshot {snapshot}"),
            None => format!("{name} has nothing to {verb}"),
        })
    }

    pub(super) async fn compact_manifest(&self, name: &TableName, given: Given) -> Result<String> {
        given.finish("leave it out")?;
        Ok(match self.tiering.merge_manifests(name).await? {
            Some(snapshot) => format!("the manifests of {name} merged in snapshot {snapshot}"),
            None => format!("{name} has no manifests to merge"),
        })
    }

    pub(super) async fn expire_snapshots(&self, name: &TableName, mut given: Given) -> Result<String> {
        let counts =
            [("retain_max", "snapshot.num-retained.max"), ("retain_min", "snapshot.num-retained.min")];
        let given_count =
            |(argument, option): (_, &str)| Some((option.to_owned(), given.value(argument)?.to_string()));
        let overrides: BTreeMap<_, _> = counts.into_iter().filter_map(given_count).collect();
        let older_than_ms = given.value("older_than").map(|time| time_ms(&time)).transpose()?;
        given.finish("leave it out")?;
        let count = self.tiering.expire_snapshots(name, &overrides, older_than_ms).await?;
        Ok(format!("{} of {name} expired", counted(count, "snapshot")))
    }

    pub(super) async fn remove_orphan_files(&self, name: &TableName, mut given: Given) -> Result<String> {
        let older_than_ms = given.value("older_than").map(|time| time_ms(&time)).transpose()?;
        let is_dry_run =
            given.value("dry_run").map_or(Ok(false), |value| value.to_string().to_ascii_lowercase().parse());
        let is_dry_run = is_dry_run.map_err(|_| Failure::invalid("`dry_run` is true or false"))?;
        given.finish("leave it out")?;
        let count = self.tiering.remove_orphans(name, older_than_ms, is_dry_run).await?;
        Ok(format!(
            "{} of {name} {}",
            counted(count, "orphan file"),
            if is_dry_run { "found" } else { "removed" }
        ))
    }

    /// Of several that have had the name, it takes the last unless it is told which.
    pub(super) async fn restore_table(&self, name: &TableName, mut given: Given) -> Result<String> {
        let id = given.value("table_id").map(|id| id.to_string());
        let dropped = self.dropped(name).await?;
        let table = dropped.iter().rfind(|table| id.as_ref().is_none_or(|id| *id == table.id.to_string()));
        self.tiering.restore(table.ok_or_else(|| not_kept(name))?).await?;
        Ok(format!("table {name} restored"))
    }

    pub(super) async fn purge_dropped_table(&self, name: &TableName) -> Result<String> {
        let dropped = self.dropped(name).await?;
        for table in &dropped {
            self.catalog.client.purge_dropped(table.id).await?;
        }
        Ok(format!("{} named {name} purged", counted(dropped.len(), "dropped table")))
    }

    async fn dropped(&self, name: &TableName) -> Result<Vec<Arc<Table>>> {
        let all = self.catalog.client.dropped_tables().await?.into_iter().map(|dropped| dropped.table);
        Some(Vec::from_iter(all.filter(|table| table.name == *name)))
            .filter(|it| !it.is_empty())
            .ok_or_else(|| not_kept(name))
    }
}

fn not_kept(name: &TableName) -> Failure {
    Error::not_found(format!("no such dropped {name} is kept; sys.dropped_tables lists those that are"))
        .into()
}

/// `specs` are as in `day=1,city=Cork;day=2`.
async fn partition_filter(planner: &Planner, table: &Table, specs: &str) -> Result<PartitionFilter> {
    let mut wanted = Vec::new();
    for spec in specs.split(';') {
        let values = partition_values(planner, table, spec_of_text(spec)?).await?;
        wanted.push(Vec::from_iter(values.into_iter().map(|(field, value)| (field.clone(), value))));
    }
    Ok(Arc::new(move |partitions: &RecordBatch| {
        let none = BooleanArray::from(vec![false; partitions.num_rows()]);
        wanted.iter().try_fold(none, |any, values| Ok(or(&any, &matching(partitions, values)?)?))
    }))
}
