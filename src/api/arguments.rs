//! Checks that every SQL function applies to its arguments.

use crate::error::{Code, Error, Result};
use crate::pg::text::{Name, Text};

/// A database or role name, taken literally and never truncated.
pub fn name(parameter: &str, value: Option<Text>) -> Result<Name> {
    let text = required(parameter, value)?;
    let length = text.as_bytes().len();
    Name::new(text).ok_or_else(|| match length {
        0 => Error::new(Code::ERRCODE_INVALID_NAME, format!("{parameter} must not be empty")).hint("Pass a name."),
        _ => Error::new(Code::ERRCODE_NAME_TOO_LONG, format!("{parameter} is too long for a name"))
            .detail(format!("It has {length} bytes, and a name has at most {}.", Name::MAX_BYTES))
            .hint("Use a shorter name. A character outside ASCII can take several bytes."),
    })
}

pub fn required<T>(parameter: &str, value: Option<T>) -> Result<T> {
    value.ok_or_else(|| {
        Error::new(Code::ERRCODE_NULL_VALUE_NOT_ALLOWED, format!("{parameter} must not be NULL"))
            .hint(format!("Pass a value for {parameter}."))
    })
}
