//! Branches: grants, the handover, resets and promotions. Roles here are no superusers unless a test says so.

mod bases;
mod crashes;
mod foreign_tables;
mod grantees;
mod grants;
mod handover;
mod jobs;
mod limits;
mod promotions;
mod queue;
mod resets;
mod sharing;
mod threats;

pub use crashes::STEPS;
use pg_clone_tests::*;

const BRANCH: &str = "SELECT branch_database('app', 'mine')";

/// `keeper` owns the database `app`, whose table `t` holds 1. `ann` and `bob` are `developers`, with no other right.
fn team_on(server: ClusterBuilder) -> Cluster {
    let cluster = server.start();
    let admin = cluster.admin();
    admin.exec(
        "CREATE ROLE keeper LOGIN CREATEDB; CREATE ROLE developers; CREATE ROLE stranger LOGIN;
         CREATE ROLE ann LOGIN IN ROLE developers; CREATE ROLE bob LOGIN IN ROLE developers",
    );
    admin.exec("CREATE DATABASE app OWNER keeper").exec("REVOKE ALL ON DATABASE app FROM PUBLIC");
    run_as(&cluster, "keeper", "app", "CREATE TABLE t (n int); INSERT INTO t VALUES (1)");
    cluster
}

fn team(preloaded: bool) -> Cluster {
    team_on(quiet_cluster(Fs::Xfs, preloaded))
}

/// Connects to the database from which the functions are called.
fn login(cluster: &Cluster, role: &str) -> Session {
    cluster.connect_as(role, "postgres")
}

/// Runs `sql` in a session that has ended when this returns, and gives its rows as `1,2`.
#[track_caller]
fn run_as(cluster: &Cluster, role: &str, database: &str, sql: impl AsRef<str>) -> String {
    let session = cluster.connect_as(role, database);
    let rows = session.rows(sql).join(",");
    cluster.disconnect(session);
    rows
}

#[track_caller]
fn run_in(cluster: &Cluster, database: &str, sql: impl AsRef<str>) -> String {
    cluster.visit(database, |session| session.rows(sql).join(","))
}

/// The names of all but the ordinary databases and those that a restore has set aside.
fn copies(cluster: &Cluster) -> Vec<String> {
    cluster
        .admin()
        .rows("SELECT database FROM pg_clone_databases WHERE kind NOT IN ('database', 'replaced') ORDER BY 1")
}
