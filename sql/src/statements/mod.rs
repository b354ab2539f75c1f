//! Runs the statements of one call.

mod alter;
mod assign;
mod definition;
mod given;
mod insert;
mod modify;
mod moved_keys;
mod parameters;
mod partitions;
mod procedure;
mod show;
mod upkeep;

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::execution::SessionState;
use lough_common::Table;
use lough_common::wire::{SqlCall, decode_ipc};
use lough_tiering::{Moment, Tiering};

use crate::failure::{Failure, Result, unknown_column};
use crate::output::Output;
use crate::planning::Planner;
use crate::syntax::{self, Parsed, Read, Reads, Statement, When};
use crate::tables::{Catalog, Past, Sources};

/// What the statements of one call share.
pub struct Call {
    pub catalog: Catalog,
    pub tiering: Tiering,
    pub state: SessionState,
    pub output: Output,
    /// The values of the statement's parameters, with a row for each time that it is to run.
    pub bindings: Option<RecordBatch>,
    pub only_describes: bool,
}

impl Call {
    /// Runs nothing unless all of the text parses, and stops at the first statement that fails.
    pub async fn run(mut self, call: SqlCall) -> Result<()> {
        let SqlCall { statements: text, parameters, .. } = call;
        if self.only_describes {
            return self.describe_statement(&text).await;
        } else if let Some(parameters) = parameters {
            return self.run_with(&text, &decode_ipc(&parameters)?).await;
        }
        for parsed in syntax::parse_statements(&text)? {
            let summary = self.run_statement(parsed).await?;
            self.output.end(summary).await?;
        }
        Ok(())
    }

    /// A query sends its rows. Any other statement returns what it did.
    async fn run_statement(&mut self, Parsed { statement, reads }: Parsed) -> Result<Option<String>> {
        let summary = match statement {
            Statement::CreateDatabase { name, if_not_exists } => {
                self.create_database(&name, if_not_exists).await
            }
            Statement::DropDatabase { name, if_exists, cascade } => {
                self.drop_database(&name, if_exists, cascade).await
            }
            Statement::Use { database } => {
                self.catalog.use_database(&database).await.map(|()| format!("using database {database}"))
            }
            Statement::CreateTable { name, definition, if_not_exists } => {
                self.create_table(&name, definition, if_not_exists).await
            }
            Statement::AlterTable { name, if_exists, changes } => {
                self.alter_table(&name, if_exists, changes).await
            }
            Statement::DropPartitions { name, if_exists, specs, if_present } => {
                match self.table_to_alter(&name, if_exists).await? {
                    Some(table) => {
                        self.drop_partitions(&self.planner(reads, None).await?, &table, specs, if_present)
                            .await
                    }
                    None => Ok(format!("table {} does not exist", self.catalog.name(&name)?)),
                }
            }
            Statement::DropTable { name, if_exists, purge } => self.drop_table(&name, if_exists, purge).await,
            Statement::Call { procedure, arguments } => {
                self.call_procedure(procedure, arguments, reads).await
            }
            Statement::Insert(insert) => self.insert(insert, reads).await,
            Statement::Update { rows, assignments } => self.update(rows, assignments, reads).await,
            Statement::Delete { rows } => self.delete(rows, reads).await,

            Statement::ShowDatabases { like } => return self.show_databases(like).await.map(|()| None),
            Statement::ShowTables { database, like } => {
                return self.show_tables(database, like).await.map(|()| None);
            }
            Statement::ShowCreateTable { name } => return self.show_create_table(&name).await.map(|()| None),
            Statement::ShowPartitions { name, spec } => {
                return self.show_partitions(&name, spec, reads).await.map(|()| None);
            }
            Statement::Describe { name } => return self.describe(&name).await.map(|()| None),
            Statement::Query { query, explain } => {
                let planner = self.planner(reads, None).await?;
                let mut plan = planner.query(query)?;
                if let Some(explain) = explain {
                    plan = plan.explain(explain.verbose, explain.analyze)?;
                }
                return self.output.stream(planner.run(plan.build()?).await?).await.map(|()| None);
            }
        };
        summary.map(Some)
    }

    /// Opens the tables that the statement reads. One that it writes is read with the columns that `written` has.
    async fn planner(&self, reads: Reads, written: Option<&Arc<Table>>) -> Result<Planner> {
        let mut planner = Planner::new(&self.state, Sources::default());
        if let Some(bindings) = &self.bindings {
            planner.bind(bindings, 0)?;
        }
        let mut resolved = Vec::new();
        let moment = async |expression, is_time| match planner.value(expression).await {
            // While a statement is only described, its parameters have no values.
            Err(_) if self.only_describes => Ok(Moment::Time(i64::MAX)),
            value if is_time => given::time_ms(&value?).map(Moment::Time),
            value => given::moment(value?),
        };
        for Read { label, table, when } in reads {
            let past = match when {
                When::Now => None,
                When::Version(id) => Some(Past::At(moment(*id, false).await?)),
                When::Time(time) => Some(Past::At(moment(*time, true).await?)),
                When::Between(_) if self.only_describes => Some(Past::NoChanges),
                When::Between(moments) => {
                    let [from, to] = *moments;
                    Some(Past::Between(moment(from, false).await?, moment(to, false).await?))
                }
            };
            resolved.push((label, table, past));
        }
        planner.sources = self.catalog.open(resolved, written).await;
        Ok(planner)
    }
}

/// The positions of the columns that a statement writes to.
fn written_columns<'a>(table: &Table, names: impl IntoIterator<Item = &'a String>) -> Result<Vec<usize>> {
    let all: Vec<&String> = table.schema.fields().iter().map(|field| &field.name).collect();
    let mut positions = Vec::new();
    for name in names {
        let position =
            all.iter().position(|&column| column == name).ok_or_else(|| unknown_column(name, &all))?;
        if positions.contains(&position) {
            return Err(Failure::invalid(format!("the column `{name}` is written twice; keep one")));
        }
        positions.push(position);
    }
    Ok(positions)
}

/// Such as "1 row" and "3 rows".
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
