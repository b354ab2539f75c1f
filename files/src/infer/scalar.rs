//! What a column of booleans, numbers, dates or times needs. `None` always means "only text will do".

use lough_common::DataType;

use super::numbers::Numbers;
use crate::value::{Cell, Clock, DateOrder, Fault, Moment, Spelling, is_one_of};

pub(super) enum Scalars {
    Booleans,
    Numbers(Numbers),
    Moments(Moments),
    Times,
}

impl Scalars {
    /// The kind of column that can start with this value.
    pub fn like(cell: &Cell, text: &str, spelling: Spelling) -> Option<Self> {
        let moments = Moments { spelling, ..Moments::default() };
        [Self::Booleans, Self::Numbers(Numbers::new(spelling)), Self::Moments(moments), Self::Times]
            .into_iter()
            .find_map(|mut scalars| scalars.observe(cell, text).map(|()| scalars))
    }

    /// Takes in `text`, the content of `cell`.
    pub fn observe(&mut self, cell: &Cell, text: &str) -> Option<()> {
        match self {
            Self::Booleans => {
                (is_one_of(text, &["true", "false"]) && !matches!(cell, Cell::String(_))).then_some(())
            }
            Self::Numbers(numbers) => numbers.observe(cell, text),
            Self::Moments(moments) => moments.observe(text),
            // Without seconds it may as well be a score or a duration.
            Self::Times => {
                Clock::read(text).filter(|clock| clock.has_seconds)?.milliseconds(3).ok().map(drop)
            }
        }
    }

    pub fn finish(self, exact: bool) -> Option<DataType> {
        match self {
            Self::Booleans => Some(DataType::Boolean),
            Self::Numbers(numbers) => numbers.finish(exact),
            Self::Moments(moments) => moments.finish(),
            Self::Times => Some(DataType::Time(3)),
        }
    }
}

#[derive(Default)]
pub(super) struct Moments {
    spelling: Spelling,
    has_times: bool,
    /// Whether the values have zones. They must agree, since no zone can be made up for the rest.
    zoned: Option<bool>,
    needs_nanoseconds: bool,
    outside_nanosecond_range: bool,
}

impl Moments {
    fn observe(&mut self, text: &str) -> Option<()> {
        let moment = match self.spelling.moment(text) {
            // The type is the same in either order.
            Err(Fault::Ambiguous(_)) => Moment::read(text, DateOrder::DayFirst).0,
            moment => moment.ok(),
        };
        let moment = moment.filter(|moment| !moment.terse)?;
        self.has_times |= moment.clock.is_some();
        self.needs_nanoseconds |= moment.timestamp(6, true).is_err();
        self.outside_nanosecond_range |= moment.timestamp(9, true).is_err();
        let zoned = moment.offset_seconds.is_some();
        (*self.zoned.get_or_insert(zoned) == zoned).then_some(())
    }

    fn finish(self) -> Option<DataType> {
        let precision = if self.needs_nanoseconds { 9 } else { 6 };
        match self.zoned? {
            _ if self.needs_nanoseconds && self.outside_nanosecond_range => None,
            _ if !self.has_times => Some(DataType::Date),
            true => Some(DataType::TimestampLtz(precision)),
            false => Some(DataType::Timestamp(precision)),
        }
    }
}
