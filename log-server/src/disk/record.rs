//! Small files that are replaced whole: a magic, a version, a value in postcard, and a checksum.

use std::path::Path;

use lough_common::{Error, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Disk, Mode};

const MAGIC: &[u8; 6] = b"lough\0";
/// The version of the data folder's format. It covers the journal's entries too.
const FORMAT_VERSION: u16 = 3;

/// Replaces a file so that after a crash it is either as it was or whole. Only its owner may read it.
pub fn replace_file(disk: &dyn Disk, path: &Path, content: &[u8]) -> Result<()> {
    let draft = path.with_added_extension("draft");
    let file = disk.open(&draft, Mode::Create)?;
    file.write_at(0, &[content])?;
    file.sync()?;
    disk.rename(&draft, path)?;
    disk.sync_folder(&path.with_file_name("."))
}

pub(crate) fn write<T: Serialize>(disk: &dyn Disk, path: &Path, value: &T) -> Result<()> {
    let head = [&MAGIC[..], &FORMAT_VERSION.to_le_bytes()].concat();
    let mut content = postcard::to_extend(value, head).map_err(Error::internal)?;
    content.extend(crc32c::crc32c(&content).to_le_bytes());
    replace_file(disk, path, &content)
}

pub(crate) fn read<T: DeserializeOwned>(disk: &dyn Disk, path: &Path) -> Result<T> {
    let file = disk.open(path, Mode::Existing)?;
    let content = file.read(0..file.size_bytes()?)?;
    let (version, value) = content
        .split_last_chunk()
        .filter(|(covered, checksum)| crc32c::crc32c(covered) == u32::from_le_bytes(**checksum))
        .and_then(|(covered, _)| covered.strip_prefix(MAGIC)?.split_first_chunk())
        .ok_or_else(|| damaged(path, "it fails its checksum"))?;
    match u16::from_le_bytes(*version) {
        FORMAT_VERSION => postcard::from_bytes(value).map_err(|error| damaged(path, error)),
        other => Err(Error::invalid(format!(
            "{} has format version {other}, and this Lough reads version {FORMAT_VERSION}; use a Lough that reads {other}",
            path.display()
        ))),
    }
}

/// The error for any file whose bytes are wrong.
pub(crate) fn damaged(path: &Path, cause: impl std::fmt::Display) -> Error {
    Error::damaged(format!(
        "{} is damaged: {cause}; it is left as it is, so restore it from a backup",
        path.display()
    ))
}
