//! A set of any number of hashes, in bounded memory.
//!
//! What does not fit goes to a file in sorted runs, which are merged at the end. A Bloom filter answers most lookups, and
//! each of the others reads one block.

use std::ops::Range;

use itertools::Itertools;

pub const PER_BLOCK: usize = 1024;
pub type Block = [u64; PER_BLOCK];

/// With 16 bits for each, the filter lets one lookup in 200 pass.
const PER_FILTER_WORD: usize = 4;

/// A temporary file. Its blocks are written in the order of their numbers.
pub trait Blocks {
    fn write(&self, number: usize, block: &Block);
    fn read(&self, number: usize) -> Block;
}

pub struct Collector {
    bytes: usize,
    hashes: Vec<u64>,
    file: Box<dyn Blocks>,
    runs: Vec<Range<usize>>,
}

impl Collector {
    /// The [`Hashes`] stay within these bytes too.
    pub fn new(bytes: usize, file: Box<dyn Blocks>) -> Self {
        let capacity = bytes / (size_of::<u64>() + size_of::<u64>() / PER_FILTER_WORD);
        Self { bytes, hashes: Vec::with_capacity(capacity), file, runs: Vec::new() }
    }

    pub fn insert(&mut self, hash: u64) {
        if self.hashes.len() == self.hashes.capacity() {
            self.sort();
            if self.hashes.len() > self.hashes.capacity() / 2 {
                self.write_run();
            }
        }
        self.hashes.push(hash);
    }

    fn sort(&mut self) {
        self.hashes.sort_unstable();
        self.hashes.dedup();
    }

    fn end(&self) -> usize {
        self.runs.last().map_or(0, |run| run.end)
    }

    fn write_run(&mut self) {
        let start = self.end();
        let count = write(&*self.file, start, self.hashes.drain(..)).len();
        self.runs.push(start..start + count);
    }

    pub fn finish(mut self) -> Hashes {
        self.sort();
        if self.runs.is_empty() {
            let mut filter = Filter::new(self.hashes.len(), self.bytes);
            self.hashes.iter().for_each(|&hash| filter.insert(hash));
            return Hashes { filter, sorted: self.hashes, file: None };
        }
        self.write_run();
        self.hashes.shrink_to_fit();
        let (start, file) = (self.end(), &*self.file);
        let mut filter = Filter::new(start * PER_BLOCK, self.bytes);
        let runs = self.runs.into_iter().map(|run| run.flat_map(|number| file.read(number).to_vec()));
        let sorted = write(file, start, runs.kmerge().dedup().inspect(|&hash| filter.insert(hash)));
        Hashes { filter, sorted, file: Some((self.file, start)) }
    }
}

/// Returns the first hash of each block. The last block is filled up with its last hash.
fn write(file: &dyn Blocks, start: usize, mut sorted: impl Iterator<Item = u64>) -> Vec<u64> {
    let mut firsts = Vec::new();
    while let Some(mut last) = sorted.next() {
        let mut block = [last; PER_BLOCK];
        for place in &mut block[1..] {
            last = sorted.next().unwrap_or(last);
            *place = last;
        }
        file.write(start + firsts.len(), &block);
        firsts.push(block[0]);
    }
    firsts
}

struct Filter(Vec<u64>);

impl Filter {
    fn new(hashes: usize, most_bytes: usize) -> Self {
        Self(vec![0; (hashes / PER_FILTER_WORD).min(most_bytes / size_of::<u64>()) + 1])
    }

    /// A word, and four of its bits.
    fn place(&self, hash: u64) -> (usize, u64) {
        let word = (u128::from(hash) * self.0.len() as u128) >> 64;
        (word as usize, 1 << (hash & 63) | 1 << (hash >> 6 & 63) | 1 << (hash >> 12 & 63) | 1 << (hash >> 18 & 63))
    }

    fn insert(&mut self, hash: u64) {
        let (word, bits) = self.place(hash);
        self.0[word] |= bits;
    }
}

pub struct Hashes {
    filter: Filter,
    /// All of them, or the first of each block in the file.
    sorted: Vec<u64>,
    /// With the number of that first block.
    file: Option<(Box<dyn Blocks>, usize)>,
}

impl Hashes {
    pub fn is_empty(&self) -> bool {
        self.sorted.is_empty()
    }

    pub fn contains(&self, hash: u64) -> bool {
        let (word, bits) = self.filter.place(hash);
        self.filter.0[word] & bits == bits
            && match (self.sorted.binary_search(&hash), &self.file) {
                (Err(after @ 1..), Some((file, start))) => file.read(start + after - 1).binary_search(&hash).is_ok(),
                (found, _) => found.is_ok(),
            }
    }
}

#[cfg(test)]
impl Blocks for std::cell::RefCell<Vec<Block>> {
    fn write(&self, number: usize, block: &Block) {
        assert_eq!(number, self.borrow().len());
        self.borrow_mut().push(*block);
    }

    fn read(&self, number: usize) -> Block {
        self.borrow()[number]
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;
    use crate::words::mix;

    #[test]
    fn it_has_exactly_what_was_inserted_however_little_the_memory() {
        const BYTES: usize = 15_000;
        for count in [0, 1, 1500, 1501, 2 * PER_BLOCK as u64, 20_000] {
            let mut collector = Collector::new(BYTES, Box::new(RefCell::new(Vec::new())));
            (0..count).chain(0..count / 2).for_each(|number| collector.insert(mix(0, number)));
            let hashes = collector.finish();
            assert!((hashes.sorted.capacity() + hashes.filter.0.len()) * size_of::<u64>() < BYTES + 1000);
            assert!((0..2 * count + 9).all(|number| hashes.contains(mix(0, number)) == (number < count)), "{count}");
        }
    }
}
