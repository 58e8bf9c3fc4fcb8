//! A `jsonb` argument, as text in the server's encoding.

use pgrx::callconv::{Arg, ArgAbi};
use pgrx::pg_sys::{self, Datum, Oid};
use pgrx::{FromDatum, direct_function_call_as_datum};

use super::declaration::Argument;
use crate::pg::base::text::Text;

pub struct Json(pub Text);

impl FromDatum for Json {
    unsafe fn from_polymorphic_datum(datum: Datum, is_null: bool, _: Oid) -> Option<Self> {
        // SAFETY: the caller passes a `jsonb`, whose output function returns a C string.
        unsafe {
            let text = direct_function_call_as_datum(pg_sys::jsonb_out, &[Some((!is_null).then_some(datum)?)])?;
            Some(Self(Text::from_ptr(text.cast_mut_ptr())))
        }
    }
}

impl Argument for Json {
    fn sql_type() -> Option<Oid> {
        Some(pg_sys::JSONBOID)
    }
}

// SAFETY: a function that takes this type is called only if its SQL declaration says `jsonb`.
unsafe impl<'call> ArgAbi<'call> for Json {
    unsafe fn unbox_arg_unchecked(argument: Arg<'_, 'call>) -> Self {
        // SAFETY: as above.
        unsafe { argument.unbox_arg_using_from_datum() }.expect("a NULL argument needs an Option")
    }
}
