//! Paimon's metadata: a table's folder, its schema, its snapshots and their manifests.

mod avro;
mod bucket;
mod draft;
mod evolution;
mod folder;
mod index_manifest;
mod manifest;
mod ownership;
mod partition;
mod schema;
mod snapshot;
mod stored_row;
mod version;

pub(crate) use bucket::{HashClass, LakeBucket, Spread, Spreads};
pub(crate) use draft::Draft;
pub(crate) use folder::Folder;
pub(crate) use index_manifest::{IndexCache, IndexFile, Indexes};
pub(crate) use manifest::{DataFile, ManifestCache, Source, Statistics};
pub use partition::{DEFAULT_PARTITION, partition_names};
pub(crate) use partition::{Partition, Partitioner};
pub(crate) use snapshot::{CommitKind, HiddenFile};
pub(crate) use stored_row::{decode_row, encode_row};
pub(crate) use version::{Edit, Files, Version};
