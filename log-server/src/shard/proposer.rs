//! The one task that proposes a shard's entries.
//!
//! It takes whatever jobs have queued up, makes one entry of them, and goes on to the next without
//! waiting for the commit. A job is never cancelled half-way, whatever becomes of its caller.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use lough_common::batch::Batch;
use lough_common::{Error, Offset, Result, SchemaId, TableId, limits};
use tokio::sync::{OwnedRwLockReadGuard, Semaphore, mpsc, oneshot};

use super::sequencer::{self, Decision, MERGE_STEP_BYTES, Produced, Sent, Sequenced, Sequencer};
use super::{Append, ShardMachine, Step, TransactionId};
use crate::consensus::{Command, Leadership, Replica};
use crate::offload::{self, KEYED_ROW_BYTES};
use crate::tables::{Layout, OpenTable};

/// An entry takes no more jobs once they weigh this much.
const ENTRY_BYTES: usize = 1 << 20;
/// Entries proposed and not yet applied. This bounds the overlay that a merge reads through.
const MOST_IN_FLIGHT: usize = 4;

/// For each batch of a job, the offsets that it got or why it got none.
pub(crate) type Outcomes = Vec<Result<Range<Offset>>>;

pub(crate) enum Work {
    /// With the writer's share of [`OpenTable::writers`], which is kept until the writes are applied.
    Produce(Arc<OpenTable>, Vec<Produced>, Arc<OwnedRwLockReadGuard<()>>),
    /// The same for Kafka's producers. A transaction's markers wait for no turn.
    Send(Arc<OpenTable>, Vec<Sent>, Option<Arc<OwnedRwLockReadGuard<()>>>),
    /// A decided transaction's oldest batches, each with how many of its rows are merged already. This may
    /// stop short, and then has to be resumed from what is still staged.
    Merge(Arc<OpenTable>, Decision, Vec<(Batch, usize)>),
    Stage(Arc<OpenTable>, TransactionId, Vec<Batch>),
    /// Steps that need no checking.
    Steps(Vec<Step>),
}

pub(super) struct Job {
    pub work: Work,
    pub reply: oneshot::Sender<Result<Outcomes>>,
}

impl Work {
    fn weight_bytes(&self) -> usize {
        match self {
            Self::Produce(open, writes, _) => weigh(open, writes.iter().map(|write| &write.batch)),
            Self::Send(open, writes, _) => weigh(open, writes.iter().flat_map(|write| &write.batch)),
            Self::Merge(open, _, batches) => weigh(open, batches.iter().map(|(batch, _)| batch)),
            Self::Stage(open, _, batches) => weigh(open, batches.iter()),
            Self::Steps(_) => 0,
        }
    }
}

fn weigh<'a>(open: &OpenTable, batches: impl Iterator<Item = &'a Batch>) -> usize {
    let layout = open.layout();
    let key_work =
        |batch: &Batch| match layout.buckets.get(batch.header.bucket.index()).and_then(|it| it.keys.as_ref())
        {
            Some(keys) if keys.may_block() => ENTRY_BYTES / 4,
            Some(_) => KEYED_ROW_BYTES * batch.header.row_count as usize,
            None => 0,
        };
    batches.map(|batch| key_work(batch) + batch.size_bytes()).sum()
}

/// A job whose steps are in an entry.
struct Waiting {
    outcomes: Result<Outcomes>,
    reply: oneshot::Sender<Result<Outcomes>>,
    _turn: Option<Arc<OwnedRwLockReadGuard<()>>>,
}

pub(super) async fn run(
    replica: Replica,
    machine: Arc<ShardMachine>,
    mut jobs: mpsc::Receiver<Job>,
) -> Result<()> {
    let in_flight = Arc::new(Semaphore::new(MOST_IN_FLIGHT));
    let failed = Arc::new(AtomicBool::new(false));
    let mut leadership = replica.settle().await?;
    while let Some(first) = jobs.recv().await {
        let permit = in_flight.clone().acquire_owned().await.map_err(Error::internal)?;
        if failed.load(Ordering::Acquire) {
            // What was merged over a lost entry is refused too. Start again from what is applied.
            leadership = replica.settle().await?;
            failed.store(false, Ordering::Release);
            machine.forget_proposed();
        }
        let (mut weight_bytes, mut taken) = (first.work.weight_bytes(), vec![first]);
        while weight_bytes < ENTRY_BYTES
            && let Ok(job) = jobs.try_recv()
        {
            weight_bytes += job.work.weight_bytes();
            taken.push(job);
        }

        let mut entry = Entry {
            machine: machine.clone(),
            leadership,
            steps: Vec::new(),
            defined: HashSet::new(),
            changelog_bytes: 0,
        };
        let prepare =
            move || Ok((taken.into_iter().map(|job| entry.add(job)).collect::<Vec<_>>(), entry.steps));
        let (waiting, steps) = offload::by_size(weight_bytes, prepare).await?;
        // An entry goes in even without steps: a duplicate's answer has to wait for its original.
        let verdict = replica.submit(Command::Shard(steps.into()), leadership).await?;
        let failed = failed.clone();
        tokio::spawn(async move {
            let verdict = verdict.await;
            failed.fetch_or(verdict.is_err(), Ordering::Release);
            drop(permit);
            waiting.into_iter().for_each(|job| _ = job.reply.send(verdict.clone().and(job.outcomes)));
        });
    }
    Ok(())
}

struct Entry {
    machine: Arc<ShardMachine>,
    leadership: Leadership,
    steps: Vec<Step>,
    defined: HashSet<(TableId, SchemaId)>,
    changelog_bytes: usize,
}

impl Entry {
    fn add(&mut self, Job { work, reply }: Job) -> Waiting {
        let (outcomes, _turn) = match work {
            Work::Produce(open, writes, turn) => {
                (self.write(&open, writes, |sequencer, write| sequencer.produced(write)), Some(turn))
            }
            Work::Send(open, writes, turn) => {
                (self.write(&open, writes, |sequencer, write| sequencer.sent(write)), turn)
            }
            Work::Merge(open, decision, batches) => {
                (self.merge(&open, decision, batches).map(|()| Vec::new()), None)
            }
            Work::Stage(open, transaction, batches) => {
                (self.stage(&open, transaction, batches).map(|()| Vec::new()), None)
            }
            Work::Steps(steps) => {
                self.steps.extend(steps);
                (Ok(Vec::new()), None)
            }
        };
        Waiting { outcomes, reply, _turn }
    }

    fn write<T>(
        &mut self,
        open: &OpenTable,
        writes: Vec<T>,
        sequence: impl Fn(&mut Sequencer, T) -> Result<Sequenced>,
    ) -> Result<Outcomes> {
        let layout = self.define(open)?;
        if layout.table.is_keyed() && self.changelog_bytes >= limits::REPLACED_BYTES {
            return Err(Error::busy("other writes have filled the entry"));
        }
        let mut sequencer = self.sequencer(&layout, limits::REPLACED_BYTES);
        let outcome = |write: T| {
            Ok(match sequence(&mut sequencer, write)? {
                Sequenced::Duplicate(offsets) => offsets,
                Sequenced::New(append, written) => self.push(open, append, written),
                Sequenced::Staged(append, transaction, batch) => {
                    self.steps.push(Step::Stage(transaction, open.id, batch));
                    self.push(open, append, (0, 0))
                }
            })
        };
        let outcomes = writes.into_iter().map(outcome).collect();
        self.changelog_bytes += limits::REPLACED_BYTES - sequencer.budget_bytes;
        Ok(outcomes)
    }

    fn merge(&mut self, open: &OpenTable, decision: Decision, batches: Vec<(Batch, usize)>) -> Result<()> {
        let layout = self.define(open)?;
        let mut sequencer = self.sequencer(&layout, MERGE_STEP_BYTES);
        for (batch, merged_rows) in batches {
            let written = if merged_rows == 0 { sequencer::size_of(&batch) } else { (0, 0) };
            self.push(open, sequencer.staged(batch, merged_rows, decision)?, written);
            if sequencer.budget_bytes == 0 {
                break;
            }
        }
        self.changelog_bytes += MERGE_STEP_BYTES - sequencer.budget_bytes;
        Ok(())
    }

    /// The table's layout, which the shard's log has by the time that it needs it.
    fn define(&mut self, open: &OpenTable) -> Result<Arc<Layout>> {
        open.check_not_dropped()?;
        let layout = open.layout();
        // This repeats until the first definition is applied, which does no harm.
        if !self.machine.has_defined(&layout.table)
            && self.defined.insert((open.id, layout.table.schema.id()))
        {
            self.steps.push(Step::Define(layout.table.clone()));
        }
        Ok(layout)
    }

    fn sequencer<'a>(&self, layout: &'a Layout, budget_bytes: usize) -> Sequencer<'a> {
        Sequencer { layout, leader_epoch: self.leadership.epoch(), budget_bytes }
    }

    /// Adds an append that was made from so many rows and bytes, and returns its offsets.
    fn push(&mut self, open: &OpenTable, append: Arc<Append>, (rows, bytes): (u32, usize)) -> Range<Offset> {
        open.counters.written_rows.increment(rows.into());
        open.counters.written_bytes.increment(bytes as u64);
        let offsets = append.receipt.offsets.clone();
        self.steps.push(Step::Append(append));
        offsets
    }

    fn stage(&mut self, open: &OpenTable, transaction: TransactionId, batches: Vec<Batch>) -> Result<()> {
        open.check_not_dropped()?;
        for mut batch in batches {
            sequencer::check(&open.layout(), &batch)?;
            batch.header.producer = Default::default();
            self.steps.push(Step::Stage(transaction, open.id, batch));
        }
        Ok(())
    }
}
