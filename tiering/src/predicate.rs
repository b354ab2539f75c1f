//! Conditions that let a read skip what cannot meet them. They never decide that a row does.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, make_comparator};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{SortOptions, cast, sort};
use arrow::datatypes::{DataType as Arrow, Float64Type};
use lough_common::{Result, cast_exactly};

/// What a column's value has to be. Values have the column's type, and are not null.
#[derive(Clone, Debug)]
pub enum Test {
    /// Null, or with `false` anything else.
    Null(bool),
    /// One of these.
    In(ArrayRef),
    /// It compares with this one value in one of these ways.
    Compares(ArrayRef, &'static [Ordering]),
}

/// A condition on a table's rows.
#[derive(Clone, Debug, Default)]
pub struct Predicate(Option<Arc<Node>>);

#[derive(Debug)]
enum Node {
    Test(usize, Test),
    And(Vec<Predicate>),
    Or(Vec<Predicate>),
}

/// What is known of one column in each of some stretches of rows. A null bound is unknown.
pub(crate) struct Bounds {
    pub min: ArrayRef,
    pub max: ArrayRef,
    pub may_have_null: BooleanBuffer,
    pub may_have_value: BooleanBuffer,
}

impl Predicate {
    /// Any row may meet it.
    pub const ANY: Self = Self(None);

    /// A test of the column at this position in the table.
    pub fn test(column: usize, test: Test) -> Result<Self> {
        let test = match test {
            // Programs do not agree on how these compare.
            Test::In(values) | Test::Compares(values, _) if has_zero_or_nan(&values)? => {
                return Ok(Self::ANY);
            }
            Test::In(values) => Test::In(sort(&values, None)?),
            other => other,
        };
        Ok(Self(Some(Arc::new(Node::Test(column, test)))))
    }

    /// All of these hold.
    pub fn all(parts: impl IntoIterator<Item = Self>) -> Self {
        let parts: Vec<_> = parts.into_iter().filter(|part| !part.is_any()).collect();
        Self((!parts.is_empty()).then(|| Arc::new(Node::And(parts))))
    }

    /// One of these holds.
    pub fn either(parts: Vec<Self>) -> Self {
        Self((!parts.iter().any(Self::is_any)).then(|| Arc::new(Node::Or(parts))))
    }

    /// Whether it rules nothing out.
    pub fn is_any(&self) -> bool {
        self.0.is_none()
    }

    /// What it implies of these columns alone.
    pub(crate) fn on(&self, columns: &[usize]) -> Self {
        match self.0.as_deref() {
            Some(Node::Test(column, _)) if columns.contains(column) => self.clone(),
            Some(Node::And(parts)) => Self::all(parts.iter().map(|part| part.on(columns))),
            Some(Node::Or(parts)) => Self::either(parts.iter().map(|part| part.on(columns)).collect()),
            _ => Self::ANY,
        }
    }

    /// Which of `len` things may meet it, given which may pass each test. `None` is all of them.
    pub(crate) fn select(
        &self,
        len: usize,
        passing: &mut impl FnMut(usize, &Test) -> Result<Option<BooleanBuffer>>,
    ) -> Result<BooleanBuffer> {
        let all = || BooleanBuffer::new_set(len);
        match self.0.as_deref() {
            None => Ok(all()),
            Some(Node::Test(column, test)) => Ok(passing(*column, test)?.unwrap_or_else(all)),
            Some(Node::And(parts)) => {
                parts.iter().try_fold(all(), |kept, part| Ok(&kept & &part.select(len, passing)?))
            }
            Some(Node::Or(parts)) => parts.iter().try_fold(BooleanBuffer::new_unset(len), |kept, part| {
                Ok(&kept | &part.select(len, passing)?)
            }),
        }
    }

    /// Which rows may meet it. `place` finds a column of the table in the batch.
    pub(crate) fn select_rows(
        &self,
        rows: &RecordBatch,
        place: impl Fn(usize) -> Option<usize>,
    ) -> Result<BooleanBuffer> {
        self.select(rows.num_rows(), &mut |column, test| {
            let Some(values) = place(column).map(|place| rows.column(place)) else { return Ok(None) };
            let valid = values
                .logical_nulls()
                .map_or_else(|| BooleanBuffer::new_set(values.len()), |nulls| nulls.into_inner());
            test.passing(&Bounds {
                min: values.clone(),
                max: values.clone(),
                may_have_null: !&valid,
                may_have_value: valid,
            })
        })
    }
}

impl Test {
    /// The stretches in which a row may pass. Bounds may be of a type that the column has been widened from.
    pub(crate) fn passing(&self, bounds: &Bounds) -> Result<Option<BooleanBuffer>> {
        let values = match self {
            Self::Null(true) => return Ok(Some(bounds.may_have_null.clone())),
            Self::Null(false) => return Ok(Some(bounds.may_have_value.clone())),
            Self::In(values) | Self::Compares(values, _) => values,
        };
        let [Ok(min), Ok(max)] = [&bounds.min, &bounds.max].map(|it| cast_exactly(it, values.data_type()))
        else {
            return Ok(None);
        };
        let order = SortOptions::default();
        let (low, high) = (make_comparator(&min, values, order)?, make_comparator(&max, values, order)?);
        let places: Vec<usize> = (0..values.len()).collect();
        let may_pass = |stretch| match self {
            _ if min.is_null(stretch) || max.is_null(stretch) => true,
            Self::Compares(_, ways) => {
                ways.iter().any(|way| (low(stretch, 0)..=high(stretch, 0)).contains(way))
            }
            _ => {
                let first = places.partition_point(|&value| low(stretch, value).is_gt());
                first < values.len() && high(stretch, first).is_ge()
            }
        };
        Ok(Some(&bounds.may_have_value & &BooleanBuffer::collect_bool(min.len(), may_pass)))
    }
}

fn has_zero_or_nan(values: &ArrayRef) -> Result<bool> {
    if !values.data_type().is_floating() {
        return Ok(false);
    }
    let values = cast(values, &Arrow::Float64)?;
    Ok(values.as_primitive::<Float64Type>().values().iter().any(|value| *value == 0.0 || value.is_nan()))
}
