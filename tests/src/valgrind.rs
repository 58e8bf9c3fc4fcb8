//! With `PG_CLONE_VALGRIND` set, servers run under valgrind.

use std::fs;
use std::path::Path;

/// The words that go before the server's command, if any. A process exits at its first error, which the postmaster
/// reports as a crash, and so the test fails.
pub(crate) fn launcher(home: &Path) -> Vec<String> {
    if std::env::var_os("PG_CLONE_VALGRIND").is_none() {
        return Vec::new();
    }
    let suppressions = home.join("valgrind.supp");
    fs::write(&suppressions, include_str!("valgrind.supp")).unwrap();
    let words =
        ["valgrind", "--quiet", "--vgdb=no", "--leak-check=no", "--exit-on-first-error=yes", "--error-exitcode=99"];
    words.map(str::to_owned).into_iter().chain([format!("--suppressions={}", suppressions.display())]).collect()
}
