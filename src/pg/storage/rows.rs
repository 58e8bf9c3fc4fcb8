//! Tells which rows of a heap page are alive, without a connection to its database.

use clone_format::page;
use pgrx::pg_sys::{self, HeapTupleHeaderData};

use crate::pg::base::sys::HeapTupleGetUpdateXid;

/// Names each committed row that no committed transaction has deleted, by its place and the transaction that made it.
/// Hint bits, pruning and freezing change none of that. No transaction may be open in the page's database.
pub fn alive(page: &[u8]) -> Vec<(usize, u32)> {
    let name_if_alive = |(place, row): (usize, &[u8])| {
        let row = row.get(..size_of::<HeapTupleHeaderData>())?;
        // SAFETY: the row is long enough for a header, of which any bytes are valid. The database's row keeps the status
        // of each transaction that has no hint bit, and asking for a status that is gone raises an error.
        unsafe {
            let header = row.as_ptr().cast::<HeapTupleHeaderData>().read_unaligned();
            let (ids, has) = (header.t_choice.t_heap, |bits| u32::from(header.t_infomask) & bits != 0);
            let is_inserted = has(pg_sys::HEAP_XMIN_COMMITTED)
                || !has(pg_sys::HEAP_XMIN_INVALID) && pg_sys::TransactionIdDidCommit(ids.t_xmin);
            let is_deleted = !has(pg_sys::HEAP_XMAX_INVALID | pg_sys::HEAP_XMAX_LOCK_ONLY) && {
                let is_group = has(pg_sys::HEAP_XMAX_IS_MULTI);
                let deleter = if is_group { HeapTupleGetUpdateXid((&raw const header).cast_mut()) } else { ids.t_xmax };
                has(pg_sys::HEAP_XMAX_COMMITTED) || pg_sys::TransactionIdDidCommit(deleter)
            };
            (is_inserted && !is_deleted).then_some((place, ids.t_xmin.into_inner()))
        }
    };
    page::rows_with_headers(page).filter_map(name_if_alive).collect()
}
