//! The tables that a statement reads, and as of when.

use datafusion::common::TableReference;
use datafusion::sql::sqlparser::ast::{
    Expr, FunctionArg, FunctionArgExpr, Ident, ObjectName, TableAlias, TableFactor, TableVersion,
};

use super::tree::table_reference;
use crate::failure::{Failure, Result};

/// Paimon's name for it in Spark.
const CHANGES: &str = "paimon_incremental_query";

/// A name that follows `FROM` or `JOIN`. It may be of a common table expression.
#[derive(Clone, Debug)]
pub struct Read {
    /// What the tree calls it.
    pub label: TableReference,
    pub table: TableReference,
    pub when: When,
}

pub type Reads = Vec<Read>;

#[derive(Clone, Debug)]
pub enum When {
    Now,
    Version(Box<Expr>),
    Time(Box<Expr>),
    /// The changes between two snapshots or times.
    Between(Box<[Expr; 2]>),
}

/// Takes the time travel out of a table in the tree, which then goes by a label with `number` in it.
/// `None` if it is another table function.
pub fn take(factor: &mut TableFactor, number: usize) -> Result<Option<Read>> {
    let TableFactor::Table { name, alias, args, version, .. } = factor else { return Ok(None) };
    let is_changes = name.to_string().eq_ignore_ascii_case(CHANGES);
    let (table, when) = match (args.take_if(|_| is_changes && version.is_none()), version.take()) {
        (Some(args), _) => changes(args.args)?,
        (None, None) if args.is_some() => return Ok(None),
        (None, None) => {
            let table = table_reference(name)?;
            // The catalog's name adds nothing.
            name.0.drain(..name.0.len().saturating_sub(2));
            return Ok(Some(Read { label: table.clone(), table, when: When::Now }));
        }
        (None, Some(TableVersion::VersionAsOf(id))) if args.is_none() => {
            (table_reference(name)?, When::Version(id.into()))
        }
        (None, Some(TableVersion::TimestampAsOf(time) | TableVersion::ForSystemTimeAsOf(time)))
            if args.is_none() =>
        {
            (table_reference(name)?, When::Time(time.into()))
        }
        (None, Some(other)) => {
            return Err(Failure::unsupported(other, "write TABLE VERSION AS OF or TABLE TIMESTAMP AS OF"));
        }
    };
    alias.get_or_insert_with(|| TableAlias {
        explicit: true,
        name: Ident::with_quote('"', table.table()),
        columns: Vec::new(),
        at: None,
    });
    let label = format!("{}${number}", table.table());
    *name = ObjectName::from(Ident::with_quote('"', &label));
    Ok(Some(Read { label: TableReference::bare(label), table, when }))
}

/// `database.table`, or a table of the current database, as a procedure or a function is given it.
pub fn reference_of_text(text: &str) -> TableReference {
    match text.split_once('.') {
        Some((database, table)) => TableReference::partial(database, table),
        None => TableReference::bare(text),
    }
}

fn changes(arguments: Vec<FunctionArg>) -> Result<(TableReference, When)> {
    let value = |argument| {
        if let FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) = argument { Some(value) } else { None }
    };
    let values: Option<Vec<_>> = arguments.into_iter().map(value).collect();
    match values.and_then(|values| <[Expr; 3]>::try_from(values).ok()) {
        Some([Expr::Value(name), from, to]) if let Some(name) = name.clone().into_string() => {
            Ok((reference_of_text(&name), When::Between([from, to].into())))
        }
        _ => Err(Failure::invalid(format!(
            "write {CHANGES}('DATABASE.TABLE', FROM, TO), with two snapshots or times"
        ))),
    }
}
