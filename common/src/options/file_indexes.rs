//! The options of file indexes, which name columns.

use super::{Declaration, TableOptions, values};
use crate::{DataType, Error, Result, Table};

const PREFIX: &str = "file-index.bloom-filter.";

/// The options that one column's Bloom filter can have.
pub const INDEX_DECLARATIONS: &[Declaration] = &[
    Declaration::of_column(
        "file-index.bloom-filter.<column>.fpp",
        "0.1",
        "The share of absent values for which the filter fails to rule a file out.",
    ),
    Declaration::of_column(
        "file-index.bloom-filter.<column>.items",
        "",
        "The values that a filter is sized for. Without it, the distinct values that its file has.",
    ),
];

/// How one column's Bloom filters are sized.
#[derive(Clone, Copy, Debug)]
pub struct BloomOptions {
    /// The probability of a false positive.
    pub false_share: f64,
    /// The number of values, unless each file's own decides.
    pub items: Option<u64>,
}

/// The column in the key of one of those options.
pub(super) fn column(key: &str) -> Option<&str> {
    let (column, option) = key.strip_prefix(PREFIX)?.rsplit_once('.')?;
    ["fpp", "items"].contains(&option).then_some(column)
}

/// The same key, for another column.
pub(super) fn of_column(key: &str, column: &str) -> String {
    format!("{PREFIX}{column}.{}", key.rsplit('.').next().unwrap_or_default())
}

impl TableOptions {
    /// The options of a column's Bloom filter.
    pub fn bloom(&self, column: &str) -> Result<BloomOptions> {
        let share = |text: &str| {
            let share = text.parse().ok().filter(|share| (1e-9..1.0).contains(share));
            share.ok_or_else(|| Error::invalid("expected a number below 1, and from 0.000000001"))
        };
        let items =
            |text: &str| (!text.is_empty()).then(|| values::count_between(1, 40_000_000)(text)).transpose();
        Ok(BloomOptions {
            false_share: super::value(
                &self.given,
                &format!("{PREFIX}{column}.fpp"),
                INDEX_DECLARATIONS[0].default,
                share,
            )?,
            items: super::value(&self.given, &format!("{PREFIX}{column}.items"), "", items)?,
        })
    }
}

/// Refuses an index that Paimon does not have for a column's type.
pub(super) fn check(table: &Table) -> Result<()> {
    let options = &table.options;
    let kinds = [
        ("bloom-filter", &options.bloom_columns, DataType::Boolean),
        ("bitmap", &options.bitmap_columns, DataType::Bytes),
    ];
    for (kind, names, unfit) in kinds {
        for name in names {
            let named = |error: Error| error.context(format_args!("option 'file-index.{kind}.columns'"));
            let data_type = &table.schema.fields()[table.schema.position(name).map_err(named)?].data_type;
            if *data_type == unfit || data_type.is_nested() || matches!(data_type, DataType::Decimal { .. }) {
                return Err(named(Error::invalid(format!(
                    "{name} is {data_type}, which cannot have that index"
                ))));
            }
        }
    }
    for (key, name) in options.given.keys().filter_map(|key| Some((key, column(key)?))) {
        if !options.bloom_columns.iter().any(|indexed| indexed == name) {
            return Err(Error::invalid(format!("'{key}' has no effect; add {name} to '{PREFIX}columns'")));
        }
        options.bloom(name)?;
    }
    Ok(())
}
