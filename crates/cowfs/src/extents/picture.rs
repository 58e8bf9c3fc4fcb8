//! Draws which parts of some files are shared, as one line of ASCII.

use std::fmt::{self, Write};

use super::{ByteRange, Extent};

#[derive(Clone, Copy, Debug, Default)]
struct Cell {
    shared: u64,
    exclusive: u64,
}

/// Each character stands for a near-equal part of `size` bytes.
#[derive(Debug)]
pub struct Picture {
    size: u64,
    /// Cells begin at multiples of this.
    grain: u64,
    cells: Vec<Cell>,
}

impl Picture {
    /// It is narrower than `width` only if there are fewer bytes than that. If there are enough blocks, none is split
    /// between two characters, where one change would look like two.
    pub fn new(size: u64, block: u64, width: u16) -> Self {
        let grain = if size / block >= width.into() { block } else { 1 };
        Self { size, grain, cells: vec![Cell::default(); size.min(width.into()) as usize] }
    }

    /// Adds an extent of a file that begins at `file_offset` in the picture.
    pub fn add(&mut self, file_offset: u64, extent: &Extent) {
        let extent = Extent { logical: file_offset + extent.logical, ..*extent };
        if extent.logical >= self.size {
            return;
        }
        let first = (u128::from(extent.logical / self.grain) * self.cells.len() as u128 / self.grains()) as usize;
        for index in first..self.cells.len() {
            let Some(part) = extent.clip(&self.span(index)) else { break };
            let cell = &mut self.cells[index];
            *(if part.is_shared() { &mut cell.shared } else { &mut cell.exclusive }) += part.length;
        }
    }

    fn grains(&self) -> u128 {
        self.size.div_ceil(self.grain).into()
    }

    fn span(&self, index: usize) -> ByteRange {
        let start = |index| (index as u128 * self.grains()).div_ceil(self.cells.len() as u128) as u64 * self.grain;
        start(index)..start(index + 1).min(self.size)
    }
}

impl fmt::Display for Picture {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.cells.iter().try_for_each(|cell| {
            out.write_char(match (cell.shared, cell.exclusive) {
                (0, 0) => '_',
                (_, 0) => '.',
                (0, _) => '#',
                (shared, exclusive) if exclusive <= shared => '-',
                _ => '+',
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::super::{Flags, model};
    use super::*;

    #[test]
    fn each_character_tells_how_much_of_its_part_is_shared() {
        let mut picture = Picture::new(50, 1, 5);
        for (logical, length, flags) in [(0, 19, Flags::SHARED), (19, 10, Flags(0)), (29, 1, Flags::SHARED)] {
            picture.add(0, &Extent { logical, physical: 0, length, flags });
        }
        picture.add(40, &Extent { logical: 0, physical: 0, length: 99, flags: Flags(0) });
        assert_eq!(picture.to_string(), ".-+_#");
        assert_eq!(Picture::new(0, 1, 64).to_string(), "");
    }

    proptest! {
        #![proptest_config(model::config())]

        #[test]
        fn every_byte_lands_in_its_own_cell(
            file in model::file(), size in 1..model::SIZE, block in 1..5u64, width in 1..60u16,
        ) {
            let mut picture = Picture::new(size, block, width);
            let grain = if size >= block * u64::from(width) { block } else { 1 };
            file.iter().for_each(|extent| picture.add(0, extent));
            let mut expected = vec![0; picture.cells.len()];
            let cells = expected.len() as u64;
            for offset in (0..size).filter(|&offset| model::unit(&file, offset) != model::Unit::Hole) {
                expected[(offset / grain * cells / size.div_ceil(grain)) as usize] += 1;
            }
            prop_assert_eq!(picture.cells.iter().map(|c| c.shared + c.exclusive).collect::<Vec<_>>(), expected);
        }
    }
}
