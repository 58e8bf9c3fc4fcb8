//! Measures what each statement of a script does: its time, its locks, its rewrites and its WAL.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::{CStr, c_void};
use std::time::{Duration, Instant};

use pgrx::pg_sys::{self, Oid, SubTransactionId, SubXactEvent, XactEvent};
use serde::{Deserialize, Serialize};

use crate::job::script::{Session, Statement};
use crate::pg::base::error::Code;
use crate::pg::base::guard::guard;
use crate::pg::base::text::{Name, Text};
use crate::pg::catalog::objects::RELATIONS;
use crate::pg::catalog::{Key, Row};
use crate::pg::process::own_locks::OwnLocks;

thread_local! {
    static LOCKS: RefCell<Locks> = RefCell::default();
    /// The relations whose catalog rows can have changed since they were read. The invalid OID stands for all.
    static CHANGED: RefCell<HashSet<Oid>> = RefCell::default();
}

#[derive(Default)]
struct Locks {
    /// What the open transaction held when the statement began.
    before: OwnLocks,
    now: OwnLocks,
    /// The modes, as bits, that the statement has taken or strengthened, whether or not it has given them up again.
    taken: HashMap<Oid, i32>,
}

impl Locks {
    fn note(&mut self) {
        self.now.read();
        for (relation, modes) in self.now.stronger_than(&self.before) {
            *self.taken.entry(relation).or_default() |= modes;
        }
    }

    fn end_statement(&mut self) -> HashMap<Oid, i32> {
        self.note();
        std::mem::swap(&mut self.before, &mut self.now);
        std::mem::take(&mut self.taken)
    }
}

#[derive(Serialize, Deserialize)]
pub struct Effects {
    pub elapsed: Duration,
    /// Each relation's strongest mode, unless its transaction held one as strong before.
    pub locks: BTreeMap<Text, String>,
    pub rewritten: Vec<Text>,
    pub wal_bytes: u64,
    pub error: Option<Failure>,
}

#[derive(Serialize, Deserialize)]
pub struct Failure {
    pub message: Text,
    pub detail: Option<Text>,
    pub hint: Option<Text>,
    /// Whether a foreign server, a user mapping or one of their options was not found.
    pub lacks_foreign_object: bool,
}

/// A relation that is neither temporary, nor a catalog, nor for TOAST.
struct Relation {
    place: (Oid, Name),
    /// As SQL spells it, with its schema.
    spelling: Text,
    /// `None` unless it is a table or a materialized view.
    file: Option<Oid>,
}

pub struct Observer<'a> {
    session: &'a Session,
    /// Only those that a statement newly locks, or changes, are read again.
    relations: HashMap<Oid, Relation>,
    /// A rollback brings one of these back, which is no rewrite.
    files: HashSet<Oid>,
}

impl<'a> Observer<'a> {
    /// At most once in a process.
    pub fn new(session: &'a Session) -> Self {
        // SAFETY: the callbacks last as long as the process.
        unsafe {
            pg_sys::RegisterXactCallback(Some(on_event), std::ptr::null_mut());
            pg_sys::RegisterSubXactCallback(Some(on_subtransaction), std::ptr::null_mut());
            pg_sys::CacheRegisterRelcacheCallback(Some(on_change), pg_sys::Datum::null());
        }
        let found = session.between_statements(|| RELATIONS.map(&[], read));
        let relations: HashMap<_, _> = found.into_iter().flatten().collect();
        let files = relations.values().filter_map(|relation| relation.file).collect();
        Self { session, relations, files }
    }

    pub fn run(&mut self, statement: &Statement) -> Effects {
        LOCKS.with_borrow_mut(|locks| locks.taken.clear());
        let (began, wal_before) = (Instant::now(), wal_bytes());
        let error = self.session.try_run(statement).err();
        let (elapsed, wal_bytes) = (began.elapsed(), wal_bytes() - wal_before);
        let error = error.map(|error| Failure {
            message: error.text(),
            detail: error.detail(),
            hint: error.hint(),
            lacks_foreign_object: error.is_from("foreigncmds.c", Code::ERRCODE_UNDEFINED_OBJECT),
        });
        let mut effects = Effects { elapsed, locks: BTreeMap::new(), rewritten: Vec::new(), wal_bytes, error };
        self.session.between_statements(|| {
            let mut taken = LOCKS.with_borrow_mut(Locks::end_statement);
            let mut changed = CHANGED.take();
            if changed.contains(&Oid::INVALID) {
                changed.extend(self.relations.keys());
            }
            changed.into_iter().for_each(|oid| _ = taken.entry(oid).or_default());
            for (oid, modes) in taken.into_iter().filter(|(oid, _)| oid.to_u32() >= pg_sys::FirstNormalObjectId) {
                self.account(oid, modes, &mut effects);
            }
        });
        effects.rewritten.sort();
        effects
    }

    fn account(&mut self, oid: Oid, modes: i32, effects: &mut Effects) {
        let before = self.relations.remove(&oid);
        self.relations.extend(RELATIONS.map(&[Key::Oid(c"oid", oid)], read).into_iter().flatten());
        let after = self.relations.get(&oid);
        let is_new_file = after.and_then(|after| after.file).is_some_and(|file| self.files.insert(file));
        // The name that the statement has found. The spelling from before is stale if its schema was renamed meanwhile.
        let moved = before.as_ref().filter(|before| after.is_none_or(|after| after.place != before.place));
        let Some(Relation { spelling, .. }) = moved.or(after) else { return };
        // REINDEX CONCURRENTLY has two relations of one name. Others have waited for the older.
        if modes != 0 && (before.is_some() || !effects.locks.contains_key(spelling)) {
            // SAFETY: the mode is one of those for relations, and its name is a constant.
            let mode =
                unsafe { CStr::from_ptr(pg_sys::GetLockmodeName(pg_sys::DEFAULT_LOCKMETHOD as _, modes.ilog2() as _)) };
            effects.locks.insert(spelling.clone(), mode.to_string_lossy().into());
        }
        if is_new_file && before.is_some() {
            effects.rewritten.push(spelling.clone());
        }
    }
}

fn read(row: Row) -> Option<(Oid, Relation)> {
    let (oid, schema) = (row.get::<Oid>(c"oid"), row.get::<Oid>(c"relnamespace"));
    let is_temporary = row.get::<i8>(c"relpersistence") as u8 == pg_sys::RELPERSISTENCE_TEMP;
    if oid.to_u32() < pg_sys::FirstNormalObjectId || schema.to_u32() == pg_sys::PG_TOAST_NAMESPACE || is_temporary {
        return None;
    }
    let name = row.get::<Name>(c"relname");
    // SAFETY: both names are C strings, or that of a missing schema is null, which is allowed.
    let spelling = unsafe {
        Text::from_ptr(pg_sys::quote_qualified_identifier(pg_sys::get_namespace_name(schema), name.as_ptr()))
    };
    let is_table = [pg_sys::RELKIND_RELATION, pg_sys::RELKIND_MATVIEW].contains(&(row.get::<i8>(c"relkind") as u8));
    Some((oid, Relation { place: (schema, name), spelling, file: row.nullable(c"relfilenode").filter(|_| is_table) }))
}

fn wal_bytes() -> u64 {
    // SAFETY: reads a variable of the backend.
    unsafe { pg_sys::pgWalUsage.wal_bytes }
}

/// PostgreSQL calls this when it changes a relation's catalog rows, and again when it rolls that back.
unsafe extern "C-unwind" fn on_change(_: pg_sys::Datum, relation: Oid) {
    // The process can be past its thread's end.
    _ = CHANGED.try_with(|changed| changed.borrow_mut().insert(relation));
}

/// A statement can have many transactions, as `CREATE INDEX CONCURRENTLY` has. Each still has its locks at these events.
unsafe extern "C-unwind" fn on_event(event: XactEvent::Type, _: *mut c_void) {
    if event == XactEvent::XACT_EVENT_PRE_COMMIT || event == XactEvent::XACT_EVENT_ABORT {
        // SAFETY: this frame has nothing to drop.
        unsafe { note_locks() }
    }
}

/// A block whose `EXCEPTION` handler fires gives up its locks, just after this event. Others have waited for them.
unsafe extern "C-unwind" fn on_subtransaction(
    event: SubXactEvent::Type,
    _: SubTransactionId,
    _: SubTransactionId,
    _: *mut c_void,
) {
    if event == SubXactEvent::SUBXACT_EVENT_ABORT_SUB {
        // SAFETY: this frame has nothing to drop.
        unsafe { note_locks() }
    }
}

/// # Safety
/// The caller's frame must have nothing to drop.
unsafe fn note_locks() {
    // SAFETY: the caller's promise. A process that exits in a transaction aborts it, and can be past its thread's end.
    unsafe { guard(|| _ = LOCKS.try_with(|locks| locks.borrow_mut().note())) }
}
