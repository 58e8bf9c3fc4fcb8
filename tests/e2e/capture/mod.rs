//! What a clone takes from its source, above all from one that is in use.

mod attached;
pub mod catch_up;
mod changes;
mod hooks;
mod locks;
mod min_free_space;
pub mod mixed;
mod pause;
mod pooler;
mod relation_cache;
mod statistics;
mod unlogged;
mod warnings;
mod workload;
mod writers;

use pg_clone_tests::*;

const OBJECT_IN_USE: &str = "55006";

fn server(preloaded: bool) -> ClusterBuilder {
    quiet_cluster(Fs::Xfs, preloaded)
}

/// A preloaded server that cannot leave open transactions out, and so waits for them.
fn waiting_server() -> ClusterBuilder {
    server(true).set("full_page_writes", "off")
}

/// A server with the database `src`, and a connection to that. Its tables `debit` and `credit` each get half of a transfer.
fn with_source(builder: ClusterBuilder) -> (Cluster, Session) {
    let cluster = builder.start();
    let source = cluster.create_database("src");
    source.exec("CREATE TABLE debit (amount int); CREATE TABLE credit (amount int)");
    (cluster, source)
}

const DEBIT: &str = "INSERT INTO debit VALUES (1)";
const CREDIT: &str = "INSERT INTO credit VALUES (1)";

/// As `debits|credits`.
fn halves(cluster: &Cluster, database: &str) -> String {
    cluster.connect(database).value("SELECT (SELECT count(*) FROM debit), (SELECT count(*) FROM credit)")
}

fn clone_as(target: &str, wait: &str) -> String {
    format!("SELECT * FROM clone_database('src', '{target}', wait => '{wait}')")
}

/// The causes of the failed attempts since the last call, for a session that gets debug messages.
fn failed_attempts(session: &Session) -> Vec<String> {
    let notices = session.notices();
    let attempts = notices.iter().filter_map(|notice| notice.message.strip_prefix("an attempt to clone"));
    attempts.map(|rest| rest.rsplit_once(": ").unwrap().1.to_owned()).collect()
}

/// A call that clones `src` and is held at a fault point.
struct HeldClone {
    session: Session,
    call: Background,
    hold: Hold,
}

impl HeldClone {
    /// Its pause ends by itself at once, so that writes get through as those do which no hook sees.
    fn unguarded(cluster: &Cluster, point: &str, target: &str) -> Self {
        Self::start(cluster, cluster.admin(), point, "20ms", clone_as(target, "80s"))
    }

    /// Its pause lasts for as long as it is held.
    fn pausing(cluster: &Cluster, target: &str) -> Self {
        Self::start(cluster, cluster.admin(), "flushed", "1h", clone_as(target, "80s"))
    }

    fn start(cluster: &Cluster, session: Session, point: &str, max_pause: &str, sql: String) -> Self {
        session.exec(format!(
            "SET pg_clone.fault = '{point}:hold'; SET pg_clone.max_pause = '{max_pause}'; SET client_min_messages = debug1"
        ));
        session.pid();
        let hold = cluster.hold(point);
        let call = session.spawn(sql);
        hold.wait_until_reached();
        Self { session, call, hold }
    }

    /// Returns the causes of the attempts that failed.
    fn finish(self) -> Vec<String> {
        self.hold.release();
        self.call.join();
        failed_attempts(&self.session)
    }
}

/// A condition: the backend waits for this. Before PostgreSQL 17 an extension's waits have no names of their own.
fn waits_for(pid: i32, event: &str) -> String {
    let event = if event.starts_with("PgClone") && major() < 17 { "Extension" } else { event };
    format!("SELECT EXISTS (SELECT FROM pg_stat_activity WHERE pid = {pid} AND wait_event = '{event}')")
}

/// Starts a statement, and returns once it is seen to wait for this.
fn spawn_waiting(cluster: &Cluster, session: &Session, sql: &str, event: &str) -> Background {
    let (pid, admin) = (session.pid(), cluster.admin());
    let statement = session.spawn(sql);
    eventually(&format!("{sql} waits for {event}"), || {
        assert!(!statement.is_finished(), "{sql} did not wait for {event}");
        admin.is(waits_for(pid, event))
    });
    statement
}
