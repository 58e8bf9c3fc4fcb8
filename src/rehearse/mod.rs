//! Rehearsals of scripts.

mod effects;
mod run;
mod sql;
