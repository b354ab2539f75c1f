//! Runs the statements of one call.

mod alter;
mod assign;
mod definition;
mod insert;
mod modify;
mod moved_keys;
mod partitions;
mod procedure;
mod show;

use datafusion::common::TableReference;
use datafusion::execution::SessionState;
use lough_common::Table;
use lough_tiering::Tiering;

use crate::failure::{Failure, Result, unknown_column};
use crate::output::Output;
use crate::planning::Planner;
use crate::syntax::{self, Parsed, Statement};
use crate::tables::Catalog;

/// What the statements of one call share.
pub struct Call {
    pub catalog: Catalog,
    pub tiering: Tiering,
    pub state: SessionState,
    pub output: Output,
}

impl Call {
    /// Runs nothing unless all of the text parses, and stops at the first statement that fails.
    pub async fn run(mut self, text: String) -> Result<()> {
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
                        self.drop_partitions(&self.planner(reads).await, &table, specs, if_present).await
                    }
                    None => Ok(format!("table {} does not exist", self.catalog.name(&name)?)),
                }
            }
            Statement::DropTable { name, if_exists } => self.drop_table(&name, if_exists).await,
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
                let planner = self.planner(reads).await;
                let mut plan = planner.query(query)?;
                if let Some(explain) = explain {
                    plan = plan.explain(explain.verbose, explain.analyze)?;
                }
                return self.output.stream(planner.run(plan.build()?).await?).await.map(|()| None);
            }
        };
        summary.map(Some)
    }

    /// Opens the tables that the statement reads.
    async fn planner(&self, reads: Vec<TableReference>) -> Planner {
        Planner::new(&self.state, self.catalog.open(reads, None).await)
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
fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
