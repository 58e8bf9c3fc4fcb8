//! Turns a table's rows into bytes, which are equal exactly if the rows are.

use std::ops::Range;

use diffing::batch::Row;
use pgrx::pg_sys::{self, Datum, FormData_pg_attribute};
use serde::{Deserialize, Serialize};

use super::description::Description;
use super::expression::{Expression, Prepared};
use super::render::{Field, Shapes, Writer};
pub use super::scan::RowVersion;
use super::types::Output;
use super::{Open, name_of, scan};
use crate::pg::base::encoding::Encoding;
use crate::pg::base::error::{Code, Error};
use crate::pg::base::memory::Scratch;
use crate::pg::base::text::Text;

#[derive(Clone, Serialize, Deserialize)]
pub enum Form {
    /// An object of the columns, and one of those in `key` unless that is empty. [`json_of`] reads both.
    Json { key: Vec<Text> },
    /// Each column's output, for `input`. Such a row has no key.
    Text,
}

#[derive(Serialize, Deserialize)]
pub enum Request {
    Rows(Rows),
    /// Those of the rows that have TOAST values, in these blocks of each part. Each is sent as a row's key.
    Versions(Vec<Vec<Range<u32>>>),
}

#[derive(Serialize, Deserialize)]
pub struct Rows {
    /// The sender has checked that they are readable.
    pub columns: Vec<Text>,
    pub form: Form,
    pub encoding: Encoding,
    /// For each of the table's parts.
    pub blocks: Vec<Vec<Range<u32>>>,
    /// In order.
    pub skipped: Vec<RowVersion>,
}

/// A key or a value of [`Form::Json`], without its notes.
pub fn json_of(bytes: &[u8]) -> &[u8] {
    std::ffi::CStr::from_bytes_until_nul(bytes).map_or(bytes, std::ffi::CStr::to_bytes)
}

/// The values in a row of [`Form::Text`].
pub(super) fn texts_of(row: &[u8]) -> impl Iterator<Item = Option<&[u8]>> {
    row.split(|&byte| byte == 0).map(|field| field.get(1..))
}

/// Visits what the active snapshot sees.
pub fn read(table: &Description, request: &Request, mut visit: impl FnMut(Row)) {
    match request {
        Request::Rows(request) => read_rows(table, request, visit),
        Request::Versions(blocks) => {
            let mut list = |version: Option<RowVersion>| {
                version.inspect(|key| visit(Row { key, value: &[] }));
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
    let mut is_wanted =
        |version: Option<RowVersion>| version.is_none_or(|it| request.skipped.binary_search(&it).is_err());
    // SAFETY: all that points into either context is dropped before that is reset. Each value has its column's type,
    // which is the same in a table and its partitions.
    unsafe {
        Scratch::new().run(|| {
            let root = Open::new(table.members[0].oid);
            let (all, scratch) = (root.columns(), Scratch::new());
            let column =
                |name: &Text| *all.iter().find(|column| name_of(column) == *name).expect("the table is locked");
            let columns: Vec<_> = request.columns.iter().map(column).collect();
            let (mut selection, mut printer) = (Selection::new(&root, &columns), Printer::new(&columns, request));
            for (part, blocks) in table.parts.iter().zip(&request.blocks) {
                let part = Open::new(part.oid);
                let places: Vec<_> =
                    part.columns().iter().map(|own| (place(own), place(&column(&name_of(own))))).collect();
                scan::rows(&part, blocks, &mut is_wanted, &mut |values, nulls| {
                    scratch.run(|| {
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
    unsafe fn new(table: &Open, columns: &[FormData_pg_attribute]) -> Self {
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
            let (policy, sources) = (prepare(Expression::of_policies(table)), columns.iter().map(source).collect());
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
    Json { key: Vec<Field>, row: Vec<Field>, writer: Writer },
    Text(Vec<Output>),
}

struct Printer {
    style: Style,
    encodings: [Encoding; 2],
    key: Vec<u8>,
    value: Vec<u8>,
}

impl Printer {
    fn new(columns: &[FormData_pg_attribute], request: &Rows) -> Self {
        let mut shapes = Shapes::default();
        let mut fields = |wanted: &[Text]| {
            let named = request.columns.iter().zip(columns).enumerate().filter(|(_, (name, _))| wanted.contains(name));
            named.map(|(place, (name, column))| shapes.field(name, place, column.atttypid)).collect()
        };
        let style = match &request.form {
            Form::Json { key } => {
                Style::Json { key: fields(key), row: fields(&request.columns), writer: Writer::default() }
            }
            Form::Text => Style::Text(columns.iter().map(|column| Output::of(column.atttypid)).collect()),
        };
        Self { style, encodings: [Encoding::of_database(), request.encoding], key: Vec::new(), value: Vec::new() }
    }

    /// # Safety
    /// The values must be those of the columns.
    unsafe fn print(&mut self, values: &[Option<Datum>]) {
        let [from, to] = self.encodings;
        self.key.clear();
        self.value.clear();
        match &mut self.style {
            Style::Json { key, row, writer } => {
                let mut write = |fields: &[Field], out: &mut Vec<u8>| {
                    // SAFETY: the caller's promise.
                    unsafe { writer.row(fields, values) };
                    out.extend_from_slice(&from.convert(&writer.json, to));
                    out.push(0);
                    out.extend_from_slice(&writer.notes);
                };
                if key.is_empty() {
                    write(row, &mut self.key);
                } else {
                    write(key, &mut self.key);
                    write(row, &mut self.value);
                }
            }
            Style::Text(outputs) => {
                for (output, value) in outputs.iter().zip(values) {
                    if let Some(value) = *value {
                        self.key.push(b'=');
                        // SAFETY: the caller's promise.
                        self.key.extend_from_slice(&from.convert(unsafe { output.call(value) }, to));
                    }
                    self.key.push(0);
                }
            }
        }
    }
}
