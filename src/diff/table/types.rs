//! What a column's type is made of, and how its values print.

use std::ffi::CStr;
use std::io::Write;

use diffing::json::push_string;
use pgrx::pg_sys::{self, Datum, FormData_pg_attribute, Oid};

use super::{columns_of, name_of, writer_of};
use crate::diff::new_names::InnerNames;
use crate::pg::base::text::{Name, Text};
use crate::pg::catalog::{Catalog, Key, Row};

const LABELS: Catalog = Catalog::new(3501, 3534);

/// These print as the name that an OID has in the database.
const NAMES_OF_OBJECTS: [Oid; 11] = {
    use pg_sys::*;
    [
        REGCLASSOID,
        REGCOLLATIONOID,
        REGCONFIGOID,
        REGDICTIONARYOID,
        REGNAMESPACEOID,
        REGOPERATOROID,
        REGOPEROID,
        REGPROCEDUREOID,
        REGPROCOID,
        REGROLEOID,
        REGTYPEOID,
    ]
};

pub enum Kind {
    Base,
    Enum,
    /// Over this type, with this modifier.
    Domain(Oid, i32),
    Array(Oid),
    /// Or a multirange, which is one over a range.
    Range(Oid),
    /// Its layout is in the current memory context.
    Composite(pg_sys::TupleDesc),
}

impl Kind {
    pub fn of(oid: Oid) -> Self {
        // SAFETY: each look-up suits the kind of type, and raises an error if the type is gone.
        unsafe {
            match pg_sys::get_typtype(oid) as u8 {
                pg_sys::TYPTYPE_ENUM => Self::Enum,
                pg_sys::TYPTYPE_DOMAIN => {
                    let mut modifier = -1;
                    Self::Domain(pg_sys::getBaseTypeAndTypmod(oid, &raw mut modifier), modifier)
                }
                pg_sys::TYPTYPE_RANGE => Self::Range(pg_sys::get_range_subtype(oid)),
                pg_sys::TYPTYPE_MULTIRANGE => Self::Range(pg_sys::get_multirange_range(oid)),
                pg_sys::TYPTYPE_COMPOSITE => Self::Composite(pg_sys::lookup_rowtype_tupdesc_copy(oid, -1)),
                _ => {
                    Some(pg_sys::get_element_type(oid)).filter(|&of| of != Oid::INVALID).map_or(Self::Base, Self::Array)
                }
            }
        }
    }
}

/// The type, and each that it is made of, once.
fn ingredients(oid: Oid) -> Vec<(Oid, Kind)> {
    let (mut found, mut pending) = (Vec::<(Oid, Kind)>::new(), vec![oid]);
    while let Some(next) = pending.pop() {
        crate::pg::base::clock::check_for_interrupts();
        if found.iter().all(|&(known, _)| known != next) {
            let kind = Kind::of(next);
            match kind {
                Kind::Base | Kind::Enum => {}
                Kind::Domain(inner, _) | Kind::Array(inner) | Kind::Range(inner) => pending.push(inner),
                Kind::Composite(layout) => pending.extend(columns_of(layout).iter().map(|field| field.atttypid)),
            }
            found.push((next, kind));
        }
    }
    found
}

fn spell(oid: Oid, modifier: i32) -> Vec<u8> {
    // SAFETY: returns a C string, or raises an error.
    unsafe { CStr::from_ptr(pg_sys::format_type_with_typemod(oid, modifier)) }.to_bytes().into()
}

/// Two columns of which this is equal read each other's values from text without loss.
pub fn name(column: &FormData_pg_attribute) -> Text {
    let mut name = spell(column.atttypid, column.atttypmod);
    for (oid, kind) in ingredients(column.atttypid) {
        let definition = match kind {
            Kind::Base | Kind::Enum | Kind::Array(_) => continue,
            Kind::Domain(base, modifier) => spell(base, modifier),
            Kind::Range(inner) => [b"a range of ", &spell(inner, -1)[..]].concat(),
            Kind::Composite(layout) => {
                let field = |field| [name_of(&field).as_bytes(), &spell(field.atttypid, field.atttypmod)].join(&b' ');
                [b"(", &columns_of(layout).into_iter().map(field).collect::<Vec<_>>().join(&b", "[..])[..], b")"]
                    .concat()
            }
        };
        name.extend([b", where ", &spell(oid, -1)[..], b" is ", &definition].concat());
    }
    Text::new(name)
}

/// What [`name`] says, with OIDs and numbers in the place of names.
pub fn layout(column: &FormData_pg_attribute) -> Text {
    let mut layout = Vec::new();
    _ = write!(layout, "{}", column.atttypmod);
    for (oid, kind) in ingredients(column.atttypid) {
        _ = write!(layout, "({}", oid.to_u32());
        if let Kind::Composite(fields) = kind {
            for field in columns_of(fields) {
                _ = write!(layout, " {} {} {}", field.attnum, field.atttypid.to_u32(), field.atttypmod);
            }
        }
    }
    Text::new(layout)
}

pub fn inner_names(column: &FormData_pg_attribute) -> InnerNames {
    let mut names = InnerNames::default();
    for (oid, kind) in ingredients(column.atttypid) {
        match kind {
            Kind::Enum => {
                let read = |row: Row| (row.get::<Oid>(c"oid").to_u32(), row.get::<Name>(c"enumlabel").text().clone());
                names
                    .labels
                    .insert(oid.to_u32(), LABELS.map(&[Key::Oid(c"enumtypid", oid)], read).into_iter().collect());
            }
            Kind::Composite(layout) => {
                let describe = |field: &FormData_pg_attribute| (field.attnum, name_of(field), writer_of(field));
                names.fields.insert(oid.to_u32(), columns_of(layout).iter().map(describe).collect());
            }
            _ => {}
        }
    }
    names
}

/// Adds all that decides how the type's stored values print, but for labels, which are compared by their OIDs.
/// `None` if that can be anything in the database.
pub fn push_meaning(out: &mut Vec<u8>, oid: Oid) -> Option<()> {
    for (oid, kind) in ingredients(oid) {
        _ = write!(out, "({}", oid.to_u32());
        match kind {
            Kind::Base if NAMES_OF_OBJECTS.contains(&oid) => return None,
            Kind::Base if oid.to_u32() >= pg_sys::FirstNormalObjectId && !Output::of(oid).is_immutable() => {
                return None;
            }
            Kind::Composite(layout) => {
                for field in columns_of(layout) {
                    push_string(out, name_of(&field).as_bytes());
                    _ = write!(out, "{} {}", field.attnum, field.atttypid.to_u32());
                }
            }
            _ => {}
        }
    }
    Some(())
}

/// A type's output function. It must not outlive the memory context in which it was looked up.
pub struct Output(*mut pg_sys::FmgrInfo);

impl Output {
    pub fn of(oid: Oid) -> Self {
        let (mut function, mut is_varlena) = (Oid::INVALID, false);
        // SAFETY: each call fills what it is given, or raises an error.
        unsafe {
            pg_sys::getTypeOutputInfo(oid, &raw mut function, &raw mut is_varlena);
            let prepared = pg_sys::palloc0(size_of::<pg_sys::FmgrInfo>()).cast();
            pg_sys::fmgr_info(function, prepared);
            Self(prepared)
        }
    }

    fn is_immutable(&self) -> bool {
        // SAFETY: the function has been looked up.
        unsafe { pg_sys::func_volatile((*self.0).fn_oid) as u8 == pg_sys::PROVOLATILE_IMMUTABLE }
    }

    /// # Safety
    /// The value must have the type. The result lasts as long as the current memory context.
    pub unsafe fn call<'a>(&self, value: Datum) -> &'a [u8] {
        // SAFETY: the caller's promise.
        unsafe { CStr::from_ptr(pg_sys::OutputFunctionCall(self.0, value)) }.to_bytes()
    }
}
