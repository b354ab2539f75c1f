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
mod references;
mod schema;
mod snapshot;
mod stored_row;
mod version;

pub(crate) use bucket::{HashClass, LakeBucket, Spread, Spreads};
pub(crate) use draft::Draft;
pub(crate) use folder::{Folder, begun_ms, beside, made_for};
pub(crate) use index_manifest::{Deletions, IndexCache, IndexFile, Indexes, VectorFile};
pub(crate) use manifest::{DataFile, Manifest, ManifestCache, Source, Statistics};
pub use partition::{DEFAULT_PARTITION, partition_names};
pub(crate) use partition::{Partition, Partitioner};
pub(crate) use references::{Paths, by_name};
pub use schema::paimon_schema;
pub(crate) use snapshot::{CommitKind, HiddenFile, SnapshotFile};
pub(crate) use stored_row::{decode_row, decode_value, encode_row};
pub(crate) use version::{Edit, Files, Version, replay, retain_partitions};
