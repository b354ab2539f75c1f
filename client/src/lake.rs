//! The calls that tiering and union reads are built on.

use std::ops::Deref;

use lough_common::wire::{
    DroppedLake, LakeState, LakeTask, Reply, Request, Reservation, Retained, TableView,
};
use lough_common::{Result, SnapshotId, TableId};

use crate::Client;
use crate::conversation::{Conversation, expect_reply};

/// A [`TableView`] whose log is safe from retention until this is dropped.
pub struct HeldView {
    view: TableView,
    _hold: Conversation,
}

impl Deref for HeldView {
    type Target = TableView;

    fn deref(&self) -> &TableView {
        &self.view
    }
}

/// A lake as it was when one of its snapshots was taken hold of. That snapshot's files stay until this is
/// dropped, even if it expires.
pub struct HeldLake {
    /// What the catalog knew then.
    pub state: LakeState,
    _hold: Conversation,
}

impl Client {
    /// The table as it is now: every acknowledged write, and all or none of each transaction.
    pub async fn view(&self, table: TableId) -> Result<HeldView> {
        let (reply, conversation) = self.query(Request::View { table }).await?;
        expect_reply!(reply.message, Reply::View(view) => HeldView { view, _hold: conversation })
    }

    /// The tables that are tiered, and the dropped ones whose lakes are still to be removed.
    pub async fn lake_tasks(&self) -> Result<(Vec<LakeTask>, Vec<DroppedLake>)> {
        expect_reply!(self.read(Request::LakeTasks).await?, Reply::LakeTasks(tasks, dropped) => (tasks, dropped))
    }

    /// What the catalog knows of a table's lake.
    pub async fn lake_state(&self, table: TableId) -> Result<LakeState> {
        expect_reply!(self.read(Request::LakeState { table }).await?, Reply::Lake(state) => state)
    }

    /// Claims the table's next snapshot, before its file is written.
    ///
    /// Fails with `Conflict` if the id is not [`LakeState::next_snapshot`], if another reservation
    /// is pending, or if a dropped table's lake is still in the way; with `NotFound` if the table is gone.
    pub async fn reserve_snapshot(&self, table: TableId, reservation: Reservation) -> Result<()> {
        self.command(Request::ReserveSnapshot { table, reservation }).await
    }

    /// Records that a reserved snapshot's file is in the lake. Only then may its log be dropped.
    /// Repeating it is harmless. Fails with `NotFound` if the table is gone.
    pub async fn confirm_snapshot(&self, table: TableId, snapshot: SnapshotId) -> Result<()> {
        self.command(Request::ConfirmSnapshot { table, snapshot }).await
    }

    /// Records that a dropped table's lake has been removed. Repeating it is harmless.
    pub async fn forget_lake(&self, lake: &DroppedLake) -> Result<()> {
        self.command(Request::ForgetLake { lake: lake.clone() }).await
    }

    /// Holds a snapshot, or else the newest. Fails with `OutOfRange` if the lake does not have it.
    pub async fn hold_snapshot(&self, table: TableId, snapshot: Option<SnapshotId>) -> Result<HeldLake> {
        let (reply, conversation) = self.query(Request::HoldSnapshot { table, snapshot }).await?;
        expect_reply!(reply.message, Reply::Lake(state) => HeldLake { state, _hold: conversation })
    }

    /// Asks to expire the snapshots before `earliest`, and to remove unused files from before a time.
    /// The answer says how far each is granted. Neither bound ever goes back.
    pub async fn release(
        &self,
        table: TableId,
        earliest: SnapshotId,
        orphans_before_ms: i64,
    ) -> Result<Retained> {
        let request = Request::Release { table, earliest, orphans_before_ms };
        expect_reply!(self.read(request).await?, Reply::Retained(retained) => retained)
    }

    /// Whether a table exists or can be restored. Once it is false, it stays so.
    pub async fn is_kept(&self, table: TableId) -> Result<bool> {
        expect_reply!(self.read(Request::IsKept { table }).await?, Reply::Found(found) => found == [true])
    }

    /// Whether the node finds anything in a folder of its archive, which is in its warehouse.
    pub async fn sees_in_archive(&self, folder: &str) -> Result<bool> {
        expect_reply!(self.read(Request::ProbeArchive { folder: folder.into() }).await?, Reply::Found(found) => found == [true])
    }

    /// Says why a task on a table's lake fails, or with `None` that it no longer does.
    pub async fn report_trouble(&self, table: TableId, task: &str, trouble: Option<String>) -> Result<()> {
        self.command(Request::ReportTrouble { table, task: task.into(), trouble }).await
    }
}
