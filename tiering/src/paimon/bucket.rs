//! Which lake bucket a row belongs to.
//!
//! Every bucket, of the log or of the lake, holds the keys whose hash leaves some remainder by some
//! modulus. So no index is needed to route a row, or to tell which buckets can share a key.

use std::collections::BTreeMap;

use lough_common::{BucketId, Table};

use super::Partition;

/// Paimon's writers number dynamic buckets with 16 bits.
const MOST_DYNAMIC_BUCKETS: u32 = i16::MAX as u32;

/// One bucket of one partition. In a keyed table it is one merge tree.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct LakeBucket {
    pub partition: Partition,
    pub number: BucketId,
    /// The partition's bucket count, if it is fixed. Paimon's readers skip files by it.
    pub total: Option<u32>,
}

/// The hashes that leave `residue` when divided by `modulus`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct HashClass {
    pub modulus: u32,
    pub residue: u32,
}

impl HashClass {
    pub fn of_fixed(bucket: BucketId, count: u32) -> Self {
        Self { modulus: count, residue: bucket.0 }
    }

    /// Whether some hash is in both.
    pub fn overlaps(self, other: Self) -> bool {
        let shared = Self::shared_modulus([self, other]);
        self.residue % shared == other.residue % shared
    }

    /// The largest modulus under which each of these has only one remainder.
    pub fn shared_modulus(classes: impl IntoIterator<Item = Self>) -> u32 {
        let greatest_divisor = |mut left: u32, mut right: u32| {
            while right != 0 {
                (left, right) = (right, left % right);
            }
            left
        };
        classes.into_iter().map(|class| class.modulus).fold(0, greatest_divisor).max(1)
    }
}

/// How one partition's rows are spread over its buckets. No count is zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Spread {
    /// Rows are not hashed, and all are in bucket 0.
    Single,
    /// Paimon's fixed buckets: the hash modulo the count.
    Fixed(u32),
    /// Dynamic buckets, by linear hashing: the hash modulo the next power of two, or modulo half of
    /// that where the bucket is not there yet. One more bucket takes half the keys of just one other.
    Growing(u32),
}

/// The spread of each partition that a lake has.
pub(crate) type Spreads = BTreeMap<Partition, Spread>;

impl Spread {
    /// The spread of a new partition.
    pub fn initial(table: &Table) -> Self {
        Self::Single.due(table, 0)
    }

    /// What the table's options ask of a partition that has this spread and so many keys.
    pub fn due(self, table: &Table, keys: u64) -> Self {
        if table.bucket_key.is_empty() {
            return Self::Single;
        }
        if !table.has_dynamic_buckets() {
            return Self::Fixed(table.bucket_count);
        }
        let options = &table.options;
        let needed = keys.div_ceil(options.target_bucket_rows.max(1)).try_into().unwrap_or(u32::MAX);
        let most = options.max_buckets.unwrap_or(u32::MAX).clamp(1, MOST_DYNAMIC_BUCKETS);
        Self::Growing(self.count().max(options.initial_buckets).max(needed).min(most))
    }

    pub fn count(self) -> u32 {
        match self {
            Self::Single => 1,
            Self::Fixed(count) | Self::Growing(count) => count,
        }
    }

    /// The bucket of a hash, which is Paimon's without its sign.
    pub fn number_of(self, hash: u32) -> BucketId {
        let Self::Growing(count) = self else { return BucketId(hash % self.count()) };
        let modulus = count.next_power_of_two();
        BucketId(if hash % modulus < count { hash % modulus } else { hash % (modulus / 2) })
    }

    pub fn class(self, bucket: BucketId) -> HashClass {
        let Self::Growing(count) = self else { return HashClass::of_fixed(bucket, self.count()) };
        let half = count.next_power_of_two() / 2;
        let awaits_split = bucket.0 < half && bucket.0 + half >= count;
        HashClass::of_fixed(bucket, if awaits_split { half } else { count.next_power_of_two() })
    }

    pub fn bucket(self, partition: &Partition, number: BucketId) -> LakeBucket {
        let total = if let Self::Fixed(count) = self { Some(count) } else { None };
        LakeBucket { partition: partition.clone(), number, total }
    }

    /// The bucket that has a hash index even without keys, so that the count can be told from it.
    pub fn counted_by(self, partition: &Partition) -> Option<LakeBucket> {
        matches!(self, Self::Growing(_)).then(|| self.bucket(partition, BucketId(self.count() - 1)))
    }

    /// The buckets that hold some of these hashes.
    pub fn overlapping(self, class: HashClass) -> impl Iterator<Item = BucketId> {
        (0..self.count()).map(BucketId).filter(move |&bucket| self.class(bucket).overlaps(class))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_hash_is_in_the_class_of_its_bucket_and_of_no_other() {
        for spread in (1..20).flat_map(|count| [Spread::Fixed(count), Spread::Growing(count)]) {
            for hash in (0..200).chain([1 << 31]) {
                let holds = |bucket: &BucketId| {
                    let class = spread.class(*bucket);
                    hash % class.modulus == class.residue
                };
                let holders: Vec<_> = (0..spread.count()).map(BucketId).filter(holds).collect();
                assert_eq!(holders, [spread.number_of(hash)], "{spread:?}");
            }
        }
    }

    #[test]
    fn growing_by_one_splits_one_bucket() {
        for count in 1..70 {
            let (before, after) = (Spread::Growing(count), Spread::Growing(count + 1));
            let changed = (0..count).map(BucketId).filter(|&old| before.class(old) != after.class(old));
            let [split] = changed.collect::<Vec<_>>()[..] else { panic!("from {count}") };
            assert_eq!(Vec::from_iter(after.overlapping(before.class(split))), [split, BucketId(count)]);
        }
    }
}
