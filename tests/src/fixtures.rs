//! Databases to clone.

use crate::cluster::Cluster;
use crate::reply::{ident, literal};
use crate::session::Session;
use crate::wait::eventually;

impl Cluster {
    /// Creates an empty database from `template1`, and connects to it.
    #[track_caller]
    pub fn create_database(&self, name: &str) -> Session {
        self.admin().exec(format!("CREATE DATABASE {}", ident(name)));
        self.connect(name)
    }

    /// Creates a database with `t (id int PRIMARY KEY, v text)`, whose ids are 1 to 10,000, and `docs (id, body)`,
    /// whose values are TOASTed. No checkpoint follows, so the rows are in dirty buffers.
    #[track_caller]
    pub fn create_sample(&self, name: &str) -> Session {
        let session = self.create_database(name);
        session.exec(
            "CREATE TABLE t (id int PRIMARY KEY, v text);
             INSERT INTO t SELECT n, md5(n::text) FROM generate_series(1, 10000) n;
             CREATE TABLE docs (id serial PRIMARY KEY, body text);
             INSERT INTO docs (body)
                 SELECT string_agg(md5(n::text), '') FROM generate_series(1, 3000) n GROUP BY n % 5",
        );
        session
    }
}

impl Cluster {
    /// Clones the source and drops the clone, and waits until the preparer has worked on the folder that is left.
    pub fn leave_spare_of(&self, source: &str) {
        let hold = self.hold("ready_given_back");
        self.alter_system("pg_clone.fault", "'ready_given_back:hold'");
        self.admin()
            .exec(format!("SELECT clone_database({}, 'brief')", literal(source)))
            .exec("SELECT drop_clone('brief')");
        hold.wait_until_reached();
    }

    /// Waits until this many of the source's spare folders are ready, or more.
    #[track_caller]
    pub fn wait_until_ready_folders(&self, source: &str, count: usize) {
        let ready =
            format!("SELECT count(*) >= {count} FROM pg_clone_spares WHERE ready AND source = {}", literal(source));
        self.admin().wait_until(ready);
    }

    /// Changes a setting of the whole server, its background workers included. `DEFAULT` removes it.
    pub fn alter_system(&self, name: &str, value: &str) {
        let before = self.admin().value("SELECT pg_conf_load_time()");
        self.admin().exec(format!("ALTER SYSTEM SET {name} = {value}")).exec("SELECT pg_reload_conf()");
        // A new session has the postmaster's settings, and the postmaster signals its children as it loads them.
        eventually("the settings are loaded", || self.admin().value("SELECT pg_conf_load_time()") != before);
    }
}
