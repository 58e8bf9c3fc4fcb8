//! Writes a table's masked rows to new files, once, and then builds its indexes.
//!
//! These are the steps of `REFRESH MATERIALIZED VIEW`: the rows go, frozen, into a transient heap whose files the table
//! then takes. So the table keeps its OID and all that depends on it, and the new files never hold a real value. Fakes are
//! made here and not by a query, so their key reaches no statement, catalog or log.

use std::borrow::Cow;
use std::cell::Cell;
use std::collections::HashMap;
use std::ops::Range;
use std::ptr::null_mut;

use masking::fakes::{Faker, Limits};
use masking::key::Key;
use masking::nested;
use masking::rules::{Fake, Rule};
use masking::schema::{Column, Table};
use masking::search::{self, Replaced};
use pgrx::pg_sys::ffi::pg_guard_ffi_boundary as call;
use pgrx::pg_sys::{self, Datum, TupleTableSlot};

use super::expression::{Evaluator, Expression};
use super::values::Converter;
use crate::diff::table::{Open, scan};
use crate::mask::text;
use crate::pg::base::error::{Code, Error};
use crate::pg::base::memory::Scratch;
use crate::pg::base::sys::{finish_heap_swap, make_new_heap};
use crate::pg::base::text::Text;
use crate::pg::catalog;

const EXCLUSIVE: i32 = pg_sys::AccessExclusiveLock as i32;

/// The limits of `COPY` for the rows that are written together.
const BATCH_ROWS: usize = 1000;
const BATCH_BYTES: usize = 65535;

pub struct Work<'a> {
    pub table: &'a Table,
    /// The columns that are not kept.
    pub rules: Vec<(&'a Column, &'a Rule)>,
    pub key: Key,
    pub limits: &'a HashMap<Fake, Limits>,
    /// The number of the column that is being worked on, for an error's message, or else 0.
    pub column: Cell<i16>,
}

enum NewValue<'a> {
    Constant(Option<Datum>),
    Computed(Expression),
    Fake(Faker<'a>),
}

struct Masked<'a> {
    column: &'a Column,
    converter: Converter,
    new: NewValue<'a>,
    /// What its real values are remembered as, if they are.
    kind: Option<Fake>,
}

/// Turns each real row into a masked one that satisfies the table's constraints.
pub struct Masker<'a> {
    work: &'a Work<'a>,
    table: &'a Open,
    evaluator: Evaluator<'a>,
    masked: Vec<Masked<'a>>,
    generated: Vec<(&'a Column, Expression)>,
    checks: Vec<(Text, Expression)>,
    partition: Option<Expression>,
    /// The places that store nothing: dropped and virtual columns.
    unstored: Vec<usize>,
    real: Slot,
    new: Slot,
}

impl<'a> Masker<'a> {
    /// Raises an error if a rule's value or expression does not suit its column.
    pub fn new(work: &'a Work<'a>, table: &'a Open) -> Self {
        let evaluator = Evaluator::new(table);
        let prepare = |&(column, rule): &(&'a Column, &Rule)| {
            work.column.set(column.number);
            let mut converter = Converter::of(column);
            let new = match rule {
                Rule::Fake(fake) => NewValue::Fake(Faker { key: work.key, fake: *fake, limits: work.limits }),
                Rule::Sql(sql) => NewValue::Computed(evaluator.of_sql(&text::write(sql), column)),
                Rule::Value(value) => NewValue::Constant(converter.parse(Some(&nested::constant(value, column)))),
                Rule::Default if let Some(default) = evaluator.default_of(column) => NewValue::Computed(default),
                _ => NewValue::Constant(converter.parse(None)),
            };
            Masked {
                column,
                converter,
                new,
                kind: search::is_distinctive(column, rule).then(|| search::kind_of(column, rule)),
            }
        };
        let masked = work.rules.iter().map(prepare).collect();
        work.column.set(0);
        let generated = work.table.columns.iter().filter(|column| column.is_generated);
        let generated = generated.filter_map(|column| Some((column, evaluator.default_of(column)?))).collect();
        // SAFETY: the table is open.
        let layout = unsafe { pgrx::PgTupleDesc::from_pg_unchecked(table.layout()) };
        let unstored = layout.iter().filter(|column| column.attisdropped || column.attgenerated as u8 == b'v');
        let unstored = unstored.map(|column| column.attnum as usize - 1).collect();
        let (checks, partition) = (evaluator.checks(), evaluator.partition_constraint());
        Self {
            work,
            table,
            evaluator,
            masked,
            generated,
            checks,
            partition,
            unstored,
            real: Slot::of(table),
            new: Slot::of(table),
        }
    }

    /// Gives the table the masked rows of these blocks, and no others. Those that now belong in another partition go to
    /// the table that `for_moved` makes, whose one column has this table's row type.
    pub fn write(mut self, blocks: &[Range<u32>], replaced: &mut Replaced, for_moved: impl Fn() -> u32) -> Written {
        let (table, class, scratch) = (self.table, self.table.class(), Scratch::new());
        // SAFETY: the table is open, and its rows have the layout of the slots and of the new heap. Nothing that a row
        // allocates is used after it has been copied.
        unsafe {
            pg_sys::LockRelationOid(class.oid, EXCLUSIVE);
            let copy = make_new_heap(class.oid, class.reltablespace, class.relam, class.relpersistence, EXCLUSIVE);
            let (mut batch, mut moved) = (Batch::new(Open::new(copy)), None);
            scan::rows(table, blocks, &mut |_| true, &mut |values, nulls| {
                scratch.run(|| {
                    self.mask(values, nulls, replaced);
                    if self.partition.is_some_and(|bounds| self.evaluator.violates(bounds, self.new.0)) {
                        let open = || catalog::Table::open(for_moved().into(), pg_sys::RowExclusiveLock);
                        self.new.insert_whole(moved.get_or_insert_with(open));
                    } else {
                        batch.push(&self.new);
                    }
                });
                self.evaluator.end_row();
            });
            batch.finish();
            Written { class, copy, has_moved_rows: moved.is_some() }
        }
    }

    /// # Safety
    /// The row must be one of the table's.
    unsafe fn mask(&mut self, values: &[Datum], nulls: &[bool], replaced: &mut Replaced) {
        let (mut first_names, mut last_names) = (Vec::new(), Vec::new());
        // SAFETY: the caller's promise. Each new value has its column's type.
        unsafe {
            self.real.fill(values, nulls);
            self.new.fill(values, nulls);
            self.unstored.iter().for_each(|&at| self.new.set(at, None));
            for Masked { column, converter, new, kind } in &mut self.masked {
                self.work.column.set(column.number);
                let is_read = !nulls[converter.at] && (kind.is_some() || matches!(new, NewValue::Fake(_)));
                let (real, mut printed) = (is_read.then(|| converter.print(values[converter.at])), None::<Cow<str>>);
                let value = match (new, &real) {
                    (NewValue::Constant(value), _) => *value,
                    (NewValue::Computed(expression), _) => self.evaluator.evaluate(*expression, self.real.0),
                    (NewValue::Fake(_), None) => None,
                    (NewValue::Fake(faker), Some(real)) => {
                        let of = |value: &str| faker.of(column.class, converter.unpadded(value));
                        let fake = if column.is_array { nested::map_array(real, of) } else { of(real) };
                        converter.parse(Some(printed.insert(fake.into())))
                    }
                };
                self.new.set_checked(column, value);
                let Some((kind, real)) = kind.zip(real) else { continue };
                let new = printed.or_else(|| value.map(|value| converter.print(value))).unwrap_or_default();
                replaced.add_from(column, kind, &real, &new);
                match kind {
                    Fake::FirstName => first_names.push((real != new, real)),
                    Fake::LastName => last_names.push((real != new, real)),
                    _ => {}
                }
            }
            for &(column, expression) in &self.generated {
                self.work.column.set(column.number);
                self.new.set_checked(column, self.evaluator.evaluate(expression, self.new.0));
            }
            self.work.column.set(0);
            self.unstored.iter().for_each(|&at| self.new.set(at, None));
            if let Some((name, _)) = self.checks.iter().find(|(_, check)| self.evaluator.violates(*check, self.new.0)) {
                Error::new(Code::ERRCODE_CHECK_VIOLATION, format!("a masked row violates check constraint \"{name}\""))
                    .hint(
                        "Give its columns other rules. A pseudonym keeps a value's form, and an sql rule can give any.",
                    )
                    .raise();
            }
        }
        for ((is_first_new, first), (is_last_new, last)) in first_names.iter().zip(&last_names) {
            if *is_first_new || *is_last_new {
                replaced.add_name(first, last);
            }
        }
    }
}

#[must_use]
pub struct Written {
    class: pg_sys::FormData_pg_class,
    copy: pg_sys::Oid,
    pub has_moved_rows: bool,
}

impl Written {
    /// Gives the table its new files, and builds its indexes, which checks their constraints. It must have been closed.
    pub fn swap(self) {
        // SAFETY: both tables are locked, and all rows are frozen.
        unsafe {
            let (frozen, multixact) = (pg_sys::RecentXmin, pg_sys::ReadNextMultiXactId());
            finish_heap_swap(
                self.class.oid,
                self.copy,
                false,
                false,
                true,
                true,
                frozen,
                multixact,
                self.class.relpersistence,
            );
        }
    }
}

/// A row as its values.
struct Slot(*mut TupleTableSlot);

impl Slot {
    fn of(table: &Open) -> Self {
        // SAFETY: the table is open. A copy of its layout needs no release.
        unsafe {
            let slot = pg_sys::MakeSingleTupleTableSlot(
                pg_sys::CreateTupleDescCopy(table.layout()),
                &raw const pg_sys::TTSOpsVirtual,
            );
            (*slot).tts_tableOid = table.class().oid;
            Self(pg_sys::ExecStoreAllNullTuple(slot))
        }
    }

    /// # Safety
    /// The row must have the slot's layout.
    unsafe fn fill(&self, values: &[Datum], nulls: &[bool]) {
        // SAFETY: the caller's promise.
        unsafe {
            (*self.0).tts_values.copy_from_nonoverlapping(values.as_ptr(), values.len());
            (*self.0).tts_isnull.copy_from_nonoverlapping(nulls.as_ptr(), nulls.len());
        }
    }

    /// # Safety
    /// The slot must have this place, and the value its type.
    unsafe fn set(&self, at: usize, value: Option<Datum>) {
        // SAFETY: the caller's promise.
        unsafe {
            (*(*self.0).tts_values.add(at), *(*self.0).tts_isnull.add(at)) =
                (value.unwrap_or(Datum::null()), value.is_none())
        }
    }

    /// # Safety
    /// As for [`Self::set`].
    unsafe fn set_checked(&self, column: &Column, value: Option<Datum>) {
        if value.is_none() && column.is_not_null {
            Error::new(Code::ERRCODE_NOT_NULL_VIOLATION, "the new value is NULL, and the column is NOT NULL")
                .hint("Use a rule that gives a value for every row.")
                .raise();
        }
        // SAFETY: the caller's promise.
        unsafe { self.set(column.number as usize - 1, value) }
    }

    /// # Safety
    /// The table's only column must have the row's type, and the table no index.
    unsafe fn insert_whole(&self, table: &catalog::Table) {
        // SAFETY: the caller's promise. The datum gets the row's TOAST values.
        unsafe {
            let TupleTableSlot { tts_tupleDescriptor: layout, tts_values, tts_isnull, .. } = *self.0;
            let mut row =
                pg_sys::heap_copy_tuple_as_datum(pg_sys::heap_form_tuple(layout, tts_values, tts_isnull), layout);
            let mut is_null = false;
            pg_sys::simple_heap_insert(
                table.0,
                pg_sys::heap_form_tuple((*table.0).rd_att, &raw mut row, &raw mut is_null),
            );
        }
    }
}

/// Rows on their way into a heap that this transaction has made.
struct Batch {
    table: Open,
    slots: Vec<*mut TupleTableSlot>,
    count: usize,
    bytes: usize,
    state: pg_sys::BulkInsertState,
    memory: pg_sys::MemoryContext,
}

impl Batch {
    const OPTIONS: i32 = (pg_sys::TABLE_INSERT_SKIP_FSM | pg_sys::TABLE_INSERT_FROZEN) as i32;

    fn new(table: Open) -> Self {
        // SAFETY: both last as long as the transaction.
        let (state, memory) = unsafe { (pg_sys::GetBulkInsertState(), pg_sys::CurrentMemoryContext) };
        Self { table, slots: Vec::new(), count: 0, bytes: 0, state, memory }
    }

    /// # Safety
    /// The row must have the table's layout.
    unsafe fn push(&mut self, row: &Slot) {
        // SAFETY: the caller's promise. A slot copies the row into the context in which it was made.
        unsafe {
            if self.count == self.slots.len() {
                let make = |_: &mut _| pg_sys::table_slot_create(self.table.raw(), null_mut());
                self.slots.push(pgrx::PgMemoryContexts::For(self.memory).switch_to(make));
            }
            let (to, from) = (self.slots[self.count], row.0);
            let copy = (*(*to).tts_ops).copyslot.expect("every slot has this");
            call(move || copy(to, from));
            self.bytes +=
                pg_sys::heap_compute_data_size((*from).tts_tupleDescriptor, (*from).tts_values, (*from).tts_isnull);
        }
        self.count += 1;
        if self.count == BATCH_ROWS || self.bytes > BATCH_BYTES {
            self.flush();
        }
    }

    fn flush(&mut self) {
        let (table, slots, count, state) = (self.table.raw(), self.slots.as_mut_ptr(), self.count as i32, self.state);
        // SAFETY: so many slots hold rows. Clearing frees each copy, and the closures are C calls alone.
        unsafe {
            let (insert, command) =
                ((*(*table).rd_tableam).multi_insert.expect("every table has this"), pg_sys::GetCurrentCommandId(true));
            call(move || insert(table, slots, count, command, Self::OPTIONS, state));
            for &slot in &self.slots[..self.count] {
                let clear = (*(*slot).tts_ops).clear.expect("every slot has this");
                call(move || clear(slot));
            }
        }
        (self.count, self.bytes) = (0, 0);
    }

    fn finish(mut self) {
        if self.count > 0 {
            self.flush();
        }
        let table = self.table.raw();
        // SAFETY: none of these is used again.
        unsafe {
            self.slots.iter().for_each(|&slot| pg_sys::ExecDropSingleTupleTableSlot(slot));
            pg_sys::FreeBulkInsertState(self.state);
            if let Some(finish) = (*(*table).rd_tableam).finish_bulk_insert {
                call(move || finish(table, Self::OPTIONS));
            }
        }
    }
}
