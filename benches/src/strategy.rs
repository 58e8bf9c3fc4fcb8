//! The ways to copy a database.

use pg_clone_tests::{Cluster, Fs, Session, is_shared};

use crate::measure::seconds;

#[derive(Clone, Copy, PartialEq)]
pub enum Strategy {
    PgClone,
    /// `STRATEGY FILE_COPY` with `file_copy_method = clone`.
    BuiltInClone,
    FileCopy,
    WalLog,
}

use Strategy::{BuiltInClone, FileCopy, PgClone, WalLog};

impl Strategy {
    pub const ALL: [Self; 4] = [PgClone, BuiltInClone, FileCopy, WalLog];
    /// pg_clone and its closest rival.
    pub const CLONES: [Self; 2] = [PgClone, BuiltInClone];

    pub fn name(self) -> &'static str {
        match self {
            PgClone => "pg_clone",
            BuiltInClone => "built-in clone",
            FileCopy => "FILE_COPY",
            WalLog => "WAL_LOG",
        }
    }

    /// A connection that is set up for this strategy, as one from a pool would be.
    pub fn connect(self, cluster: &Cluster) -> Session {
        let session = cluster.admin();
        session.exec(match self {
            PgClone => "LOAD 'pg_clone'",
            BuiltInClone => "SET file_copy_method = clone",
            FileCopy | WalLog => "SET file_copy_method = copy",
        });
        session
    }

    pub fn create(self, session: &Session, source: &str, target: &str) {
        session.exec(match self {
            PgClone => format!("SELECT clone_database('{source}', '{target}')"),
            BuiltInClone | FileCopy => format!("CREATE DATABASE {target} TEMPLATE {source} STRATEGY FILE_COPY"),
            WalLog => format!("CREATE DATABASE {target} TEMPLATE {source} STRATEGY WAL_LOG"),
        });
    }

    pub fn drop(self, session: &Session, target: &str) {
        session.exec(match self {
            PgClone => format!("SELECT drop_clone('{target}')"),
            _ => format!("DROP DATABASE {target}"),
        });
    }

    /// Copies `source` once, on a settled server on which `prepare` has then run, and drops the copy the plain way,
    /// which leaves no folder to reuse. Gives the seconds until the commit, and until the copy has answered a query.
    pub fn time(self, cluster: &Cluster, source: &str, prepare: impl FnOnce()) -> [f64; 2] {
        let session = self.connect(cluster);
        cluster.settle();
        prepare();
        let created = seconds(|| self.create(&session, source, "copy"));
        let answered =
            seconds(|| cluster.connect("copy").row("SELECT * FROM pg_class WHERE oid = 'pg_class'::regclass"));
        session.exec("DROP DATABASE copy");
        [created, created + answered]
    }
}

/// A build without the feature would make every comparison flatter pg_clone.
pub fn assert_peer_clones(cluster: &Cluster) {
    assert!(Fs::REFLINKING.contains(&cluster.volume().fs()));
    if let Err(error) = cluster.admin().try_query("SET file_copy_method = clone") {
        panic!("this PostgreSQL cannot clone files, so there is nothing to compare with: {error}");
    }
    let session = BuiltInClone.connect(cluster);
    BuiltInClone.create(&session, "template0", "probe");
    let shared = is_shared(&cluster.relation_file("probe", "pg_description"));
    assert!(shared, "file_copy_method = clone made a full copy, so there is nothing to compare with");
    BuiltInClone.drop(&session, "probe");
}
