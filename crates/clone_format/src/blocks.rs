//! Converts between a fork's block numbers and the bytes of its segment files.

use std::collections::BTreeSet;
use std::ops::Range;

#[derive(Clone, Copy, Debug)]
pub struct Geometry {
    pub block_bytes: u64,
    /// A fork is cut into files of this many blocks.
    pub segment_blocks: u32,
}

impl Geometry {
    /// The segment that holds a block, and the block's offset in that file.
    pub fn locate(self, block: u32) -> (u32, u64) {
        (block / self.segment_blocks, u64::from(block % self.segment_blocks) * self.block_bytes)
    }

    /// Turns an offset in a segment into one in the whole fork.
    pub fn offset_in_fork(self, segment: u32, offset: u64) -> u64 {
        u64::from(segment) * u64::from(self.segment_blocks) * self.block_bytes + offset
    }

    /// The blocks of the fork that these bytes of a segment touch.
    pub fn blocks_of(self, segment: u32, bytes: Range<u64>) -> Range<u64> {
        let [start, end] = [bytes.start, bytes.end].map(|offset| self.offset_in_fork(segment, offset));
        start / self.block_bytes..end.div_ceil(self.block_bytes)
    }

    /// Those of the blocks that lie in a segment.
    pub fn blocks_in(self, segment: u32, blocks: &BTreeSet<u32>) -> impl Iterator<Item = u32> {
        let first = segment.checked_mul(self.segment_blocks).into_iter();
        first.flat_map(move |first| blocks.range(first..=first.saturating_add(self.segment_blocks - 1))).copied()
    }

    /// The block of the fork that begins at this offset in a segment.
    pub fn block_at(self, segment: u32, offset: u64) -> u32 {
        (self.offset_in_fork(segment, offset) / self.block_bytes) as u32
    }

    /// The bytes of a segment that hold any of these blocks. Blocks at most `gap` apart share one range.
    pub fn byte_ranges(self, segment: u32, blocks: &BTreeSet<u32>, gap: u32) -> Vec<Range<u64>> {
        let inside: Vec<_> = self.blocks_in(segment, blocks).collect();
        let runs = inside.chunk_by(|one, next| next - one <= gap);
        runs.map(|run| self.locate(run[0]).1..self.locate(run[run.len() - 1]).1 + self.block_bytes).collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const SMALL: Geometry = Geometry { block_bytes: 8, segment_blocks: 16 };

    #[test]
    fn part_of_a_block_counts_as_the_block() {
        assert_eq!(SMALL.blocks_of(2, 9..17), 33..35);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_located_block_is_found_again(block: u32) {
            let (segment, offset) = SMALL.locate(block);
            prop_assert_eq!(SMALL.block_at(segment, offset), block);
            prop_assert_eq!(SMALL.blocks_of(segment, offset..offset + 8), block.into()..u64::from(block) + 1);
        }

        #[test]
        fn ranges_cover_the_segments_blocks_and_only_short_gaps(
            blocks in prop::collection::btree_set(0..64u32, 0..30), segment in 0..5u32, gap in 1..5u32,
        ) {
            let covered: Vec<_> = SMALL.byte_ranges(segment, &blocks, gap).into_iter().flat_map(|range| SMALL.blocks_of(segment, range)).collect();
            let own: Vec<_> = blocks.iter().copied().filter(|block| block / 16 == segment).collect();
            let is_bridged = |block: u32| own.windows(2).any(|pair| (pair[0]..pair[1]).contains(&block) && pair[1] - pair[0] <= gap);
            let expected: Vec<_> = (0..80).filter(|&block| own.contains(&block) || is_bridged(block)).map(u64::from).collect();
            prop_assert_eq!(covered, expected);
        }
    }
}
