//! Paimon's REST catalog, for reading. It lists the tables that have a lake.

use std::sync::Arc;

use axum::extract::{Path, Query, State};
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use lough_client::Client;
use lough_common::{Error, ErrorKind, Table, TableName};
use lough_tiering::{History, Warehouse, paimon_schema};
use serde::Deserialize;
use serde_json::{Value, json};

const PREFIX: &str = "lough";
const OWNER: &str = "admin";

#[derive(Clone)]
struct Catalog {
    client: Client,
    warehouse: Warehouse,
}

/// An error as Paimon's clients expect it. They tell by the resource which exception to raise.
pub struct Refusal {
    status: StatusCode,
    message: String,
    resource: Option<(&'static str, String)>,
}

type Answer = Result<Json<Value>, Refusal>;

/// The calls under `/v1`.
pub fn routes(client: Client, warehouse: Warehouse) -> Router {
    let databases = Router::new()
        .route("/", get(databases))
        .route("/{database}", get(database))
        .route("/{database}/tables", get(tables))
        .route("/{database}/table-details", get(table_details))
        .route("/{database}/tables/{table}", get(table))
        .route("/{database}/tables/{table}/snapshot", get(snapshot))
        .route("/{database}/views", get(async || Json(json!({ "views": [] }))))
        .route("/{database}/functions", get(async || Json(json!({ "functions": [] }))))
        .route("/{database}/views/{name}", get(async |path| absent("VIEW", path)))
        .route("/{database}/functions/{name}", get(async |path| absent("FUNCTION", path)));
    Router::new()
        .route(
            "/config",
            get(async || {
                Json(json!({ "defaults": { "prefix": PREFIX }, "overrides": { "prefix": PREFIX } }))
            }),
        )
        .nest(&format!("/{PREFIX}/databases"), databases)
        .method_not_allowed_fallback(unserved)
        .fallback(unserved)
        .with_state(Catalog { client, warehouse })
}

/// Where a call is not implemented, Paimon's clients read the warehouse instead.
async fn unserved(method: Method) -> Refusal {
    match method {
        Method::GET => Refusal::new(StatusCode::NOT_IMPLEMENTED, "this call is not served"),
        _ => Refusal::new(StatusCode::FORBIDDEN, "this catalog is for reading; write through Lough"),
    }
}

fn absent(kind: &'static str, Path((_, name)): Path<(String, String)>) -> Refusal {
    missing(kind, &name)(Error::not_found(format!("there is no {} {name}", kind.to_lowercase())))
}

async fn databases(State(catalog): State<Catalog>, Query(page): Query<Page>) -> Answer {
    let (names, next) = page.cut(catalog.client.databases().await?, String::as_str)?;
    Ok(Json(json!({ "databases": names, "nextPageToken": next })))
}

async fn database(State(catalog): State<Catalog>, Path(name): Path<String>) -> Answer {
    catalog.tables(&name).await?;
    let location = format!("{}/{name}.db", catalog.root());
    Ok(Json(json!({
        "id": name, "name": name, "location": location, "options": {},
        "owner": OWNER, "createdBy": OWNER, "updatedBy": OWNER,
    })))
}

async fn tables(
    State(catalog): State<Catalog>,
    Path(database): Path<String>,
    Query(page): Query<Page>,
) -> Answer {
    let (tables, next) = page.cut(catalog.tables(&database).await?, |table| &table.name.table)?;
    Ok(Json(
        json!({ "tables": Value::from_iter(tables.iter().map(|table| table.name.table.as_str())), "nextPageToken": next }),
    ))
}

async fn table_details(
    State(catalog): State<Catalog>,
    Path(database): Path<String>,
    Query(page): Query<Page>,
) -> Answer {
    let (tables, next) = page.cut(catalog.tables(&database).await?, |table| &table.name.table)?;
    let details = tables.iter().map(|table| catalog.describe(table)).collect::<Result<Vec<_>, _>>()?;
    Ok(Json(json!({ "tableDetails": details, "nextPageToken": next })))
}

async fn table(State(catalog): State<Catalog>, Path(name): Path<(String, String)>) -> Answer {
    catalog.describe(&*catalog.table(name).await?).map(Json)
}

async fn snapshot(State(catalog): State<Catalog>, Path(name): Path<(String, String)>) -> Answer {
    let table = catalog.table(name).await?;
    let newest = History::open(&catalog.client, &catalog.warehouse, &table).await?.newest_snapshot().await?;
    Ok(Json(json!({ "snapshot": newest })))
}

impl Catalog {
    fn root(&self) -> String {
        let scheme = if self.warehouse.is_remote() { "" } else { "file://" };
        format!("{scheme}{}", self.warehouse.location().trim_end_matches('/'))
    }

    async fn tables(&self, database: &str) -> Result<Vec<Arc<Table>>, Refusal> {
        let all = self.client.tables(database).await.map_err(missing("DATABASE", database))?;
        Ok(all.into_iter().filter(|table| table.options.datalake_enabled).collect())
    }

    /// Clients ask for a system table's own table under the whole name.
    async fn table(&self, (database, name): (String, String)) -> Result<Arc<Table>, Refusal> {
        let own = name
            .split_once('$')
            .filter(|(_, rest)| !rest.starts_with("branch_"))
            .map_or(&*name, |(own, _)| own);
        let tiered = self.client.table(&TableName::new(database, own)).await.and_then(|table| {
            match table.options.datalake_enabled {
                true => Ok(table),
                false => Err(Error::not_found(format!("{} has no lake", table.name))),
            }
        });
        tiered.map_err(missing("TABLE", &name))
    }

    fn describe(&self, table: &Table) -> Result<Value, Refusal> {
        let (TableName { database, table: name }, version) = (&table.name, table.schema.id());
        Ok(json!({
            "id": table.id.to_string(),
            "database": database,
            "name": name,
            "path": format!("{}/{database}.db/{name}", self.root()),
            "isExternal": false,
            "schemaId": version,
            "schema": paimon_schema(table, version)?,
            // Flink fails on a table that lacks any of these.
            "owner": OWNER,
            "createdBy": OWNER,
            "updatedBy": OWNER,
            "createdAt": table.created_ms,
            "updatedAt": table.created_ms,
        }))
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page {
    max_results: Option<usize>,
    page_token: Option<String>,
    #[serde(alias = "databaseNamePattern")]
    table_name_pattern: Option<String>,
}

impl Page {
    /// This page of things that are sorted by name, and the token for the next.
    fn cut<T>(
        &self,
        mut all: Vec<T>,
        name: impl Fn(&T) -> &str,
    ) -> Result<(Vec<T>, Option<String>), Refusal> {
        let pattern =
            self.table_name_pattern.as_deref().filter(|it| !it.is_empty()).unwrap_or("%").replace("\\_", "_");
        let start = pattern.strip_suffix('%');
        if start.unwrap_or(&pattern).contains('%') {
            return Err(Refusal::new(StatusCode::BAD_REQUEST, "a pattern may have % only at its end"));
        }
        all.retain(|it| {
            Some(name(it)) > self.page_token.as_deref()
                && start.map_or(name(it) == pattern, |start| name(it).starts_with(start))
        });
        let Some(most) = self.max_results.filter(|most| (1..all.len()).contains(most)) else {
            return Ok((all, None));
        };
        all.truncate(most);
        let next = all.last().map(|last| name(last).into());
        Ok((all, next))
    }
}

fn missing(kind: &'static str, name: &str) -> impl FnOnce(Error) -> Refusal {
    let name = name.to_owned();
    move |error| Refusal { resource: Some((kind, name)), ..error.into() }
}

impl Refusal {
    pub fn new(status: StatusCode, message: impl ToString) -> Self {
        Self { status, message: message.to_string(), resource: None }
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let status = match error.kind() {
            ErrorKind::NotFound => StatusCode::NOT_FOUND,
            ErrorKind::Invalid => StatusCode::BAD_REQUEST,
            _ if error.is_retryable() => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, error)
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let (kind, name) = self.resource.unzip();
        let body = json!({ "resourceType": kind, "resourceName": name, "message": self.message, "code": self.status.as_u16() });
        (self.status, Json(body)).into_response()
    }
}
