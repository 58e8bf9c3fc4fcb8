//! Databases to clone.

use crate::cluster::Cluster;
use crate::reply::ident;
use crate::session::Session;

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
