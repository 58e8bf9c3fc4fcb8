//! Finds the differences between two streams of rows, in bounded memory.
//!
//! A row waits in a hash table until its other version comes. A table and its clone keep most rows in the same order, so
//! few wait at a time. When too many do, they move to spools on disk, chosen by the hash of their keys, and each spool is
//! then paired in the same way. A sort would hold a row of each of its runs at once, however wide the rows are.

use std::collections::HashMap;
use std::hash::BuildHasher;

use crate::batch::{Batch, Row, take_field};

/// The places of the two sides in an array.
pub const OLD: usize = 0;
pub const NEW: usize = 1;

/// What the hash table and the allocator add to a waiting row.
const OVERHEAD_BYTES: usize = 128;

/// Among how many spools the waiting rows are divided.
const SPOOLS: usize = 16;

/// A row that only one side has, or whose value differs.
pub struct Difference<'a> {
    pub key: &'a [u8],
    /// By side, and `None` on one that lacks the row.
    pub values: [Option<&'a [u8]>; 2],
    /// How many more of this row one side has than the other.
    pub copies: u64,
}

/// Keeps records out of memory. All are pushed before the first is popped.
pub trait Spool: Default {
    /// Adds the record that these make up together.
    fn push(&mut self, pieces: &[&[u8]]);
    fn pop(&mut self) -> Option<Vec<u8>>;
}

/// The part of a value that is compared.
pub type Compared = fn(&[u8]) -> &[u8];

/// `next` gives a side's next rows, and is not asked again once it has none. The rows that wait take no more than
/// `memory` and a batch, or else are two at most.
pub fn compare<S: Spool>(
    mut next: impl FnMut(usize) -> Option<Batch>,
    compared: Compared,
    memory: usize,
    mut report: impl FnMut(Difference),
) {
    let (mut waiting, mut spools, mut has_ended) = (Waiting::new(compared), Vec::<S>::new(), [false; 2]);
    while has_ended != [true; 2] {
        // Reading the side that is behind keeps the two in step.
        let side = usize::from(has_ended[OLD] || (!has_ended[NEW] && waiting.counts[NEW] < waiting.counts[OLD]));
        let Some(batch) = next(side) else {
            has_ended[side] = true;
            continue;
        };
        let is_last_chance = has_ended[1 - side] && spools.is_empty();
        for row in batch.rows() {
            if is_last_chance && !waiting.rows.contains_key(row.key) {
                report(alone(side, row, 1));
            } else {
                waiting.add(side, row, 1, &mut report);
            }
        }
        waiting.keep_to(memory, &mut spools);
    }
    finish(waiting, spools, memory, &mut report);
}

/// Pairs the rows that are in the spools, and reports those that stay alone.
fn finish<S: Spool>(mut waiting: Waiting, mut spools: Vec<S>, memory: usize, report: &mut impl FnMut(Difference)) {
    if spools.is_empty() {
        return waiting.drain(|side, row, copies| report(alone(side, row, copies)));
    }
    waiting.spill(&mut spools);
    for mut spool in spools {
        // A new table has another hash function, so it divides these rows further.
        let (mut waiting, mut smaller) = (Waiting::new(waiting.compared), Vec::<S>::new());
        while let Some(record) = spool.pop() {
            let (side, row, copies) = decode(&record).expect("the record is one of ours");
            waiting.add(side, row, copies, report);
            waiting.keep_to(memory, &mut smaller);
        }
        drop(spool);
        finish(waiting, smaller, memory, report);
    }
}

fn alone(side: usize, row: Row<'_>, copies: u64) -> Difference<'_> {
    Difference { key: row.key, values: [OLD, NEW].map(|place| (place == side).then_some(row.value)), copies }
}

struct Unpaired {
    side: usize,
    value: Box<[u8]>,
    copies: u64,
}

struct Waiting {
    compared: Compared,
    rows: HashMap<Box<[u8]>, Unpaired>,
    counts: [usize; 2],
    bytes: usize,
}

impl Waiting {
    fn new(compared: Compared) -> Self {
        Self { compared, rows: HashMap::new(), counts: [0; 2], bytes: 0 }
    }

    fn add(&mut self, side: usize, row: Row, mut copies: u64, report: &mut impl FnMut(Difference)) {
        let Some((key, mut earlier)) = self.rows.remove_entry(row.key) else {
            return self.insert(row.key.into(), Unpaired { side, value: row.value.into(), copies });
        };
        self.counts[earlier.side] -= 1;
        self.bytes -= key.len() + earlier.value.len() + OVERHEAD_BYTES;
        let is_equal = (self.compared)(&earlier.value) == (self.compared)(row.value);
        if earlier.side != side {
            let pairs = copies.min(earlier.copies);
            if !is_equal {
                let values = [OLD, NEW].map(|place| Some(if place == side { row.value } else { &earlier.value }));
                report(Difference { key: row.key, values, copies: pairs });
            }
            (copies, earlier.copies) = (copies - pairs, earlier.copies - pairs);
        } else if is_equal {
            copies += earlier.copies;
        } else {
            // Only a corrupt index lets a key repeat.
            report(alone(side, Row { key: row.key, value: &earlier.value }, earlier.copies));
        }
        if copies > 0 {
            self.insert(key, Unpaired { side, value: row.value.into(), copies });
        } else if earlier.copies > 0 {
            self.insert(key, earlier);
        }
    }

    fn insert(&mut self, key: Box<[u8]>, row: Unpaired) {
        self.counts[row.side] += 1;
        self.bytes += key.len() + row.value.len() + OVERHEAD_BYTES;
        self.rows.insert(key, row);
    }

    fn drain(&mut self, mut visit: impl FnMut(usize, Row, u64)) {
        (self.counts, self.bytes) = ([0; 2], 0);
        for (key, Unpaired { side, value, copies }) in self.rows.drain() {
            visit(side, Row { key: &key, value: &value }, copies);
        }
        // Draining takes as long as the table has room.
        self.rows.shrink_to(4);
    }

    /// One row may stay whatever its size, since no hash could divide it.
    fn keep_to(&mut self, memory: usize, spools: &mut Vec<impl Spool>) {
        if self.bytes > memory && self.rows.len() > 1 {
            self.spill(spools);
        }
    }

    fn spill(&mut self, spools: &mut Vec<impl Spool>) {
        spools.resize_with(SPOOLS, Default::default);
        let hasher = self.rows.hasher().clone();
        self.drain(|side, Row { key, value }, copies| {
            let pieces = [&key.len().to_ne_bytes(), key, &[side as u8], &copies.to_ne_bytes(), value];
            spools[hasher.hash_one(key) as usize % SPOOLS].push(&pieces);
        });
    }
}

fn decode(mut rest: &[u8]) -> Option<(usize, Row<'_>, u64)> {
    let key = take_field(&mut rest)?;
    let (&side, rest) = rest.split_first()?;
    let (copies, value) = rest.split_first_chunk()?;
    Some((side.into(), Row { key, value }, u64::from_ne_bytes(*copies)))
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::collections::{BTreeMap, VecDeque};

    use proptest::collection::{btree_map, vec};
    use proptest::prelude::*;

    use super::*;

    type Owned = (Vec<u8>, Vec<u8>);
    type Found = (Vec<u8>, [Option<Vec<u8>>; 2]);

    thread_local! {
        static SPOOLED: Cell<usize> = const { Cell::new(0) };
    }

    impl Spool for VecDeque<Vec<u8>> {
        fn push(&mut self, pieces: &[&[u8]]) {
            SPOOLED.set(SPOOLED.get() + 1);
            self.push_back(pieces.concat());
        }

        fn pop(&mut self) -> Option<Vec<u8>> {
            self.pop_front()
        }
    }

    /// The differences in order, and how many rows were spooled.
    fn run(sides: [&[Owned]; 2], batch_rows: usize, memory: usize) -> (Vec<Found>, usize) {
        let (mut chunks, mut found) = (sides.map(|rows| rows.chunks(batch_rows)), Vec::new());
        let next = |side: usize| {
            let mut batch = Batch::default();
            chunks[side].next()?.iter().for_each(|(key, value)| batch.push(Row { key, value }));
            Some(batch)
        };
        compare::<VecDeque<_>>(
            next,
            |value| value,
            memory,
            |Difference { key, values, copies }| {
                found.extend((0..copies).map(|_| (key.to_vec(), values.map(|value| value.map(<[u8]>::to_vec)))));
            },
        );
        found.sort();
        (found, SPOOLED.take())
    }

    fn bytes() -> impl Strategy<Value = Vec<u8>> {
        vec(0..3u8, 0..4)
    }

    fn keyed() -> impl Strategy<Value = Vec<Owned>> {
        btree_map(bytes(), vec(0..2u8, 0..2), 0..30).prop_map(Vec::from_iter).prop_shuffle()
    }

    #[test]
    fn rows_in_the_same_order_need_no_spool_however_many_differ() {
        let side = |value| (0..5000u32).map(|key| (key.to_ne_bytes().into(), vec![value])).collect::<Vec<Owned>>();
        let (found, spooled) = run([&side(0), &side(1)], 10, 4000);
        assert_eq!((found.len(), spooled), (5000, 0));
        let (found, spooled) = run([&[], &side(1)], 10, 4000);
        assert_eq!((found.len(), spooled), (5000, 0));
        let (found, spooled) = run([&side(0), &side(0).into_iter().rev().collect::<Vec<_>>()], 10, 4000);
        assert!(found.is_empty() && spooled > 9000, "{spooled}");
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn keyed_rows_are_paired(old in keyed(), new in keyed(), batch_rows in 1..9usize, memory in 0..4000usize) {
            let mut expected = BTreeMap::<_, [Option<Vec<u8>>; 2]>::new();
            for (side, rows) in [&old, &new].into_iter().enumerate() {
                rows.iter().for_each(|(key, value)| expected.entry(key.clone()).or_default()[side] = Some(value.clone()));
            }
            expected.retain(|_, [old, new]| old != new);
            prop_assert_eq!(run([&old, &new], batch_rows, memory).0, Vec::from_iter(expected));
        }

        #[test]
        fn other_rows_cancel_one_for_one(
            old in vec(bytes(), 0..60), new in vec(bytes(), 0..60), batch_rows in 1..9usize, memory in 0..4000usize,
        ) {
            let (mut removed, mut expected) = (old.clone(), Vec::new());
            for row in &new {
                match removed.iter().position(|other| other == row) {
                    Some(at) => _ = removed.remove(at),
                    None => expected.push((row.clone(), [None, Some(Vec::new())])),
                }
            }
            expected.extend(removed.into_iter().map(|row| (row, [Some(Vec::new()), None])));
            expected.sort();
            let [old, new] = [old, new].map(|rows| rows.into_iter().map(|row| (row, Vec::new())).collect::<Vec<_>>());
            prop_assert_eq!(run([&old, &new], batch_rows, memory).0, expected);
        }
    }
}
