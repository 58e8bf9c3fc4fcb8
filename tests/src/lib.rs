//! Real PostgreSQL servers on real file systems, for the end-to-end tests and the benchmark.
//!
//! Run through `scripts/test` or `scripts/bench`, which provide the server and the right to mount. Whatever goes wrong
//! in here panics, so a test reads as a list of steps:
//!
//! ```text
//! let cluster = Cluster::on(Fs::Xfs).preloaded(true).start();
//! cluster.create_sample("src");
//! let made = cluster.admin().row("SELECT * FROM clone_database('src', 'dst')");
//! assert_eq!(made.text("method"), "reflink");
//! cluster.assert_same("src", "dst");
//! ```

mod builder;
mod cluster;
mod disk;
mod fault;
mod fixtures;
mod fuse;
mod guest;
mod host;
mod log;
mod oracle;
mod postmaster;
mod process;
mod random;
mod reply;
mod session;
mod shared_memory;
mod standby;
mod valgrind;
mod volume;
mod wait;

pub use builder::{ClusterBuilder, quiet_cluster};
pub use cluster::Cluster;
pub use disk::{copy_folder, files_below, is_shared};
pub use fault::{CLONE_STEPS, Hold, READY_STEPS, REPLAY_STEPS, fault_points};
pub use fuse::Fuse;
pub use guest::ZfsSetting;
pub use host::{
    Run, Scratch, as_server_user, bare_bindir, bindir, give_to_server_user, has_icu, major, old_bindir,
    previous_bindir, program, repo, rounds, server_headers,
};
pub use log::Log;
pub use oracle::{Digest, Fingerprint};
pub use process::{Running, free_address, is_blocked, open_files};
pub use random::Random;
pub use reply::{Report, Row, ident, literal};
pub use session::{Background, Session};
pub use volume::{Fs, GIB, MIB, Volume};
pub use wait::{eventually, eventually_some};
