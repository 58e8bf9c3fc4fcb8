//! The operations, in safe Rust.
pub mod look;
