//! Some columns of one version of a schema.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, RecordBatchOptions, new_null_array};
use arrow::datatypes::{FieldRef, Schema as ArrowSchema, SchemaRef};

use crate::{Error, Field, FieldId, Result, cast_exactly};

/// Which stored columns to read, and the Arrow schema they arrive in.
#[derive(Clone, Debug)]
pub struct Projection {
    ids: Arc<[FieldId]>,
    arrow: SchemaRef,
}

impl Projection {
    pub(super) fn new<'a>(fields: impl Iterator<Item = &'a Field>) -> Self {
        let (ids, arrow): (Vec<_>, Vec<_>) = fields.map(|field| (field.id, field.to_arrow())).unzip();
        Self { ids: ids.into(), arrow: Arc::new(ArrowSchema::new(arrow)) }
    }

    /// The columns' ids.
    pub fn ids(&self) -> &[FieldId] {
        &self.ids
    }

    /// The columns' Arrow schema.
    pub fn arrow(&self) -> &SchemaRef {
        &self.arrow
    }

    /// The same columns, all allowing nulls.
    pub fn nullable(self) -> Self {
        let fields = self.arrow.fields().iter().map(|field| field.as_ref().clone().with_nullable(true));
        Self { arrow: Arc::new(ArrowSchema::new(fields.collect::<Vec<_>>())), ..self }
    }

    /// Brings rows of any version of the table, whose columns have these ids, to this projection.
    /// A column that they lack is null, and one of another type is cast.
    pub fn adapt(&self, rows: &RecordBatch, ids: &[FieldId]) -> Result<RecordBatch> {
        if rows.schema_ref() == &self.arrow && ids == self.ids() {
            return Ok(rows.clone());
        }
        let stored = |id: &FieldId| ids.iter().zip(rows.columns()).find(|(other, _)| *other == id);
        self.assemble(
            self.ids.iter().map(|id| Ok(stored(id).map(|(_, column)| column.clone()))),
            rows.num_rows(),
        )
    }

    /// Makes rows from each column as some version of the table stored it, if that had the column.
    pub(crate) fn assemble(
        &self,
        stored: impl Iterator<Item = Result<Option<ArrayRef>>>,
        len: usize,
    ) -> Result<RecordBatch> {
        let columns = self.arrow.fields().iter().zip(stored).map(|(field, stored)| fit(field, stored?, len));
        let options = RecordBatchOptions::new().with_row_count(Some(len));
        Ok(RecordBatch::try_new_with_options(self.arrow.clone(), columns.collect::<Result<_>>()?, &options)?)
    }
}

/// This fails only for a reader that is older than the rows.
fn fit(field: &FieldRef, stored: Option<ArrayRef>, len: usize) -> Result<ArrayRef> {
    let changed = |cause: &dyn std::fmt::Display| {
        Error::invalid(format!(
            "column {:?} has been altered, and {cause}; fetch the table again",
            field.name()
        ))
    };
    let column = match stored {
        Some(column) => cast_exactly(&column, field.data_type()).map_err(|error| changed(&error))?,
        None => new_null_array(field.data_type(), len),
    };
    if !field.is_nullable() && column.null_count() > 0 {
        return Err(changed(&"it no longer has a value in every row"));
    }
    Ok(column)
}
