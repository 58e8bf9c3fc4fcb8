//! Whether files are reflinked or copied: what the caller asks for, what happens, and why.

use std::fmt;

use cowfs::reflink::Refusal;

/// As in `cp --reflink`.
#[derive(Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Reflink {
    Auto,
    Always,
    Never,
}

#[derive(Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Method {
    Reflink,
    Copy,
    Mixed,
}

#[derive(Clone, Copy)]
pub enum WhyCopy {
    Asked,
    Refused(Refusal),
}

/// A clause without a full stop.
impl fmt::Display for WhyCopy {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Asked => out.write_str("reflink is 'never'"),
            Self::Refused(refusal) => refusal.fmt(out),
        }
    }
}
