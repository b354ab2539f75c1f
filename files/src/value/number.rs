//! Numbers, read exactly.

use std::io::Write;
use std::str::FromStr;

use super::{DecimalMark, Fault, is_one_of};

/// Below this, a mantissa has room for another of its 38 digits.
const ROOMY: u128 = 10_u128.pow(37);

/// `mantissa × 10^exponent`, with the digits as they were written: `1.50` is 150 × 10⁻².
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Number {
    pub negative: bool,
    mantissa: u128,
    exponent: i32,
    /// Digits other than zero came after the 38 that the mantissa holds.
    pub truncated: bool,
    /// It has a point or a comma.
    pub marked: bool,
    /// Its thousands are set apart.
    pub grouped: bool,
    /// It is written with an exponent.
    pub scientific: bool,
}

impl Number {
    pub fn read(text: &str, mark: DecimalMark) -> Option<Self> {
        let (mark, grouping) = if mark == DecimalMark::Point { (b'.', b',') } else { (b',', b'.') };
        let (negative, mut rest) = match text.as_bytes() {
            // The second form is U+2212, the typographer's minus sign.
            [b'-', rest @ ..] | [0xE2, 0x88, 0x92, rest @ ..] => (true, rest),
            // Accountants write a loss as (5.00) or 5.00-.
            [b'(', rest @ .., b')'] | [rest @ .., b'-'] => (true, rest),
            [b'+', rest @ ..] | rest => (false, rest),
        };
        let mut number = Self { negative, ..Self::default() };
        let mut digits = number.take_digits(&mut rest);

        let mut group = digits;
        while let Some(after) = after_separator(rest, grouping) {
            // Inner groups of two are India's lakhs and crores.
            let fits = if number.grouped { 2..=3 } else { 1..=3 };
            if !fits.contains(&group) || number.mantissa == 0 {
                return None;
            }
            number.marked |= rest[0] == grouping;
            (number.grouped, rest) = (true, after);
            group = number.take_digits(&mut rest);
        }
        if number.grouped && group != 3 {
            return None;
        }

        if let Some(after) = rest.strip_prefix(&[mark]) {
            (number.marked, rest) = (true, after);
            let places = number.take_digits(&mut rest);
            number.exponent -= i32::try_from(places).ok()?;
            digits += places;
        }
        match rest {
            [] => {}
            [b'e' | b'E', power @ ..] if !number.grouped => {
                number.scientific = true;
                number.exponent += i32::from(str::from_utf8(power).ok()?.parse::<i16>().ok()?);
            }
            _ => return None,
        }
        (digits > 0).then_some(number)
    }

    fn take_digits(&mut self, rest: &mut &[u8]) -> usize {
        let before = rest.len();
        while let [digit @ b'0'..=b'9', after @ ..] = rest {
            if self.mantissa < ROOMY {
                self.mantissa = self.mantissa * 10 + u128::from(digit - b'0');
            } else {
                self.exponent += 1;
                self.truncated |= *digit != b'0';
            }
            *rest = after;
        }
        before - rest.len()
    }

    /// The number times `10^scale`, which has to be whole.
    pub fn scaled(self, scale: u8) -> Result<i128, Fault> {
        let shift = self.exponent + i32::from(scale);
        let factor = || 10_u128.checked_pow(shift.unsigned_abs());
        let magnitude = match shift {
            _ if self.mantissa == 0 => Some(0),
            0 => Some(self.mantissa),
            1.. => factor().and_then(|factor| self.mantissa.checked_mul(factor)),
            _ => {
                let factor = factor().filter(|&factor| self.mantissa.is_multiple_of(factor));
                Some(self.mantissa / factor.ok_or(Fault::TooPrecise)?)
            }
        };
        let magnitude = magnitude.and_then(|value| i128::try_from(value).ok()).ok_or(Fault::OutOfRange)?;
        if self.truncated {
            return Err(Fault::TooPrecise);
        }
        Ok(if self.negative { -magnitude } else { magnitude })
    }

    /// The nearest `f32` or `f64`, widened. `text` is what the number was read from.
    pub fn rounded<F: FromStr + Into<f64>>(self, text: &str) -> Result<f64, Fault> {
        let direct = if self.grouped { None } else { text.parse::<F>().ok() };
        let respelled = || {
            let sign = if self.negative { "-" } else { "" };
            with_text(format_args!("{sign}{}e{}", self.mantissa, self.exponent), |text| text.parse().ok())
        };
        let value: f64 = direct.or_else(respelled).ok_or(Fault::Malformed)?.into();
        if value.is_infinite() || (value == 0.0 && self.mantissa != 0) {
            return Err(Fault::OutOfRange);
        }
        Ok(value)
    }

    /// How many digits it has before the point, and how many after.
    pub fn digits(self) -> (u32, u32) {
        let digits = self.mantissa.checked_ilog10().map_or(0, |power| power + 1);
        (digits.saturating_add_signed(self.exponent), self.exponent.min(0).unsigned_abs())
    }

    /// Whether the nearest `f64` prints as this very number. `text` is what it was read from.
    pub fn survives_as_double(self, text: &str) -> bool {
        if self.mantissa < 10_u128.pow(f64::DIGITS) && self.exponent.abs() < 290 {
            return true;
        }
        let Ok(double) = self.rounded::<f64>(text) else { return false };
        let printed = with_text(format_args!("{double:e}"), |text| Self::read(text, DecimalMark::Point));
        !self.truncated && printed.is_some_and(|printed| printed.significant() == self.significant())
    }

    /// The mantissa and exponent without trailing zeros.
    pub fn significant(self) -> (u128, i32) {
        let (mut mantissa, mut exponent) = (self.mantissa, self.exponent);
        while mantissa != 0 && mantissa.is_multiple_of(10) {
            (mantissa, exponent) = (mantissa / 10, exponent + 1);
        }
        (mantissa, if mantissa == 0 { 0 } else { exponent })
    }

    /// NaN or an infinity, if `text` names one.
    pub fn non_finite(text: &str) -> Option<f64> {
        let word = text.strip_prefix(['+', '-']).unwrap_or(text);
        is_one_of(word, &["NaN", "Infinity", "inf"]).then(|| text.parse().ok())?
    }
}

/// What follows a separator of thousands: the mark, an apostrophe or one of three kinds of space.
fn after_separator(rest: &[u8], mark: u8) -> Option<&[u8]> {
    match rest {
        [first, after @ ..] if *first == mark => Some(after),
        [b' ' | b'\'', after @ ..] | [0xC2, 0xA0, after @ ..] => Some(after),
        [0xE2, 0x80, 0xAF | 0x99, after @ ..] => Some(after),
        _ => None,
    }
}

/// Formats a number on the stack.
fn with_text<T>(number: std::fmt::Arguments, read: impl FnOnce(&str) -> Option<T>) -> Option<T> {
    let mut cursor = std::io::Cursor::new([0; 64]);
    cursor.write_fmt(number).ok()?;
    read(str::from_utf8(&cursor.get_ref()[..cursor.position() as usize]).ok()?)
}
