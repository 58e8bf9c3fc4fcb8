//! Blocks in one of PostgreSQL's temporary files, which keeps to `temp_file_limit` and lasts as long as the process.

use std::cell::OnceCell;

use masking::hashes::{Block, Blocks, PER_BLOCK};
use pgrx::{PgMemoryContexts, pg_sys};

use crate::pg::base::clock::check_for_interrupts;

/// The file begins with the first block.
#[derive(Default)]
pub struct TemporaryBlocks(OnceCell<*mut pg_sys::BufFile>);

impl TemporaryBlocks {
    fn at(&self, number: usize) -> *mut pg_sys::BufFile {
        const SEGMENT_BYTES: usize = 1 << 30;
        check_for_interrupts();
        let (segment, offset) =
            (number * size_of::<Block>() / SEGMENT_BYTES, number * size_of::<Block>() % SEGMENT_BYTES);
        // SAFETY: neither the file nor its memory belongs to a transaction.
        unsafe {
            let create = || PgMemoryContexts::TopMemoryContext.switch_to(|_| pg_sys::BufFileCreateTemp(true));
            let file = *self.0.get_or_init(create);
            assert!(pg_sys::BufFileSeek(file, segment as _, offset as _, libc::SEEK_SET) == 0, "blocks leave no gap");
            file
        }
    }
}

impl Blocks for TemporaryBlocks {
    fn write(&self, number: usize, block: &Block) {
        // SAFETY: the file is open, and the block is only read.
        unsafe { pg_sys::BufFileWrite(self.at(number), block.as_ptr().cast_mut().cast(), size_of::<Block>()) }
    }

    fn read(&self, number: usize) -> Block {
        let mut block = [0; PER_BLOCK];
        // SAFETY: the file is open, and the block has this size.
        let bytes = unsafe { pg_sys::BufFileRead(self.at(number), block.as_mut_ptr().cast(), size_of::<Block>()) };
        assert!(bytes == size_of::<Block>(), "a temporary file has lost its end");
        block
    }
}
