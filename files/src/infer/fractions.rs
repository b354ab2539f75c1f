//! Notices a column in which trailing zeros tell values apart, as in the versions `1.1` and `1.10`.

use std::collections::HashMap;

use crate::value::Number;

/// Bounds the memory of a column. One that holds labels has few values, and repeats them.
const REMEMBERED: usize = 1000;

/// The places that each fraction was first written with.
#[derive(Default)]
pub(super) struct Fractions(HashMap<(bool, u32, i8), u8>);

impl Fractions {
    /// Takes in a number, and says whether it came before with other places.
    pub fn is_respelled(&mut self, number: Number) -> bool {
        let (mantissa, exponent) = number.significant();
        // `7` beside `7.00` is ordinary in amounts, and a label is short.
        let (Ok(mantissa), Ok(exponent @ ..0), Ok(places), false) =
            (mantissa.try_into(), i8::try_from(exponent), number.digits().1.try_into(), number.scientific)
        else {
            return false;
        };
        let key = (number.negative, mantissa, exponent);
        if self.0.len() < REMEMBERED {
            return *self.0.entry(key).or_insert(places) != places;
        }
        self.0.get(&key).is_some_and(|&first| first != places)
    }
}
