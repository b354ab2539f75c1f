//! A round: writes the untiered part of a view as level-0 files.

mod lane;
mod spill;

use std::collections::BTreeSet;

use lough_client::Client;
use lough_common::partition::Dropped;
use lough_common::wire::TableView;
use lough_common::{Result, Table};

pub(crate) use self::lane::Lane;
use crate::data_file::Shape;
use crate::hidden;
use crate::log_rows::{Log, Stretch, Wanted, untiered};
use crate::offload::read_ahead;
use crate::paimon::{Draft, Edit, Partition, Spread, Spreads, Version};
use crate::scatter::Router;
use crate::settle::settle;
use crate::slots::Slots;

/// The rows that justify one more writer, and so more files, where buckets could share one.
const ROWS_PER_LANE: i64 = 500_000;

/// Removes the partitions that the view's drops name. All that the lake has of them is older than the drop.
pub(crate) fn drop_partitions(view: &TableView, version: &Version) -> Result<Edit> {
    let dropped = Dropped::new(&view.drops);
    if dropped.is_empty() || version.spreads.is_empty() {
        return Ok(Edit::default());
    }
    let partitions = Partition::to_rows(&view.table, version.spreads.keys())?;
    let survivors = dropped.survivors(partitions.columns(), i64::MIN)?;
    let void = version.spreads.keys().zip(survivors.values()).filter(|(_, survives)| !survives);
    let void: BTreeSet<_> = void.map(|(partition, _)| partition).collect();
    let mut removed = version.files.clone();
    removed.retain(|bucket, _| void.contains(&bucket.partition));
    let indexes = version.indexes.keys().filter(|bucket| void.contains(&bucket.partition));
    Ok(Edit { removed, indexes: indexes.map(|bucket| (bucket.clone(), None)).collect(), ..Edit::default() })
}

/// Writes the log that follows `version`. Also gives the spreads that the rows were routed by.
pub(crate) async fn write(
    client: &Client,
    slots: &Slots,
    draft: &Draft,
    view: &TableView,
    version: &Version,
) -> Result<(Edit, Spreads)> {
    let (table, stretches) = (&draft.table, untiered(view));
    let router = Router { spreads: version.spreads.clone(), initial: Spread::initial(table) };
    let log = Log::new(client, table, view);
    let shape = Shape::whole(table);
    let wanted =
        if table.options.changelog_files || !table.is_keyed() { Wanted::Every } else { Wanted::Newest };
    let first_sequence = view.start.iter().map(|offset| offset.0 as i64).sum();
    let lanes = slots.run(lanes(table, &router, &stretches, first_sequence), |lane| {
        let changes = read_ahead(log.rows(&lane.stretches, &shape, wanted, lane.sequence));
        lane.write(draft, &router, changes)
    });
    let mut edit = settle(slots, draft, &router, &version.indexes, &version.files, lanes.await?).await?;
    if table.keeps_hidden_state() || !version.hidden.is_empty() {
        edit.hidden =
            Some(hidden::append(draft, &version.hidden, hidden::in_log(client, table, &stretches)).await?);
    }
    let routed = edit.added.keys().map(|bucket| (bucket.partition.clone(), router.spread(&bucket.partition)));
    let routed = routed.collect();
    Ok((edit, routed))
}

/// Divides the log among writers.
///
/// The sum of all buckets' offsets numbers a round's first row, and each lane has the next numbers. So
/// a later round has higher ones, and so has a row from after a rescale, whichever bucket it is in.
fn lanes(table: &Table, router: &Router, stretches: &[Stretch], mut sequence: i64) -> Vec<Lane> {
    let (spread, mut lanes) = (router.spread(&Partition::WHOLE), Vec::<Lane>::new());
    for &stretch in stretches {
        let is_aligned = spread == Spread::Fixed(stretch.bucket_count);
        let has_room = |lane: &Lane| {
            let same_count =
                lane.stretches.iter().take(1).all(|first| first.bucket_count == stretch.bucket_count);
            !is_aligned && same_count && sequence - lane.sequence < ROWS_PER_LANE
        };
        match lanes.last_mut() {
            Some(lane) if has_room(lane) => lane.stretches.push(stretch),
            _ => {
                let number = if is_aligned { stretch.bucket } else { Default::default() };
                let is_known = table.partition_key.is_empty() && (is_aligned || spread.count() == 1);
                let only = is_known.then(|| spread.bucket(&Partition::WHOLE, number));
                lanes.push(Lane { stretches: vec![stretch], sequence, only });
            }
        }
        sequence += stretch.offset_count() as i64;
    }
    lanes
}
