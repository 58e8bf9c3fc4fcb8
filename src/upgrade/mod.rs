//! Takes what pg_clone has stored through pg_upgrade, and through updates of the extension.

mod sql;
mod steps;
