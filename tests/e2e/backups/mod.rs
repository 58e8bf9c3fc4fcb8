//! Clones in backups, dumps and replication tools.

pub mod archive;
mod decoding;
mod dump;
mod history;
mod incremental;
mod overlap;
mod patroni;
mod pgbackrest;
mod point_in_time;
mod rewind;
mod template;
mod visible;

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use archive::Archive;
use pg_clone_tests::*;

#[derive(Clone, Copy, Debug)]
pub struct Setup {
    pub preloaded: bool,
    pub checksums: bool,
}

pub const OWN: Setup = Setup { preloaded: true, checksums: true };
pub const STOCK: Setup = Setup { preloaded: false, checksums: true };

impl Setup {
    pub const fn without_checksums(self) -> Self {
        Self { checksums: false, ..self }
    }

    pub fn on(self, volume: impl Into<Volume>) -> ClusterBuilder {
        quiet_cluster(volume, self.preloaded).checksums(self.checksums)
    }
}

/// What a restored cluster must have.
#[derive(Debug, PartialEq)]
pub struct State {
    pub lineage: Vec<String>,
    /// Of the tests' own databases that accept connections.
    pub contents: BTreeMap<String, Fingerprint>,
}

impl State {
    pub fn of(cluster: &Cluster) -> Self {
        let admin = cluster.admin();
        let lineage = admin.rows(
            "SET TimeZone = 'UTC';
             SELECT * FROM pg_clone_databases WHERE database !~ '^(postgres|template.)$' ORDER BY database",
        );
        let open =
            admin.rows("SELECT datname FROM pg_database WHERE oid >= 16384 AND datallowconn AND datconnlimit <> -2");
        Self { lineage, contents: open.into_iter().map(|name| (name.clone(), cluster.fingerprint(&name))).collect() }
    }

    #[track_caller]
    pub fn assert_in(&self, cluster: &Cluster) {
        assert_eq!(&Self::of(cluster), self);
        self.contents.keys().for_each(|database| cluster.amcheck(database));
    }
}

/// Changes some pages of a sample database, and adds others. Each call leaves different contents.
pub fn change(cluster: &Cluster, database: &str) {
    cluster.connect(database).exec(
        "UPDATE t SET v = md5(random()::text) WHERE id % 500 = 0;
         INSERT INTO t SELECT (SELECT max(id) FROM t) + n, 'new' FROM generate_series(1, 300) n",
    );
}

/// Looks inside a snapshot, through a clone of it.
#[track_caller]
pub fn assert_snapshot_holds(cluster: &Cluster, snapshot: &str, expected: &Fingerprint) {
    cluster.admin().exec(format!("SELECT clone_database({}, 'inside')", literal(snapshot)));
    assert_eq!(&cluster.fingerprint("inside"), expected);
    cluster.amcheck("inside");
    cluster.admin().exec("SELECT drop_clone('inside')");
}

pub fn restart_with(cluster: &Cluster, libraries: &str) {
    cluster.configure([("shared_preload_libraries", libraries)]);
    cluster.restart();
}

/// Starts a restored backup, and waits until it is a primary.
#[track_caller]
pub fn recover(cluster: &Cluster) {
    cluster.start();
    cluster.admin().wait_until("SELECT NOT pg_is_in_recovery()");
}

pub fn base_backup(cluster: &Cluster, to: &Path) -> Command {
    let mut backup = cluster.program("pg_basebackup");
    backup.args(["--checkpoint=fast", "--no-sync", "--pgdata"]).arg(to);
    backup
}
