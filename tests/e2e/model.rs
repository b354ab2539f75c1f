//! Random writes, transactions, changes to the table, tiering, compaction, restarts and power cuts, after
//! each of which every way of reading a table must agree with a map.
//!
//! `LOUGH_SEEDS=100..200` runs other seeds than the usual few.

mod engines;
mod machine;
mod plain;
mod reference;
mod topics;

use std::ops::Range;

fn seeds(usual: Range<u64>) -> impl Iterator<Item = u64> {
    let chosen = std::env::var("LOUGH_SEEDS").ok().map(|seeds| {
        let (first, end) = seeds.split_once("..").expect("LOUGH_SEEDS is a range such as 0..100");
        first.parse().unwrap()..end.parse().unwrap()
    });
    chosen.unwrap_or(usual).inspect(|seed| println!("seed {seed}"))
}
