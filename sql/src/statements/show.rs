//! `SHOW` and `DESCRIBE`.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, StringArray};
use arrow::compute::filter;
use arrow::compute::kernels::comparison::{like, nlike};
use datafusion::common::TableReference;
use lough_common::Field;

use super::Call;
use crate::failure::Result;
use crate::syntax::{Pattern, spell_create_table};
use crate::tables::Description;

impl Call {
    pub(super) async fn show_databases(&self, pattern: Option<Pattern>) -> Result<()> {
        self.list("database_name", self.catalog.client.databases().await?, pattern).await
    }

    pub(super) async fn show_tables(&self, database: Option<String>, pattern: Option<Pattern>) -> Result<()> {
        let tables = self.catalog.tables(database.as_deref()).await?;
        self.list("table_name", tables.iter().map(|table| table.name.table.clone()).collect(), pattern).await
    }

    pub(super) async fn show_create_table(&self, name: &TableReference) -> Result<()> {
        let table = self.catalog.table(&self.catalog.name(name)?).await?;
        self.list("statement", vec![spell_create_table(&table)], None).await
    }

    pub(super) async fn describe(&self, name: &TableReference) -> Result<()> {
        let Description { fields, primary_key, partition_key } = self.catalog.describe(name).await?;
        let text =
            |value: fn(&Field) -> Option<String>| Arc::new(fields.iter().map(value).collect::<StringArray>());
        let among = |key: &[usize]| {
            Arc::new((0..fields.len()).map(|column| key.contains(&column)).collect::<BooleanArray>())
        };
        let columns: [(&str, ArrayRef); 6] = [
            ("name", text(|field| Some(field.name.clone()))),
            ("type", text(|field| Some(field.data_type.to_string()))),
            ("nullable", Arc::new(fields.iter().map(|field| field.nullable).collect::<BooleanArray>())),
            ("primary_key", among(&primary_key)),
            ("partition_key", among(&partition_key)),
            ("comment", text(|field| field.comment.clone())),
        ];
        self.output.rows(RecordBatch::try_from_iter(columns)?).await
    }

    pub(super) async fn list(
        &self,
        heading: &str,
        lines: Vec<String>,
        pattern: Option<Pattern>,
    ) -> Result<()> {
        let mut lines: ArrayRef = Arc::new(StringArray::from(lines));
        if let Some(Pattern { text, negated }) = pattern {
            let keep = if negated { nlike } else { like }(&lines, &StringArray::new_scalar(text))?;
            lines = filter(&lines, &keep)?;
        }
        self.output.rows(RecordBatch::try_from_iter([(heading, lines)])?).await
    }
}
