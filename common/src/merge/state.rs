//! What key state holds for one key: a head, and an encoded row.
//!
//! The head is the row's standing, the version of the table that it has the columns of (`u16`), and
//! when it was written (`i64`). A state is never rewritten because its table was altered, its
//! partition dropped or its time ran out. All that is settled when it is read.

use std::sync::OnceLock;
use std::time::Duration;

use super::upgrade::Upgrade;
use crate::partition::Dropped;
use crate::row::cell;
use crate::{Result, Schema, SchemaId, Table, clock};

pub(super) type Head = [u8; 11];

/// What a key's stored row is to its table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub(super) enum Standing {
    /// The key's row.
    Visible = 0,
    /// What retractions have left, on a key that nothing has been added to.
    Pending = 1,
    /// A tombstone: the sequence at which the row was deleted.
    Removed = 2,
}

#[derive(Clone, Copy)]
pub(super) struct State<'a> {
    pub standing: Standing,
    version: u16,
    pub written_ms: i64,
    pub cells: &'a [u8],
}

impl<'a> State<'a> {
    #[inline]
    pub fn parse(stored: &'a [u8]) -> Option<Self> {
        let (&[standing, low, high, time @ ..], cells): (&Head, _) = stored.split_first_chunk()?;
        Some(Self {
            standing: *[Standing::Visible, Standing::Pending, Standing::Removed]
                .get(usize::from(standing))?,
            version: u16::from_le_bytes([low, high]),
            written_ms: i64::from_le_bytes(time),
            cells,
        })
    }

    /// A state that is not stored anywhere yet.
    pub fn of(standing: Standing, cells: &'a [u8]) -> Self {
        Self { standing, version: 0, written_ms: 0, cells }
    }

    pub fn is_visible(&self) -> bool {
        self.standing == Standing::Visible
    }
}

/// When a merge or a read of key state happens.
#[derive(Clone, Copy)]
pub struct Moment<'a> {
    /// The time by which hidden state expires.
    pub now_ms: i64,
    /// The timestamp of the batches that a merge makes.
    pub written_ms: i64,
    /// The partitions that have been dropped.
    pub dropped: &'a Dropped,
}

/// Writes and reads states for one version of a table.
pub(super) struct States {
    schema: Schema,
    partition_key: Vec<usize>,
    retention: Duration,
    /// For each earlier version, worked out when a row of it is first met. `None` if its columns are the same.
    upgrades: Vec<OnceLock<Result<Option<Upgrade>>>>,
}

impl States {
    pub fn new(table: &Table) -> Self {
        Self {
            schema: table.schema.clone(),
            partition_key: table.partition_key.clone(),
            retention: table.options.tombstone_retention,
            upgrades: (0..table.schema.id().0).map(|_| OnceLock::new()).collect(),
        }
    }

    pub fn schema(&self) -> &Schema {
        &self.schema
    }

    #[inline]
    pub fn head(&self, standing: Standing, written_ms: i64) -> Head {
        let mut head = [standing as u8; 11];
        head[1..3].copy_from_slice(&(self.schema.id().0 as u16).to_le_bytes());
        head[3..].copy_from_slice(&written_ms.to_le_bytes());
        head
    }

    /// A stored state with this version's columns, unless it no longer counts. Fails with `Conflict`
    /// on one of a later version.
    #[inline]
    pub fn read<'a>(
        &self,
        stored: &'a [u8],
        moment: Moment,
        scratch: &'a mut Vec<u8>,
    ) -> Result<Option<State<'a>>> {
        let mut state = State::parse(stored).ok_or_else(cell::malformed)?;
        if !state.is_visible() && state.written_ms < clock::before(moment.now_ms, self.retention) {
            return Ok(None);
        }
        if u32::from(state.version) != self.schema.id().0
            && let Some(upgrade) = self.upgrade(state.version)?
        {
            scratch.clear();
            upgrade.apply(state.cells, scratch)?;
            state.cells = scratch;
        }
        let is_void = moment.dropped.reaches(state.written_ms)
            && moment.dropped.voids(&self.partition(state.cells)?, state.written_ms);
        Ok((!is_void).then_some(state))
    }

    fn upgrade(&self, version: u16) -> Result<Option<&Upgrade>> {
        let later = || crate::Error::conflict("the table has just been altered; try again");
        let upgrade = self.upgrades.get(usize::from(version)).ok_or_else(later)?.get_or_init(|| {
            Ok(Upgrade::between(&self.schema.version(SchemaId(version.into()))?, &self.schema))
        });
        upgrade.as_ref().map(Option::as_ref).map_err(Clone::clone)
    }

    fn partition(&self, row: &[u8]) -> Result<Vec<u8>> {
        let (cells, mut partition) = (cell::split(row, self.schema.fields().len())?, Vec::new());
        self.partition_key.iter().for_each(|&column| cell::push(&mut partition, cells[column]));
        Ok(partition)
    }
}
