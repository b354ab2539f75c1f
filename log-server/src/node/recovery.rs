//! From a data folder in any state that a crash can leave to a node that serves.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use futures::future::try_join_all;
use lough_common::service::{Archive, SnapshotReader};
use lough_common::{Error, Result};
use tokio_util::task::TaskTracker;

use super::Core;
use super::folder::DataFolder;
use super::upkeep::Upkeep;
use crate::catalog::CatalogMachine;
use crate::consensus::{Checkpoint, Group, Machine, Record, RecoveredLog, Replica, Storage};
use crate::disk::Disk;
use crate::disk::record::damaged;
use crate::health::Health;
use crate::journal::Journal;
use crate::keys::KeyState;
use crate::segments::{NodeArchive, SegmentFiles};
use crate::shard::{Placement, Shard, ShardMachine};
use crate::tables::Tables;
use crate::{NodeConfig, offload};

/// Journal files per checkpoint's worth of journal.
const JOURNAL_FILES: u64 = 8;

/// What the folder held, with every machine as its last checkpoint had it.
struct Stored {
    folder: DataFolder,
    journal: Arc<Journal<Record>>,
    tables: Arc<Tables>,
    catalog: Arc<CatalogMachine>,
    shards: Vec<Arc<ShardMachine>>,
    groups: HashMap<Group, (Checkpoint, RecoveredLog)>,
}

/// Restores the checkpoints, and starts the consensus groups on the journal's entries after them.
pub(super) async fn restore(
    root: &Path,
    config: NodeConfig,
    disk: Arc<dyn Disk>,
    snapshots: Arc<dyn SnapshotReader>,
    archive: Arc<dyn Archive>,
) -> Result<Arc<Core>> {
    let health = Health::new();
    let reading = (root.to_owned(), config.clone(), health.clone());
    let Stored { folder, journal, tables, catalog, shards: machines, mut groups } =
        offload::blocking(move || read(&reading.0, &reading.1, disk, archive, reading.2)).await?;

    let storage =
        Storage { disk: &folder.disk, folder: &folder.checkpoints(), journal: &journal, health: &health };
    let mut start = async |group, machine: Arc<dyn Machine>| {
        let (checkpoint, log) =
            groups.remove(&group).ok_or_else(|| Error::internal("a group was not read"))?;
        Replica::start(&storage, group, checkpoint, log, machine).await
    };
    let catalog_replica = start(Group::Catalog, catalog.clone()).await?;
    let mut shards = Vec::new();
    for (shard, machine) in (0..).zip(machines) {
        shards.push(Shard::new(start(Group::Shard(shard), machine.clone()).await?, machine));
    }
    let (upkeep, tasks) = (Upkeep::default(), TaskTracker::new());
    Ok(Arc::new(Core {
        config,
        folder,
        health,
        journal,
        catalog,
        catalog_replica,
        shards,
        tables,
        snapshots,
        upkeep,
        groups: Default::default(),
        transactions: Default::default(),
        tasks,
    }))
}

/// Replays the journal, finishes what was under way, and starts the background work.
pub(super) async fn resume(core: &Arc<Core>) -> Result<()> {
    try_join_all(core.replicas().map(Replica::elect)).await?;
    for replica in core.replicas() {
        let replica = replica.clone();
        core.spawn(async move { Err::<(), _>(replica.stopped().await) });
    }
    for shard in &core.shards {
        core.spawn(shard.proposer());
    }
    core.close_dropped_tables().await?;
    // A shard's checkpoint may have an older version of a table than the catalog, and none has its drops.
    let mut tables: Vec<_> = core.catalog.read().tables().map(|entry| entry.table.id).collect();
    tables.extend(core.catalog.read().restorable().iter().map(|dropped| dropped.table.id));
    tables.into_iter().try_for_each(|table| core.follow_catalog(table).map(drop))?;
    if core.tables.keys.needs_rebuild() {
        core.rebuild_keys().await.map_err(|error| error.context("cannot rebuild the key state"))?;
    }
    // From the first checkpoint on, a journal without frames can only be a lost one.
    if !core.catalog_replica.has_checkpoint() {
        core.checkpoint().await?;
    }
    core.spawn(core.clone().keep_up());
    // Only now, since a long merge waits for checkpoints.
    tokio::select! {
        finished = core.finish_transactions() => finished?,
        cause = core.health.stopped() => return Err(cause),
    }
    core.spawn(core.clone().keep_sweeping());
    core.spawn(core.clone().keep_compacting());
    core.spawn(core.clone().keep_archiving());
    core.spawn(core.clone().keep_transactors());
    Ok(())
}

/// Nothing is cut or removed until every checkpoint and the whole journal have passed their checks.
fn read(
    root: &Path,
    config: &NodeConfig,
    disk: Arc<dyn Disk>,
    archive: Arc<dyn Archive>,
    health: Health,
) -> Result<Stored> {
    let folder = DataFolder::open(root, disk.clone(), config.shards)?;
    let mut groups = HashMap::new();
    // A killed process may have left a checkpoint in place whose name is not durable yet.
    disk.sync_folder(&folder.checkpoints())?;
    for group in folder.groups() {
        let checkpoint = Checkpoint::read(&*disk, &folder.checkpoints(), group)?;
        let log = RecoveredLog::after(&checkpoint);
        groups.insert(group, (checkpoint, log));
    }
    let file_bytes = (config.checkpoint_bytes / JOURNAL_FILES).clamp(64 << 10, 64 << 20) as usize;
    let journal =
        Journal::open(disk.clone(), &folder.journal(), file_bytes, health, |record: Record, location| {
            groups.entry(record.group).and_modify(|(_, log)| log.replay(record, location));
        })?;
    if journal.live_bytes() == 0 && groups.values().any(|(checkpoint, _)| !checkpoint.is_blank()) {
        return Err(damaged(&folder.journal(), "its files are missing"));
    }
    if let Some((&group, _)) = groups.iter().find(|(_, (_, log))| !log.is_whole()) {
        return Err(damaged(
            &Checkpoint::path(&folder.checkpoints(), group),
            "the journal does not go on from it",
        ));
    }

    let keys = KeyState::open(disk.clone(), &folder.keys(), folder.key_generation(), config.key_cache_bytes)?;
    let tables =
        Tables::new(SegmentFiles::new(disk, folder.segments(), NodeArchive::new(archive, folder.id)), keys);
    let catalog = CatalogMachine::new(groups[&Group::Catalog].0.state()?);
    let mut known = Vec::new();
    let restore = |shard| {
        let (placement, image) =
            (Placement { shard, shard_count: folder.shard_count }, groups[&Group::Shard(shard)].0.state()?);
        ShardMachine::restore(placement, config.producer_expiry, tables.clone(), image, &mut known)
    };
    let shards = (0..folder.shard_count).map(restore).collect::<Result<_>>()?;
    tables.files.remove_unknown(&known.into_iter().collect())?;
    Ok(Stored { folder, journal: Arc::new(journal), tables, catalog, shards, groups })
}
