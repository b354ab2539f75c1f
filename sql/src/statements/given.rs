//! Values that a statement gives for a procedure's arguments, or for a moment.

use arrow::array::AsArray;
use arrow::datatypes::TimestampMillisecondType;
use datafusion::common::ScalarValue;
use lough_common::{DataType, Field, SnapshotId};
use lough_tiering::Moment;

use super::assign::assign;
use crate::failure::{Failure, Result};

/// The values of the arguments that the procedure has yet to take.
pub struct Given(pub Vec<(&'static str, ScalarValue)>);

impl Given {
    pub fn take(&mut self, name: &str) -> Option<ScalarValue> {
        Some(self.0.remove(self.0.iter().position(|(given, _)| *given == name)?).1)
    }

    pub fn text(&mut self, name: &str) -> Result<Option<String>> {
        let Some(value) = self.value(name) else { return Ok(None) };
        let text = value.try_as_str().flatten();
        let text =
            text.ok_or_else(|| Failure::invalid(format!("`{name}` is text; put {value} in single quotes")))?;
        Ok(Some(text.into()))
    }

    pub fn required_text(&mut self, name: &str) -> Result<String> {
        self.text(name)?.ok_or_else(|| Failure::invalid(format!("`{name}` is empty; give it a value")))
    }

    /// An argument that is not skipped.
    pub fn value(&mut self, name: &str) -> Option<ScalarValue> {
        self.take(name).filter(|value| !is_placeholder(value))
    }

    /// Takes an argument if it asks for what is done in any case.
    pub fn accept(&mut self, name: &str, usual: &str) {
        let is_usual = |value: &ScalarValue| {
            value.try_as_str().flatten().is_some_and(|text| text.eq_ignore_ascii_case(usual))
        };
        self.0.retain(|(given, value)| *given != name || !is_usual(value));
    }

    /// Refuses any argument that is left.
    pub fn finish(self, remedy: &str) -> Result<()> {
        match self.0.iter().find(|(_, value)| !is_placeholder(value)) {
            Some((name, value)) => {
                Err(Failure::unsupported(format!("the argument {name} => '{value}'"), remedy))
            }
            None => Ok(()),
        }
    }
}

/// A call by position skips an argument with `''` or `NULL`.
fn is_placeholder(value: &ScalarValue) -> bool {
    value.is_null() || value.try_as_str() == Some(Some(""))
}

/// A timestamp, a date or their text. One without a zone is in UTC.
pub fn time_ms(value: &ScalarValue) -> Result<i64> {
    let time = assign(&value.to_array()?, &Field::new("time", DataType::TimestampLtz(3))).ok();
    let time_ms = time.and_then(|time| time.as_primitive::<TimestampMillisecondType>().iter().next()?);
    time_ms.ok_or_else(|| {
        Failure::invalid(format!("'{value}' is not a time; write it as '2027-01-02 15:04:05'"))
    })
}

/// A whole number is a snapshot, also as text, and anything else is a time.
pub fn moment(value: ScalarValue) -> Result<Moment> {
    match value.to_string().parse().ok().filter(|_| !value.data_type().is_temporal()) {
        Some(id) => Ok(Moment::Snapshot(SnapshotId(id))),
        None => time_ms(&value).map(Moment::Time),
    }
}
