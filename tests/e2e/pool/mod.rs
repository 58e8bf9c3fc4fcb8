//! Spare and ready folders.

mod ready;
mod reuse;
