//! Identifiers and positions, each a type of its own.

use std::fmt;

use serde::{Deserialize, Serialize};

macro_rules! number {
    ($(#[$doc:meta])* $name:ident($inner:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $name(pub $inner);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

number! {
    /// One table for its whole life. Drawn at random, so neither a table made again under the same
    /// name nor a table of another cluster shares it.
    TableId(u64)
}
number! {
    /// A bucket of a table, counted from zero.
    BucketId(u32)
}
number! {
    /// A row's position in its bucket's log.
    Offset(u64)
}
number! {
    /// A version of a table's schema.
    SchemaId(u32)
}
number! {
    /// A column, or a field nested in one. Never reused within a table.
    FieldId(u32)
}
number! {
    /// One producer for its whole life. Zero is no producer: such writes are not deduplicated.
    ProducerId(u64)
}
number! {
    /// The number of a producer's write. It rises with each write and stays the same on a retry.
    Sequence(u64)
}
number! {
    /// A Paimon snapshot of a table's lake.
    SnapshotId(u64)
}

impl BucketId {
    /// The bucket's place in a list with one item per bucket.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl Offset {
    /// The offset `rows` further on.
    pub fn plus(self, rows: usize) -> Self {
        Self(self.0.saturating_add(rows as u64))
    }
}
