//! Consumer groups.

use std::sync::Arc;

use lough_common::service::{Replies, Requests};
use lough_common::wire::groups::GroupRequest;
use lough_common::{Offset, Result, TableId};

use super::Core;

#[derive(Default)]
pub(super) struct Groups {}

impl Core {
    pub(super) fn group_conversation(self: Arc<Self>, first: GroupRequest, _rest: Requests) -> Replies {
        let Groups {} = self.groups;
        match first {}
    }

    /// Lowers each bucket's limit to the first offset that a group holds there.
    pub(super) fn hold_for_groups(&self, _: TableId, _limits: &mut [Offset]) {}

    pub(super) async fn keep_groups(self: &Arc<Self>) -> Result<()> {
        Ok(())
    }
}
