//! Turns a table's rows into bytes, which are equal exactly if the rows are.
//!
//! Both sides print the columns that they share under the new side's names. The new side then adds each column of its own
//! that differs from its default.

use std::ops::Range;

use diffing::batch::Row;
use pgrx::pg_sys::{self, Datum, FormData_pg_attribute};
use serde::{Deserialize, Serialize};

use super::description::Description;
use super::expression::{Expression, Prepared};
use super::render::{Field, Printed, Shapes, Writer};
pub use super::scan::RowVersion;
use super::scan::Stored;
use super::{Open, large_objects, name_of, scan};
use crate::diff::handover::Handover;
use crate::diff::new_names::NewNames;
use crate::pg::base::encoding::Encoding;
use crate::pg::base::error::{Code, Error};
use crate::pg::base::memory::Scratch;
use crate::pg::base::text::Text;
use crate::pg::catalog::inventory;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Form {
    /// An object of the columns, and one of the key's if there is a key. [`json_of`] reads both.
    Json {
        /// Whether a value begins with the row as its own side has it, before what [`compared`] returns.
        shows_own: bool,
        /// Whether the caller's database is in UTF-8.
        is_unicode: bool,
    },
    /// Each shared column's output, for `input`. Such a row has no key.
    Text,
}

#[derive(Serialize, Deserialize)]
pub struct Wanted {
    pub name: Text,
    pub usage: Usage,
}

#[derive(Serialize, Deserialize)]
pub enum Usage {
    /// Both sides have it. `label` is its name on the new one.
    Shared { label: Text, is_key: bool },
    /// It counts where it differs from its default.
    Added,
    /// It does not count.
    Shown,
}

#[derive(Serialize, Deserialize)]
pub enum Request {
    Rows(Rows),
    /// Those of the rows in these blocks of each part, whatever the policies. Each is sent as a row's key.
    Versions {
        blocks: Vec<Vec<Range<u32>>>,
        only_toasted: bool,
    },
}

#[derive(Serialize, Deserialize)]
pub struct Rows {
    /// The sender has checked that they are readable.
    pub columns: Vec<Wanted>,
    /// Empty for the new side.
    pub new_names: NewNames,
    pub form: Form,
    pub encoding: Encoding,
    /// For each of the table's parts.
    pub blocks: Vec<Vec<Range<u32>>>,
    /// For each part, whether the other side lacks its file.
    pub rewritten: Vec<bool>,
    /// In order.
    pub skipped: Vec<RowVersion>,
    /// To apply to the owners of large objects.
    pub handover: Option<Handover>,
}

/// A key or a value of [`Form::Json`], without its notes.
pub fn json_of(bytes: &[u8]) -> &[u8] {
    std::ffi::CStr::from_bytes_until_nul(bytes).map_or(bytes, std::ffi::CStr::to_bytes)
}

/// The part that counts of a value that begins with its own side's row.
pub fn compared(value: &[u8]) -> &[u8] {
    &value[json_of(value).len()..]
}

/// The values in a row of [`Form::Text`].
pub fn texts_of(row: &[u8]) -> impl Iterator<Item = Option<&[u8]>> {
    row.split(|&byte| byte == 0).map(|field| field.get(1..))
}

/// Visits what the active snapshot sees.
pub fn read(table: &Description, request: &Request, mut visit: impl FnMut(Row)) {
    match request {
        Request::Rows(request) => read_rows(table, request, visit),
        Request::Versions { blocks, only_toasted } => {
            let mut list = |row: Stored| {
                if !only_toasted || row.is_toasted() {
                    visit(Row { key: &row.version(), value: &[] });
                }
                false
            };
            for (part, blocks) in table.parts.iter().zip(blocks).filter(|(_, blocks)| !blocks.is_empty()) {
                scan::rows(&Open::new(part.oid), blocks, &mut list, &mut |_, _| ());
            }
        }
    }
}

/// Leaves out those that row security hides.
fn read_rows(table: &Description, request: &Rows, mut visit: impl FnMut(Row)) {
    let mut is_wanted = |row: Stored| !row.is_toasted() || request.skipped.binary_search(&row.version()).is_err();
    // SAFETY: all that points into either context is dropped before that is reset. Each value has its column's type,
    // which is the same in a table and its partitions.
    unsafe {
        Scratch::new().run(|| {
            let root = Open::new(table.members[0].oid);
            let (all, scratch) = (root.columns(), Scratch::new());
            let column =
                |name: &Text| *all.iter().find(|column| name_of(column) == *name).expect("the table is locked");
            let columns: Vec<_> = request.columns.iter().map(|wanted| column(&wanted.name)).collect();
            let (mut selection, mut printer) =
                (Selection::new(&root, &columns, table.as_owner), Printer::new(&columns, request));
            let handover =
                request.handover.filter(|_| table.oid() == inventory::catalog_named("pg_largeobject_metadata"));
            for ((part, blocks), &is_rewritten) in table.parts.iter().zip(&request.blocks).zip(&request.rewritten) {
                let part = Open::new(part.oid);
                let own = part.columns();
                let places: Vec<_> = own.iter().map(|own| (place(own), place(&column(&name_of(own))))).collect();
                printer.set_defaults(|at| {
                    let own = own.iter().find(|own| name_of(own) == request.columns[at].name)?;
                    // A rewrite has put the value into the rows, and the catalog has forgotten it.
                    let declared = || is_rewritten.then(|| Expression::constant_default(&root, &columns[at]))?;
                    part.missing_value(own).or_else(declared)
                });
                scan::rows(&part, blocks, &mut is_wanted, &mut |values, nulls| {
                    scratch.run(|| {
                        let handed = handover.map(|handover| large_objects::handed_over(handover, values, nulls));
                        let (values, nulls) =
                            handed.as_ref().map_or((values, nulls), |(values, nulls)| (values, nulls));
                        if let Some(values) = selection.select(&places, values, nulls) {
                            printer.print(values);
                            visit(Row { key: &printer.key, value: &printer.value });
                        }
                    });
                });
            }
            pg_sys::FreeExecutorState(selection.state);
        });
    }
}

fn place(column: &FormData_pg_attribute) -> usize {
    column.attnum as usize - 1
}

/// Does what `SELECT columns FROM table` does with a row.
struct Selection {
    state: *mut pg_sys::EState,
    /// Its scan tuple has the table's layout.
    context: *mut pg_sys::ExprContext,
    policy: Option<Prepared>,
    /// Each column's place, and its expression if it is virtual.
    sources: Vec<(usize, Option<Prepared>)>,
    values: Vec<Option<Datum>>,
}

impl Selection {
    /// # Safety
    /// The columns must be the table's, and the result must not outlive the current memory context.
    unsafe fn new(table: &Open, columns: &[FormData_pg_attribute], as_owner: bool) -> Self {
        // SAFETY: the caller's promise. The slot is filled with NULLs, and stays filled.
        unsafe {
            let state = pg_sys::CreateExecutorState();
            let prepare = |found: Result<Option<Expression>, _>| match found {
                Ok(expression) => expression.map(|expression| expression.prepare(state)),
                Err(_) => Error::new(Code::ERRCODE_T_R_SERIALIZATION_FAILURE, "the policies have changed meanwhile")
                    .hint("Try again.")
                    .raise(),
            };
            let (context, layout) = (pg_sys::CreateExprContext(state), pg_sys::CreateTupleDescCopy(table.layout()));
            let slot = pg_sys::MakeSingleTupleTableSlot(layout, &raw const pg_sys::TTSOpsVirtual);
            (*context).ecxt_scantuple = pg_sys::ExecStoreAllNullTuple(slot);
            let source = |column| (place(column), prepare(Expression::of_virtual_column(table, column)));
            let (policy, sources) =
                (prepare(Expression::of_policies(table, as_owner)), columns.iter().map(source).collect());
            Self { state, context, policy, sources, values: vec![None; columns.len()] }
        }
    }

    /// `None` if the policies hide the row.
    ///
    /// # Safety
    /// `places` must pair each column's place in the row with its place in the table.
    unsafe fn select(
        &mut self,
        places: &[(usize, usize)],
        values: &[Datum],
        nulls: &[bool],
    ) -> Option<&[Option<Datum>]> {
        // SAFETY: the caller's promise.
        unsafe {
            let pg_sys::TupleTableSlot { tts_values, tts_isnull, .. } = *(*self.context).ecxt_scantuple;
            for &(from, to) in places {
                (*tts_values.add(to), *tts_isnull.add(to)) = (values[from], nulls[from]);
            }
            if let Some(policy) = &self.policy {
                policy.evaluate(self.context).filter(|passes| passes.value() != 0)?;
            }
            for (value, (place, expression)) in self.values.iter_mut().zip(&self.sources) {
                *value = match expression {
                    Some(expression) => expression.evaluate(self.context),
                    None => (!*tts_isnull.add(*place)).then(|| *tts_values.add(*place)),
                };
            }
        }
        Some(&self.values)
    }
}

enum Style {
    Json { key: Vec<Field>, row: Vec<Field>, own: Option<Vec<Field>> },
    Text(Vec<(usize, Printed)>),
}

/// A column that the other side lacks.
struct Added {
    place: usize,
    field: [Field; 1],
    /// The JSON and the notes of its default.
    default: [Vec<u8>; 2],
}

struct Printer {
    style: Style,
    added: Vec<Added>,
    writer: Writer,
    encodings: [Encoding; 2],
    key: Vec<u8>,
    value: Vec<u8>,
}

impl Printer {
    fn new(columns: &[FormData_pg_attribute], request: &Rows) -> Self {
        let (mut own_shapes, mut shapes) = (Shapes::default(), Shapes::under(request.new_names.clone()));
        let all = || request.columns.iter().enumerate();
        let mut field = |place: usize, name: &Text| own_shapes.field(name, place, columns[place].atttypid);
        let shared = || {
            all().filter_map(|(place, wanted)| match &wanted.usage {
                Usage::Shared { label, is_key } => Some((place, label, *is_key)),
                _ => None,
            })
        };
        let (style, is_unicode) = match request.form {
            Form::Json { shows_own, is_unicode } => {
                let mut renamed = |(at, label, _): (usize, &Text, bool)| shapes.field(label, at, columns[at].atttypid);
                let key = shared().filter(|&(.., is_key)| is_key).map(&mut renamed).collect();
                let row = shared().map(renamed).collect();
                let own = shows_own.then(|| all().map(|(at, wanted)| field(at, &wanted.name)).collect());
                (Style::Json { key, row, own }, is_unicode)
            }
            Form::Text => {
                (Style::Text(shared().map(|(at, ..)| (at, shapes.printed(columns[at].atttypid))).collect()), true)
            }
        };
        let added = all().filter(|(_, wanted)| matches!(wanted.usage, Usage::Added));
        let added = added
            .map(|(place, wanted)| Added { place, field: [field(place, &wanted.name)], default: Default::default() })
            .collect();
        let (writer, encodings) = (Writer::new(is_unicode), [Encoding::of_database(), request.encoding]);
        Self { style, added, writer, encodings, key: Vec::new(), value: Vec::new() }
    }

    /// # Safety
    /// `default` must give a value of the column that has this place.
    unsafe fn set_defaults(&mut self, default: impl Fn(usize) -> Option<Datum>) {
        for added in &mut self.added {
            let mut values = vec![None; added.place];
            values.push(default(added.place));
            // SAFETY: the caller's promise.
            unsafe { self.writer.row(&added.field, &values) };
            added.default = [self.writer.json.clone(), self.writer.notes.clone()];
        }
    }

    /// # Safety
    /// The values must be those of the columns.
    unsafe fn print(&mut self, values: &[Option<Datum>]) {
        let Self { style, added, writer, encodings: [from, to], key, value } = self;
        key.clear();
        value.clear();
        let mut write = |fields: &[Field], out: &mut Vec<u8>, has_notes| {
            // SAFETY: the caller's promise.
            unsafe { writer.row(fields, values) };
            out.extend_from_slice(&from.convert(&writer.json, *to));
            out.push(0);
            out.extend_from_slice(if has_notes { &writer.notes } else { &[] });
        };
        let compared = match style {
            Style::Json { key: key_fields, row, own } => {
                own.iter().for_each(|own| write(own, value, false));
                let compared = if key_fields.is_empty() {
                    key
                } else {
                    write(key_fields, key, true);
                    value
                };
                write(row, compared, true);
                compared
            }
            Style::Text(outputs) => {
                for (place, output) in outputs {
                    if let Some(value) = values[*place] {
                        key.push(b'=');
                        // SAFETY: the caller's promise.
                        let text = unsafe { output.call(value) };
                        key.extend_from_slice(&from.convert(&text, *to));
                    }
                    key.push(0);
                }
                key
            }
        };
        for Added { field, default, .. } in added {
            // SAFETY: the caller's promise.
            unsafe { writer.row(field, values) };
            if [&writer.json, &writer.notes] != default.each_ref() {
                compared.extend_from_slice(&writer.json);
                compared.extend_from_slice(&writer.notes);
            }
        }
    }
}
