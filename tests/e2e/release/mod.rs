//! What must hold from one release to the next.

mod declarations;
mod schedules;
mod stored;
mod surface;
mod update;

use std::path::PathBuf;

use pg_clone_tests::*;

const LINEAGE: &str = "SELECT database, oid, owner, kind, source, source_oid, created_at, created_lsn, expires_at
                       FROM pg_clone_databases ORDER BY 1";
const VERSION: &str = "SELECT extversion FROM pg_extension WHERE extname = 'pg_clone'";

/// A server's programs, with the release that `tests/release/previous` names until it is upgraded.
struct Installation(Scratch);

impl Installation {
    fn previous() -> Self {
        let installation = Self(Scratch::new("installation"));
        std::os::unix::fs::symlink(previous_bindir(), installation.bindir()).unwrap();
        installation
    }

    fn bindir(&self) -> PathBuf {
        self.0.join("bin")
    }

    /// A running server that has the extension in `postgres`, and in the sample database `app`.
    fn start(&self, preloaded: bool) -> Cluster {
        let cluster = quiet_cluster(Fs::Xfs, preloaded).without_extension().installation(self.bindir()).start();
        cluster.admin().exec("CREATE EXTENSION pg_clone");
        cluster.create_sample("app").exec("CREATE EXTENSION pg_clone").exec("VACUUM FREEZE");
        assert_ne!(cluster.admin().value(VERSION), env!("CARGO_PKG_VERSION"));
        cluster
    }

    /// Starts the stopped server with this build, on the same files.
    fn upgrade(&self, cluster: &Cluster) {
        std::fs::remove_file(self.bindir()).unwrap();
        std::os::unix::fs::symlink(bindir(), self.bindir()).unwrap();
        cluster.configure([("pg_clone.expiry_grace", "0")]);
        cluster.start();
        let available = "SELECT default_version FROM pg_available_extensions WHERE name = 'pg_clone'";
        assert_eq!(cluster.admin().value(available), env!("CARGO_PKG_VERSION"));
    }
}

#[track_caller]
fn update_extension(session: &Session) -> &Session {
    assert_eq!(session.exec("ALTER EXTENSION pg_clone UPDATE").value(VERSION), env!("CARGO_PKG_VERSION"));
    session
}

/// A session whose clone a crash will turn into an orphan.
fn begin_orphan(cluster: &Cluster) -> Session {
    let session = cluster.admin();
    session.exec("BEGIN; SELECT clone_database('template1', 'uncommitted')");
    session
}

/// What users' SQL can depend on, a line for each fact. It reads the same on every major.
fn surface(session: &Session) -> Vec<String> {
    session.exec("LOAD 'pg_clone'").rows(include_str!("surface.sql"))
}

#[track_caller]
fn assert_same_lines(expected: &[String], actual: &[String], advice: &str) {
    let only = |sign, these: &[String], those: &[String]| -> String {
        these.iter().filter(|line| !those.contains(line)).map(|line| format!("{sign} {line}\n")).collect()
    };
    assert!(expected == actual, "{}{}{advice}", only('-', expected, actual), only('+', actual, expected));
}
