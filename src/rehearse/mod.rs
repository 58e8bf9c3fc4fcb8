//! Rehearsals of scripts.

mod effects;
mod inside;
mod run;
mod sql;
