//! Dates and times.

use chrono::{Month, NaiveDate, Weekday};

use super::{DateOrder, Fault, is_one_of};

const SECOND_NS: i64 = 1_000_000_000;
const DAY_NS: i64 = 86_400 * SECOND_NS;

/// A date, perhaps with a time and a zone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Moment {
    days: i32,
    pub clock: Option<Clock>,
    pub offset_seconds: Option<i32>,
    /// It has a two-digit year or no separators, so only a column's type shows that it is a date.
    pub terse: bool,
}

/// How much the look of a date says about the order of its day and month.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Layout {
    /// The year comes first, or the month is a word.
    Fixed,
    /// `01.02.2024`, which by custom starts with the day.
    Dotted,
    Open,
}

/// A time of day.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Clock {
    nanoseconds: i64,
    pub has_seconds: bool,
}

impl Moment {
    /// The moment, if `text` is one in this order, and whether the order had a say.
    pub fn read(text: &str, order: DateOrder) -> (Option<Self>, Layout) {
        let mut scanner = Scanner { rest: text, order, layout: Layout::Fixed, terse: false };
        (scanner.moment(), scanner.layout)
    }

    /// Days since 1970. A time has to be midnight.
    pub fn date(self) -> Result<i64, Fault> {
        match self.clock {
            Some(Clock { nanoseconds: 1.., .. }) => Err(Fault::TooPrecise),
            _ => Ok(self.days.into()),
        }
    }

    /// Time since 1970, in the unit of a timestamp of this precision. No zone means UTC.
    pub fn timestamp(self, precision: u8, keeps_zone: bool) -> Result<i64, Fault> {
        let offset_seconds = i64::from(self.offset_seconds.unwrap_or(0));
        if offset_seconds != 0 && !keeps_zone {
            return Err(Fault::Zoned);
        }
        let unit_ns = 1000_i64.pow(3 - u32::from(precision.div_ceil(3).clamp(1, 3)));
        let time_ns = self.clock.map_or(Ok(0), |clock| clock.exact_ns(precision))?;
        let time = (time_ns - offset_seconds * SECOND_NS) / unit_ns;
        let total = i128::from(self.days) * i128::from(DAY_NS / unit_ns) + i128::from(time);
        total.try_into().map_err(|_| Fault::OutOfRange)
    }
}

impl Clock {
    pub fn read(text: &str) -> Option<Self> {
        let mut scanner =
            Scanner { rest: text, order: DateOrder::DayFirst, layout: Layout::Fixed, terse: false };
        scanner.clock().filter(|_| scanner.rest.is_empty())
    }

    pub fn milliseconds(self, precision: u8) -> Result<i64, Fault> {
        Ok(self.exact_ns(precision)? / 1_000_000)
    }

    fn exact_ns(self, precision: u8) -> Result<i64, Fault> {
        let step_ns = 10_i64.pow(9 - u32::from(precision.min(9)));
        if self.nanoseconds % step_ns == 0 { Ok(self.nanoseconds) } else { Err(Fault::TooPrecise) }
    }
}

/// One of the three parts of a date.
#[derive(Clone, Copy)]
enum Part {
    /// A value and how many digits it has.
    Digits(u32, usize),
    Month(u32),
}

struct Scanner<'a> {
    rest: &'a str,
    order: DateOrder,
    layout: Layout,
    terse: bool,
}

impl<'a> Scanner<'a> {
    fn moment(&mut self) -> Option<Moment> {
        let days = self.date()?.to_epoch_days();
        let mut moment = Moment { days, clock: None, offset_seconds: None, terse: self.terse };
        if !self.rest.is_empty() {
            self.take(|byte| b"Tt ,".contains(&byte));
            moment.clock = Some(self.clock()?);
        }
        if !self.rest.is_empty() {
            moment.offset_seconds = Some(self.zone()?);
        }
        self.rest.is_empty().then_some(moment)
    }

    fn date(&mut self) -> Option<NaiveDate> {
        use Part::{Digits, Month};
        self.attempt(|this| this.word().parse::<Weekday>().ok().map(|_| this.separator()));
        // ISO 8601 gives a sign to years before 0 and after 9999.
        let sign = self.sign();
        let first = self.part()?;
        if let (Digits(date, 8), None) = (first, sign) {
            self.terse = true;
            return NaiveDate::from_ymd_opt((date / 10_000) as i32, date / 100 % 100, date % 100);
        }
        let (separator, second) = (self.separator()?, self.part()?);
        let (next_separator, third) = (self.separator()?, self.part()?);
        let numeric = separator == next_separator && matches!(separator, "-" | "/" | "." | ". ");
        let (year, month, day) = match (first, second, third) {
            (Digits(year, width @ 4..), Digits(month, ..=2), Digits(day, ..=2)) if numeric => {
                (width == 4 || sign.is_some()).then_some(())?;
                (sign.unwrap_or(1) * year as i32, month, day)
            }
            _ if sign.is_some() => return None,
            (Digits(year, 4), Month(month), Digits(day, ..=2)) => (year as i32, month, day),
            (Digits(day, ..=2), Month(month), year) | (Month(month), Digits(day, ..=2), year) => {
                (self.year(year)?, month, day)
            }
            // 24-01-02 could also start with its year.
            (_, _, Digits(_, 2)) if separator == "-" => return None,
            (Digits(first, ..=2), Digits(second, ..=2), year) if numeric => {
                self.layout = if separator.starts_with('.') { Layout::Dotted } else { Layout::Open };
                match self.order {
                    DateOrder::DayFirst => (self.year(year)?, second, first),
                    DateOrder::MonthFirst => (self.year(year)?, first, second),
                }
            }
            _ => return None,
        };
        NaiveDate::from_ymd_opt(year, month, day)
    }

    fn part(&mut self) -> Option<Part> {
        let Some((value, width)) = self.digits() else {
            let word = self.word();
            let month =
                if word.eq_ignore_ascii_case("Sept") { Month::September } else { word.parse().ok()? };
            return Some(Part::Month(month.number_from_month()));
        };
        if self.rest.starts_with(['s', 'n', 'r', 't']) {
            self.keyword(&["st", "nd", "rd", "th"]);
        }
        Some(Part::Digits(value, width))
    }

    /// Two digits are a year from 1969 to 2068, as in POSIX.
    fn year(&mut self, part: Part) -> Option<i32> {
        self.terse = matches!(part, Part::Digits(_, 2));
        match part {
            Part::Digits(year, 4) => Some(year as i32),
            Part::Digits(year, 2) => Some(year as i32 + if year < 69 { 2000 } else { 1900 }),
            _ => None,
        }
    }

    fn clock(&mut self) -> Option<Clock> {
        let (mut hour, ..=2) = self.digits()? else { return None };
        let minute = self.sixtieths()?;
        let second = self.attempt(Self::sixtieths);
        let fraction_ns =
            if second.is_some() && self.symbol(b".,").is_some() { self.fraction_ns()? } else { 0 };
        if let Some(half) = self.keyword(&["AM", "PM"]) {
            (1..=12).contains(&hour).then_some(())?;
            hour = hour % 12 + if half.starts_with(['P', 'p']) { 12 } else { 0 };
        }
        let seconds = i64::from(hour * 3600 + minute * 60 + second.unwrap_or(0));
        (hour < 24).then_some(Clock {
            nanoseconds: seconds * SECOND_NS + fraction_ns,
            has_seconds: second.is_some(),
        })
    }

    /// A colon, then minutes or seconds.
    fn sixtieths(&mut self) -> Option<u32> {
        self.symbol(b":")?;
        self.digits().and_then(|(value, width)| (width == 2 && value < 60).then_some(value))
    }

    fn fraction_ns(&mut self) -> Option<i64> {
        self.digits().map(|(value, width)| i64::from(value) * 10_i64.pow(9 - width as u32))
    }

    fn zone(&mut self) -> Option<i32> {
        if self.keyword(&["Z", "UTC", "GMT"]).is_some() && self.rest.is_empty() {
            return Some(0);
        }
        self.symbol(b" ");
        let sign = self.sign()?;
        let (hours, minutes) = match self.digits()? {
            (both, 4) => (both / 100, both % 100),
            (hours, ..=2) => (hours, self.attempt(Self::sixtieths).unwrap_or(0)),
            _ => return None,
        };
        (hours < 24 && minutes < 60).then_some(sign * (hours * 3600 + minutes * 60) as i32)
    }

    fn sign(&mut self) -> Option<i32> {
        self.symbol(b"+-").map(|sign| if sign == b'-' { -1 } else { 1 })
    }

    fn separator(&mut self) -> Option<&'a str> {
        Some(self.take(|byte| matches!(byte, b'-' | b'/' | b'.' | b' ' | b',')))
            .filter(|text| !text.is_empty())
    }

    /// One to nine digits: their value and their number.
    fn digits(&mut self) -> Option<(u32, usize)> {
        let width = self.rest.bytes().take(9).take_while(u8::is_ascii_digit).count();
        let digits;
        (digits, self.rest) = self.rest.split_at(width);
        (width > 0)
            .then(|| (digits.bytes().fold(0, |value, digit| value * 10 + u32::from(digit - b'0')), width))
    }

    /// One of these words, perhaps after a space.
    fn keyword(&mut self, words: &[&str]) -> Option<&'a str> {
        self.attempt(|this| {
            this.rest = this.rest.trim_start();
            Some(this.word()).filter(|word| is_one_of(word, words))
        })
    }

    fn word(&mut self) -> &'a str {
        self.take(|byte| byte.is_ascii_alphabetic())
    }

    fn symbol(&mut self, symbols: &[u8]) -> Option<u8> {
        let symbol = self.rest.bytes().next().filter(|byte| symbols.contains(byte))?;
        self.rest = &self.rest[1..];
        Some(symbol)
    }

    /// `wanted` must hold only for ASCII.
    fn take(&mut self, wanted: impl Fn(u8) -> bool) -> &'a str {
        let taken;
        (taken, self.rest) = self.rest.split_at(self.rest.bytes().take_while(|&byte| wanted(byte)).count());
        taken
    }

    /// Consumes nothing if `step` fails.
    fn attempt<T>(&mut self, step: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let before = self.rest;
        let result = step(self);
        if result.is_none() {
            self.rest = before;
        }
        result
    }
}
