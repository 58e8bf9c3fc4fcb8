//! The pool of spare folders: mirrors of a source that are kept for its next clones.
//!
//! A test changes a few of its database's hundreds of files, and a migration a few of a large file's extents. Making the
//! rest again is most of what a clone costs. So a drop leaves its folder to the pool, the preparer brings that up to date
//! or makes a new one, and a clone takes it. The clones of a clone differ in as little, so a spare serves any database of
//! its source's *family*. Whether a file can stay never rests on that, but on `cowfs::mirror::Originals`.
//!
//! All state is in shared memory, under one lock that is never held during a system call on a file (`state`). A process
//! *holds* a spare's entry while it works on the folder, and all others pass that spare over (`held`).
//! An entry is made before its folder gets its name, and removed after the folder has lost it. A name is never used
//! twice. So a folder without an entry is left from before a restart, and is removed (`cleanup`).

pub mod cleanup;
mod demand;
mod held;
pub mod keep_ready;
mod kept_wal;
mod limits;
pub mod notes;
mod prepare;
pub mod preparer;
pub mod recycling;
pub mod spare;
mod sql;
pub mod state;
pub mod under_way;
