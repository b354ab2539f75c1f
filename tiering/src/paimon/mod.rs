//! Paimon's metadata: a table's folder, its schema, its snapshots and their manifests.

mod avro;
mod draft;
mod evolution;
mod folder;
mod manifest;
mod ownership;
mod schema;
mod snapshot;
mod stored_row;
mod version;

pub(crate) use draft::Draft;
pub(crate) use folder::Folder;
pub(crate) use manifest::{DataFile, ManifestCache, Source, Statistics};
pub(crate) use snapshot::CommitKind;
pub(crate) use stored_row::{decode_key, encode_row};
pub(crate) use version::{Edit, Files, Version};
