//! Records in one of PostgreSQL's temporary files, which keep to `temp_file_limit` and go at an abort.

use diffing::pairing::Spool;
use pgrx::{PgMemoryContexts, pg_sys};

use crate::pg::base::clock::check_for_interrupts;

pub fn work_mem_bytes() -> usize {
    // SAFETY: reads a setting.
    unsafe { pg_sys::work_mem as usize * 1024 }
}

/// The file begins with the first record. It must not outlive the memory context in which this value was made.
pub struct TemporaryFile {
    memory: pg_sys::MemoryContext,
    file: Option<*mut pg_sys::BufFile>,
    is_rewound: bool,
}

impl Default for TemporaryFile {
    fn default() -> Self {
        // SAFETY: reads a variable of the backend.
        Self { memory: unsafe { pg_sys::CurrentMemoryContext }, file: None, is_rewound: false }
    }
}

impl Spool for TemporaryFile {
    fn push(&mut self, pieces: &[&[u8]]) {
        let length = pieces.iter().map(|piece| piece.len()).sum::<usize>().to_ne_bytes();
        // SAFETY: the context outlives this value, and the bytes are only read.
        unsafe {
            let create = || PgMemoryContexts::For(self.memory).switch_to(|_| pg_sys::BufFileCreateTemp(false));
            let file = *self.file.get_or_insert_with(create);
            for piece in [&length[..]].iter().chain(pieces) {
                pg_sys::BufFileWrite(file, piece.as_ptr().cast_mut().cast(), piece.len());
            }
        }
    }

    fn pop(&mut self) -> Option<Vec<u8>> {
        check_for_interrupts();
        let file = self.file?;
        if !std::mem::replace(&mut self.is_rewound, true) {
            // SAFETY: the file is open.
            assert!(unsafe { pg_sys::BufFileSeek(file, 0, 0, libc::SEEK_SET) } == 0, "a file has a beginning");
        }
        // SAFETY: the file is open, and the buffer has this length.
        let fill = |to: &mut [u8]| unsafe { pg_sys::BufFileRead(file, to.as_mut_ptr().cast(), to.len()) == to.len() };
        let mut length = [0; size_of::<usize>()];
        let mut record = fill(&mut length).then(|| vec![0; usize::from_ne_bytes(length)])?;
        assert!(fill(&mut record), "a temporary file has lost its end");
        Some(record)
    }
}

impl Drop for TemporaryFile {
    fn drop(&mut self) {
        // After an error the abort closes it.
        if let Some(file) = self.file.filter(|_| !std::thread::panicking()) {
            // SAFETY: the file is open, and is not used again.
            unsafe { pg_sys::BufFileClose(file) }
        }
    }
}
