//! Moves one range of a file onto a scratch file's blocks, and its relatives after it.

use std::collections::HashSet;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rustix::io::Errno;

use super::dedupe::Move;
use super::family::{Family, Member, prefetch};
use super::layout::{Layout, Placement};
use super::pin::Pin;
use super::remnants::Remnants;
use super::scratch::Scratch;
use crate::extents::ByteRange;
use crate::pool::Proceed;
use crate::{Context, Result};

/// A step holds this much new space. The kernel keeps a file's readers and writers waiting while it moves one range.
pub(super) const STEP_BYTES: u64 = 16 << 20;

/// Steps that run at once, so that one compares while another waits for the disk.
pub(super) const THREADS: usize = 3;

/// The most that a call keeps open: five for each step, and the files that it was given.
pub const OPEN_FILES: usize = 5 * THREADS + 2;

/// What has been done so far. It counts only the file that was asked for, and so tells nothing about its relatives.
#[derive(Debug, Default)]
pub struct Progress {
    /// Read, to be copied or compared.
    pub read_bytes: AtomicU64,
    /// Now on other blocks.
    pub moved_bytes: AtomicU64,
}

pub(super) struct Step<'a> {
    pub family: &'a Family,
    pub file: &'a Member,
    pub range: &'a ByteRange,
    /// The extents to leave no remnant in.
    pub vacated: &'a HashSet<Placement>,
    pub progress: &'a Progress,
}

impl Step<'_> {
    /// `scratch` has the file's bytes in `wanted`, at the same offsets.
    pub fn run(&self, scratch: &Scratch, wanted: &[ByteRange], proceed: Proceed) -> Result<()> {
        let pin = if self.family.is_btrfs {
            None
        } else {
            let Some(pin) = Pin::of(self.file, self.range, self.family)? else { return Ok(()) };
            Some(pin)
        };
        let layout = self.file.layout(self.range)?;
        let mut mover = Mover {
            family: self.family,
            scratch,
            old: layout.within(wanted),
            remnants: Remnants::new(self.vacated, self.family.block),
            packed: None,
        };
        self.progress.moved_bytes.fetch_add(mover.relocate(self.file, &layout)?, Relaxed);

        for path in self.family.relatives_of(self.file)?.iter().take_while(|_| proceed()) {
            if let Some(relative) = self.family.open(path)? {
                match relative.layout(self.range).and_then(|layout| mover.relocate(&relative, &layout)) {
                    // A file that cannot be moved, such as one on another file system, keeps its blocks.
                    Err(error) if error.is_refusal() => {}
                    other => drop(other?),
                }
            }
        }
        pin.map_or(Ok(()), |pin| pin.release(wanted))
    }
}

struct Mover<'a> {
    family: &'a Family,
    scratch: &'a Scratch<'a>,
    /// The blocks that `scratch` replaces.
    old: Layout,
    remnants: Remnants<'a>,
    /// Holds the remnants, apart from `scratch` so that neither keeps the other's extent in use.
    packed: Option<Scratch<'a>>,
}

impl Mover<'_> {
    /// Moves a file off the old blocks, and returns by how many bytes. The choice is by address, never by content.
    fn relocate(&mut self, file: &Member, layout: &Layout) -> Result<u64> {
        let shared = layout.shared_with(&self.old);
        let moved = self.apply(self.scratch, file, &shared.iter().map(Move::at_same_offset).collect::<Vec<_>>())?;
        self.move_remnants(file, &layout.outside(&shared))?;
        Ok(moved)
    }

    fn move_remnants(&mut self, file: &Member, kept: &Layout) -> Result<()> {
        let packing = self.remnants.pack(kept);
        if !packing.new.is_empty() {
            self.family.require_room()?;
            let packed = self.packed.take().map_or_else(|| Scratch::like(file, self.family), Ok)?;
            prefetch(&file.file, packing.new.iter().map(|copy| &copy.range));
            if !self.packed.insert(packed).fill(file, &packing.new)? {
                return Ok(());
            }
        }
        self.packed.as_ref().map_or(Ok(()), |packed| self.apply(packed, file, &packing.all).map(drop))
    }

    fn apply(&self, scratch: &Scratch, file: &Member, moves: &[Move]) -> Result<u64> {
        prefetch(&file.file, moves.iter().map(|each| &each.range));
        let mut attempt = |part: &Move| match part.attempt(&scratch.file, &file.file) {
            Err(Errno::INVAL) if file.ends_before(part.range.end) => Ok(false),
            // The file may have been truncated and have grown again.
            Err(Errno::INVAL) => part.attempt(&scratch.file, &file.file),
            other => other,
        };
        let moved = moves.iter().map(|each| each.bisect(self.family.block, &mut attempt));
        moved.sum::<rustix::io::Result<u64>>().at("share blocks with file", &file.path)
    }
}
