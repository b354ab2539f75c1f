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

use super::sequencer::{self, Origin, Sequenced, Write};
use super::{ShardMachine, Step, TransactionId};
use crate::consensus::{Command, Leadership, Replica};
use crate::offload::{self, KEYED_ROW_BYTES};
use crate::tables::OpenTable;

/// An entry takes no more jobs once they weigh this much.
const ENTRY_BYTES: usize = 1 << 20;
/// The changelog at which a transaction's merge leaves the rest for its next entry.
const MERGE_STEP_BYTES: usize = 16 << 20;
/// Entries proposed and not yet applied. This bounds the overlay that a merge reads through.
const MOST_IN_FLIGHT: usize = 4;

/// For each batch of a job, the offsets that it got or why it got none. A transaction's merge may
/// stop short, and then has to be resumed from what is still staged.
pub(crate) type Outcomes = Vec<Result<Range<Offset>>>;

pub(crate) enum Work {
    /// With the writer's share of [`OpenTable::writers`], which is kept until the writes are applied.
    Write(Arc<OpenTable>, Vec<Write>, Option<Arc<OwnedRwLockReadGuard<()>>>),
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
        let weigh = |open: &OpenTable, batch: &Batch| match open.buckets.get(batch.header.bucket.index()).and_then(|it| it.keys.as_ref()) {
            Some(keys) if keys.may_block() => ENTRY_BYTES / 4,
            Some(_) => KEYED_ROW_BYTES * batch.header.row_count as usize,
            None => 0,
        } + batch.size_bytes();
        match self {
            Self::Write(open, writes, _) => writes.iter().map(|write| weigh(open, &write.batch)).sum(),
            Self::Stage(open, _, batches) => batches.iter().map(|batch| weigh(open, batch)).sum(),
            Self::Steps(_) => 0,
        }
    }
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
            Work::Write(open, writes, turn) => (self.write(&open, writes), turn),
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

    fn write(&mut self, open: &OpenTable, writes: Vec<Write>) -> Result<Outcomes> {
        open.check_not_dropped()?;
        let layout = open.layout();
        // This repeats until the first definition is applied, which does no harm.
        if !self.machine.has_defined(&layout.table)
            && self.defined.insert((open.table.id, layout.table.schema.id()))
        {
            self.steps.push(Step::Define(layout.table.clone()));
        }
        let is_staged = writes.iter().any(|write| matches!(write.origin, Origin::Staged { .. }));
        if !is_staged && self.changelog_bytes >= limits::REPLACED_BYTES {
            return Err(Error::busy("other writes have filled the entry"));
        }
        let allowed_bytes = if is_staged { MERGE_STEP_BYTES } else { limits::REPLACED_BYTES };
        let (mut outcomes, mut budget_bytes) = (Vec::with_capacity(writes.len()), allowed_bytes);
        for write in writes {
            match (budget_bytes, is_staged) {
                (0, true) => break,
                (0, false) => {
                    outcomes.push(Err(sequencer::replaces_too_much()));
                    continue;
                }
                _ => {}
            }
            let (rows, size_bytes) = (write.batch.header.row_count, write.batch.size_bytes());
            outcomes.push(
                match sequencer::sequence(open, &layout, write, self.leadership.epoch(), &mut budget_bytes) {
                    Ok(Sequenced::Duplicate(offsets)) => Ok(offsets),
                    Ok(Sequenced::New(append)) => {
                        if append.staged.is_none_or(|part| part.resume_at.is_none()) {
                            open.counters.written_rows.increment(rows.into());
                            open.counters.written_bytes.increment(size_bytes as u64);
                        }
                        self.steps.push(Step::Append(append.clone()));
                        Ok(append.receipt.offsets.clone())
                    }
                    // A transaction's batches are merged strictly in order, so none may pass this one.
                    Err(error) if is_staged => return Err(error),
                    Err(error) => Err(error),
                },
            );
        }
        self.changelog_bytes += allowed_bytes - budget_bytes;
        Ok(outcomes)
    }

    fn stage(&mut self, open: &OpenTable, transaction: TransactionId, batches: Vec<Batch>) -> Result<()> {
        open.check_not_dropped()?;
        for mut batch in batches {
            sequencer::check(&open.layout(), &batch)?;
            batch.header.producer = Default::default();
            self.steps.push(Step::Stage(transaction, open.table.id, batch));
        }
        Ok(())
    }
}
