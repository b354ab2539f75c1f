//! Bulk ingest: a stream of batches as one all-or-nothing write.

use std::sync::Arc;

use arrow::datatypes::Schema;
use arrow_flight::decode::{DecodedPayload, FlightDataDecoder};
use arrow_flight::sql::{CommandStatementIngest, TableExistsOption, TableNotExistOption};
use futures::TryStreamExt;
use lough_client::Client;
use lough_common::options::parse_names;
use lough_common::{CATALOG, Error, ErrorKind, Field, Result, Table, TableDefinition, TableId, TableName};

/// Gives the number of rows.
pub(crate) async fn ingest(
    client: &Client,
    command: CommandStatementIngest,
    database: Option<String>,
    mut data: FlightDataDecoder,
) -> Result<i64> {
    let name = name(&command, database)?;
    let (mut transaction, mut count) = (None, 0);
    while let Some(message) = data.try_next().await.map_err(Error::invalid)? {
        match (message.payload, &mut transaction) {
            (DecodedPayload::Schema(schema), None) => {
                transaction = Some(client.begin(&table(client, &name, &command, &schema).await?).await?);
            }
            (DecodedPayload::RecordBatch(rows), Some(transaction)) => {
                count += rows.num_rows() as i64;
                transaction.write(rows).await?;
            }
            _ => {}
        }
    }
    transaction
        .ok_or_else(|| Error::invalid("an ingest has to send a schema"))?
        .commit()
        .await
        .map(|()| count)
}

fn name(command: &CommandStatementIngest, database: Option<String>) -> Result<TableName> {
    if command.temporary || command.transaction_id.is_some() {
        return Err(Error::invalid(
            "there are no temporary tables or transactions; an ingest is all or nothing by itself",
        ));
    } else if let Some(other) = command.catalog.as_ref().filter(|name| !name.is_empty() && *name != CATALOG) {
        return Err(Error::not_found(format!("there is no catalog {other}; the only one is {CATALOG}")));
    }
    match command.schema.clone().filter(|name| !name.is_empty()) {
        Some(database) => Ok(TableName::new(database, &command.table)),
        None if let Some(database) = database.filter(|_| !command.table.contains('.')) => {
            Ok(TableName::new(database, &command.table))
        }
        None => command.table.parse(),
    }
}

/// The table to write to, which is created or replaced if the command says so.
async fn table(
    client: &Client,
    name: &TableName,
    command: &CommandStatementIngest,
    columns: &Schema,
) -> Result<Arc<Table>> {
    let wishes = command.table_definition_options.unwrap_or_default();
    let is_replaced = match (client.table(name).await, wishes.if_exists(), wishes.if_not_exist()) {
        (Ok(table), TableExistsOption::Append, TableNotExistOption::Create) => return Ok(table),
        (Ok(_), TableExistsOption::Append, _) if !command.options.is_empty() => {
            return Err(Error::invalid("options are for a table that is created; use ALTER TABLE"));
        }
        (Ok(table), TableExistsOption::Append, _) => return Ok(table),
        (Ok(_), TableExistsOption::Replace, _) => true,
        (Ok(_), ..) => {
            return Err(Error::already_exists(format!(
                "the table {name} already exists; append to it, or replace it"
            )));
        }
        (Err(error), _, TableNotExistOption::Create) if error.kind() == ErrorKind::NotFound => false,
        (Err(error), ..) => return Err(error),
    };
    let mut definition = TableDefinition::new(
        columns.fields().iter().map(|field| Field::from_arrow(field)).collect::<Result<Vec<_>>>()?,
    );
    definition.options = command.options.clone().into_iter().collect();
    for (key, names) in
        [("primary-key", &mut definition.primary_key), ("partition", &mut definition.partition_key)]
    {
        *names = definition.options.remove(key).map(|names| parse_names(&names)).unwrap_or_default();
    }
    // Nothing is dropped or created for a definition that would be refused.
    Table::new(TableId::default(), name.clone(), definition.clone(), 0)?;
    if is_replaced {
        client.drop_table(name).await?;
    }
    match client.create_database(&name.database).await {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
        _ => client.create_table(name, definition).await,
    }
}
