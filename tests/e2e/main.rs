//! The end-to-end tests, a module for each topic. Run them with `scripts/test`.

mod harness;
mod look;
