//! The operations, in safe Rust.
