//! Where Rust meets PostgreSQL: errors that cross, and SQL declarations.

mod declarations;
mod errors;

use std::process::Command;

use pg_clone_tests::*;

/// A C compiler that finds the headers of the server under test.
pub fn compiler() -> Command {
    let mut compiler = Command::new("cc");
    compiler.arg("-D_GNU_SOURCE").arg("-I").arg(server_headers()).arg("-I").arg(server_headers().join(".."));
    compiler
}
