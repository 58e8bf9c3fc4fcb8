//! The SQL functions: each parses its arguments, calls one operation and shapes the rows.

pub mod arguments;
mod inventory;
mod look;
mod make;
mod remove;
