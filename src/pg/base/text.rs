//! Text in the server's encoding. It need not be UTF-8, so it never becomes a Rust `String` on its way through.

use std::ffi::{CStr, CString, c_char};
use std::fmt;

use pgrx::callconv::{Arg, ArgAbi, BoxRet, FcInfo};
use pgrx::{FromDatum, IntoDatum, pg_sys};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A SQL `text` value.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Text(CString);

impl Text {
    /// Takes the bytes up to the first zero, which `text` cannot hold.
    pub fn new(bytes: impl AsRef<[u8]>) -> Self {
        let bytes = bytes.as_ref().iter().copied().map_while(std::num::NonZero::new);
        Self(CString::from(bytes.collect::<Vec<_>>()))
    }

    /// # Safety
    /// `string` must point to a C string.
    pub unsafe fn from_ptr(string: *const c_char) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe { CStr::from_ptr(string) }.to_owned())
    }

    pub fn as_bytes(&self) -> &[u8] {
        self.0.as_bytes()
    }

    pub fn as_c_str(&self) -> &CStr {
        &self.0
    }

    pub fn as_ptr(&self) -> *const c_char {
        self.0.as_ptr()
    }
}

/// For messages. Outside a UTF-8 database, bytes beyond ASCII appear as `\xNN`, which every encoding can carry.
impl fmt::Display for Text {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        // SAFETY: reads a variable of the backend.
        let utf8 = unsafe { pg_sys::GetDatabaseEncoding() } == pg_sys::pg_enc::PG_UTF8 as i32;
        match self.0.to_str() {
            Ok(text) if utf8 => out.write_str(text),
            _ => self.as_bytes().iter().try_for_each(|&byte| match byte {
                ..0x80 => write!(out, "{}", char::from(byte)),
                _ => write!(out, "\\x{byte:02x}"),
            }),
        }
    }
}

/// Between a job and its caller, whose databases can have different encodings.
impl Serialize for Text {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        // SAFETY: reads a variable of the backend.
        (unsafe { pg_sys::GetDatabaseEncoding() }, &self.0).serialize(out)
    }
}

/// Raises PostgreSQL's error for a character that this database's encoding lacks.
impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let (encoding, text) = <(i32, CString)>::deserialize(from)?;
        // SAFETY: the conversion returns its argument, or a C string that we own.
        unsafe {
            if encoding == pg_sys::GetDatabaseEncoding() {
                return Ok(Self(text));
            }
            let converted = pg_sys::pg_any_to_server(text.as_ptr(), text.count_bytes() as i32, encoding);
            let copy = Self::from_ptr(converted);
            if converted.cast_const() != text.as_ptr() {
                pg_sys::pfree(converted.cast());
            }
            Ok(copy)
        }
    }
}

impl FromDatum for Text {
    unsafe fn from_polymorphic_datum(datum: pg_sys::Datum, is_null: bool, type_oid: pg_sys::Oid) -> Option<Self> {
        // SAFETY: the caller passes a text datum, which has the layout of a bytea.
        unsafe { <&[u8]>::from_polymorphic_datum(datum, is_null, type_oid) }.map(Self::new)
    }
}

impl IntoDatum for Text {
    fn into_datum(self) -> Option<pg_sys::Datum> {
        self.as_bytes().into_datum()
    }

    fn type_oid() -> pg_sys::Oid {
        pg_sys::TEXTOID
    }
}

// SAFETY: a function that takes this type is called only if its SQL declaration says `text`.
unsafe impl<'call> ArgAbi<'call> for Text {
    unsafe fn unbox_arg_unchecked(argument: Arg<'_, 'call>) -> Self {
        // SAFETY: as above.
        unsafe { argument.unbox_arg_using_from_datum() }.expect("a NULL argument needs an Option")
    }
}

// SAFETY: the datum is a `text` in the caller's memory context.
unsafe impl BoxRet for Text {
    unsafe fn box_into<'call>(self, call: &mut FcInfo<'call>) -> pgrx::datum::Datum<'call> {
        // SAFETY: as above.
        unsafe { call.return_raw_datum(self.into_datum().expect("text is never NULL")) }
    }
}

/// The name of a database or a role: 1 to 63 bytes.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Name(Text);

impl Name {
    pub const MAX_BYTES: usize = pg_sys::NAMEDATALEN as usize - 1;

    pub fn new(text: Text) -> Option<Self> {
        (1..=Self::MAX_BYTES).contains(&text.as_bytes().len()).then_some(Self(text))
    }

    pub fn text(&self) -> &Text {
        &self.0
    }

    pub fn as_ptr(&self) -> *const c_char {
        self.0.as_ptr()
    }
}

impl fmt::Display for Name {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(out)
    }
}

impl FromDatum for Name {
    unsafe fn from_polymorphic_datum(datum: pg_sys::Datum, is_null: bool, _: pg_sys::Oid) -> Option<Self> {
        // SAFETY: the caller passes a `name` datum, which points to a C string.
        (!is_null).then(|| Self(unsafe { Text::from_ptr(datum.cast_mut_ptr()) }))
    }
}

impl IntoDatum for Name {
    fn into_datum(self) -> Option<pg_sys::Datum> {
        // SAFETY: the allocation has the size of a `name`, and namestrcpy fills all of it.
        unsafe {
            let name = pg_sys::palloc(size_of::<pg_sys::NameData>()).cast::<pg_sys::NameData>();
            pg_sys::namestrcpy(name, self.as_ptr());
            Some(name.into())
        }
    }

    fn type_oid() -> pg_sys::Oid {
        pg_sys::NAMEOID
    }
}
