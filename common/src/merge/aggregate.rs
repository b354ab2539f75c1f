//! The functions that fold a column.

use std::collections::HashMap;
use std::fmt;

use foldhash::{HashSet, HashSetExt};
use roaring::{RoaringBitmap, RoaringTreemap};

use super::number::{self, Operation};
use crate::options::columns::{DELIMITER, DISTINCT, IGNORE_RETRACT};
use crate::options::parse_bool;
use crate::row::cell::{self, Cell};
use crate::{DataType, Error, Result};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Function {
    Sum,
    Product,
    Min,
    Max,
    FirstValue,
    FirstNonNull,
    LastValue,
    LastNonNull,
    ListAgg,
    BoolAnd,
    BoolOr,
    Collect,
    MergeMap,
    Rbm32,
    Rbm64,
}

const NAMES: &[(&str, Function)] = &[
    ("sum", Function::Sum),
    ("product", Function::Product),
    ("min", Function::Min),
    ("max", Function::Max),
    ("first_value", Function::FirstValue),
    ("first_non_null_value", Function::FirstNonNull),
    ("first_not_null_value", Function::FirstNonNull),
    ("last_value", Function::LastValue),
    ("last_non_null_value", Function::LastNonNull),
    ("listagg", Function::ListAgg),
    ("bool_and", Function::BoolAnd),
    ("bool_or", Function::BoolOr),
    ("collect", Function::Collect),
    ("merge_map", Function::MergeMap),
    ("rbm32", Function::Rbm32),
    ("rbm64", Function::Rbm64),
];

/// Where a written value stands against those that have been folded.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Arrival {
    /// There are none.
    First,
    InOrder,
    /// Its sequence is older than theirs, so it goes in front of them all.
    Late,
}

/// A function, set up for one column.
pub(super) struct Aggregate {
    function: Function,
    data_type: DataType,
    delimiter: String,
    distinct: bool,
    pub ignores_retractions: bool,
}

impl Aggregate {
    /// `settings` are the column's options, by their names.
    pub fn new(name: Option<&str>, data_type: &DataType, settings: &HashMap<&str, &str>) -> Result<Self> {
        use Function::*;
        let named = |name: &str| {
            let known = NAMES.iter().find(|(known, _)| known.eq_ignore_ascii_case(name.trim()));
            known.map(|(_, function)| *function).ok_or_else(|| {
                let names: Vec<&str> = NAMES.iter().map(|(name, _)| *name).collect();
                Error::invalid(format!("there is no aggregate function '{name}'; use {}", names.join(", ")))
            })
        };
        let flag = |name: &str| {
            let flag = settings.get(name).map_or(Ok(false), |text| parse_bool(text.trim()));
            flag.map_err(|error| error.context(format_args!("its '{name}'")))
        };
        let aggregate = Self {
            function: name.map_or(Ok(LastNonNull), named)?,
            data_type: data_type.clone(),
            delimiter: settings.get(DELIMITER).unwrap_or(&",").to_string(),
            distinct: flag(DISTINCT)?,
            ignores_retractions: flag(IGNORE_RETRACT)?,
        };
        let (fits, needed) = match aggregate.function {
            Sum | Product => (data_type.to_arrow().is_numeric(), "a number"),
            Min | Max => (!data_type.is_nested(), "a type that is not nested"),
            ListAgg => (*data_type == DataType::String, "STRING"),
            BoolAnd | BoolOr => (*data_type == DataType::Boolean, "BOOLEAN"),
            Collect => (matches!(data_type, DataType::Array(_)), "an ARRAY"),
            MergeMap => (matches!(data_type, DataType::Map(..)), "a MAP"),
            Rbm32 | Rbm64 => (*data_type == DataType::Bytes, "BYTES"),
            FirstValue | FirstNonNull | LastValue | LastNonNull => (true, ""),
        };
        let fault = match aggregate.function {
            _ if !fits => format!("{aggregate} needs {needed}, not {data_type}"),
            ListAgg if aggregate.distinct && aggregate.delimiter.is_empty() => {
                format!("'{DISTINCT}' needs a '{DELIMITER}' that is not empty")
            }
            ListAgg => return Ok(aggregate),
            _ if settings.contains_key(DELIMITER) => format!("'{DELIMITER}' has no effect on {aggregate}"),
            other if aggregate.distinct && other != Collect => {
                format!("'{DISTINCT}' has no effect on {aggregate}")
            }
            _ => return Ok(aggregate),
        };
        Err(Error::invalid(fault))
    }

    pub fn is_default(&self) -> bool {
        self.function == Function::LastNonNull
    }

    /// Whether its result holds all that was added to it.
    pub fn grows(&self) -> bool {
        use Function::*;
        matches!(self.function, ListAgg | Collect | MergeMap | Rbm32 | Rbm64)
    }

    pub fn keeps_last(&self) -> bool {
        matches!(self.function, Function::LastValue | Function::LastNonNull)
    }

    pub fn takes_retractions(&self) -> bool {
        use Function::*;
        self.ignores_retractions
            || self.keeps_last()
            || matches!(self.function, Sum | Product | Collect | MergeMap)
    }

    /// Adds to `out` the cell that a written value leaves.
    pub fn add(&self, stored: Cell, written: Cell, arrival: Arrival, out: &mut Vec<u8>) -> Result<()> {
        use Function::*;
        let is_in_front = arrival == Arrival::Late && self.function != Collect;
        let (earlier, later) = if is_in_front { (written, stored) } else { (stored, written) };
        let built;
        let value = match (self.function, earlier.zip(later)) {
            (FirstValue, _) if arrival != Arrival::First => earlier,
            (FirstValue | LastValue, _) => later,
            (FirstNonNull, _) => earlier.or(later),
            (LastNonNull, _) => later.or(earlier),
            _ if written.is_none() => stored,
            (Sum, Some((left, right))) => {
                return number::push(Operation::Add, &self.data_type, left, right, out);
            }
            (Product, Some((left, right))) => {
                return number::push(Operation::Multiply, &self.data_type, left, right, out);
            }
            (Min | BoolAnd, Some((left, right))) => {
                Some(std::cmp::min_by(left, right, |l, r| cell::compare(&self.data_type, l, r)))
            }
            (Max | BoolOr, Some((left, right))) => {
                Some(std::cmp::max_by(left, right, |l, r| cell::compare(&self.data_type, l, r)))
            }
            (ListAgg, _) if is_blank(written) => stored,
            (ListAgg, _) if is_blank(stored) => written,
            _ if self.grows() => {
                built = self.join(&Vec::from_iter(earlier.into_iter().chain(later)))?;
                Some(&built[..])
            }
            _ => written,
        };
        cell::push(out, value);
        Ok(())
    }

    /// Adds to `out` the cell that a retracted value leaves. The function must take retractions.
    pub fn retract(&self, stored: Cell, written: Cell, out: &mut Vec<u8>) -> Result<()> {
        use Function::*;
        let built;
        let value = match (self.function, stored, written) {
            _ if self.ignores_retractions => stored,
            (LastValue, ..) | (LastNonNull, _, Some(_)) => None,
            (Sum, _, Some(written)) => {
                let stored = stored.unwrap_or(&[0; 16][..written.len()]);
                return number::push(Operation::Subtract, &self.data_type, stored, written, out);
            }
            (Product, Some(stored), Some(written)) => {
                return number::push(Operation::Divide, &self.data_type, stored, written, out);
            }
            (Collect, Some(stored), Some(written)) => {
                let mut counts = foldhash::HashMap::<Cell, usize>::default();
                cell::elements(written).for_each(|element| *counts.entry(element).or_default() += 1);
                let is_retracted =
                    |count: &mut usize| count.checked_sub(1).map(|left| *count = left).is_some();
                built = encode(
                    cell::elements(stored)
                        .filter(|element| !counts.get_mut(element).is_some_and(is_retracted)),
                );
                Some(&built[..])
            }
            (MergeMap, Some(stored), Some(written)) => {
                let keys: HashSet<Cell> = cell::elements(written).map(map_key).collect();
                built = encode(cell::elements(stored).filter(|entry| !keys.contains(&map_key(*entry))));
                Some(&built[..])
            }
            _ => stored,
        };
        cell::push(out, value);
        Ok(())
    }

    /// Folds values, oldest first, with a function that [grows](Self::grows).
    pub fn join(&self, values: &[&[u8]]) -> Result<Vec<u8>> {
        let all = || values.iter().copied();
        let mut seen = HashSet::new();
        Ok(match self.function {
            Function::ListAgg if self.distinct => {
                let mut texts = all().map(|text| str::from_utf8(text).unwrap_or_default());
                let earlier = texts.next().unwrap_or_default();
                let mut seen: HashSet<&str> = earlier.split(&self.delimiter).collect();
                let fresh = texts
                    .flat_map(|text| text.split(&self.delimiter))
                    .filter(|part| !part.trim().is_empty() && seen.insert(part));
                Vec::from_iter([earlier].into_iter().chain(fresh)).join(&self.delimiter).into()
            }
            Function::ListAgg => values.join(self.delimiter.as_bytes()),
            Function::Collect => encode(
                all().flat_map(cell::elements).filter(|element| !self.distinct || seen.insert(*element)),
            ),
            Function::MergeMap => {
                let newest: foldhash::HashMap<Cell, Cell> =
                    all().flat_map(cell::elements).map(|entry| (map_key(entry), entry)).collect();
                let keys = all().flat_map(cell::elements).map(map_key).filter(|key| seen.insert(*key));
                encode(keys.map(|key| newest[&key]))
            }
            Function::Rbm32 => self.union(
                all(),
                |bytes| RoaringBitmap::deserialize_from(bytes),
                |mut union, out| {
                    union.optimize();
                    union.serialize_into(out)
                },
            )?,
            _ => self.union(
                all(),
                |bytes| RoaringTreemap::deserialize_from(bytes),
                |mut union, out| {
                    union.optimize();
                    union.serialize_into(out)
                },
            )?,
        })
    }

    fn union<'a, T: Default + std::ops::BitOrAssign>(
        &self,
        bitmaps: impl Iterator<Item = &'a [u8]>,
        read: impl Fn(&mut &[u8]) -> std::io::Result<T>,
        write: impl Fn(T, &mut Vec<u8>) -> std::io::Result<()>,
    ) -> Result<Vec<u8>> {
        let (mut all, mut bytes) = (T::default(), Vec::new());
        for mut rest in bitmaps {
            let malformed =
                || Error::invalid(format!("{self} needs a Roaring bitmap in the portable format"));
            all |= read(&mut rest).ok().filter(|_| rest.is_empty()).ok_or_else(malformed)?;
        }
        write(all, &mut bytes).map_err(Error::internal)?;
        Ok(bytes)
    }
}

impl fmt::Display for Aggregate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(
            NAMES.iter().find(|(_, function)| *function == self.function).map_or("", |(name, _)| name),
        )
    }
}

fn is_blank(text: Cell) -> bool {
    let text = text.unwrap_or_default();
    !text.first().is_some_and(u8::is_ascii_graphic)
        && str::from_utf8(text).is_ok_and(|text| text.trim().is_empty())
}

fn map_key(entry: Cell) -> Cell {
    cell::elements(entry?).next()?
}

fn encode<'a>(elements: impl Iterator<Item = Cell<'a>>) -> Vec<u8> {
    let mut value = Vec::new();
    elements.for_each(|element| cell::push(&mut value, element));
    value
}
