//! What a column of numbers needs in order to keep every digit.

use lough_common::DataType;

use super::fractions::Fractions;
use crate::value::{Cell, DecimalMark, Fault, Number, Spelling};

#[derive(Default)]
pub(super) struct Numbers {
    spelling: Spelling,
    /// The first value with two readings. All such values have one shape, so it stands for the rest.
    doubtful: Option<String>,
    /// The most digits before the point, and the most after it.
    whole_digits: u32,
    scale: u32,
    has_finite: bool,
    has_non_finite: bool,
    has_exponents: bool,
    beyond_bigint: bool,
    beyond_double: bool,
    beyond_decimal: bool,
    /// Some value is written to a fixed number of places, as `19.90` is.
    fixed_point: bool,
    /// Some value may be a telephone number or an address: `+4930123456`, `123 456`, `10.100.200.250`.
    like_codes: bool,
    /// Some value is no such thing: it is negative, small or has a fraction.
    like_amounts: bool,
    /// Some value may be a code with an E in it, as `1E5` may.
    like_lettered_codes: bool,
    /// Some value has a decimal mark or a signed exponent, which no such code has.
    like_measures: bool,
    fractions: Fractions,
}

impl Numbers {
    pub fn new(spelling: Spelling) -> Self {
        Self { spelling, ..Self::default() }
    }

    pub fn observe(&mut self, cell: &Cell, text: &str) -> Option<()> {
        let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
        // A leading zero would be lost, and so would the quotes that make a JSON string text.
        if matches!(unsigned.as_bytes(), [b'0', b'0'..=b'9', ..]) || matches!(cell, Cell::String(_)) {
            return self.observe_non_finite(text);
        }
        // Most values are integers that are no longer than an earlier one, and show nothing new.
        let known_digits = 1..=self.whole_digits.min(f64::DIGITS) as usize;
        if self.like_amounts
            && known_digits.contains(&text.len())
            && text.bytes().all(|byte| byte.is_ascii_digit())
        {
            return Some(());
        }
        match self.spelling.number(cell, text) {
            // `(1)` and `2-` are more often a footnote and a grade than losses.
            Ok(number) if !number.marked && text.ends_with([')', '-']) => return None,
            // JSON says itself what is a number.
            Ok(number) if matches!(cell, Cell::Json(_)) => self.observe_finite(number, text),
            Ok(number) if self.fractions.is_respelled(number) => return None,
            Ok(number) => {
                let is_plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric());
                self.like_lettered_codes |= number.scientific && is_plain && !prints_as_double(text);
                self.like_measures |= number.marked || (number.scientific && !is_plain);
                self.observe_finite(number, text);
            }
            Err(Fault::Ambiguous(_)) => _ = self.doubtful.get_or_insert_with(|| text.to_owned()),
            Err(_) => return self.observe_non_finite(text),
        }
        Some(())
    }

    fn observe_non_finite(&mut self, text: &str) -> Option<()> {
        Number::non_finite(text).map(|_| self.has_non_finite = true)
    }

    fn observe_finite(&mut self, number: Number, text: &str) {
        let (whole_digits, scale) = number.digits();
        self.has_finite = true;
        self.has_exponents |= number.scientific;
        self.whole_digits = self.whole_digits.max(whole_digits);
        self.scale = self.scale.max(scale);
        self.beyond_bigint |= number.scientific
            || scale > 0
            || (whole_digits > 18 && !number.scaled(0).is_ok_and(|value| i64::try_from(value).is_ok()));
        self.beyond_double = self.beyond_double || !number.survives_as_double(text);
        self.beyond_decimal |= number.truncated;
        self.fixed_point |=
            scale >= 2 && !number.scientific && text.trim_end_matches([')', '-']).ends_with('0');
        self.like_codes |= text.starts_with('+') || (number.grouped && !text.contains(','));
        self.like_amounts |= number.negative || scale > 0 || whole_digits <= 3;
    }

    pub fn finish(mut self, exact: bool) -> Option<DataType> {
        if let Some(text) = self.doubtful.take() {
            // If the column has not settled it, either reading will do: the check refuses the value.
            let mark = self.spelling.decimal_mark;
            self.like_amounts |= mark.is_none();
            self.observe_finite(Number::read(&text, mark.unwrap_or(DecimalMark::Point))?, &text);
        }
        let is_lettered = self.like_lettered_codes && !self.like_measures;
        if !self.has_finite || is_lettered || (self.like_codes && !self.like_amounts) {
            return None;
        }
        let double = (!self.beyond_double && !exact).then_some(DataType::Double);
        let digits = self.whole_digits.saturating_add(self.scale);
        // The precision leaves room for larger values in later files.
        let decimal = (digits <= 38 && !self.beyond_decimal).then_some(DataType::Decimal {
            precision: if digits <= 14 { 18 } else { 38 },
            scale: self.scale as u8,
        });
        match self {
            Self { has_non_finite: true, .. } => double,
            Self { beyond_bigint: false, .. } => Some(DataType::BigInt),
            Self { fixed_point: true, .. } => decimal.or(double),
            Self { scale: 0, has_exponents: false, .. } => decimal,
            _ => double.or(decimal),
        }
    }
}

/// Whether a `DOUBLE` is spelled just so: `1e21` is, but `1e5` comes back as `100000.0`.
fn prints_as_double(text: &str) -> bool {
    text.parse::<f64>().is_ok_and(|double| format!("{double:?}") == text)
}
