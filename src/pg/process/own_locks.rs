//! The relations that this process has locked.
//!
//! What pg_locks shows is a copy of the whole server's lock table, and stops all who take a lock while it is made. That
//! costs too much after each statement and subtransaction. So this follows the process's own lists. PostgreSQL only
//! appends to those, so two readings are compared place by place, and only what differs is looked at.

use std::mem::offset_of;

use pgrx::pg_sys::{self, LWLockMode, LockTagType, Oid, PROCLOCK, dlist_node};

use crate::pg::base::version;

const PARTITIONS: usize = pg_sys::NUM_LOCK_PARTITIONS as usize;

/// Each relation with its modes as bits, for each partition of the lock table and then for the fast path.
#[derive(Default)]
pub struct OwnLocks([Vec<(Oid, i32)>; PARTITIONS + 1]);

impl OwnLocks {
    /// Reuses its memory.
    pub fn read(&mut self) {
        self.0.iter_mut().for_each(Vec::clear);
        let [partitions @ .., fast_path] = &mut self.0;
        // Another process can move a lock from the fast path to the table, so in this order none is missed.
        read_fast_path(fast_path);
        partitions.iter_mut().enumerate().for_each(|(number, locks)| read_partition(number, locks));
    }

    /// The locks that are stronger than any that `earlier` has on their relation. A relation can come twice.
    pub fn stronger_than(&self, earlier: &Self) -> impl Iterator<Item = (Oid, i32)> {
        let differing = self.0.iter().zip(&earlier.0).flat_map(|(now, before)| {
            now.iter().enumerate().filter(|&(place, lock)| before.get(place) != Some(lock)).map(|(_, &lock)| lock)
        });
        differing.filter(|&(relation, modes)| {
            !earlier.0.iter().flatten().any(|&(other, held)| other == relation && held.ilog2() >= modes.ilog2())
        })
    }
}

fn read_fast_path(locks: &mut Vec<(Oid, i32)>) {
    // SAFETY: the slots are read under their lock. A group has 16, each with three bits for the three weakest modes.
    unsafe {
        let lock = &raw mut (*pg_sys::MyProc).fpInfoLock;
        pg_sys::LWLockAcquire(lock, LWLockMode::LW_SHARED);
        let (groups, relations) = version::fast_path_slots(pg_sys::MyProc);
        for (slot, &relation) in relations.iter().enumerate() {
            let modes = (groups[slot / 16] >> (3 * (slot % 16)) & 0b111) << pg_sys::AccessShareLock;
            locks.extend((modes != 0).then_some((relation, modes as i32)));
        }
        pg_sys::LWLockRelease(lock);
    }
}

fn read_partition(number: usize, locks: &mut Vec<(Oid, i32)>) {
    // SAFETY: the list is read under its partition's lock. It is a ring of `PROCLOCK`s, whose links have the layout of a
    // `dlist_node` in PostgreSQL 15 too.
    unsafe {
        let lock = &raw mut (*pg_sys::MainLWLockArray.add(pg_sys::LOCK_MANAGER_LWLOCK_OFFSET as usize + number)).lock;
        pg_sys::LWLockAcquire(lock, LWLockMode::LW_SHARED);
        let head = (&raw mut (*pg_sys::MyProc).myProcLocks[number]).cast::<dlist_node>();
        let mut link = (*head).next;
        while link != head {
            let held = link.byte_sub(offset_of!(PROCLOCK, procLink)).cast::<PROCLOCK>();
            let (tag, modes) = ((*(*held).tag.myLock).tag, (*held).holdMask);
            if u32::from(tag.locktag_type) == LockTagType::LOCKTAG_RELATION && modes != 0 {
                locks.push((tag.locktag_field2.into(), modes));
            }
            link = (*link).next;
        }
        pg_sys::LWLockRelease(lock);
    }
}
