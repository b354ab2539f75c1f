//! What drivers and BI tools ask about a server. A database is a schema of the one catalog.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int32Array, RecordBatch, StringArray, UInt8Array};
use arrow_flight::sql::metadata::SqlInfoDataBuilder;
use arrow_flight::sql::{Command, CommandGetPrimaryKeys, SqlInfo, SqlSupportedTransaction};
use lough_client::Client;
use lough_common::{CATALOG, Error, ErrorKind, Result, TableName};

const TABLE: &str = "TABLE";

/// The answer to a command for metadata.
pub(crate) async fn answer(client: &Client, command: Command) -> Result<RecordBatch> {
    let built = match command {
        Command::CommandGetCatalogs(command) => {
            let mut catalogs = command.into_builder();
            catalogs.append(CATALOG);
            catalogs.build()
        }
        Command::CommandGetDbSchemas(command) => {
            let mut schemas = command.into_builder();
            client.databases().await?.iter().for_each(|database| schemas.append(CATALOG, database));
            schemas.build()
        }
        Command::CommandGetTables(command) => {
            let mut tables = command.into_builder();
            for database in client.databases().await? {
                for table in unless_gone(client.tables(&database).await)?.unwrap_or_default() {
                    tables
                        .append(CATALOG, &database, &table.name.table, TABLE, table.schema.all().arrow())
                        .map_err(Error::internal)?;
                }
            }
            tables.build()
        }
        Command::CommandGetTableTypes(command) => {
            let mut types = command.into_builder();
            types.append(TABLE);
            types.build()
        }
        Command::CommandGetSqlInfo(command) => {
            server().build().and_then(|all| command.into_builder(&all).build())
        }
        Command::CommandGetPrimaryKeys(command) => return primary_key(client, command).await,
        Command::CommandGetExportedKeys(_)
        | Command::CommandGetImportedKeys(_)
        | Command::CommandGetCrossReference(_) => return no_foreign_keys(),
        other => return Err(Error::invalid(format!("{} is not served", other.type_url()))),
    };
    built.map_err(Error::internal)
}

fn server() -> SqlInfoDataBuilder {
    let mut server = SqlInfoDataBuilder::new();
    server.append(SqlInfo::FlightSqlServerName, "Lough");
    server.append(SqlInfo::FlightSqlServerVersion, env!("CARGO_PKG_VERSION"));
    server.append(SqlInfo::FlightSqlServerArrowVersion, arrow::ARROW_VERSION);
    server.append(SqlInfo::FlightSqlServerTransaction, SqlSupportedTransaction::None as i32);
    server.append(SqlInfo::SqlIdentifierQuoteChar, "\"");
    server.append(SqlInfo::SqlSearchStringEscape, "\\");
    for (ability, is_there) in [
        (SqlInfo::FlightSqlServerReadOnly, false),
        (SqlInfo::FlightSqlServerSql, true),
        (SqlInfo::FlightSqlServerSubstrait, false),
        (SqlInfo::FlightSqlServerCancel, false),
        (SqlInfo::FlightSqlServerBulkIngestion, true),
        (SqlInfo::FlightSqlServerIngestTransactionsSupported, false),
        (SqlInfo::SqlDdlCatalog, false),
        (SqlInfo::SqlDdlSchema, true),
        (SqlInfo::SqlDdlTable, true),
    ] {
        server.append(ability, is_there);
    }
    server
}

async fn primary_key(client: &Client, command: CommandGetPrimaryKeys) -> Result<RecordBatch> {
    let name = TableName::new(command.db_schema.unwrap_or_default(), command.table);
    let table = unless_gone(client.table(&name).await)?;
    let columns = table.map(|table| table.schema.names(table.schema.primary_key())).unwrap_or_default();
    let repeated = |text: Option<&str>| Arc::new(StringArray::from(vec![text; columns.len()])) as ArrayRef;
    Ok(RecordBatch::try_from_iter_with_nullable([
        ("catalog_name", repeated(Some(CATALOG)), true),
        ("db_schema_name", repeated(Some(&name.database)), true),
        ("table_name", repeated(Some(&name.table)), false),
        ("column_name", Arc::new(StringArray::from_iter_values(&columns)), false),
        ("key_name", repeated(None), true),
        ("key_sequence", Arc::new(Int32Array::from_iter_values(1..=columns.len() as i32)), false),
    ])?)
}

fn no_foreign_keys() -> Result<RecordBatch> {
    let text = |name: String, nullable| (name, Arc::new(StringArray::new_null(0)) as ArrayRef, nullable);
    let parts =
        [("catalog_name", true), ("db_schema_name", true), ("table_name", false), ("column_name", false)];
    let mut columns = Vec::from_iter(
        ["pk", "fk"]
            .into_iter()
            .flat_map(|side| parts.map(|(part, nullable)| text(format!("{side}_{part}"), nullable))),
    );
    columns.push(("key_sequence".into(), Arc::new(Int32Array::new_null(0)), false));
    columns.extend(["fk_key_name", "pk_key_name"].map(|name| text(name.into(), true)));
    columns.extend(
        ["update_rule", "delete_rule"]
            .map(|name| (name.into(), Arc::new(UInt8Array::new_null(0)) as ArrayRef, false)),
    );
    Ok(RecordBatch::try_from_iter_with_nullable(columns)?)
}

fn unless_gone<T>(found: Result<T>) -> Result<Option<T>> {
    found.map(Some).or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(None) } else { Err(error) })
}
