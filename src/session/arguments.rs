//! Checks that every SQL function applies to its arguments.

use std::time::Duration;

use pgrx::datum::Interval;

use crate::pg::base::clock;
use crate::pg::base::error::{Code, Error, Result};
use crate::pg::base::text::{Name, Text};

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

pub fn optional_name(parameter: &str, value: Option<Text>) -> Result<Option<Name>> {
    value.map(|text| name(parameter, Some(text))).transpose()
}

/// The time of expiry, in microseconds since 1970.
pub fn expiry(expires_in: Option<Interval>) -> Result<Option<i64>> {
    expires_in.map_or(Ok(None), |interval| duration("expires_in", interval).map(|_| clock::after(interval)))
}

/// A month counts as 30 days, and anything over a century as a century.
pub fn duration(parameter: &str, interval: Interval) -> Result<Duration> {
    const DAY: i128 = 86_400_000_000;
    let microseconds =
        (i128::from(interval.months()) * 30 + i128::from(interval.days())) * DAY + i128::from(interval.micros());
    u64::try_from(microseconds.min(36_500 * DAY)).map(Duration::from_micros).map_err(|_| {
        Error::invalid_argument(format!("{parameter} must not be negative"))
            .hint("Pass an interval such as '0' or '30 seconds'.")
    })
}
