//! Random extent maps, and a byte-by-byte reading of them for property tests to compare against.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::{Extent, Flags};

/// No generated file is longer.
pub const SIZE: u64 = 120;

/// What one byte of a file is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unit {
    Hole,
    Unplaced,
    Stored { address: u64, compressed_at: Option<u64>, shared: bool, unwritten: bool },
}

pub fn config() -> ProptestConfig {
    ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() }
}

/// Addresses come from a small space, so that two files often agree.
pub fn file() -> impl Strategy<Value = Vec<Extent>> {
    let shared = Flags::SHARED.0;
    let flags = prop::sample::select(vec![
        0,
        shared,
        shared,
        shared,
        Flags::ENCODED.0,
        Flags::ENCODED.0 | shared,
        Flags::UNWRITTEN.0,
        Flags::UNWRITTEN.0 | shared,
        Flags::DELALLOC.0 | Flags::UNKNOWN.0,
        Flags::INLINE.0 | Flags::NOT_ALIGNED.0,
    ]);
    prop::collection::vec((0..3u64, 1..9u64, 0..3u64, flags), 0..12).prop_map(|pieces| {
        let mut end = 0;
        let extent = |(gap, length, shift, flags)| {
            let logical = end + gap;
            end = logical + length;
            let physical = if Flags(flags).has(Flags::ENCODED) { shift } else { logical + shift };
            Extent { logical, physical, length, flags: Flags(flags) }
        };
        pieces.into_iter().map(extent).collect()
    })
}

pub fn unit(file: &[Extent], offset: u64) -> Unit {
    let Some(extent) = file.iter().find(|extent| (extent.logical..extent.end()).contains(&offset)) else {
        return Unit::Hole;
    };
    if extent.flags.has(Flags::DELALLOC) || extent.flags.has(Flags::INLINE) {
        return Unit::Unplaced;
    }
    let compressed = extent.flags.has(Flags::ENCODED);
    Unit::Stored {
        address: extent.physical + if compressed { 0 } else { offset - extent.logical },
        compressed_at: compressed.then_some(offset),
        shared: extent.flags.has(Flags::SHARED),
        unwritten: extent.flags.has(Flags::UNWRITTEN),
    }
}
