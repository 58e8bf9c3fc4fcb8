//! Visits the rows that the active snapshot sees.
//!
//! PostgreSQL's own scan sets hint bits and prunes, and each page that it writes stops being shared. This one writes none,
//! unless its transaction has written.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::Range;
use std::ptr::null_mut;

use pgrx::pg_sys::{self, Datum, HeapTupleData, ScanOptions, Snapshot, TransactionId};

use super::Open;
use crate::pg::base::clock::check_for_interrupts;
use crate::pg::process::transaction;

/// The row's values, and which are NULL, by the places of the table's columns. They last until the visit ends.
pub type Visit<'a> = &'a mut dyn FnMut(&[Datum], &[bool]);

/// Tells a version of a row from all others: by its table, its place, the transaction that wrote it, and a hash of its
/// bytes. A transaction writes in one database, so two have the same version only if it is older than their parting.
pub type RowVersion = [u8; 22];

/// Whether to visit a row.
pub type Filter<'a> = &'a mut dyn FnMut(Stored) -> bool;

/// A whole tuple.
#[derive(Clone, Copy)]
pub struct Stored<'a>(&'a HeapTupleData);

/// A table that is not a heap is read whole, whatever the blocks and the filter.
pub fn rows(table: &Open, blocks: &[Range<u32>], filter: Filter, visit: Visit) {
    // SAFETY: the table is open, and a job and a `View` each have an active snapshot.
    unsafe {
        let snapshot = pg_sys::GetActiveSnapshot();
        if table.is_heap() { of_heap(table, blocks, snapshot, filter, visit) } else { of_other(table, snapshot, visit) }
    }
}

/// # Safety
/// The table must be a heap, and the snapshot one that is in use.
unsafe fn of_heap(table: &Open, blocks: &[Range<u32>], snapshot: Snapshot, filter: Filter, visit: Visit) {
    // SAFETY: visibility is judged under the page's lock, so no VACUUM can freeze a row and discard its commit status
    // meanwhile. The rows are read from a copy, which is aligned as a page is. After an error the abort frees the buffer.
    unsafe {
        let count = (*table.layout()).natts as usize;
        let (mut values, mut nulls) = (vec![Datum::null(); count], vec![true; count]);
        let (mut copy, mut visible) = (vec![0u64; pg_sys::BLCKSZ as usize / 8], Vec::new());
        let has_written = transaction::id().is_some();
        let strategy = pg_sys::GetAccessStrategy(pg_sys::BufferAccessStrategyType::BAS_BULKREAD);
        for block in blocks.iter().cloned().flatten() {
            check_for_interrupts();
            let (fork, mode) = (pg_sys::ForkNumber::MAIN_FORKNUM, pg_sys::ReadBufferMode::RBM_NORMAL);
            let buffer = pg_sys::ReadBufferExtended(table.raw(), fork, block, mode, strategy);
            pg_sys::LockBuffer(buffer, pg_sys::BUFFER_LOCK_SHARE as i32);
            let page = pg_sys::BufferGetPage(buffer);
            for offset in 1..=pg_sys::PageGetMaxOffsetNumber(page) {
                let item = *pg_sys::PageGetItemId(page, offset);
                if item.lp_flags() != pg_sys::LP_NORMAL {
                    continue;
                }
                let at = item.lp_off() as usize;
                let mut tuple = HeapTupleData {
                    t_len: item.lp_len(),
                    t_tableOid: (*table.raw()).rd_id,
                    t_data: page.add(at).cast(),
                    ..Default::default()
                };
                pgrx::itemptr::item_pointer_set_all(&mut tuple.t_self, block, offset);
                let test = if has_written { pg_sys::HeapTupleSatisfiesVisibility } else { is_visible };
                if test(&mut tuple, snapshot, buffer) {
                    visible.push(HeapTupleData { t_data: copy.as_mut_ptr().byte_add(at).cast(), ..tuple });
                }
            }
            copy.as_mut_ptr().copy_from_nonoverlapping(page.cast(), copy.len());
            pg_sys::UnlockReleaseBuffer(buffer);
            for mut tuple in visible.drain(..).filter(|tuple| filter(Stored(tuple))) {
                pg_sys::heap_deform_tuple(&raw mut tuple, table.layout(), values.as_mut_ptr(), nulls.as_mut_ptr());
                visit(&values, &nulls);
            }
        }
        pg_sys::FreeAccessStrategy(strategy);
    }
}

impl Stored<'_> {
    /// Whether it has values in the TOAST table.
    pub fn is_toasted(self) -> bool {
        // SAFETY: a tuple begins with its header.
        u32::from(unsafe { (*self.0.t_data).t_infomask }) & pg_sys::HEAP_HASEXTERNAL != 0
    }

    pub fn version(self) -> RowVersion {
        let Self(tuple) = self;
        // SAFETY: the tuple is whole, and begins with its header.
        let (header, bytes) =
            unsafe { (&*tuple.t_data, std::slice::from_raw_parts(tuple.t_data.cast::<u8>(), tuple.t_len as usize)) };
        // SAFETY: a tuple in a page has this side of the union. Freezing leaves it as it is.
        let writer = unsafe { header.t_choice.t_heap.t_xmin }.into_inner();
        // Locks, hints and updates change the header up to here.
        let fixed = &bytes[std::mem::offset_of!(pg_sys::HeapTupleHeaderData, t_hoff)..];
        let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(fixed).to_ne_bytes();
        let (block, offset) = pgrx::itemptr::item_pointer_get_both(tuple.t_self);
        let numbers = [tuple.t_tableOid.to_u32(), block, writer].map(u32::to_ne_bytes);
        [numbers.as_flattened(), &offset.to_ne_bytes(), &hash].concat().try_into().expect("these fill a version")
    }
}

/// What PostgreSQL answers in a transaction that has not written, but without leaving hint bits.
///
/// # Safety
/// The tuple must lie in the buffer, which must be locked.
unsafe fn is_visible(tuple: *mut HeapTupleData, snapshot: Snapshot, buffer: pg_sys::Buffer) -> bool {
    use pg_sys::*;
    // SAFETY: the caller's promise.
    unsafe {
        let (flags, ids) = (u32::from((*(*tuple).t_data).t_infomask), &(*(*tuple).t_data).t_choice.t_heap);
        let has = |flag| flags & flag == flag;
        // Only VACUUM FULL before PostgreSQL 9.0 has set these.
        if flags & HEAP_MOVED != 0 {
            return HeapTupleSatisfiesVisibility(tuple, snapshot, buffer);
        }
        let counts = |id: self::TransactionId, is_hinted| {
            !XidInMVCCSnapshot(id, snapshot) && (is_hinted || TransactionIdDidCommit(id))
        };
        if !has(HEAP_XMIN_FROZEN) && (has(HEAP_XMIN_INVALID) || !counts(ids.t_xmin, has(HEAP_XMIN_COMMITTED))) {
            return false;
        }
        let is_only_locked =
            has(HEAP_XMAX_LOCK_ONLY) || flags & (HEAP_XMAX_IS_MULTI | HEAP_LOCK_MASK) == HEAP_XMAX_EXCL_LOCK;
        if has(HEAP_XMAX_INVALID) || is_only_locked {
            true
        } else if has(HEAP_XMAX_IS_MULTI) {
            !counts(HeapTupleGetUpdateXid((*tuple).t_data), false)
        } else {
            !counts(ids.t_xmax, has(HEAP_XMAX_COMMITTED))
        }
    }
}

/// # Safety
/// The snapshot must be one that is in use.
unsafe fn of_other(table: &Open, snapshot: Snapshot, visit: Visit) {
    use pg_sys::ffi::pg_guard_ffi_boundary as call;
    // SAFETY: these are the steps of a sequential scan, and each closure is a C call alone. Only a superuser can create an
    // access method.
    unsafe {
        let (relation, method) = (table.raw(), &*(*table.raw()).rd_tableam);
        let ((begin, next), end) =
            method.scan_begin.zip(method.scan_getnextslot).zip(method.scan_end).expect("a table can be scanned");
        let (slot, count) = (pg_sys::table_slot_create(relation, null_mut()), (*table.layout()).natts);
        let options = ScanOptions::SO_TYPE_SEQSCAN | ScanOptions::SO_ALLOW_STRAT | ScanOptions::SO_ALLOW_PAGEMODE;
        let scan = call(move || begin(relation, snapshot, 0, null_mut(), null_mut(), options));
        while call(move || next(scan, pg_sys::ScanDirection::ForwardScanDirection, slot)) {
            check_for_interrupts();
            if i32::from((*slot).tts_nvalid) < count {
                pg_sys::slot_getsomeattrs_int(slot, count);
            }
            let values = std::slice::from_raw_parts((*slot).tts_values, count as usize);
            visit(values, std::slice::from_raw_parts((*slot).tts_isnull, count as usize));
        }
        pg_sys::ExecDropSingleTupleTableSlot(slot);
        call(move || end(scan));
    }
}
