//! The walk over the parser's tree, which makes it fit for DataFusion: it bounds its depth, refuses the
//! clauses that DataFusion would ignore, rewrites what DataFusion would read otherwise than Flink, and
//! notes the tables.

use std::ops::ControlFlow;

use datafusion::common::TableReference;
use datafusion::sql::sqlparser::ast::{
    self, AccessExpr, BinaryOperator, DataType, ExactNumberInfo, Expr, LimitClause, ObjectName, Query,
    Select, TableFactor, TypedString, Value, VisitMut, VisitorMut,
};
use lough_common::CATALOG;

use super::column_names::{name_repeats, name_results};
use super::reads::{self, Reads, When};
use crate::failure::{Failure, Result, refuse_clauses};
use crate::limits::{self, Depth};

/// The state of the walk over one statement.
pub struct Walk {
    limit: Depth,
    depth: usize,
    plan_parts: usize,
    reads: Reads,
}

impl Walk {
    pub fn new(limit: Depth) -> Self {
        Self { limit, depth: 0, plan_parts: 0, reads: Reads::new() }
    }

    pub fn check(&mut self, tree: &mut impl VisitMut) -> Result<()> {
        visit(tree, self)?;
        visit(tree, &mut Respell)
    }

    /// For a query whose columns the user sees. They are named once the tree is known to be shallow enough
    /// to print, and while it is still as it was written.
    pub fn check_result(&mut self, query: &mut Query) -> Result<()> {
        visit(query, self)?;
        name_results(query);
        visit(query, &mut Respell)
    }

    pub fn into_reads(self) -> Reads {
        self.reads
    }

    fn count_plan_part(&mut self) -> Result<()> {
        self.plan_parts += 1;
        if self.plan_parts > limits::PLAN_PARTS {
            return Err(Failure::invalid(format!(
                "a statement may have at most {} tables, subqueries and window functions; split it",
                limits::PLAN_PARTS
            )));
        }
        Ok(())
    }

    fn query(&mut self, query: &mut Query) -> Result<()> {
        refuse_clauses(&[
            ("a lock such as FOR UPDATE", !query.locks.is_empty()),
            ("FOR", query.for_clause.is_some()),
            ("SETTINGS", query.settings.is_some()),
            ("FORMAT", query.format_clause.is_some()),
        ])?;
        fetch_as_limit(query)?;
        self.count_plan_part()
    }

    fn table(&mut self, table: &mut TableFactor) -> Result<()> {
        match table {
            TableFactor::Table { with_hints, with_ordinality, partitions, sample, .. } => {
                refuse_clauses(&[
                    ("a table hint", !with_hints.is_empty()),
                    ("WITH ORDINALITY", *with_ordinality),
                    ("PARTITION", !partitions.is_empty()),
                    ("TABLESAMPLE", sample.is_some()),
                ])?;
            }
            TableFactor::Derived { sample, .. } => refuse_clauses(&[("TABLESAMPLE", sample.is_some())])?,
            _ => {}
        }
        if let Some(mut read) = reads::take(table, self.reads.len())? {
            match &mut read.when {
                When::Now => {}
                When::Version(moment) | When::Time(moment) => self.check(moment)?,
                When::Between(moments) => moments.iter_mut().try_for_each(|moment| self.check(moment))?,
            }
            self.reads.push(read);
        }
        self.count_plan_part()
    }

    fn expression(&mut self, expression: &mut Expr) -> Result<()> {
        balance(expression);
        self.depth += levels(expression);
        if self.depth > self.limit.expression {
            return Err(Failure::invalid(format!(
                "an expression may be at most {} operators and calls deep; group its parts with brackets",
                self.limit.expression
            )));
        }
        match expression {
            Expr::Function(function) if function.over.is_some() => self.count_plan_part(),
            _ => Ok(()),
        }
    }
}

impl VisitorMut for Walk {
    type Break = Failure;

    fn pre_visit_statement(&mut self, _: &mut ast::Statement) -> ControlFlow<Failure> {
        ControlFlow::Break(Failure::unsupported(
            "a statement inside a query",
            "start with INSERT, UPDATE or DELETE",
        ))
    }

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Failure> {
        flow(self.query(query))
    }

    fn post_visit_select(&mut self, select: &mut Select) -> ControlFlow<Failure> {
        flow(refuse_clauses(&[("SELECT INTO", select.into.is_some())]))
    }

    fn pre_visit_table_factor(&mut self, table: &mut TableFactor) -> ControlFlow<Failure> {
        flow(self.table(table))
    }

    fn pre_visit_expr(&mut self, expression: &mut Expr) -> ControlFlow<Failure> {
        flow(self.expression(expression))
    }

    fn post_visit_expr(&mut self, expression: &mut Expr) -> ControlFlow<Failure> {
        self.depth -= levels(expression);
        ControlFlow::Continue(())
    }
}

/// The rewrites that change how an expression prints.
struct Respell;

impl VisitorMut for Respell {
    type Break = Failure;

    fn post_visit_select(&mut self, select: &mut Select) -> ControlFlow<Failure> {
        name_repeats(&mut select.projection);
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expression: &mut Expr) -> ControlFlow<Failure> {
        type_literal(expression);
        quote_fields(expression);
        ControlFlow::Continue(())
    }
}

fn visit(tree: &mut impl VisitMut, visitor: &mut impl VisitorMut<Break = Failure>) -> Result<()> {
    tree.visit(visitor).break_value().map_or(Ok(()), Err)
}

fn flow(result: Result<()>) -> ControlFlow<Failure> {
    result.map_or_else(ControlFlow::Break, ControlFlow::Continue)
}

/// `table` or `database.table`, as written.
pub fn table_reference(name: &ObjectName) -> Result<TableReference> {
    let parts = name.0.iter().map(|part| part.as_ident().map(|name| name.value.as_str()));
    match parts.collect::<Option<Vec<_>>>().as_deref() {
        Some(&[table]) => Ok(TableReference::bare(table)),
        Some(&[database, table] | &[CATALOG, database, table]) => {
            Ok(TableReference::partial(database, table))
        }
        _ => Err(Failure::invalid(format!("{name} is not a table's name; write DATABASE.TABLE"))),
    }
}

/// How many levels of DataFusion's tree this one node becomes.
fn levels(expression: &Expr) -> usize {
    match expression {
        Expr::CompoundFieldAccess { access_chain, .. } => access_chain.len(),
        Expr::CompoundIdentifier(parts) => parts.len(),
        _ => 1,
    }
}

/// Regroups a long chain of `AND` or of `OR`, which programs generate, into a tree of little depth.
fn balance(expression: &mut Expr) {
    const LONG: usize = 16;
    let Expr::BinaryOp { op: operator @ (BinaryOperator::And | BinaryOperator::Or), .. } = expression else {
        return;
    };
    let operator = operator.clone();
    let links = std::iter::successors(Some(&*expression), |link| match link {
        Expr::BinaryOp { left, op, .. } if *op == operator => Some(left),
        _ => None,
    });
    if links.take(LONG).count() < LONG {
        return;
    }
    let mut operands = Vec::new();
    let mut rest = std::mem::replace(expression, Expr::value(Value::Null));
    let first = loop {
        match rest {
            Expr::BinaryOp { left, op, right } if op == operator => {
                operands.push(*right);
                rest = *left;
            }
            first => break first,
        }
    };
    operands.reverse();
    *expression = join(first, operands, &operator);
}

fn join(first: Expr, mut rest: Vec<Expr>, operator: &BinaryOperator) -> Expr {
    let mut second_half = rest.split_off(rest.len() / 2).into_iter();
    let Some(middle) = second_half.next() else { return first };
    let (left, right) = (join(first, rest, operator), join(middle, second_half.collect(), operator));
    Expr::BinaryOp { left: Box::new(left), op: operator.clone(), right: Box::new(right) }
}

/// Gives a literal the type that its spelling asks for: `1e3` is a `DOUBLE` where `1.5` is a `DECIMAL`,
/// and a timestamp keeps its nanoseconds.
fn type_literal(expression: &mut Expr) {
    match expression {
        Expr::Value(literal)
            if let Value::Number(digits, _) = &literal.value
                && digits.contains(['e', 'E']) =>
        {
            let value = Value::SingleQuotedString(digits.clone()).with_span(literal.span);
            let data_type = DataType::Double(ExactNumberInfo::None);
            *expression = Expr::TypedString(TypedString { data_type, value, uses_odbc_syntax: false });
        }
        Expr::TypedString(TypedString {
            data_type: DataType::Timestamp(precision @ None, _), value, ..
        }) => {
            if let Value::SingleQuotedString(text) = &value.value
                && has_nanoseconds(text)
            {
                *precision = Some(9);
            }
        }
        _ => {}
    }
}

/// Whether a timestamp's text has more digits after the second than microseconds hold.
pub fn has_nanoseconds(text: &str) -> bool {
    text.split_once('.')
        .is_some_and(|(_, fraction)| fraction.bytes().take_while(u8::is_ascii_digit).count() > 6)
}

/// DataFusion takes the `.name` in `items[1].name` only as text.
fn quote_fields(expression: &mut Expr) {
    let Expr::CompoundFieldAccess { root, access_chain } = expression else { return };
    // Up to its first subscript, what starts with a name is a column's name.
    let named = matches!(**root, Expr::Identifier(_));
    for access in access_chain.iter_mut().skip_while(|access| named && matches!(access, AccessExpr::Dot(_))) {
        if let AccessExpr::Dot(Expr::Identifier(field)) = access {
            *access = AccessExpr::Dot(Expr::value(Value::SingleQuotedString(field.value.clone())));
        }
    }
}

/// `FETCH FIRST n ROWS ONLY` is the standard's `LIMIT n`.
fn fetch_as_limit(query: &mut Query) -> Result<()> {
    let Some(fetch) = query.fetch.take() else { return Ok(()) };
    refuse_clauses(&[("WITH TIES", fetch.with_ties), ("PERCENT", fetch.percent)])?;
    let no_limit = LimitClause::LimitOffset { limit: None, offset: None, limit_by: Vec::new() };
    match query.limit_clause.get_or_insert(no_limit) {
        LimitClause::LimitOffset { limit: limit @ None, .. } => {
            *limit = Some(fetch.quantity.unwrap_or_else(|| Expr::value(Value::Number("1".into(), false))));
            Ok(())
        }
        _ => Err(Failure::invalid("a query has both LIMIT and FETCH; keep one")),
    }
}
