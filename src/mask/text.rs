//! Passes text between the database, and the crate `masking`, which has all of it in UTF-8.

use std::borrow::Cow;

use pgrx::pg_sys::pg_enc::PG_SQL_ASCII;

use crate::pg::base::encoding::Encoding;
use crate::pg::base::text::Text;

/// In SQL_ASCII, what is not UTF-8 counts as Latin-1, which keeps different values apart.
pub fn read(bytes: &[u8]) -> Cow<'_, str> {
    let own = if bytes.is_ascii() { Encoding::UTF8 } else { Encoding::of_database() };
    if own != Encoding::UTF8 && own.0 != PG_SQL_ASCII as i32 {
        return String::from_utf8_lossy(&own.convert(bytes, Encoding::UTF8)).into_owned().into();
    }
    str::from_utf8(bytes).map_or_else(|_| bytes.iter().copied().map(char::from).collect(), Cow::from)
}

/// This needs a transaction.
pub fn write(text: &str) -> Text {
    if text.is_ascii() { Text::new(text) } else { Encoding::UTF8.import(text.as_bytes()) }
}

/// For a message, in any encoding.
pub fn show(text: &str) -> String {
    Text::new(text).to_string()
}
