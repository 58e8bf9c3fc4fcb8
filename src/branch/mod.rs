//! Branches, and the grants that allow them.

mod grant;
mod handover;
pub mod make;
mod reset;
mod sql;
