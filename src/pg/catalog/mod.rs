//! Reads and writes catalog rows by column name, which hides the differences in layout between majors.

pub mod acl;
pub mod attributes;
pub mod columns;
pub mod commands;
pub mod database;
pub mod erase;
pub mod foreign;
pub mod inventory;
pub mod lifecycle;
mod locale;
pub mod objects;
pub mod query;
pub mod relation;
pub mod roles;
pub mod secrets;
pub mod settings;
pub mod statistics;
pub mod tablespace;
pub mod visibility;
pub mod visit;

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::ptr::null_mut;
use std::rc::Rc;

use pgrx::pg_sys::{self, Datum, Oid};
use pgrx::{FromDatum, IntoDatum, PgMemoryContexts};

use crate::pg::base::clock;
use crate::pg::base::text::Name;
use crate::pg::storage::rows;

/// pg_db_role_setting, by database and role.
const SETTINGS: Catalog = Catalog::new(2964, 2965);

/// A catalog, and an index whose leading columns a scan's keys name.
#[derive(Clone, Copy)]
pub struct Catalog {
    pub table: Oid,
    pub index: Oid,
}

impl Catalog {
    pub const fn new(table: u32, index: u32) -> Self {
        Self { table: Oid::from_u32(table), index: Oid::from_u32(index) }
    }

    /// The rows that match every key, as of now. With no key, all rows.
    pub fn rows(self, keys: &[Key]) -> Vec<Row> {
        self.map(keys, |row| row)
    }

    pub fn map<T>(self, keys: &[Key], convert: impl FnMut(Row) -> T) -> Vec<T> {
        let table = Table::open(self.table, pg_sys::AccessShareLock);
        let layout = table.layout();
        let mut keys: Vec<_> = keys.iter().map(|key| key.prepare(&layout)).collect();
        // SAFETY: the table is open and the keys outlive the scan. Each tuple is copied before the next is fetched.
        // After an error, the transaction's resource owner ends the scan.
        unsafe {
            pg_sys::InvalidateCatalogSnapshot();
            let count = keys.len() as i32;
            let scan = pg_sys::systable_beginscan(table.0, self.index, count > 0, null_mut(), count, keys.as_mut_ptr());
            let next = || {
                let tuple = pg_sys::systable_getnext(scan);
                (!tuple.is_null())
                    .then(|| Row { tuple: lasting(|| pg_sys::heap_copytuple(tuple)), layout: Rc::clone(&layout) })
            };
            let rows = std::iter::from_fn(next).map(convert).collect();
            pg_sys::systable_endscan(scan);
            rows
        }
    }

    /// Whether another transaction has inserted, changed or deleted a row that matches every key, and is still open.
    pub fn has_uncommitted_change(self, keys: &[Key]) -> bool {
        let table = Table::open(self.table, pg_sys::AccessShareLock);
        let layout = table.layout();
        let mut keys: Vec<_> = keys.iter().map(|key| key.prepare(&layout)).collect();
        let mut dirty =
            pg_sys::SnapshotData { snapshot_type: pg_sys::SnapshotType::SNAPSHOT_DIRTY, ..Default::default() };
        let snapshot = &raw mut dirty;
        // SAFETY: the table is open, and the keys and the snapshot outlive the scan. A dirty snapshot is where the scan
        // reports the open transactions that have written the row it returns.
        unsafe {
            let scan =
                pg_sys::systable_beginscan(table.0, self.index, true, snapshot, keys.len() as i32, keys.as_mut_ptr());
            let mut is_changed = false;
            while !is_changed && !pg_sys::systable_getnext(scan).is_null() {
                is_changed = [(*snapshot).xmin, (*snapshot).xmax] != [pg_sys::TransactionId::INVALID; 2];
            }
            pg_sys::systable_endscan(scan);
            is_changed
        }
    }

    /// The address of each matching row whose insertion has a commit record, and whether its deletion has one. Unlike any
    /// snapshot, this counts a transaction that still waits for a standby.
    pub fn committed_versions(self, keys: &[Key]) -> BTreeMap<(u32, u16), bool> {
        let table = Table::open(self.table, pg_sys::AccessShareLock);
        let layout = table.layout();
        let (mut keys, mut found): (Vec<_>, _) =
            (keys.iter().map(|key| key.prepare(&layout)).collect(), BTreeMap::new());
        // SAFETY: the table is open, and the keys outlive the scan. A tuple's buffer stays pinned until the next is fetched,
        // and its header is copied under the buffer's lock.
        unsafe {
            let any = &raw mut pg_sys::SnapshotAnyData;
            let scan = pg_sys::systable_beginscan(table.0, self.index, true, any, keys.len() as i32, keys.as_mut_ptr());
            while let Some(tuple) = pg_sys::systable_getnext(scan).as_ref() {
                let buffer = (*(*scan).slot.cast::<pg_sys::BufferHeapTupleTableSlot>()).buffer;
                pg_sys::LockBuffer(buffer, pg_sys::BUFFER_LOCK_SHARE as i32);
                let header = rows::Header::of(std::slice::from_raw_parts(tuple.t_data.cast(), tuple.t_len as usize));
                pg_sys::LockBuffer(buffer, pg_sys::BUFFER_LOCK_UNLOCK as i32);
                let address = pgrx::itemptr::item_pointer_get_both(tuple.t_self);
                found.extend(header.and_then(|header| Some((address, header.is_deleted()?))));
            }
            pg_sys::systable_endscan(scan);
        }
        found
    }

    /// Inserts rows that were read from this catalog or made by [`Self::new_row`], and makes them visible to the caller.
    pub fn insert(self, rows: impl IntoIterator<Item = Row>) {
        let table = Table::open(self.table, pg_sys::RowExclusiveLock);
        // SAFETY: the table is open, and the tuples have its layout.
        unsafe {
            let indexes = pg_sys::CatalogOpenIndexes(table.0);
            for row in rows {
                pg_sys::CatalogTupleInsertWithInfo(table.0, row.tuple, indexes);
            }
            pg_sys::CatalogCloseIndexes(indexes);
            pg_sys::CommandCounterIncrement();
        }
    }

    /// Replaces the row that `row` was made from by [`Row::with`].
    pub fn update(self, row: &Row) {
        let table = Table::open(self.table, pg_sys::RowExclusiveLock);
        // SAFETY: the table is open, and the tuple has its layout and the address of the old version.
        unsafe {
            let mut old = (*row.tuple).t_self;
            // VACUUM updates pg_database in place, and takes this lock to do so.
            pg_sys::LockTuple(table.0, &raw mut old, pg_sys::ExclusiveLock as i32);
            pg_sys::CatalogTupleUpdate(table.0, &raw mut old, row.tuple);
            pg_sys::UnlockTuple(table.0, &raw mut old, pg_sys::ExclusiveLock as i32);
            pg_sys::CommandCounterIncrement();
        }
    }

    /// Replaces each matching row for which `change` makes a new one by [`Row::with`]. Nobody else may be in the database,
    /// since VACUUM and ANALYZE change some rows in place.
    pub fn update_each(self, keys: &[Key], mut change: impl FnMut(&Row) -> Option<Row>) {
        // Before PostgreSQL 18, a command compares each of its cache invalidations with all of its others.
        const ROWS_PER_COMMAND: usize = 64;
        let (table, mut count) = (Table::open(self.table, pg_sys::RowExclusiveLock), 0);
        // SAFETY: the table is open, and each tuple has its layout and the address of the old version. The scan's snapshot
        // does not see the new versions.
        unsafe {
            let indexes = pg_sys::CatalogOpenIndexes(table.0);
            self.map(keys, |old| {
                let Some(new) = change(&old) else { return };
                pg_sys::CatalogTupleUpdateWithInfo(table.0, &raw mut (*old.tuple).t_self, new.tuple, indexes);
                count += 1;
                if count % ROWS_PER_COMMAND == 0 {
                    pg_sys::CommandCounterIncrement();
                    clock::check_for_interrupts();
                }
            });
            pg_sys::CatalogCloseIndexes(indexes);
            pg_sys::CommandCounterIncrement();
        }
    }

    pub fn delete(self, keys: &[Key]) {
        let table = Table::open(self.table, pg_sys::RowExclusiveLock);
        for row in self.rows(keys) {
            // SAFETY: the table is open, and the row was just read from it.
            unsafe { pg_sys::CatalogTupleDelete(table.0, &raw mut (*row.tuple).t_self) };
        }
        // SAFETY: no precondition inside a transaction.
        unsafe { pg_sys::CommandCounterIncrement() };
    }

    /// A row with these values, and NULL elsewhere.
    pub fn new_row(self, values: &[Value]) -> Row {
        let layout = Table::open(self.table, pg_sys::AccessShareLock).layout();
        let (mut datums, mut nulls, _) = layout.spread(values);
        // SAFETY: both arrays have one entry for each column, of that column's type.
        let tuple = lasting(|| unsafe { pg_sys::heap_form_tuple(layout.0, datums.as_mut_ptr(), nulls.as_mut_ptr()) });
        Row { tuple, layout }
    }
}

/// Allocates memory that no commit or abort frees, so that a value can own it for as long as Rust lets the value live.
pub fn lasting<T>(allocate: impl FnOnce() -> *mut T) -> *mut T {
    // SAFETY: the context exists for the life of the process.
    unsafe { PgMemoryContexts::TopMemoryContext.switch_to(|_| allocate()) }
}

/// A condition on a column.
pub enum Key<'a> {
    Oid(&'static CStr, Oid),
    Name(&'static CStr, &'a Name),
    /// The OID is that of an object that initdb has not made.
    AfterInitdb(&'static CStr),
}

impl Key<'_> {
    fn prepare(&self, layout: &Layout) -> pg_sys::ScanKeyData {
        let (equal, at_least) = (pg_sys::BTEqualStrategyNumber as u16, pg_sys::BTGreaterEqualStrategyNumber as u16);
        let (column, strategy, compare, value) = match *self {
            Self::Oid(column, oid) => (column, equal, pg_sys::F_OIDEQ, Datum::from(oid)),
            Self::Name(column, name) => (column, equal, pg_sys::F_NAMEEQ, Datum::from(name.as_ptr())),
            Self::AfterInitdb(column) => (column, at_least, pg_sys::F_OIDGE, pg_sys::FirstNormalObjectId.into()),
        };
        let mut key = pg_sys::ScanKeyData::default();
        // SAFETY: the function compares values of the datum's type. `nameeq` stops at the end of a C string.
        unsafe { pg_sys::ScanKeyInit(&raw mut key, layout.number(column) as i16, strategy, compare.into(), value) };
        key
    }
}

/// A new value for a column.
pub struct Value {
    pub column: &'static CStr,
    pub datum: Option<Datum>,
}

impl Value {
    pub fn new(column: &'static CStr, value: impl IntoDatum) -> Self {
        Self { column, datum: value.into_datum() }
    }
}

/// A copy of a catalog row.
pub struct Row {
    tuple: pg_sys::HeapTuple,
    layout: Rc<Layout>,
}

impl Row {
    /// The value of a column that is never NULL.
    pub fn get<T: FromDatum + IntoDatum>(&self, column: &CStr) -> T {
        self.nullable(column).expect("the catalog column is NOT NULL")
    }

    pub fn nullable<T: FromDatum + IntoDatum>(&self, column: &CStr) -> Option<T> {
        // SAFETY: the column exists, and its type is checked before its value is read.
        unsafe {
            let type_oid = pg_sys::SPI_gettypeid(self.layout.0, self.layout.number(column));
            assert!(T::is_compatible_with(type_oid), "catalog column {column:?} has type {type_oid}");
            T::from_polymorphic_datum(self.datum(column)?, false, type_oid)
        }
    }

    /// For a column that only some majors have.
    pub fn has(&self, column: &CStr) -> bool {
        // SAFETY: the descriptor is our own copy.
        unsafe { pg_sys::SPI_fnumber(self.layout.0, column.as_ptr()) > 0 }
    }

    /// The block and the offset of the version that was read.
    pub fn address(&self) -> (u32, u16) {
        // SAFETY: the row owns its tuple.
        pgrx::itemptr::item_pointer_get_both(unsafe { (*self.tuple).t_self })
    }

    /// The raw value, which may point into this row.
    pub fn datum(&self, column: &CStr) -> Option<Datum> {
        let mut is_null = false;
        // SAFETY: the tuple has this layout, and the column exists.
        let datum =
            unsafe { pg_sys::SPI_getbinval(self.tuple, self.layout.0, self.layout.number(column), &raw mut is_null) };
        (!is_null).then_some(datum)
    }

    pub fn with(&self, values: &[Value]) -> Self {
        let (mut datums, mut nulls, mut given) = self.layout.spread(values);
        // SAFETY: the arrays have one entry for each column, of that column's type.
        let tuple = lasting(|| unsafe {
            pg_sys::heap_modify_tuple(
                self.tuple,
                self.layout.0,
                datums.as_mut_ptr(),
                nulls.as_mut_ptr(),
                given.as_mut_ptr(),
            )
        });
        Self { tuple, layout: Rc::clone(&self.layout) }
    }
}

impl Drop for Row {
    fn drop(&mut self) {
        // SAFETY: the row owns its copy of the tuple.
        unsafe { pg_sys::heap_freetuple(self.tuple) }
    }
}

struct Layout(pg_sys::TupleDesc);

impl Layout {
    fn number(&self, column: &CStr) -> i32 {
        // SAFETY: the descriptor is our own copy.
        let number = unsafe { pg_sys::SPI_fnumber(self.0, column.as_ptr()) };
        assert!(number > 0, "the catalog has no column {column:?}");
        number
    }

    /// For each column: its value, whether that is NULL, and whether one was given.
    fn spread(&self, values: &[Value]) -> (Vec<Datum>, Vec<bool>, Vec<bool>) {
        // SAFETY: the descriptor is our own copy.
        let count = unsafe { (*self.0).natts } as usize;
        let (mut datums, mut nulls, mut given) = (vec![Datum::null(); count], vec![true; count], vec![false; count]);
        for value in values {
            let at = self.number(value.column) as usize - 1;
            (datums[at], nulls[at], given[at]) = (value.datum.unwrap_or(Datum::null()), value.datum.is_none(), true);
        }
        (datums, nulls, given)
    }
}

impl Drop for Layout {
    fn drop(&mut self) {
        // SAFETY: the descriptor is our own copy, and no row refers to it any more.
        unsafe { pg_sys::FreeTupleDesc(self.0) }
    }
}

/// An open catalog. A lock for writing is kept until the transaction ends.
pub struct Table(pub pg_sys::Relation, u32);

impl Table {
    pub fn open(oid: Oid, lock: u32) -> Self {
        // SAFETY: raises an error if there is no such table.
        Self(unsafe { pg_sys::table_open(oid, lock as i32) }, lock)
    }

    fn layout(&self) -> Rc<Layout> {
        // SAFETY: the table is open.
        Rc::new(Layout(lasting(|| unsafe { pg_sys::CreateTupleDescCopy((*self.0).rd_att) })))
    }
}

impl Drop for Table {
    fn drop(&mut self) {
        let release = if self.1 == pg_sys::AccessShareLock { self.1 } else { pg_sys::NoLock };
        // After an error the abort closes the table, and the lock manager may not be fit to call before that.
        if !std::thread::panicking() {
            // SAFETY: the table is open, and is not used again.
            unsafe { pg_sys::table_close(self.0, release as i32) }
        }
    }
}
