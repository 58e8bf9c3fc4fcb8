//! Splits a script into statements, as psql and migration tools do.
//!
//! PostgreSQL's parser cannot do this. A script has parts that are no SQL, such as the rows of a `COPY`, and one statement
//! can change how the next one's strings are read. So the reader only finds where each statement ends, in one pass, and
//! leaves all judgement to the parser. Whatever is neither white space nor a comment becomes part of a piece, except for
//! the psql commands that change nothing here.
//!
//! The text can be in any of PostgreSQL's server encodings, and its lines can end in LF, CRLF or CR.

mod annotation;
mod lines;
mod reader;
#[cfg(test)]
mod tests;
mod token;

pub use annotation::wants_transaction;
pub use lines::line_ends;
pub use reader::{Kind, Piece, Reader};

/// As UTF-8 has it.
pub const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
