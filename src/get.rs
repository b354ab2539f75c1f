//! `lough get`: looks a row up by its primary key.

use anyhow::{Context, Result, bail};
use arrow::array::RecordBatch;
use lough_common::TableName;
use lough_files::{parse_value, resolve_columns};

use crate::connect::ProfileArgs;
use crate::output::FormatArgs;

/// Look a row up by its primary key
///
/// The answer reflects every acknowledged write. A key without a row prints no row, and is no error.
#[derive(clap::Args)]
pub struct Args {
    /// The table
    #[arg(value_name = "DB.TABLE")]
    table: TableName,
    /// A value for each column of the primary key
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
        if given.len() != names.len()
            || !names.iter().all(|name| given.iter().any(|(column, _)| column == name))
        {
            bail!(
                "give one value for each column of the primary key of {}: {}",
                table.name,
                names.join(", ")
            );
        }
        let found = client.lookup(&table, &RecordBatch::try_from_iter(given)?).await?;
        let mut output = self.format.stdout();
        output.write(&found.rows)?;
        Ok(output.end_result()?)
    }
}
