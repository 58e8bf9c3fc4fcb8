//! Moves a file and its relatives onto another file's blocks, where the two have equal pages at equal offsets.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;

use super::family::{Family, Member, prefetch};
use super::layout::Placement;
use super::scratch::Scratch;
use super::step::{Progress, STEP_BYTES, Step, THREADS};
use crate::extents::ByteRange;
use crate::ranges::{append, chunks, length};
use crate::{Result, pool};

/// A multiple of every page size.
const BUFFER_BYTES: u64 = 1 << 20;

/// An extent's remnants are copied if they are no more than this many times the bytes that leave it.
const REMNANTS_PER_MOVED: u64 = 7;

/// Returns whether both files exist and have a block. Only whole pages are shared, of `page` bytes, a power of two.
/// `tick` may unwind to cancel.
pub fn share_equal_blocks(
    family: &Family,
    [source, target]: [&Path; 2],
    page: u64,
    progress: &Progress,
    tick: &mut dyn FnMut(),
) -> Result<bool> {
    let (Some(source), Some(target)) = (family.open(source)?, family.open(target)?) else { return Ok(false) };
    source.write_back()?;
    target.write_back()?;
    let ranges: Vec<_> = chunks(0..target.size, STEP_BYTES).collect();
    let page = page.max(family.block);
    let equal = pool::run(&ranges, THREADS, tick, |range, _| compare(&source, &target, range, page, progress))?;
    let mut steps: Vec<_> = ranges.into_iter().zip(equal).collect();
    let vacated = if family.is_btrfs { vacated(&source, &target, &steps, tick)? } else { HashSet::new() };
    steps.retain(|(_, equal)| !equal.is_empty() || !vacated.is_empty());

    pool::run(&steps, THREADS, tick, |(range, equal), proceed| {
        // If the disk has lost a write to the source, its cached pages can equal the target's while its blocks do not.
        // A reflink has no cached pages, so with it the kernel compares what is on disk.
        let scratch = match equal.first().zip(equal.last()) {
            Some((first, last)) => Scratch::reflink_of(&source, &(first.start..last.end), family)?,
            None => Some(Scratch::like(&target, family)?),
        };
        let Some(scratch) = scratch.filter(|_| proceed()) else { return Ok(()) };
        prefetch(&scratch.file, equal);
        Step { family, file: &target, range, vacated: &vacated, progress }.run(&scratch, equal, proceed)
    })?;
    Ok(true)
}

/// The pages in `range` that are equal and not yet shared.
fn compare(
    source: &Member,
    target: &Member,
    range: &ByteRange,
    page: u64,
    progress: &Progress,
) -> Result<Vec<ByteRange>> {
    let apart = target.layout(range)?.apart_from(&source.layout(range)?);
    let (mut equal, mut ours, mut theirs) = (Vec::new(), Vec::new(), Vec::new());
    for chunk in apart.iter().flat_map(|range| chunks(whole_pages(range, page), BUFFER_BYTES)) {
        if !source.read(&chunk, &mut theirs)? || !target.read(&chunk, &mut ours)? {
            break;
        }
        progress.read_bytes.fetch_add(length(&chunk), Relaxed);
        let pairs = ours.chunks(page as usize).zip(theirs.chunks(page as usize));
        for (range, _) in chunks(chunk, page).zip(pairs).filter(|(_, (ours, theirs))| ours == theirs) {
            append(&mut equal, range);
        }
    }
    Ok(equal)
}

fn whole_pages(range: &ByteRange, page: u64) -> ByteRange {
    range.start.next_multiple_of(page)..range.end / page * page
}

/// The target's extents that are worth emptying, given the equal pages of each step. None is one that the source uses.
fn vacated(
    source: &Member,
    target: &Member,
    steps: &[(ByteRange, Vec<ByteRange>)],
    tick: &mut dyn FnMut(),
) -> Result<HashSet<Placement>> {
    let mut tally = HashMap::<Placement, [u64; 2]>::new();
    for (range, equal) in steps {
        tick();
        let layout = target.layout(range)?;
        for (side, part) in [layout.within(equal), layout.outside(equal)].into_iter().enumerate() {
            for piece in part.pieces {
                tally.entry(piece.placement).or_default()[side] += length(&piece.range);
            }
        }
    }
    tally.retain(|_, &mut [moved, remnants]| remnants <= moved * REMNANTS_PER_MOVED);
    for range in chunks(0..source.size, STEP_BYTES) {
        tick();
        source.layout(&range)?.pieces.iter().for_each(|piece| _ = tally.remove(&piece.placement));
    }
    Ok(tally.into_keys().collect())
}
