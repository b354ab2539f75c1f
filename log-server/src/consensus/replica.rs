//! This node's member of one consensus group.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use lough_common::{Error, Result};
use openraft::impls::ProgressResponder;
use openraft::type_config::alias::CommittedLeaderIdOf;
use openraft::{BasicNode, Config, Raft, ServerState, SnapshotPolicy};

use super::log_store::LogStore;
use super::network::NoPeers;
use super::state_machine::StateMachine;
use super::{Checkpoint, Command, Group, Machine, PendingCheckpoint, Record, RecoveredLog, Types};
use crate::disk::Disk;
use crate::health::Health;
use crate::journal::Journal;

const NODE_ID: u64 = 1;

/// One spell of leadership. A proposal names its own, and is refused in any other.
#[derive(Clone, Copy)]
pub(crate) struct Leadership(CommittedLeaderIdOf<Types>);

impl Leadership {
    pub fn epoch(self) -> u32 {
        self.0.term as u32
    }
}

/// What all of a node's replicas share.
pub(crate) struct Storage<'a> {
    pub disk: &'a Arc<dyn Disk>,
    pub folder: &'a Path,
    pub journal: &'a Arc<Journal<Record>>,
    pub health: &'a Health,
}

#[derive(Clone)]
pub(crate) struct Replica {
    raft: Raft<Types, StateMachine>,
    log: LogStore,
    machine: StateMachine,
    health: Health,
}

impl Replica {
    /// Starts the replica from a checkpoint that `machine` has been restored from.
    pub async fn start(
        storage: &Storage<'_>,
        group: Group,
        checkpoint: Checkpoint,
        log: RecoveredLog,
        machine: Arc<dyn Machine>,
    ) -> Result<Self> {
        let Storage { disk, folder, journal, health } = *storage;
        let log = LogStore::open(disk.clone(), folder, group, journal.clone(), log)?;
        let path = Checkpoint::path(folder, group);
        let machine = StateMachine::new(machine, log.clone(), health.clone(), path, checkpoint.applied);
        let config = Config {
            cluster_name: group.to_string(),
            // The node checkpoints all its groups together, since they share a journal.
            snapshot_policy: SnapshotPolicy::Never,
            max_in_snapshot_log_to_keep: 0,
            purge_batch_size: 1,
            // With one voter there is nobody to send heartbeats to, or to time out on.
            enable_tick: false,
            ..Config::default()
        };
        let config = Arc::new(config.validate().map_err(Error::internal)?);
        let raft = Raft::new(NODE_ID, config, NoPeers, log.clone(), machine.clone())
            .await
            .map_err(Error::unavailable)?;
        Ok(Self { raft, log, machine, health: health.clone() })
    }

    /// Wins the group's election, forming the group first if it is new.
    pub async fn elect(&self) -> Result<()> {
        if !self.raft.is_initialized().await.map_err(|error| self.lost(error))? {
            let voters = BTreeMap::from([(NODE_ID, BasicNode::default())]);
            self.raft.initialize(voters).await.map_err(|error| self.lost(error))?;
        }
        if !self.raft.is_leader() {
            self.raft.trigger().elect(false).await.map_err(|error| self.lost(error))?;
        }
        self.raft.wait(None).state(ServerState::Leader, "elected").await.map_err(|error| self.lost(error))?;
        self.settle().await.map(drop)
    }

    /// Waits until every entry proposed so far has been applied or lost, and returns the leadership
    /// under which the machine's state is then the newest.
    pub async fn settle(&self) -> Result<Leadership> {
        let written = self.raft.write_blank().await.map_err(|error| self.lost(error))?;
        Ok(Leadership(written.log_id.leader_id))
    }

    /// Proposes a command and waits for its verdict.
    pub async fn propose(&self, command: Command) -> Result<()> {
        self.raft.client_write(command).await.map_err(|error| self.lost(error))?.data
    }

    /// Puts a command in the log after those submitted before it, and returns a wait for its verdict.
    pub async fn submit(
        &self,
        command: Command,
        leadership: Leadership,
    ) -> Result<impl Future<Output = Result<()>> + use<>> {
        let (responder, verdict) = ProgressResponder::complete_only();
        self.raft
            .write(command)
            .with_leader(leadership.0)
            .responder(responder)
            .await
            .map_err(|error| self.lost(error))?;
        let replica = self.clone();
        Ok(async move {
            verdict.await.map_err(|error| replica.lost(error))?.map_err(|error| replica.lost(error))?.data
        })
    }

    pub fn has_checkpoint(&self) -> bool {
        self.machine.durable_id().is_some()
    }

    /// Captures the machine, unless it is as its last checkpoint has it. Blocks.
    pub fn capture(&self) -> Result<Option<PendingCheckpoint>> {
        self.machine.capture()
    }

    /// Forgets the entries that the last checkpoint covers, and returns the oldest frame of the
    /// journal that the group still needs.
    pub async fn purge(&self) -> Result<Option<u64>> {
        let durable = self.machine.durable_id();
        while self.log.purged() < durable {
            // openraft drops a trigger that comes while it is finishing the last one, so it is repeated.
            self.raft.trigger().snapshot().await.map_err(|error| self.lost(error))?;
            let wait = self.raft.wait(Some(Duration::from_millis(100)));
            _ = wait.metrics(|metrics| metrics.purged >= durable, "purged").await;
        }
        Ok(self.log.oldest_frame())
    }

    /// Returns when openraft has stopped, for whatever reason.
    pub async fn stopped(&self) -> Error {
        match self.raft.wait(None).metrics(|metrics| metrics.running_state.is_err(), "stopped").await {
            Ok(metrics) => {
                self.lost(metrics.running_state.err().map(|fatal| fatal.to_string()).unwrap_or_default())
            }
            Err(error) => self.lost(error),
        }
    }

    pub async fn shutdown(&self) {
        _ = self.raft.shutdown().await;
    }

    /// The node's own failure says more than openraft's report of it.
    fn lost(&self, error: impl ToString) -> Error {
        Error::unavailable(
            self.health.check().err().map_or_else(|| error.to_string(), |cause| cause.to_string()),
        )
    }
}
