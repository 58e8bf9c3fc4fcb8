//! schema_diff, table_diff, row_diff and rows_in.

mod access;
mod branches;
mod instants;
mod model;
mod oracle;
mod renames;
mod rows;
mod schema;

use crate::common::*;

/// The fault point at which both sides have their snapshots.
pub const STARTED: &str = "diff_started";

const TABLE_DIFF: &str = "SELECT * FROM table_diff('a', 'b')";

/// Creates the database `a` with this SQL, and its clone `b`. Returns a session in each.
fn twins(cluster: &Cluster, sql: &str) -> [Session; 2] {
    let a = cluster.create_database("a");
    a.exec(sql).exec("VACUUM (FREEZE)");
    cluster.admin().exec("SELECT clone_database('a', 'b')");
    [a, cluster.connect("b")]
}

/// What pg_dump prints, without its random key.
fn dump(cluster: &Cluster, database: &str) -> Vec<String> {
    let text = cluster.program("pg_dump").args(["--schema-only", "--encoding=UTF8", database]).run();
    text.lines().filter(|line| !line.starts_with('\\')).map(str::to_owned).collect()
}
