//! Writes values as `to_jsonb` does, except that it calls no cast.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ffi::CStr;
use std::ptr::null_mut;
use std::rc::Rc;

use diffing::json;
use diffing::labels::Relabel;
use pgrx::pg_sys::{self, Datum, Oid};

use super::types::{Kind, Output};
use super::{columns_of, name_of};
use crate::diff::new_names::NewNames;
use crate::pg::base::text::Text;

/// How the values of a type are written. It must not outlive the memory context in which it was made.
pub enum Shape {
    Boolean,
    /// Of this many bytes.
    Integer(u8),
    Number(Output),
    Text,
    Moment(Oid),
    Json(Output),
    Jsonb(Output),
    Array(Oid, Rc<Shape>),
    Composite(pg_sys::TupleDesc, Vec<Field>),
    Other(Printed),
}

/// A type's output, with the new side's labels.
pub struct Printed(Output, Option<Rc<Relabel>>);

impl Printed {
    /// # Safety
    /// As for [`Output::call`].
    pub unsafe fn call<'a>(&self, value: Datum) -> Cow<'a, [u8]> {
        // SAFETY: the caller's promise.
        let text = unsafe { self.0.call(value) };
        self.1.as_ref().map_or(text.into(), |relabel| relabel.apply(text).into())
    }
}

pub struct Field {
    /// Its name as JSON, and a colon.
    label: Vec<u8>,
    /// Its place among the values.
    place: usize,
    shape: Rc<Shape>,
}

/// A type can occur many times within another.
#[derive(Default)]
pub struct Shapes {
    new_names: NewNames,
    known: HashMap<Oid, Rc<Shape>>,
    relabels: HashMap<Oid, Option<Rc<Relabel>>>,
}

impl Shapes {
    pub fn under(new_names: NewNames) -> Self {
        Self { new_names, ..Self::default() }
    }

    pub fn printed(&mut self, oid: Oid) -> Printed {
        Printed(Output::of(oid), self.relabel(oid))
    }

    /// `None` if the type has no label that has been renamed.
    fn relabel(&mut self, oid: Oid) -> Option<Rc<Relabel>> {
        if self.new_names.is_empty() || self.relabels.contains_key(&oid) {
            return self.relabels.get(&oid)?.clone();
        }
        // SAFETY: the one only raises an error, and the other takes any OID.
        let is_multirange = unsafe {
            pg_sys::check_stack_depth();
            pg_sys::get_typtype(oid) as u8 == pg_sys::TYPTYPE_MULTIRANGE
        };
        let found = match Kind::of(oid) {
            Kind::Base => None,
            Kind::Domain(inner, _) => return self.relabel(inner),
            Kind::Range(inner) if is_multirange => return self.relabel(inner),
            Kind::Range(inner) => self.relabel(inner).map(Relabel::Range),
            Kind::Array(inner) => self.relabel(inner).map(Relabel::Array),
            Kind::Enum => self.new_names.within(oid.to_u32()).map(|labels| {
                Relabel::Enum(labels.iter().map(|(old, new)| (old.as_bytes().into(), new.as_bytes().into())).collect())
            }),
            Kind::Composite(layout) => {
                let fields = Vec::from_iter(columns_of(layout).iter().map(|field| self.relabel(field.atttypid)));
                fields.iter().any(Option::is_some).then_some(Relabel::Row(fields))
            }
        };
        self.relabels.entry(oid).or_insert(found.map(Rc::new)).clone()
    }

    pub fn field(&mut self, name: &Text, place: usize, type_oid: Oid) -> Field {
        let mut label = Vec::new();
        json::push_string(&mut label, name.as_bytes());
        label.push(b':');
        Field { label, place, shape: self.of(type_oid) }
    }

    fn of(&mut self, oid: Oid) -> Rc<Shape> {
        if let Some(known) = self.known.get(&oid) {
            return Rc::clone(known);
        }
        // SAFETY: only raises an error.
        unsafe { pg_sys::check_stack_depth() };
        let shape = Rc::new(match (Kind::of(oid), oid) {
            (Kind::Domain(base, _), _) => return self.of(base),
            (Kind::Array(element), _) => Shape::Array(element, self.of(element)),
            (Kind::Composite(layout), _) => {
                let named = |field| (self.new_names.of(oid.to_u32(), &name_of(&field)).clone(), field);
                let mut fields = Vec::from_iter(columns_of(layout).into_iter().map(named));
                fields.sort_by(|one, other| one.0.cmp(&other.0));
                let fields =
                    fields.iter().map(|(name, field)| self.field(name, field.attnum as usize - 1, field.atttypid));
                Shape::Composite(layout, fields.collect())
            }
            (_, pg_sys::BOOLOID) => Shape::Boolean,
            (_, pg_sys::INT2OID) => Shape::Integer(2),
            (_, pg_sys::INT4OID) => Shape::Integer(4),
            (_, pg_sys::INT8OID) => Shape::Integer(8),
            (_, pg_sys::FLOAT4OID | pg_sys::FLOAT8OID | pg_sys::NUMERICOID) => Shape::Number(Output::of(oid)),
            (_, pg_sys::TEXTOID | pg_sys::VARCHAROID | pg_sys::BPCHAROID) => Shape::Text,
            (_, pg_sys::DATEOID | pg_sys::TIMESTAMPOID | pg_sys::TIMESTAMPTZOID) => Shape::Moment(oid),
            (_, pg_sys::JSONOID) => Shape::Json(Output::of(oid)),
            (_, pg_sys::JSONBOID) => Shape::Jsonb(Output::of(oid)),
            _ => Shape::Other(self.printed(oid)),
        });
        self.known.insert(oid, Rc::clone(&shape));
        shape
    }
}

/// Two rows are equal if both parts are.
#[derive(Default)]
pub struct Writer {
    pub json: Vec<u8>,
    /// What JSON loses: the lower bounds of arrays, and which values were JSON already, as `null` can be.
    pub notes: Vec<u8>,
    values: u32,
    /// Whether the JSON is for a database in UTF-8.
    is_unicode: bool,
}

impl Writer {
    pub fn new(is_unicode: bool) -> Self {
        Self { is_unicode, ..Self::default() }
    }

    /// Replaces the last row.
    ///
    /// # Safety
    /// Each field's place must hold a value of its type. This allocates in the current memory context.
    pub unsafe fn row(&mut self, fields: &[Field], values: &[Option<Datum>]) {
        self.json.clear();
        self.notes.clear();
        self.values = 0;
        // SAFETY: the caller's promise.
        unsafe { self.object(fields, values) }
    }

    fn note(&mut self, number: i32) {
        self.notes.extend([self.values.to_ne_bytes(), number.to_ne_bytes()].as_flattened());
    }

    /// # Safety
    /// As for [`Self::row`].
    unsafe fn object(&mut self, fields: &[Field], values: &[Option<Datum>]) {
        self.json.push(b'{');
        for (number, field) in fields.iter().enumerate() {
            if number > 0 {
                self.json.push(b',');
            }
            self.json.extend_from_slice(&field.label);
            // SAFETY: the caller's promise.
            unsafe { self.value(&field.shape, values[field.place]) };
        }
        self.json.push(b'}');
    }

    /// # Safety
    /// The value must have the shape's type.
    unsafe fn value(&mut self, shape: &Shape, value: Option<Datum>) {
        self.values = self.values.wrapping_add(1);
        let Some(value) = value else { return self.json.extend_from_slice(b"null") };
        let out = &mut self.json;
        // SAFETY: the caller's promise.
        unsafe {
            match shape {
                Shape::Boolean => out.extend_from_slice(if value.value() as u8 == 0 { b"false" } else { b"true" }),
                Shape::Integer(bytes) => {
                    let unused = 64 - 8 * bytes;
                    let number = (value.value() as i64) << unused >> unused;
                    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
                }
                Shape::Number(output) => match output.call(value) {
                    digits @ [.., b'0'..=b'9'] => out.extend_from_slice(digits),
                    word => json::push_string(out, word),
                },
                Shape::Text => {
                    let text = pg_sys::pg_detoast_datum_packed(value.cast_mut_ptr());
                    json::push_string(out, pgrx::varlena_to_byte_slice(text));
                }
                Shape::Moment(oid) => {
                    let text = pg_sys::JsonEncodeDateTime(null_mut(), value, *oid, std::ptr::null());
                    json::push_string(out, CStr::from_ptr(text).to_bytes());
                }
                Shape::Json(output) => {
                    let text = output.call(value);
                    let fits = json::fits_jsonb(text, self.is_unicode);
                    if fits {
                        out.extend_from_slice(text)
                    } else {
                        json::push_string(out, text)
                    }
                    self.note((!fits).into());
                }
                Shape::Jsonb(output) => {
                    out.extend_from_slice(output.call(value));
                    self.note(0);
                }
                Shape::Array(element, shape) => self.array(*element, shape, value),
                Shape::Composite(layout, fields) => self.composite(*layout, fields, value),
                Shape::Other(output) => json::push_string(out, &output.call(value)),
            }
        }
    }

    /// # Safety
    /// The value must be an array of `element`, which has this shape.
    unsafe fn array(&mut self, element: Oid, shape: &Shape, value: Datum) {
        let (mut length, mut is_by_value, mut alignment) = (0, false, 0);
        let (mut values, mut nulls, mut count) = (null_mut(), null_mut(), 0);
        // SAFETY: the caller's promise. The header is followed by each dimension's length, and then its lower bound.
        unsafe {
            pg_sys::check_stack_depth();
            let array = pg_sys::pg_detoast_datum(value.cast_mut_ptr()).cast::<pg_sys::ArrayType>();
            pg_sys::get_typlenbyvalalign(element, &raw mut length, &raw mut is_by_value, &raw mut alignment);
            let (to_values, to_nulls) = (&raw mut values, &raw mut nulls);
            pg_sys::deconstruct_array(
                array,
                element,
                length.into(),
                is_by_value,
                alignment,
                to_values,
                to_nulls,
                &raw mut count,
            );
            let dimensions = (*array).ndim as usize;
            let (lengths, bounds) =
                std::slice::from_raw_parts(array.add(1).cast::<i32>(), 2 * dimensions).split_at(dimensions);
            bounds.iter().for_each(|&bound| self.note(bound));
            let mut elements = (0..count as usize).map(|at| (!*nulls.add(at)).then(|| *values.add(at)));
            self.dimension(if count == 0 { &[0] } else { lengths }, shape, &mut elements);
        }
    }

    /// # Safety
    /// The elements must have the shape's type.
    unsafe fn dimension(&mut self, lengths: &[i32], shape: &Shape, elements: &mut impl Iterator<Item = Option<Datum>>) {
        // SAFETY: the caller's promise.
        unsafe {
            let Some((&length, inner)) = lengths.split_first() else {
                return self.value(shape, elements.next().flatten());
            };
            self.json.push(b'[');
            for number in 0..length {
                if number > 0 {
                    self.json.push(b',');
                }
                self.dimension(inner, shape, elements);
            }
            self.json.push(b']');
        }
    }

    /// # Safety
    /// The value must be a row of this layout, which the fields are of.
    unsafe fn composite(&mut self, layout: pg_sys::TupleDesc, fields: &[Field], value: Datum) {
        // SAFETY: the caller's promise.
        unsafe {
            pg_sys::check_stack_depth();
            let (row, count) = (pg_sys::pg_detoast_datum(value.cast_mut_ptr()), (*layout).natts as usize);
            let mut tuple =
                pg_sys::HeapTupleData { t_len: pgrx::varsize(row) as u32, t_data: row.cast(), ..Default::default() };
            let (mut values, mut nulls) = (vec![Datum::null(); count], vec![true; count]);
            pg_sys::heap_deform_tuple(&raw mut tuple, layout, values.as_mut_ptr(), nulls.as_mut_ptr());
            let values: Vec<_> =
                values.into_iter().zip(nulls).map(|(value, is_null)| (!is_null).then_some(value)).collect();
            self.object(fields, &values);
        }
    }
}
