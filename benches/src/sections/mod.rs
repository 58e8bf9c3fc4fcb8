//! A file for each question that the benchmark answers.

mod aged;
mod branch;
mod busy;
mod clone;
mod copy;
mod crowd;
mod cycles;
mod defragment;
mod diffs;
mod dirty;
mod follow;
mod growth;
mod hooks;
mod inspect;
mod mask;
mod mask_all;
mod memory;
mod neighbour;
mod past;
mod pause;
mod queue;
mod ready;
mod restore;
mod rounds;
mod scale;
mod scripts;
mod share;
mod statistics;
mod tree;
mod unsynced;

use crate::bench::Bench;

/// The name on the command line, the heading, and what prints the tables.
pub type Section = (&'static str, &'static str, fn(&Bench));

pub const SECTIONS: &[Section] = &[
    ("clone", "One clone of an idle database", clone::run),
    ("copy", "Copying, where there are no reflinks", copy::run),
    ("unsynced", "Beside another database's unsynced writes", unsynced::run),
    ("dirty", "Beside another database's dirty buffers", dirty::run),
    ("neighbour", "What cloning costs the neighbours", neighbour::run),
    ("cycles", "A database for every test", cycles::run),
    ("crowd", "A thousand clients at once", crowd::run),
    ("tree", "A tree of branches", tree::run),
    ("restore", "Restoring a snapshot", restore::run),
    ("aged", "A source that has been lived in", aged::run),
    ("ready", "Clones made ahead", ready::run),
    ("statistics", "Beside other databases' statistics", statistics::run),
    ("defragment", "Defragmenting an aged source", defragment::run),
    ("share", "Sharing blocks again, and defragmenting beside relatives", share::run),
    ("mask", "Masking", mask::run),
    ("mask_all", "Masking every table", mask_all::run),
    ("rounds", "A hundred scheduled snapshots", rounds::run),
    ("branch", "Branches and resets", branch::run),
    ("queue", "Many branches at once, and one from a ready folder", queue::run),
    ("follow", "Following another server", follow::run),
    ("hooks", "The cost of preloading", hooks::run),
    ("busy", "A source that is being written to", busy::run),
    ("busy_large", "The same at ten times the size", busy::run_large),
    ("pause", "Cloning a database that is in use", pause::run),
    ("past", "An earlier moment", past::run),
    ("past_large", "An earlier moment, at ten times the size", past::run_large),
    ("scale", "Ten times the data", scale::run),
    ("look", "Extent maps, usage and the diff", inspect::run),
    ("diffs", "What changed, in rows and schema", diffs::run),
    ("scripts", "Rehearsing long scripts", scripts::run),
    ("memory", "Memory", memory::run),
    ("growth", "The memory of diffs and rehearsals, at ten times the size", growth::run),
];
