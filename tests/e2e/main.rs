//! The end-to-end tests, a module for each feature of src/, and for each topic that spans them. Run them with `scripts/test`.

mod backups;
mod boundary;
mod branch;
mod capture;
mod clone;
mod common;
mod diff;
mod follow;
mod guest;
mod harness;
mod history;
mod inspect;
mod manual;
mod mask;
mod pool;
mod real;
mod recovery;
mod rehearse;
mod release;
mod schedule;
mod scripts;
mod store;
mod upgrade;
mod workers;
