//! Branches, and the grants that allow them.

mod grant;
mod handover;
mod make;
mod reset;
mod sql;
