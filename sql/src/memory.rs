//! The memory that all queries share.

use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering};

use datafusion::common::utils::get_available_parallelism;
use datafusion::common::{Result, human_readable_size, resources_err};
use datafusion::execution::memory_pool::{
    GreedyMemoryPool, MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation,
};

/// Operators that can spill share a third of the memory evenly. The others may take all that is free.
///
/// A sort fills whatever it is allowed, and then needs as much again to merge it. If it were allowed
/// everything, as in DataFusion's own pools, its merge or another query's join would fail.
#[derive(Debug)]
pub struct QueryMemory {
    bytes: usize,
    pool: GreedyMemoryPool,
    spilling_consumers: AtomicUsize,
}

impl QueryMemory {
    pub fn new(bytes: usize) -> Self {
        Self { bytes, pool: GreedyMemoryPool::new(bytes), spilling_consumers: AtomicUsize::new(0) }
    }

    /// How many spilled runs a sort merges at once. Left alone, it opens runs until the memory is full.
    pub fn merge_fan_in(&self) -> usize {
        const BYTES_PER_RUN: usize = 64 << 20;
        (self.bytes / get_available_parallelism() / BYTES_PER_RUN).clamp(2, 32)
    }
}

impl MemoryPool for QueryMemory {
    fn name(&self) -> &str {
        "queries"
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.spilling_consumers.fetch_add(consumer.can_spill().into(), Ordering::Relaxed);
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.spilling_consumers.fetch_sub(consumer.can_spill().into(), Ordering::Relaxed);
    }

    fn grow(&self, reservation: &MemoryReservation, bytes: usize) {
        self.pool.grow(reservation, bytes);
    }

    fn shrink(&self, reservation: &MemoryReservation, bytes: usize) {
        self.pool.shrink(reservation, bytes);
    }

    fn try_grow(&self, reservation: &MemoryReservation, bytes: usize) -> Result<()> {
        let consumer = reservation.consumer();
        let share = self.bytes / 3 / self.spilling_consumers.load(Ordering::Relaxed).max(1);
        // One that holds nothing has nothing to spill, so to refuse it would fail its query.
        if consumer.can_spill() && reservation.size() > 0 && reservation.size().saturating_add(bytes) > share
        {
            return resources_err!("{} is past its share, {}", consumer.name(), human_readable_size(share));
        }
        self.pool.try_grow(reservation, bytes)
    }

    fn reserved(&self) -> usize {
        self.pool.reserved()
    }

    fn memory_limit(&self) -> MemoryLimit {
        self.pool.memory_limit()
    }
}

impl fmt::Display for QueryMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} for all queries", human_readable_size(self.bytes))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[test]
    fn a_sort_leaves_room_for_operators_that_cannot_spill() {
        let memory: Arc<dyn MemoryPool> = Arc::new(QueryMemory::new(90));
        let sort = MemoryConsumer::new("sort").with_can_spill(true).register(&memory);
        let join = MemoryConsumer::new("join").register(&memory);
        assert!(sort.try_grow(30).is_ok() && sort.try_grow(1).is_err());
        assert!(join.try_grow(61).is_err() && join.try_grow(60).is_ok());
        drop(sort);
        assert!(join.try_grow(30).is_ok());
        assert_eq!(memory.reserved(), 90);
    }
}
