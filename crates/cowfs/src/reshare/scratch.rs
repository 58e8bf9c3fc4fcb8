//! Nameless files that hold blocks for others to move onto. Closing one frees it, and so does a crash.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use rustix::io::Errno;

use super::dedupe::Move;
use super::family::{Family, Member};
use super::layout::Layout;
use crate::extents::{self, ByteRange, Extents, Writeback};
use crate::ranges::{chunks, length};
use crate::reflink::{self, Refusal, nameless_file};
use crate::{Capability, Context, Result, Volume, sys};

const BUFFER_BYTES: u64 = 1 << 20;

pub(super) struct Scratch<'a> {
    pub file: File,
    folder: &'a Path,
}

impl<'a> Scratch<'a> {
    /// An empty file that is stored as `model` is. btrfs shares blocks only between files that agree on `chattr +C`.
    pub fn like(model: &Member, family: &'a Family) -> Result<Self> {
        let file = nameless_file(&family.root)?;
        if family.is_btrfs {
            sys::store_file_like(&model.file, &file);
        }
        Ok(Self { file, folder: &family.root })
    }

    /// Shares `range` of `source`, at the same offsets. `None` if that has been truncated.
    pub fn reflink_of(source: &Member, range: &ByteRange, family: &'a Family) -> Result<Option<Self>> {
        let scratch = Self::like(source, family)?;
        match sys::reflink_range(&source.file, &scratch.file, range.clone()) {
            Err(Errno::INVAL) if source.ends_before(range.end) => Ok(None),
            other => other.map(|()| Some(scratch)).at("reflink file", &source.path),
        }
    }

    /// Copies what `moves` need from `source`, durably. False if that has been truncated.
    pub fn fill(&self, source: &Member, moves: &[Move]) -> Result<bool> {
        // XFS would allocate ahead for a file that grows.
        let size = moves.last().map_or(0, |last| last.scratch_offset + length(&last.range));
        self.file.set_len(size).at("extend a file in", self.folder)?;
        let mut buffer = Vec::new();
        for Move { range, scratch_offset } in moves {
            for chunk in chunks(range.clone(), BUFFER_BYTES) {
                if !source.read(&chunk, &mut buffer)? {
                    return Ok(false);
                }
                let offset = scratch_offset + (chunk.start - range.start);
                self.file.write_all_at(&buffer, offset).at("write a file in", self.folder)?;
            }
        }
        // The kernel compares cached pages, which stay right even if the disk has lost their write.
        self.file.sync_data().map(|()| true).at("sync a file in", self.folder)
    }

    pub fn layout(&self, range: &ByteRange) -> Result<Layout> {
        let extents = Extents::new(Some(&self.file), range.clone(), Writeback::Skip);
        extents.collect::<std::io::Result<_>>().at("map a file in", self.folder)
    }
}

/// Whether files in `folder` can be mapped, and moved onto each other's blocks. `None` means that they can.
pub fn probe(folder: &Path) -> Result<Option<Refusal>> {
    const SAMPLE: ByteRange = 0..64 << 10;
    let volume = Volume::of(folder)?;
    let needed = [Capability::RangeReflink, Capability::ExtentMaps, Capability::Deduplication];
    if !volume.has(Capability::Reflink) {
        return Ok(Some(Refusal::Unsupported(volume.name())));
    } else if !needed.into_iter().all(|capability| volume.has(capability)) {
        return Ok(Some(Refusal::NoDeduplication));
    }
    let [one, other] = [nameless_file(folder)?, nameless_file(folder)?];
    for file in [&one, &other] {
        file.write_all_at(&[1; SAMPLE.end as usize], 0).at("write a file in", folder)?;
    }
    let errno = match Move::at_same_offset(&SAMPLE).attempt(&one, &other) {
        Ok(_) if extents::probe(folder)? => return Ok(None),
        Ok(_) => Errno::OPNOTSUPP,
        Err(errno) => errno,
    };
    if errno == Errno::OPNOTSUPP && reflink::probe(folder)?.is_none() {
        return Ok(Some(Refusal::NoDeduplication));
    }
    Refusal::from_errno(errno, folder).map(Some).ok_or(errno).at("try to share blocks in", folder)
}
