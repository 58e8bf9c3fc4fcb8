//! Turns a column's values into text, and back.

use std::borrow::Cow;
use std::ffi::CStr;
use std::ptr::null_mut;

use masking::schema::{Blank, Class, Column};
use pgrx::pg_sys::{self, Datum, FmgrInfo, Oid};

use crate::mask::text;
use crate::pg::base::text::Text;

/// The type of a column's values or of their elements, without domains, its modifier, and whether there are elements.
fn base_type(column: &Column) -> (Oid, i32, bool) {
    let mut modifier = column.type_modifier;
    // SAFETY: these raise an error if the type has gone.
    unsafe {
        let own = pg_sys::getBaseTypeAndTypmod(column.type_oid.into(), &raw mut modifier);
        match pg_sys::get_element_type(own) {
            Oid::INVALID => (own, modifier, false),
            element => (pg_sys::getBaseTypeAndTypmod(element, &raw mut modifier), modifier, true),
        }
    }
}

/// Fills in what follows from its type.
pub fn classify(column: &mut Column) {
    use pg_sys::*;
    let (base, modifier, is_array) = base_type(column);
    let (mut category, mut is_preferred) = (0, false);
    // SAFETY: the type exists.
    unsafe { get_type_category_preferred(base, &raw mut category, &raw mut is_preferred) };
    (column.is_array, column.is_oid) = (is_array, base == OIDOID);
    column.max_length = match base {
        VARCHAROID | BPCHAROID if modifier > 0 => Some(modifier as usize - VARHDRSZ),
        NAMEOID => Some(NAMEDATALEN as usize - 1),
        _ => None,
    };
    column.blank = blank(column, base, category as u8);
    column.class = match (base, category as u8) {
        (JSONOID | JSONBOID, _) => Class::Json,
        (TSVECTOROID, _) => Class::Tsvector,
        (INT2OID | INT4OID | INT8OID, _) => Class::Integer,
        (NUMERICOID, _) => Class::Numeric,
        (FLOAT4OID | FLOAT8OID, _) => Class::Float,
        (UUIDOID, _) => Class::Uuid,
        (DATEOID | TIMESTAMPOID | TIMESTAMPTZOID, _) => Class::Date,
        (INETOID | CIDROID, _) => Class::Inet,
        (MACADDROID | MACADDR8OID, _) => Class::Macaddr,
        (BYTEAOID, _) => Class::Bytea,
        (OIDOID, _) => Class::Other,
        (_, TYPCATEGORY_STRING) => Class::Text,
        (CHAROID | PG_LSNOID, _) => Class::Plain,
        (_, TYPCATEGORY_BOOLEAN | TYPCATEGORY_DATETIME | TYPCATEGORY_TIMESPAN | TYPCATEGORY_ENUM) => Class::Plain,
        (_, TYPCATEGORY_NUMERIC | TYPCATEGORY_BITSTRING) => Class::Plain,
        (_, TYPCATEGORY_RANGE) if base.to_u32() < FirstNormalObjectId => Class::Plain,
        _ => Class::Other,
    };
}

fn blank(column: &Column, base: Oid, category: u8) -> Option<Blank> {
    let value = |text| Some(Blank::Value(text));
    match (base, category) {
        (pg_sys::BOOLOID, _) => value("false"),
        (pg_sys::FLOAT4OID | pg_sys::FLOAT8OID | pg_sys::OIDOID, _) => value("0"),
        (pg_sys::POINTOID, _) => value("(0,0)"),
        (pg_sys::XMLOID, _) => value(""),
        (_, pg_sys::TYPCATEGORY_ENUM) if base == column.type_oid.into() => Some(Blank::FirstLabel),
        (_, pg_sys::TYPCATEGORY_USER) => {
            // SAFETY: the type exists.
            let name = unsafe { Text::from_ptr(pg_sys::format_type_be(base)) };
            let bare = name.as_bytes().rsplit(|&byte| byte == b'.').next()?;
            value("").filter(|_| bare == b"hstore" || bare == b"ltree")
        }
        _ => None,
    }
}

/// It must not outlive the memory context in which it was made.
pub struct Converter {
    /// The column's place in a row.
    pub at: usize,
    output: FmgrInfo,
    input: FmgrInfo,
    parameter: Oid,
    modifier: i32,
    base: Oid,
    is_array: bool,
}

impl Converter {
    pub fn of(column: &Column) -> Self {
        let ((base, _, is_array), [mut output, mut input]) = (base_type(column), [FmgrInfo::default(); 2]);
        let (mut function, mut parameter, mut is_variable) = (Oid::INVALID, Oid::INVALID, false);
        // SAFETY: these raise an error if the type has gone.
        unsafe {
            pg_sys::getTypeOutputInfo(column.type_oid.into(), &raw mut function, &raw mut is_variable);
            pg_sys::fmgr_info(function, &raw mut output);
            pg_sys::getTypeInputInfo(column.type_oid.into(), &raw mut function, &raw mut parameter);
            pg_sys::fmgr_info(function, &raw mut input);
        }
        Self {
            at: column.number as usize - 1,
            output,
            input,
            parameter,
            modifier: column.type_modifier,
            base,
            is_array,
        }
    }

    /// Without the padding of `character(n)`.
    pub fn unpadded<'a>(&self, value: &'a str) -> &'a str {
        if self.base == pg_sys::BPCHAROID { value.trim_end_matches(' ') } else { value }
    }

    /// # Safety
    /// The value must have the column's type. The text lasts as long as it does, and the current memory context.
    pub unsafe fn print<'a>(&mut self, value: Datum) -> Cow<'a, str> {
        let is_text = !self.is_array && [pg_sys::TEXTOID, pg_sys::VARCHAROID, pg_sys::BPCHAROID].contains(&self.base);
        // SAFETY: the caller's promise.
        let bytes = unsafe {
            if is_text {
                contents(value)
            } else {
                CStr::from_ptr(pg_sys::OutputFunctionCall(&raw mut self.output, value)).to_bytes()
            }
        };
        let padding = bytes.iter().rev().take_while(|&&byte| byte == b' ' && self.base == pg_sys::BPCHAROID).count();
        text::read(&bytes[..bytes.len() - padding])
    }

    /// As [`Self::print`], but a `bytea` gives the text that it may hold.
    ///
    /// # Safety
    /// The same.
    pub unsafe fn contents<'a>(&mut self, value: Datum) -> Cow<'a, str> {
        // SAFETY: the caller's promise.
        unsafe {
            if self.base == pg_sys::BYTEAOID && !self.is_array {
                String::from_utf8_lossy(contents(value))
            } else {
                self.print(value)
            }
        }
    }

    /// Raises an error unless the column's type, with its length and its domains' constraints, allows the value.
    pub fn parse(&mut self, value: Option<&str>) -> Option<Datum> {
        let text = value.map(text::write);
        let pointer = text.as_ref().map_or(null_mut(), |text| text.as_ptr().cast_mut());
        // SAFETY: the function takes a C string or null, and keeps no pointer to it.
        let datum = unsafe { pg_sys::InputFunctionCall(&raw mut self.input, pointer, self.parameter, self.modifier) };
        value.map(|_| datum)
    }
}

/// # Safety
/// The value must have a variable length.
unsafe fn contents<'a>(value: Datum) -> &'a [u8] {
    // SAFETY: the caller's promise.
    unsafe { pgrx::varlena_to_byte_slice(pg_sys::pg_detoast_datum_packed(value.cast_mut_ptr())) }
}
