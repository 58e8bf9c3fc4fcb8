//! Several sessions in `app`, which take turns at random statements and leave their transactions open in between.

use super::*;

pub const SCHEMA: &str = include_str!("workload.sql");

/// `$n` stands for a number below 1000, `$t` for the name of one of a few tables, and `$r` for a role.
const STATEMENTS: &[&str] = &[
    "SELECT add_items(1 + $n % 200, $n)",
    "SELECT add_items(3, $n)",
    "UPDATE item SET visits = visits + 1 WHERE id % 97 = $n % 97",
    "UPDATE item SET n = $n, tags = tags || $n, word = md5(word) WHERE id % 89 = $n % 89",
    "UPDATE item SET body = (SELECT string_agg(md5((i + $n)::text), '') FROM generate_series(1, 400) i) WHERE id = $n",
    "DELETE FROM item WHERE id % 61 = $n % 61",
    "SELECT FROM parent WHERE id % 3 = $n % 3 FOR KEY SHARE",
    "SELECT FROM item WHERE id % 50 = $n % 50 FOR SHARE",
    "UPDATE parent SET n = n + 1 WHERE id = 1 + $n % 40",
    "INSERT INTO queue SELECT i, repeat('x', 500) FROM generate_series($n, $n + 300) i ON CONFLICT (n) DO UPDATE SET filler = 'y'",
    "DELETE FROM queue",
    "TRUNCATE queue",
    "SELECT nextval('parent_id_seq')",
    "SELECT lo_from_bytea(0, repeat('$n', 3000)::bytea)",
    "CREATE TABLE $t AS SELECT i AS n FROM generate_series(1, $n) i",
    "CREATE TABLE $t (n serial PRIMARY KEY, v text) TABLESPACE other",
    "CREATE UNLOGGED TABLE $t (n int PRIMARY KEY)",
    "INSERT INTO $t (n) SELECT generate_series($n * 1000, $n * 1001)",
    "CREATE INDEX ON $t (n)",
    "ALTER TABLE $t ADD COLUMN c$n int DEFAULT $n",
    "ALTER TABLE $t ALTER n TYPE bigint",
    "ALTER TABLE $t SET TABLESPACE other",
    "ALTER TABLE $t OWNER TO $r",
    "GRANT SELECT ON $t TO $r",
    "GRANT UPDATE (n) ON item TO $r",
    "REVOKE ALL ON item FROM $r",
    "CREATE POLICY p$n ON $t TO $r USING (true)",
    "ALTER DEFAULT PRIVILEGES FOR ROLE $r GRANT SELECT ON TABLES TO alice",
    "CREATE TYPE kind$n AS (n int); ALTER TYPE kind$n OWNER TO $r",
    "ALTER TABLE split SET TABLESPACE other",
    "DROP TABLE $t",
    "REFRESH MATERIALIZED VIEW totals",
    "REINDEX TABLE queue",
    "ANALYZE item",
    "DO $$ BEGIN FOR i IN 1..70 LOOP BEGIN PERFORM add_items(1, i); EXCEPTION WHEN unique_violation THEN END; END LOOP; END $$",
];

const OUTSIDE_TRANSACTIONS: &[&str] =
    &["VACUUM", "VACUUM queue", "VACUUM (FREEZE) parent, item", "VACUUM FULL queue", "CHECKPOINT"];

pub struct Workload {
    /// Each with whether it is in a transaction.
    sessions: Vec<(Session, bool)>,
    /// The ID of the last transaction that has committed, or of one of its subtransactions, and that of the whole.
    pub last_commit: Option<(String, String)>,
}

impl Workload {
    pub fn on(cluster: &Cluster) -> Self {
        let connect = |_| {
            let session = cluster.connect("app");
            session.exec("SET lock_timeout = '1ms'; SET client_min_messages = error");
            (session, false)
        };
        Self { sessions: (0..5).map(connect).collect(), last_commit: None }
    }

    /// Most statements can fail, for a lock or a missing table.
    pub fn step(&mut self, random: &mut Random) {
        if random.u8(..150) == 0 {
            // PostgreSQL itself can lose a catalog's row that an open transaction has changed in several subtransactions.
            self.commit_all();
            self.sessions[0]
                .0
                .exec(random.choice(["VACUUM FULL pg_class", "VACUUM FULL pg_attribute, pg_depend"]).unwrap());
        }
        let chosen = random.usize(..self.sessions.len());
        let (session, is_open) = &mut self.sessions[chosen];
        let statement = random.choice(STATEMENTS).unwrap().replace("$n", &random.u32(1..1000).to_string());
        let statement = statement.replace("$t", &format!("extra{}", random.u8(..4)));
        let statement = statement.replace("$r", random.choice(["alice", "bob"]).unwrap());
        match (*is_open, random.u8(..20)) {
            (false, 0..3) => _ = session.try_query(random.choice(OUTSIDE_TRANSACTIONS).unwrap()),
            (false, 3..5) => {
                for name in session.rows("SELECT gid FROM pg_prepared_xacts ORDER BY prepared LIMIT 1") {
                    session
                        .exec(format!("{} PREPARED '{name}'", if random.u8(..4) == 0 { "ROLLBACK" } else { "COMMIT" }));
                }
            }
            (false, 5..12) => _ = session.try_query(statement),
            (false, _) => {
                session.exec("BEGIN");
                *is_open = true;
            }
            (true, 0..3) => {
                let part = session.value("SAVEPOINT s; INSERT INTO commits VALUES (1) RETURNING xmin; RELEASE s");
                self.last_commit = Some((part, session.value("SELECT pg_current_xact_id()::xid")));
                session.exec("COMMIT");
                *is_open = false;
            }
            (true, end @ 3..5) => {
                let _ = session.try_query(if end == 3 {
                    "ROLLBACK".into()
                } else {
                    format!("PREPARE TRANSACTION '{}'", random.u64(..))
                });
                *is_open = false;
            }
            (true, choice) => {
                let is_kept = session.try_query(format!("SAVEPOINT s; {statement}")).is_ok() && choice > 6;
                session.exec(if is_kept { "RELEASE s" } else { "ROLLBACK TO s; RELEASE s" });
            }
        }
    }

    pub fn commit_all(&mut self) {
        self.sessions.iter_mut().for_each(|(session, is_open)| (_, *is_open) = (session.exec("COMMIT"), false));
        end_prepared(&self.sessions[0].0, "COMMIT");
    }
}

pub fn end_prepared(session: &Session, verb: &str) {
    for name in session.rows("SELECT gid FROM pg_prepared_xacts") {
        session.exec(format!("{verb} PREPARED '{name}'"));
    }
}
