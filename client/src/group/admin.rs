//! Looking at groups, and moving them.

use lough_common::wire::groups::{GroupReply, GroupRequest, GroupStart, GroupStatus};
use lough_common::wire::{Reply, Request, Seek};
use lough_common::{Result, Table};

use crate::conversation::expect_reply;
use crate::{Client, Start};

impl Client {
    /// A table's groups, sorted by name.
    pub async fn consumers(&self, table: &Table) -> Result<Vec<GroupStatus>> {
        let request = Request::Group(GroupRequest::Describe { table: table.id });
        let ((mut frame, mut conversation), mut groups) = (self.query(request).await?, Vec::new());
        while let Reply::Group(GroupReply::Status(status)) = frame.message {
            groups.push(status);
            frame = conversation.reply().await?;
        }
        expect_reply!(frame.message, Reply::Done => groups)
    }

    /// Moves a group, also one that has expired, and makes it if there is none. Its members go on
    /// from there, and cannot commit what they had read before.
    ///
    /// With `None` it deletes the group, and its members fail with `NotFound`.
    pub async fn reset_consumer(&self, table: &Table, group: &str, to: Option<Start>) -> Result<()> {
        let reset =
            GroupRequest::Reset { table: table.id, group: group.into(), to: to.map(GroupStart::from) };
        self.command(Request::Group(reset)).await
    }
}

impl From<Start> for GroupStart {
    fn from(start: Start) -> Self {
        match start {
            Start::Snapshot => Self::Snapshot,
            Start::Earliest => Self::Seek(Seek::Earliest),
            Start::Latest => Self::Seek(Seek::Latest),
            Start::Time(ms) => Self::Seek(Seek::Time(ms)),
            Start::Offsets(offsets) => Self::Offsets(offsets),
        }
    }
}
