//! Copies the fragmented ranges of a file to contiguous space, and moves the file and its relatives there.

use std::collections::HashSet;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;

use super::dedupe::Move;
use super::family::{Family, Member, prefetch};
use super::layout::Placement;
use super::scratch::Scratch;
use super::step::{Progress, STEP_BYTES, Step, THREADS};
use crate::Result;
use crate::extents::ByteRange;
use crate::pool::{self, Proceed};
use crate::ranges::{chunks, length};

/// Copying pays if it saves one extent for this many bytes, and [`LEAST_EXCESS`] in all.
const BYTES_PER_EXCESS: u64 = 1 << 20;
const LEAST_EXCESS: u64 = 4;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Fragmentation {
    /// Runs that lie together on disk, however the kernel reports them.
    pub extents: u64,
    /// How many of those [`defragment`] would do away with.
    pub excess_extents: u64,
}

/// Measures a file as it is on disk. A missing one has no extents. `tick` may unwind to cancel.
pub fn fragmentation(family: &Family, path: &Path, tick: &mut dyn FnMut()) -> Result<Fragmentation> {
    let Some(file) = family.open(path)? else { return Ok(Fragmentation::default()) };
    Ok(Plan::for_file(family, &file, tick)?.fragmentation)
}

/// Returns the file's extents before and after. Fails with ENOSPC before it would use [`Family::reserve`].
pub fn defragment(family: &Family, path: &Path, progress: &Progress, tick: &mut dyn FnMut()) -> Result<[u64; 2]> {
    let Some(file) = family.open(path)? else { return Ok([0; 2]) };
    file.write_back()?;
    let plan = Plan::for_file(family, &file, tick)?;
    pool::run(&plan.steps, THREADS, tick, |range, proceed| {
        rewrite(&Step { family, file: &file, range, vacated: &plan.vacated, progress }, proceed)
    })?;
    let after = if plan.steps.is_empty() { plan.fragmentation } else { fragmentation(family, path, tick)? };
    Ok([plan.fragmentation.extents, after.extents])
}

fn rewrite(step: &Step, proceed: Proceed) -> Result<()> {
    step.family.require_room()?;
    let layout = step.file.layout(step.range)?;
    let (stored, scratch) = (layout.stored(), Scratch::like(step.file, step.family)?);
    prefetch(&step.file.file, &stored);
    if !scratch.fill(step.file, &stored.iter().map(Move::at_same_offset).collect::<Vec<_>>())? {
        return Ok(());
    }
    step.progress.read_bytes.fetch_add(layout.stored_bytes(), Relaxed);
    // The free space can be more fragmented than the file.
    let is_worse = scratch.layout(step.range)?.excess() > layout.excess().max(LEAST_EXCESS);
    if is_worse || !proceed() { Ok(()) } else { step.run(&scratch, &stored, proceed) }
}

struct Plan {
    fragmentation: Fragmentation,
    steps: Vec<ByteRange>,
    vacated: HashSet<Placement>,
}

impl Plan {
    fn for_file(family: &Family, file: &Member, tick: &mut dyn FnMut()) -> Result<Self> {
        let (mut extents, mut candidates, mut vacated, mut last) = (0, Vec::new(), HashSet::new(), None);
        for range in chunks(0..file.size, STEP_BYTES) {
            tick();
            let layout = file.layout(&range)?;
            for piece in &layout.pieces {
                extents += u64::from(last != Some((piece.range.start, piece.placement)));
                last = Some((piece.range.end, piece.placement));
            }
            if family.is_btrfs {
                vacated.extend(layout.pieces.iter().map(|piece| piece.placement));
            }
            candidates.push((range, layout.excess()));
        }
        // An extent that is left only in part would stay allocated on btrfs, and its map does not show where one ends.
        let chosen = choose(candidates, family.is_btrfs);
        let excess_extents = chosen.iter().map(|(_, excess)| excess).sum();
        let steps = chosen.into_iter().map(|(range, _)| range).collect();
        Ok(Self { fragmentation: Fragmentation { extents, excess_extents }, steps, vacated })
    }
}

/// Keeps those of the ranges, each with its excess extents, that are worth copying.
fn choose(mut candidates: Vec<(ByteRange, u64)>, all_or_none: bool) -> Vec<(ByteRange, u64)> {
    let pays = |ranges: &[(ByteRange, u64)]| {
        let bytes: u64 = ranges.iter().map(|(range, _)| length(range)).sum();
        ranges.iter().map(|(_, excess)| excess).sum::<u64>() >= LEAST_EXCESS.max(bytes / BYTES_PER_EXCESS)
    };
    let verdict = all_or_none.then(|| pays(&candidates));
    candidates.retain(|candidate| verdict.unwrap_or_else(|| pays(std::slice::from_ref(candidate))));
    candidates
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::extents::model;

    proptest! {
        #![proptest_config(model::config())]

        #[test]
        fn what_is_copied_pays_and_what_is_left_is_nearly_contiguous(
            size in 1..8 * STEP_BYTES, excesses in prop::array::uniform8(0..40u64), all_or_none: bool,
        ) {
            let candidates: Vec<_> = chunks(0..size, STEP_BYTES).zip(excesses).collect();
            let chosen = choose(candidates.clone(), all_or_none);
            let excess = |ranges: &[(ByteRange, u64)]| ranges.iter().map(|(_, excess)| excess).sum::<u64>();
            let copied: u64 = chosen.iter().map(|(range, _)| length(range)).sum();
            prop_assert!(excess(&chosen) >= copied / BYTES_PER_EXCESS);
            prop_assert!(excess(&candidates) - excess(&chosen) < size / BYTES_PER_EXCESS + LEAST_EXCESS);
            prop_assert!(!all_or_none || copied == 0 || copied == size);
        }
    }
}
