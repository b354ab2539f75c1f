//! What the `$suffix` of a table's name stands for.

use lough_common::Error;
use lough_tiering::Moment;

use super::changelog::Form;
use super::listings::Listing;
use crate::failure::Result;

/// Which rows of a table a name stands for. They are opened in this order, so that within a
/// statement the lake is never ahead of the union, and the changelog ends where the union does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Face {
    Past(Past),
    Lake,
    Listing(Listing),
    Union,
    Log(Form),
}

/// What time travel reads of a lake.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Past {
    At(Moment),
    Between(Moment, Moment),
    /// For their columns alone.
    NoChanges,
}

const SUFFIXES: [(&str, Face); 12] = [
    ("lake", Face::Lake),
    ("changelog", Face::Log(Form::Changelog)),
    ("audit_log", Face::Log(Form::AuditLog)),
    ("binlog", Face::Log(Form::Binlog)),
    ("partitions", Face::Listing(Listing::Partitions)),
    ("buckets", Face::Listing(Listing::Buckets)),
    ("files", Face::Listing(Listing::Files)),
    ("snapshots", Face::Listing(Listing::Snapshots)),
    ("manifests", Face::Listing(Listing::Manifests)),
    ("options", Face::Listing(Listing::Options)),
    ("schemas", Face::Listing(Listing::Schemas)),
    ("consumers", Face::Listing(Listing::Consumers)),
];

impl Face {
    /// The table's own name, and the face that the rest of `name` asks for.
    pub fn split(name: &str) -> Result<(&str, Self)> {
        let Some((table, suffix)) = name.split_once('$') else { return Ok((name, Self::Union)) };
        match SUFFIXES.iter().find(|(known, _)| known.eq_ignore_ascii_case(suffix)) {
            Some(&(_, face)) => Ok((table, face)),
            None => {
                let known = SUFFIXES.map(|(known, _)| format!("${known}")).join(", ");
                Err(Error::not_found(format!("there is no system table ${suffix}; there are {known}")).into())
            }
        }
    }
}
