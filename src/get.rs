//! `lough get`: looks rows up by their primary key, or by the start of it.

use anyhow::{Context, Result, bail};
use arrow::array::RecordBatch;
use futures::TryStreamExt;
use lough_common::TableName;
use lough_files::{parse_value, resolve_columns};

use crate::connect::ProfileArgs;
use crate::output::FormatArgs;

/// Look rows up by their primary key, or by its first columns
///
/// The answer reflects every acknowledged write. A key without a row prints no row, and is no error.
#[derive(clap::Args)]
pub struct Args {
    /// The table
    #[arg(value_name = "DB.TABLE")]
    table: TableName,
    /// A value for each column of the primary key, or for each of its first columns
    #[arg(value_name = "COLUMN=VALUE", required = true)]
    key: Vec<String>,
    #[command(flatten)]
    format: FormatArgs,
    #[command(flatten)]
    profile: ProfileArgs,
}

impl Args {
    pub async fn run(self) -> Result<()> {
        let client = self.profile.connect().await?;
        let table = client.table(&self.table).await?;
        let (schema, key) = (&table.schema, table.schema.key());
        if !table.is_keyed() {
            bail!("{} has no primary key to look rows up by; query it with `lough sql`", table.name);
        }
        let mut given = Vec::new();
        for pair in &self.key {
            let (name, text) =
                pair.split_once('=').with_context(|| format!("{pair:?} has no value; write COLUMN=VALUE"))?;
            let name = resolve_columns(schema.fields(), &[name.into()])?.concat();
            let value = parse_value(text, &schema.fields()[schema.position(&name)?].data_type);
            given.push((name.clone(), value.with_context(|| format!("column {name:?}"))?));
        }
        let names: Vec<&str> = key.arrow().fields().iter().map(|field| field.name().as_str()).collect();
        let is_given = |name: &&str| given.iter().any(|(column, _)| column == name);
        if !names.get(..given.len()).is_some_and(|prefix| prefix.iter().all(is_given)) {
            bail!(
                "give one value for each column of the primary key of {}, or for each of its first columns: {}; \
                 filter by other columns with `lough sql`",
                table.name,
                names.join(", ")
            );
        }
        let (given, mut output) = (RecordBatch::try_from_iter(given)?, self.format.stdout());
        if given.num_columns() == names.len() {
            output.write(&client.lookup(&table, &given).await?.rows)?;
        } else {
            let mut found = client.lookup_prefix(&table, &given);
            // The header is printed even if no row comes.
            output.write(&RecordBatch::new_empty(schema.all().arrow().clone()))?;
            while let Some(rows) = found.try_next().await? {
                output.write(&rows)?;
            }
        }
        Ok(output.end_result()?)
    }
}
