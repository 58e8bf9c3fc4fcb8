//! Keeps recovery from filling the disk with zeros.
//!
//! To replay a change to a table that has been dropped or truncated since, PostgreSQL writes zeros up to that page. It counts on
//! the space that the table has freed, but a table that shares its blocks frees none. So such a gap is left as a hole.

use std::sync::OnceLock;

use pgrx::{pg_guard, pg_sys};

use crate::pg::base::ids::BLOCK_BYTES;
use crate::pg::base::version;

/// In blocks. A relation that merely grows leaves no larger gap.
const LARGEST_FILLED_GAP: u32 = 512;

type Redo = unsafe extern "C-unwind" fn(*mut pg_sys::XLogReaderState);

/// PostgreSQL's own routines, by their resource manager.
static ORIGINALS: OnceLock<[Option<Redo>; pg_sys::RmgrIds::RM_NEXT_ID as usize]> = OnceLock::new();

/// Puts [`redo`] before the routine of each built-in resource manager.
#[pg_guard]
pub(super) unsafe extern "C-unwind" fn start() {
    let wrap = |id: usize| {
        // SAFETY: the table has an entry for each built-in resource manager, and is the startup process's own.
        let routine = unsafe { &mut (*(&raw mut pg_sys::RmgrTable).cast::<pg_sys::RmgrData>().add(id)).rm_redo };
        routine.take().inspect(|_| *routine = Some(redo))
    };
    ORIGINALS.get_or_init(|| std::array::from_fn(wrap));
}

/// It holds nothing that has to be dropped, so an error in PostgreSQL's routine may pass through it.
unsafe extern "C-unwind" fn redo(reader: *mut pg_sys::XLogReaderState) {
    // SAFETY: PostgreSQL calls this with a whole record, and only for a resource manager that `start` has found a routine for.
    unsafe {
        // From there on, no file is newer than the record.
        if !pg_sys::reachedConsistency {
            leave_holes((*reader).record);
        }
        let manager = usize::from((*(*reader).record).header.xl_rmid);
        ORIGINALS.get().and_then(|all| all[manager]).unwrap_unchecked()(reader);
    }
}

/// Aligned for direct I/O.
#[repr(align(4096))]
struct Zeros([u8; BLOCK_BYTES as usize]);

#[pg_guard]
unsafe extern "C-unwind" fn leave_holes(record: *mut pg_sys::DecodedXLogRecord) {
    let main = pg_sys::ForkNumber::MAIN_FORKNUM;
    // SAFETY: the record has that many blocks. Replay is about to open, make and measure the same files in the same way.
    unsafe {
        for block in (*record).blocks.as_slice(((*record).max_block_id + 1) as usize) {
            let is_extended = || block.apply_image || u32::from(block.flags) & pg_sys::BKPBLOCK_WILL_INIT != 0;
            if block.in_use && block.forknum == main && block.blkno > LARGEST_FILLED_GAP && is_extended() {
                let file = pg_sys::smgropen(version::file_of!(block), -1);
                pg_sys::smgrcreate(file, main, true);
                if pg_sys::smgrnblocks(file, main) < block.blkno - LARGEST_FILLED_GAP {
                    pg_sys::smgrextend(file, main, block.blkno - 1, Zeros([0; _]).0.as_mut_ptr().cast(), false);
                }
            }
        }
    }
}
