//! How much of a file is in the kernel's page cache. Asking reads none of it.
#![allow(unsafe_code)]

use std::fs::File;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd};
use std::path::Path;

use crate::extents::MappedFile;
use crate::{Capability, Result, Volume, sys};

/// The kernel takes time for each page that it is asked about, so a larger file is sampled, in `RUNS` runs of pages.
const MAX_PAGES: usize = RUNS * RUN_PAGES;
const RUNS: usize = 256;
const RUN_PAGES: usize = 16;

/// The way to ask about the files of one folder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PageCache {
    /// One system call, where it is allowed, in place of four.
    Cachestat,
    Mincore,
    /// The answer is not wanted, or would be wrong.
    Unknown,
}

impl PageCache {
    pub fn of(folder: &Path) -> Result<Self> {
        let volume = match Volume::of(folder) {
            Err(error) if error.is_not_found() => return Ok(Self::Unknown),
            other => other?,
        };
        Ok(match (volume.has(Capability::PageCache), volume.has(Capability::Cachestat)) {
            (false, _) => Self::Unknown,
            (true, true) => Self::Cachestat,
            (true, false) => Self::Mincore,
        })
    }

    /// An estimate if the file has more than [`MAX_PAGES`] pages. `None` if the kernel does not tell.
    pub fn bytes(self, file: &MappedFile) -> Option<u64> {
        let page = rustix::param::page_size();
        let pages = usize::try_from(file.size).ok()?.div_ceil(page);
        let bytes = match (self, file.handle()) {
            (Self::Unknown, _) => return None,
            (_, None) => 0,
            (_, Some(handle)) => (self == Self::Cachestat && pages <= MAX_PAGES)
                .then(|| sys::cached_bytes(handle.as_fd()))
                .flatten()
                .or_else(|| Some((Mapping::of(handle, pages, page)?.resident_pages()? * page) as u64))?,
        };
        Some(bytes.min(file.size))
    }
}

/// The pages to ask about: all of a small file, and of a large one a run in each of [`RUNS`] equal parts.
fn sample(pages: usize) -> impl Iterator<Item = Range<usize>> {
    let (runs, length) = if pages <= MAX_PAGES { (1, pages) } else { (RUNS, RUN_PAGES) };
    (0..runs).map(move |run| {
        let part = pages * run / runs..pages * (run + 1) / runs;
        // Its place in the part varies, or it could keep step with the kernel's read-ahead.
        let start = part.start + (part.len() - length) * (run * 157 % RUNS) / RUNS;
        start..start + length
    })
}

/// A file's mapping that is never touched. So it brings no page in, and does not mind if the file is truncated.
struct Mapping {
    start: *mut libc::c_void,
    pages: usize,
    page: usize,
}

impl Mapping {
    fn of(file: &File, pages: usize, page: usize) -> Option<Self> {
        // Mapping counts as an access, whose time would have to be written to disk.
        sys::keep_access_time(file);
        // SAFETY: the kernel chooses an unused address.
        let start = unsafe {
            libc::mmap(std::ptr::null_mut(), pages * page, libc::PROT_READ, libc::MAP_SHARED, file.as_raw_fd(), 0)
        };
        (start != libc::MAP_FAILED).then(|| Self { start, pages, page })
    }

    fn resident_pages(&self) -> Option<usize> {
        let (mut states, mut asked, mut resident) = ([0u8; MAX_PAGES], 0, 0);
        for run in sample(self.pages) {
            let (states, start) = (&mut states[..run.len()], self.start.wrapping_byte_add(run.start * self.page));
            // SAFETY: the kernel writes one byte for each page of the run, and does not touch the pages.
            if unsafe { libc::mincore(start, run.len() * self.page, states.as_mut_ptr().cast()) } != 0 {
                return None;
            }
            asked += run.len();
            resident += states.iter().filter(|&state| state & 1 != 0).count();
        }
        Some(self.pages * resident / asked)
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping, and nothing refers to it.
        unsafe { libc::munmap(self.start, self.pages * self.page) };
    }
}

/// Starts to read the range into the cache. Only a hint.
pub fn read_ahead(file: &File, range: std::ops::Range<u64>) {
    crate::sys::read_ahead(file, range);
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_sample_is_bounded_and_names_no_page_twice_or_past_the_end(pages in prop_oneof![1..9000usize, 1..1usize << 24]) {
            let runs: Vec<_> = sample(pages).collect();
            prop_assert_eq!(runs.iter().map(Range::len).sum::<usize>(), pages.min(MAX_PAGES));
            prop_assert!(runs.is_sorted_by(|run, next| run.end <= next.start));
            prop_assert!(runs.last().unwrap().end <= pages);
        }
    }

    #[test]
    fn a_sample_is_not_misled_by_a_regular_pattern() {
        for stripe in (0..18).map(|power| 1 << power) {
            let seen = sample(1 << 18).flatten().filter(|page| page / stripe % 2 == 0).count();
            assert!(seen.abs_diff(MAX_PAGES / 2) < MAX_PAGES / 20, "{seen} in stripes of {stripe} pages");
        }
    }
}
