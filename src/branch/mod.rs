//! Branches, and the grants that allow them.

mod grant;
pub mod handover;
pub mod make;
mod reset;
mod sql;
