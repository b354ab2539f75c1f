//! The conventions that differ from country to country, and how a column settles them.

use std::str::FromStr;

use lough_common::{Error, Result};

use super::moment::{Layout, Moment};
use super::{Cell, Fault, Number};

/// Which number comes first in a date such as `01/02/2024`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DateOrder {
    /// `dmy`: the first of February.
    DayFirst,
    /// `mdy`: the second of January.
    MonthFirst,
}

/// What stands before the fraction of a number. The other mark may group thousands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DecimalMark {
    /// `point`: `1,234.5`.
    Point,
    /// `comma`: `1.234,5`.
    Comma,
}

impl FromStr for DateOrder {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text {
            "dmy" => Ok(Self::DayFirst),
            "mdy" => Ok(Self::MonthFirst),
            _ => Err(Error::invalid("use dmy or mdy")),
        }
    }
}

impl FromStr for DecimalMark {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text {
            "point" | "." => Ok(Self::Point),
            "comma" | "," => Ok(Self::Comma),
            _ => Err(Error::invalid("use point or comma")),
        }
    }
}

/// The conventions of one column. One that the user has not named is settled by the first value
/// that has only one reading, and binds the rest.
#[derive(Clone, Copy, Default)]
pub(crate) struct Spelling {
    pub date_order: Option<DateOrder>,
    pub decimal_mark: Option<DecimalMark>,
    /// Whether `1.234` may mean 1234, as it may in a file with semicolons.
    pub points_may_group: bool,
}

impl Spelling {
    /// Reads `text`, the content of `cell`.
    pub fn number(&mut self, cell: &Cell, text: &str) -> Result<Number, Fault> {
        let with_point = Number::read(text, DecimalMark::Point);
        match with_point {
            Some(number) if !number.marked => return Ok(number),
            _ if matches!(cell, Cell::Json(_)) => return with_point.ok_or(Fault::Malformed),
            Some(number) if !number.grouped && !self.points_may_group => {
                self.decimal_mark.get_or_insert(DecimalMark::Point);
            }
            _ => {}
        }
        settle(&mut self.decimal_mark, |mark| match mark {
            DecimalMark::Point => with_point,
            DecimalMark::Comma => Number::read(text, mark),
        })
    }

    pub fn moment(&mut self, text: &str) -> Result<Moment, Fault> {
        let (moment, layout) = Moment::read(text, self.date_order.unwrap_or(DateOrder::DayFirst));
        match layout {
            Layout::Fixed => return moment.ok_or(Fault::Malformed),
            Layout::Dotted if moment.is_some() => _ = self.date_order.get_or_insert(DateOrder::DayFirst),
            _ => {}
        }
        settle(&mut self.date_order, |order| Moment::read(text, order).0)
    }
}

trait Convention: Copy {
    const BOTH: [Self; 2];
    const NAME: &str;
    const OPTIONS: &str;
}

impl Convention for DateOrder {
    const BOTH: [Self; 2] = [Self::DayFirst, Self::MonthFirst];
    const NAME: &str = "order of day and month";
    const OPTIONS: &str = "--date-order dmy or --date-order mdy";
}

impl Convention for DecimalMark {
    const BOTH: [Self; 2] = [Self::Point, Self::Comma];
    const NAME: &str = "decimal mark";
    const OPTIONS: &str = "--decimal-mark point or --decimal-mark comma";
}

fn settle<C: Convention, V: PartialEq>(
    settled: &mut Option<C>,
    read: impl Fn(C) -> Option<V>,
) -> Result<V, Fault> {
    if let Some(value) = settled.and_then(&read) {
        return Ok(value);
    }
    let (convention, value) = match C::BOTH.map(read) {
        [None, None] => return Err(Fault::Malformed),
        _ if settled.is_some() => return Err(Fault::Inconsistent(C::NAME)),
        [Some(one), Some(other)] if one == other => return Ok(one),
        [Some(_), Some(_)] => return Err(Fault::Ambiguous(C::OPTIONS)),
        [Some(value), None] => (C::BOTH[0], value),
        [None, Some(value)] => (C::BOTH[1], value),
    };
    *settled = Some(convention);
    Ok(value)
}
