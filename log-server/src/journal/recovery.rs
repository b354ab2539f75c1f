//! Finds the journal's frames after a stop of any kind, and tells a torn tail from damage.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::Arc;

use lough_common::Result;

use super::Location;
use super::files::{EXTENSION, LiveFile, Start};
use super::frame::{self, HEADER_BYTES, Header, RECORD_HEADER_BYTES};
use crate::disk::record::damaged;
use crate::disk::{BLOCK_BYTES, Disk, Mode};

pub(super) struct Recovered {
    pub live: VecDeque<LiveFile>,
    pub spare: Vec<Arc<Path>>,
    pub next_frame: u64,
}

/// Gives `visit` every record from `start` on, in order. Changes nothing on disk.
pub(super) fn recover(
    disk: &dyn Disk,
    folder: &Path,
    start: &Start,
    mut visit: impl FnMut(&[u8], Location) -> Result<()>,
) -> Result<Recovered> {
    let mut candidates = Vec::new();
    for path in
        disk.list(folder)?.into_iter().filter(|path| path.extension().is_some_and(|it| it == EXTENSION))
    {
        let file = disk.open(&path, Mode::Existing)?;
        let head = file.read(0..file.size_bytes()?.min(HEADER_BYTES as u64))?;
        let blank = head.iter().all(|&byte| byte == 0);
        candidates.push((
            Arc::<Path>::from(path),
            Header::parse(&head, start.salt).map(|header| header.number),
            blank,
        ));
    }
    let read =
        |path: &Path| disk.open(path, Mode::Existing).and_then(|file| file.read(0..file.size_bytes()?));
    let has_frame_after = |bytes: &[u8], number: u64| {
        bytes
            .chunks(BLOCK_BYTES)
            .any(|block| Header::parse(block, start.salt).is_some_and(|header| header.number > number))
    };

    let (mut live, mut next_frame) = (VecDeque::<LiveFile>::new(), start.first_frame);
    while let Some(index) = candidates.iter().position(|(_, first, _)| *first == Some(next_frame)) {
        let (path, first_frame) = (candidates.swap_remove(index).0, next_frame);
        let (bytes, mut position) = (read(&path)?, 0);
        while let Some(header) =
            Header::parse(&bytes[position..], start.salt).filter(|header| header.number == next_frame)
            && let Some(records) = header.records(&bytes[position..])
        {
            for record in records {
                let range = (position + record.start) as u64..(position + record.end) as u64;
                let content = &bytes[position..][record][RECORD_HEADER_BYTES..];
                visit(content, Location { frame: next_frame, path: path.clone(), range })?;
            }
            position += frame::padded_bytes(header.content_bytes);
            next_frame += 1;
            if position >= bytes.len() {
                break;
            }
        }
        if has_frame_after(bytes.get(position..).unwrap_or_default(), next_frame) {
            return Err(damaged(
                &path,
                format_args!("the frame at byte {position} fails its checks, and later ones follow it"),
            ));
        }
        live.push_back(LiveFile { path, first_frame, used_bytes: position as u64 });
    }

    // What is left must be spare. A header that is neither blank nor valid may hide later frames.
    for (path, first, blank) in &candidates {
        if first.is_none() && !blank && has_frame_after(&read(path)?, next_frame) {
            return Err(damaged(path, "its first frame fails its checks, and later ones follow it"));
        }
    }
    let skipped = candidates.iter().any(|(_, first, _)| first.is_some_and(|first| first > next_frame));
    if skipped || (live.is_empty() && next_frame > 0) {
        let place = live.back().map_or(folder, |file| &file.path);
        return Err(damaged(place, format_args!("the journal breaks off before frame {next_frame}")));
    }
    Ok(Recovered { live, spare: candidates.into_iter().map(|(path, ..)| path).collect(), next_frame })
}
