//! Finds the blocks of two tables that can hold different rows.
//!
//! Any version of a page that is not older than a job's snapshot has all that the snapshot sees of it. So a block is
//! skipped if such versions are equal on both sides, and mean the same there.

use std::collections::HashMap;
use std::ops::Range;

use clone_format::file_name::{Fork, RelationFile};
use diffing::runs;

use super::table::description::Part;
use super::tables::ColumnPair;
use crate::pg::base::clock::check_for_interrupts;
use crate::pg::base::error::Result;
use crate::pg::base::ids::{BLOCK_BYTES, DatabaseOid, GEOMETRY};
use crate::pg::storage::{Descriptors, buffers};

/// Runs of blocks, for each side and each of its parts.
pub struct ToRead {
    pub blocks: [Vec<Vec<Range<u32>>>; 2],
    /// Those in which both sides can have one version of a row with TOAST values, and it means the same to both.
    pub toasted: [Vec<Vec<Range<u32>>>; 2],
}

impl ToRead {
    pub fn whole(parts: [&[Part]; 2]) -> Self {
        Self { blocks: parts.map(whole), toasted: parts.map(|parts| vec![Vec::new(); parts.len()]) }
    }
}

pub struct Blocks {
    databases: [DatabaseOid; 2],
    /// By relfilenode, the blocks whose file may be older than the snapshots on either side.
    dirty: HashMap<u32, Vec<u32>>,
    _files: Descriptors,
}

impl Blocks {
    /// Call this once both snapshots are taken.
    pub fn new(databases: [DatabaseOid; 2]) -> Self {
        let mut dirty = HashMap::<_, Vec<_>>::new();
        for page in buffers::dirty_pages().map(|page| page.address) {
            if databases.contains(&page.database) && page.fork == pgrx::pg_sys::ForkNumber::MAIN_FORKNUM {
                dirty.entry(page.relfilenode).or_default().push(page.block);
            }
        }
        Self { databases, dirty, _files: Descriptors::reserve(2) }
    }

    pub fn to_read(&self, parts: [&[Part]; 2], columns: &[ColumnPair]) -> Result<ToRead> {
        let mut read = ToRead::whole(parts);
        let places: HashMap<_, _> = parts[1].iter().enumerate().map(|(place, part)| (part.oid, place)).collect();
        for (place_a, a) in parts[0].iter().enumerate() {
            let Some(&place_b) = places.get(&a.oid) else { continue };
            let b = &parts[1][place_b];
            if a.relfilenode == b.relfilenode && mean_the_same([a, b], columns) {
                let differing = self.differing([a, b])?;
                for (side, place, part) in [(0, place_a, a), (1, place_b, b)] {
                    read.blocks[side][place] = runs::union(differing.iter().cloned(), part.blocks);
                    if a.has_toast && b.has_toast {
                        read.toasted[side][place] = runs::union(differing.iter().cloned(), a.blocks.min(b.blocks));
                    }
                }
            }
        }
        Ok(read)
    }

    fn differing(&self, parts: [&Part; 2]) -> Result<Vec<Range<u32>>> {
        let (relfilenode, common) = (parts[0].relfilenode, parts[0].blocks.min(parts[1].blocks));
        let dirty = self.dirty.get(&relfilenode).into_iter().flatten().map(|&block| block..block + 1);
        let mut found: Vec<_> = dirty.chain(Some(common..u32::MAX)).collect();
        for (segment, first) in (0..).zip((0..common).step_by(GEOMETRY.segment_blocks as usize)) {
            check_for_interrupts();
            let name = RelationFile { relfilenode, fork: Fork::Main, segment }.to_string();
            let [a, b] = [0, 1].map(|side| parts[side].tablespace.folder(self.databases[side]).join(&name));
            let size = u64::from(GEOMETRY.segment_blocks.min(common - first)) * BLOCK_BYTES;
            for bytes in cowfs::pages::differing([&a, &b], size, BLOCK_BYTES, &mut check_for_interrupts)? {
                let Range { start, end } = GEOMETRY.blocks_of(segment, bytes);
                found.push(start as u32..end as u32);
            }
        }
        Ok(found)
    }
}

/// Whether equal pages have equal rows, as far as these columns go.
fn mean_the_same([a, b]: [&Part; 2], columns: &[ColumnPair]) -> bool {
    let (Some(old), Some(new)) = (&a.columns, &b.columns) else { return false };
    columns.iter().all(|pair| match [pair[0].map(|at| &old[at]), pair[1].map(|at| &new[at])] {
        [Some(old), Some(new)] => old.number == new.number && old.meaning.is_some() && old.meaning == new.meaning,
        // No row of the old side reaches that far, so the column has its default in all of them.
        [None, Some(new)] => new.number > a.last_column,
        [_, None] => true,
    })
}

/// Whether two tables have the same rows if their parts have the same versions of rows, whoever may read them.
pub fn differ_only_in_versions([old, new]: [&[Part]; 2]) -> bool {
    let is_alike = |(a, b): (&Part, &Part)| {
        let (Some(old), Some(new)) = (&a.columns, &b.columns) else { return false };
        (a.oid, a.relfilenode) == (b.oid, b.relfilenode)
            && old.iter().all(|column| column.meaning.is_some())
            && new.strip_prefix(&old[..]).is_some_and(|added| added.iter().all(|column| column.number > a.last_column))
    };
    old.len() == new.len() && old.iter().zip(new).all(is_alike)
}

/// Every block of each part.
pub fn whole(parts: &[Part]) -> Vec<Vec<Range<u32>>> {
    parts.iter().map(|part| runs::union(Some(0..u32::MAX), part.blocks)).collect()
}
