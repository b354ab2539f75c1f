//! One group, of whichever kind.

use kafka_protocol::ResponseError as Code;
use lough_common::{Error, Result};
use lough_log_server::broker::{GroupChange, StoredGroup, TableBucket};
use serde::{Deserialize, Serialize};

use super::{Classic, Consumers, GroupConfig, Shares, Uptime};
use crate::refusal::Answer;

const ROSTER_VERSION: u8 = 1;

/// Who commits offsets, as they name themselves.
pub(crate) struct Committer<'a> {
    pub member_id: &'a str,
    pub instance_id: Option<&'a str>,
    /// Or the member's epoch. Negative for a client that is no member.
    pub generation: i32,
    pub is_transactional: bool,
}

/// This is a stored format: add variants at the end.
#[derive(Serialize, Deserialize)]
pub(crate) enum Kind {
    Classic(Classic),
    Consumers(Consumers),
    Shares(Shares),
}

pub(crate) struct Membership {
    pub kind: Kind,
    /// Whether nothing is stored of it.
    is_new: bool,
    /// Whether it had members when its roster was last stored. Its offsets are kept for a time after that has ended.
    had_members: bool,
}

impl Default for Membership {
    fn default() -> Self {
        Self { kind: Kind::Classic(Classic::default()), is_new: true, had_members: false }
    }
}

impl Membership {
    pub(super) fn restore(stored: &StoredGroup) -> Result<Self> {
        let (had_members, mut kind) = match postcard::from_bytes(&stored.roster) {
            _ if stored.roster.is_empty() => (false, Self::default().kind),
            Ok((ROSTER_VERSION, had_members, kind)) => (had_members, kind),
            _ => return Err(Error::damaged("the members of a Kafka group are in an unknown format")),
        };
        if let Kind::Shares(shares) = &mut kind {
            shares.restore(&stored.bookmarks);
        }
        Ok(Self { kind, is_new: false, had_members })
    }

    /// Whether this roster is a share group's, whose bookmarks are not a consumer's offsets.
    pub fn is_of_shares(stored: &StoredGroup) -> bool {
        matches!(postcard::from_bytes(&stored.roster), Ok((ROSTER_VERSION, true | false, Kind::Shares(_))))
    }

    pub fn is_empty(&self) -> bool {
        match &self.kind {
            Kind::Classic(group) => group.is_empty(),
            Kind::Consumers(group) => group.is_empty(),
            Kind::Shares(group) => group.is_empty(),
        }
    }

    /// A group of consumers changes its protocol only while it has no members.
    pub fn classic(&mut self, may_convert: bool) -> Option<&mut Classic> {
        if may_convert && matches!(&self.kind, Kind::Consumers(group) if group.is_empty()) {
            self.kind = Kind::Classic(Classic::default());
        }
        if let Kind::Classic(group) = &mut self.kind { Some(group) } else { None }
    }

    pub fn consumers(&mut self, may_convert: bool) -> Option<&mut Consumers> {
        if may_convert && matches!(&self.kind, Kind::Classic(group) if group.is_empty()) {
            self.kind = Kind::Consumers(Consumers::default());
        }
        if let Kind::Consumers(group) = &mut self.kind { Some(group) } else { None }
    }

    /// Only a new group can become a share group.
    pub fn shares(&mut self, may_create: bool) -> Answer<&mut Shares> {
        if may_create && self.is_new && matches!(&self.kind, Kind::Classic(group) if group.is_idle()) {
            self.kind = Kind::Shares(Shares::default());
        }
        if let Kind::Shares(group) = &mut self.kind { Ok(group) } else { Err(Code::GroupIdNotFound.into()) }
    }

    pub fn leave(&mut self, member_id: &str, instance_id: Option<&str>, now: Uptime) -> Answer<()> {
        match &mut self.kind {
            Kind::Classic(group) => group.leave(member_id, instance_id, now),
            Kind::Consumers(group) => group.remove(member_id, instance_id, now),
            Kind::Shares(_) => Err(Code::UnknownMemberId.into()),
        }
    }

    pub(super) fn check_commit(
        &mut self,
        by: &Committer,
        buckets: &[TableBucket],
        now: Uptime,
    ) -> Answer<()> {
        // Before Kafka 2.5, a transaction did not say whose offsets it committed.
        let is_nameless = by.is_transactional && by.member_id.is_empty() && by.instance_id.is_none();
        let is_outsider = by.generation < 0 && (is_nameless || self.is_empty());
        match &mut self.kind {
            Kind::Shares(_) => return Err(Code::GroupIdNotFound.into()),
            _ if is_outsider => {}
            Kind::Classic(group) => group.check_commit(by, now)?,
            Kind::Consumers(group) => group.check_commit(by, buckets)?,
        }
        self.is_new = false;
        Ok(())
    }

    pub(super) fn tick(&mut self, config: &GroupConfig, now: Uptime) {
        match &mut self.kind {
            Kind::Classic(group) => group.tick(now),
            Kind::Consumers(group) => group.tick(config, now),
            Kind::Shares(group) => group.tick(config, now),
        }
    }

    /// Whether time can change nothing about it.
    pub(super) fn is_idle(&self) -> bool {
        match &self.kind {
            Kind::Classic(group) => group.is_idle(),
            Kind::Consumers(group) => group.is_empty(),
            Kind::Shares(group) => group.is_idle(),
        }
    }

    /// Whether it has something to store or to tell.
    pub(super) fn has_news(&self) -> bool {
        self.is_roster_due()
            || matches!(&self.kind, Kind::Classic(group) if !group.replies.is_empty())
            || matches!(&self.kind, Kind::Shares(group) if group.has_progress())
    }

    /// What has to be stored, in order, before any member hears of it.
    pub(super) fn take_changes(&mut self) -> Result<Vec<GroupChange>> {
        let mut changes = Vec::new();
        if self.is_roster_due() {
            (self.is_new, self.had_members) = (false, !self.is_empty());
            let roster = postcard::to_stdvec(&(ROSTER_VERSION, self.had_members, &self.kind));
            changes.push(GroupChange::Roster(roster.map_err(Error::internal)?.into()));
        }
        match &mut self.kind {
            Kind::Classic(group) => group.is_changed = false,
            Kind::Consumers(_) => {}
            Kind::Shares(group) => changes.extend(group.take_progress()),
        }
        Ok(changes)
    }

    /// Sends the responses that have waited for that, or drops them if it failed.
    pub(super) fn reply(&mut self, is_stored: bool) {
        if let Kind::Classic(group) = &mut self.kind {
            group.replies.drain(..).filter(|_| is_stored).for_each(|reply| reply());
        }
    }

    fn is_roster_due(&self) -> bool {
        match &self.kind {
            Kind::Classic(group) => group.is_changed,
            Kind::Shares(_) if self.is_new => true,
            _ => self.had_members == self.is_empty(),
        }
    }
}
