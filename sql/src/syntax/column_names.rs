//! Names for the columns that a `SELECT` gives no alias.

use std::collections::HashSet;

use datafusion::sql::sqlparser::ast::{
    Distinct, Expr, Ident, OrderBy, OrderByKind, Query, SelectItem, SetExpr, Value,
};

/// Names each computed column of the result by its SQL, where DataFusion would print its own tree.
pub fn name_results(query: &mut Query) {
    let mut bodies = vec![&mut *query.body];
    while let Some(body) = bodies.pop() {
        match body {
            SetExpr::Select(select) => name_computed(&mut select.projection),
            SetExpr::Query(query) => bodies.push(&mut query.body),
            // The left side gives the names, but `UNION BY NAME` matches them with the right side's.
            SetExpr::SetOperation { left, right, .. } => bodies.extend([&mut **left, &mut **right]),
            _ => {}
        }
    }
    sort_by_aliases(query);
}

/// After `DISTINCT`, DataFusion finds a computed column that `ORDER BY` repeats only by its alias.
fn sort_by_aliases(query: &mut Query) {
    let SetExpr::Select(select) = &*query.body else { return };
    let (Some(Distinct::Distinct), Some(OrderBy { kind: OrderByKind::Expressions(keys), .. })) =
        (&select.distinct, &mut query.order_by)
    else {
        return;
    };
    // A name may already be an alias, and a number is a position.
    for key in keys.iter_mut().filter(|key| !matches!(key.expr, Expr::Identifier(_) | Expr::Value(_))) {
        let alias = select.projection.iter().find_map(|column| match column {
            SelectItem::ExprWithAlias { expr, alias } if *expr == key.expr => Some(alias),
            _ => None,
        });
        if let Some(alias) = alias {
            key.expr = Expr::Identifier(alias.clone());
        }
    }
}

fn name_computed(columns: &mut [SelectItem]) {
    let mut taken: HashSet<String> =
        columns.iter().filter_map(own_name).map(|name| name.value.clone()).collect();
    for (position, column) in (1..).zip(columns) {
        if let SelectItem::UnnamedExpr(expression) = &*column
            && own_name(column).is_none()
        {
            let text = expression.to_string();
            set_alias(column, if taken.insert(text.clone()) { text } else { numbered(&text, position) });
        }
    }
}

/// The alias, or the name of a plain column.
fn own_name(column: &SelectItem) -> Option<&Ident> {
    let mut expression = match column {
        SelectItem::ExprWithAlias { alias, .. } => return Some(alias),
        SelectItem::UnnamedExpr(expression) => expression,
        _ => return None,
    };
    loop {
        match expression {
            Expr::Nested(inner) => expression = inner,
            Expr::Identifier(name) => return Some(name),
            Expr::CompoundIdentifier(parts) => return parts.last(),
            _ => return None,
        }
    }
}

/// DataFusion refuses two columns of one name, and names a cast after what it casts. Repeats, which are
/// usual in `INSERT ... SELECT id, NULL, NULL`, therefore get their position added to their name.
pub fn name_repeats(columns: &mut [SelectItem]) {
    let mut seen = HashSet::new();
    for (position, column) in (1..).zip(columns) {
        let SelectItem::UnnamedExpr(expression) = column else { continue };
        let mut named_after = &*expression;
        while let Expr::Cast { expr, .. } | Expr::Nested(expr) = named_after {
            named_after = expr;
        }
        let name = match named_after {
            Expr::TypedString(literal) => literal.value.to_string(),
            other => other.to_string(),
        };
        if !seen.insert(name.clone()) {
            set_alias(column, numbered(&name, position));
        }
    }
}

fn numbered(name: &str, position: usize) -> String {
    format!("{name}:{position}")
}

fn set_alias(column: &mut SelectItem, name: String) {
    if let SelectItem::UnnamedExpr(expression) = column {
        let expr = std::mem::replace(expression, Expr::value(Value::Null));
        *column = SelectItem::ExprWithAlias { expr, alias: Ident::new(name) };
    }
}
