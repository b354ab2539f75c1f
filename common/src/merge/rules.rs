//! A table's merge options, checked against each other and resolved to its columns.

use std::cmp::Ordering;
use std::collections::HashMap;

use super::Form;
use super::aggregate::Aggregate;
use super::state::{Standing, State};
use crate::options::columns::{FUNCTION, GROUP, IGNORE_RETRACT};
use crate::options::{MergeEngine, TableOptions, parse_names};
use crate::row::cell::{self, Cell};
use crate::row::size::{self, SizeBound};
use crate::{DataType, Error, Field, Result, RowKind, Schema, Table, limits};

pub(super) struct Rules {
    pub options: TableOptions,
    pub columns: Vec<Column>,
    /// `sequence.field`, which may have no columns.
    pub sequence: Order,
    pub groups: Vec<Group>,
    /// The partition columns, if a row can change them.
    pub movable_partition: Vec<usize>,
    pub size_bound: SizeBound,
}

pub(super) struct Column {
    pub field: Field,
    pub role: Role,
    pub group: Option<usize>,
}

pub(super) enum Role {
    Key,
    /// Follows the newest write, null or not.
    Plain,
    /// Follows the newest write, retractions included.
    Sequence,
    /// Keeps its first value, so that a row which is built from many writes stays in its partition.
    Pinned,
    Folded(Aggregate),
}

pub(super) struct Group {
    pub sequence: Order,
    /// Its `-D` removes the whole row.
    pub owns_row: bool,
}

/// Columns that put a key's writes in order.
pub(super) struct Order {
    columns: Vec<(usize, DataType)>,
    descending: bool,
}

impl Order {
    fn new(schema: &Schema, names: &[String], descending: bool) -> Result<Self> {
        let column = |name: &String| {
            let position = schema.position(name)?;
            match &schema.fields()[position].data_type {
                nested if nested.is_nested() => {
                    Err(Error::invalid(format!("{name:?} is {nested}, which has no order")))
                }
                simple => Ok((position, simple.clone())),
            }
        };
        Ok(Self { columns: names.iter().map(column).collect::<Result<_>>()?, descending })
    }

    pub fn columns(&self) -> impl Iterator<Item = usize> {
        self.columns.iter().map(|(column, _)| *column)
    }

    pub fn is_null(&self, row: &[Cell]) -> bool {
        self.columns().all(|column| row[column].is_none())
    }

    /// Whether a write is at least as new as a stored row. Null is the oldest, in either direction.
    pub fn is_current(&self, write: &[Cell], stored: &[Cell]) -> bool {
        let compare = |(column, data_type): &(usize, DataType)| match (write[*column], stored[*column]) {
            (Some(write), Some(stored)) if self.descending => cell::compare(data_type, stored, write),
            (Some(write), Some(stored)) => cell::compare(data_type, write, stored),
            (write, stored) => write.is_some().cmp(&stored.is_some()),
        };
        self.columns.iter().map(compare).find(|order| order.is_ne()) != Some(Ordering::Less)
    }
}

impl Rules {
    pub fn new(table: &Table) -> Result<Self> {
        let (schema, options) = (&table.schema, &table.options);
        let column = |field: &Field| Column { field: field.clone(), role: Role::Plain, group: None };
        let mut rules = Self {
            options: options.clone(),
            columns: schema.fields().iter().map(column).collect(),
            sequence: Order::new(schema, &options.sequence_field, options.sequence_descending)
                .map_err(|error| error.context("'sequence.field'"))?,
            groups: Vec::new(),
            size_bound: SizeBound::new(schema.fields()),
            movable_partition: if table.moves_between_partitions() {
                table.partition_key.clone()
            } else {
                Vec::new()
            },
        };
        if options.merge_engine.folds() {
            rules.movable_partition.iter().for_each(|&column| rules.columns[column].role = Role::Pinned);
        }
        if options.merge_engine != MergeEngine::PartialUpdate {
            rules.sequence.columns().for_each(|column| rules.columns[column].role = Role::Sequence);
        }
        schema.primary_key().iter().for_each(|&column| rules.columns[column].role = Role::Key);

        let mut settings: HashMap<usize, HashMap<&str, &str>> = HashMap::new();
        for (columns, name, value) in options.of_columns() {
            let resolved = match name {
                GROUP => rules.add_group(schema, &parse_names(columns), &parse_names(value)),
                _ => schema
                    .position(columns)
                    .map(|column| _ = settings.entry(column).or_default().insert(name, value)),
            };
            resolved.map_err(|error| error.context(format_args!("'fields.{columns}.{name}'")))?;
        }
        if options.merge_engine.folds() {
            for (position, field) in schema.fields().iter().enumerate() {
                let resolved = rules.set_function(position, &settings.remove(&position).unwrap_or_default());
                resolved.map_err(|error| error.context(format_args!("column {:?}", field.name)))?;
            }
        }
        rules.check_combination(schema)?;
        Ok(rules)
    }

    fn add_group(&mut self, schema: &Schema, sequence: &[String], members: &[String]) -> Result<()> {
        if self.options.merge_engine != MergeEngine::PartialUpdate || sequence.is_empty() {
            return Err(Error::invalid(
                "a group needs a sequence column, and 'merge-engine' = 'partial-update'",
            ));
        }
        // Paimon lets a group list its own sequence.
        for name in sequence.iter().chain(members.iter().filter(|name| !sequence.contains(name))) {
            let column = &mut self.columns[schema.position(name)?];
            if matches!(column.role, Role::Key | Role::Pinned) {
                return Err(Error::invalid(format!("{name:?} is a key column, so it cannot be in a group")));
            }
            if column.group.replace(self.groups.len()).is_some() {
                return Err(Error::invalid(format!("{name:?} is in a group already")));
            }
            if sequence.contains(name) {
                column.role = Role::Sequence;
            }
        }
        let owns_row = sequence.iter().any(|name| self.options.owning_sequences.contains(name));
        self.groups.push(Group { sequence: Order::new(schema, sequence, false)?, owns_row });
        Ok(())
    }

    fn set_function(&mut self, position: usize, settings: &HashMap<&str, &str>) -> Result<()> {
        let orders_writes = self.sequence.columns().any(|column| column == position);
        let Column { field, role, group } = &mut self.columns[position];
        let default = self.options.default_function.as_deref().filter(|_| !orders_writes);
        let function = settings.get(FUNCTION).copied().or(default);
        let takes_function = matches!(role, Role::Plain) && !orders_writes;
        if let Some(name) = settings.keys().min() {
            if !takes_function {
                return Err(Error::invalid(format!(
                    "it is a key or a sequence, so its '{name}' has no effect"
                )));
            } else if function.is_none() && self.options.merge_engine == MergeEngine::PartialUpdate {
                return Err(Error::invalid(format!("it has no '{FUNCTION}', so its '{name}' has no effect")));
            }
        }
        if !matches!(role, Role::Plain) || (function.is_none() && group.is_some()) {
            return Ok(());
        }
        let aggregate = Aggregate::new(function, &field.data_type, settings)?;
        if self.options.merge_engine == MergeEngine::PartialUpdate
            && group.is_none()
            && !aggregate.is_default()
        {
            return Err(Error::invalid(format!(
                "in partial-update, {aggregate} needs a sequence group around the column"
            )));
        }
        if aggregate.ignores_retractions && self.options.aggregation_removes {
            return Err(conflict(IGNORE_RETRACT, "aggregation.remove-record-on-delete"));
        }
        *role = Role::Folded(aggregate);
        Ok(())
    }

    fn check_combination(&self, schema: &Schema) -> Result<()> {
        const ON_DELETE: &str = "partial-update.remove-record-on-delete";
        const ON_GROUP: &str = "partial-update.remove-record-on-sequence-group";
        let options = &self.options;
        for name in &options.owning_sequences {
            let column = &self.columns
                [schema.position(name).map_err(|error| error.context(format_args!("'{ON_GROUP}'")))?];
            if !matches!(column.role, Role::Sequence) {
                return Err(Error::invalid(format!(
                    "'{ON_GROUP}' names {name:?}, which is not the sequence of a group"
                )));
            }
        }
        match () {
            _ if options.merge_engine == MergeEngine::FirstRow && !options.sequence_field.is_empty() => {
                Err(conflict("first-row", "sequence.field"))
            }
            _ if options.partial_update_removes && !self.groups.is_empty() => Err(conflict(ON_DELETE, GROUP)),
            _ if options.ignore_delete && options.partial_update_removes => {
                Err(conflict("ignore-delete", ON_DELETE))
            }
            _ if options.ignore_delete && options.aggregation_removes => {
                Err(conflict("ignore-delete", "aggregation.remove-record-on-delete"))
            }
            _ if options.ignore_delete && !options.owning_sequences.is_empty() => {
                Err(conflict("ignore-delete", ON_GROUP))
            }
            _ => Ok(()),
        }
    }

    #[inline]
    pub fn ignores(&self, kind: RowKind) -> bool {
        (kind.is_retraction() && self.options.ignore_delete)
            || (kind == RowKind::UpdateBefore && self.options.ignore_update_before)
    }

    /// Whether a row of this kind removes its key's row without further ado.
    pub fn removes(&self, kind: RowKind) -> bool {
        kind == RowKind::Delete && (self.options.partial_update_removes || self.options.aggregation_removes)
    }

    /// Whether a write's row is combined with the stored one, and does not just replace it or lose.
    pub fn builds_rows(&self, form: &Form) -> bool {
        *form != Form::Overwrite && (self.options.merge_engine.folds() || *form != Form::Whole)
    }

    /// Whether a write that leaves a row as it was logs nothing.
    #[inline]
    pub fn drops_equal_rows(&self, form: &Form) -> bool {
        self.options.drops_equal_updates
            || self.options.merge_engine.folds()
            || matches!(form, Form::Partial { .. })
    }

    /// Refuses a built row that the table cannot hold.
    pub fn check_built(&self, state: State) -> Result<()> {
        let cells = || self.columns.iter().map(|column| &column.field).zip(cell::elements(state.cells));
        if self.size_bound.of(state.cells) > limits::ROW_BYTES
            && cells().map(|(field, value)| size::decoded_bytes(&field.data_type, value)).sum::<usize>() > limits::ROW_BYTES
            // A tombstone is a part of a row that has been checked, unless other groups have written to it.
            && (state.standing != Standing::Removed || !self.options.revives_removed)
        {
            return Err(Error::invalid(format!(
                "its row would take more than {} KiB",
                limits::ROW_BYTES >> 10
            )));
        }
        match cells().find(|(field, value)| value.is_none() && !field.nullable && state.is_visible()) {
            Some((field, _)) => Err(Error::invalid(format!("column {:?} cannot be null", field.name))),
            None => Ok(()),
        }
    }

    /// Refuses a retraction that no stored row would make possible.
    pub fn check_retraction(&self, kind: RowKind, form: &Form) -> Result<()> {
        match self.options.merge_engine {
            _ if self.ignores(kind) || self.removes(kind) => Ok(()),
            MergeEngine::FirstRow => Err(Error::invalid(format!(
                "first-row takes no {kind} rows; set 'ignore-delete' to drop them"
            ))),
            MergeEngine::PartialUpdate if self.groups.is_empty() && !self.options.partial_update_removes => {
                Err(Error::invalid(format!(
                    "partial-update takes {kind} rows only with sequence groups, 'ignore-delete' or 'partial-update.remove-record-on-delete'"
                )))
            }
            MergeEngine::Aggregation => {
                let named = self.columns.iter().enumerate().filter(|(position, _)| form.names(*position));
                named.map(|(_, column)| column).try_for_each(Column::check_retractable)
            }
            _ => Ok(()),
        }
    }
}

impl Column {
    pub fn check_retractable(&self) -> Result<()> {
        match &self.role {
            Role::Folded(aggregate) if !aggregate.takes_retractions() => Err(Error::invalid(format!(
                "{aggregate} cannot be retracted; set 'fields.{}.{IGNORE_RETRACT}' to leave it as it is",
                self.field.name
            ))),
            _ => Ok(()),
        }
    }
}

fn conflict(one: &str, other: &str) -> Error {
    Error::invalid(format!("'{one}' cannot be combined with '{other}'"))
}
