//! `mask_database`. Each value that must not survive begins with [`MARK`], and two letters that say where it was put.

mod by_rules;
mod interrupted;
mod leftovers;
mod missed;
mod places;
mod rules;
mod suggestions;
mod users_code;

use std::collections::BTreeSet;

use crate::common::*;

/// The fault points of the job that masks, and of a schedule's run.
pub const STEPS: [&str; 4] = ["mask_emptied", "mask_script_run", "mask_rewritten", "rotated"];

/// Short enough to stay whole at the start of a compressed value.
const MARK: &str = "qzx7";
pub const SCRIPT: &str = "script => 'UPDATE users SET email = id::text'";

fn start() -> (Cluster, Session) {
    let cluster = quiet_cluster(Fs::Xfs, true).set("fsync", "off").start();
    let ann = app_of_ann(&cluster);
    (cluster, ann)
}

/// `app` belongs to `ann`, who is no superuser, and has marked addresses in `users`. Returns her session in `postgres`.
pub fn app_of_ann(cluster: &Cluster) -> Session {
    cluster.admin().exec("CREATE ROLE ann LOGIN CREATEDB").exec("CREATE DATABASE app OWNER ann");
    as_ann(
        cluster,
        "CREATE TABLE users (id int PRIMARY KEY, email text UNIQUE);
         INSERT INTO users SELECT n, 'qzx7ro' || n FROM generate_series(1, 200) n",
    );
    cluster.connect_as("ann", "postgres")
}

pub fn as_ann(cluster: &Cluster, sql: &str) {
    let session = cluster.connect_as("ann", "app");
    session.exec(sql);
    cluster.disconnect(session);
}

/// The places whose marks are in the database's files, once all is written out.
pub fn marks(cluster: &Cluster, database: &str) -> Vec<String> {
    // A checkpoint would leave out the pages of unlogged tables.
    cluster.admin().exec(format!("SELECT database_usage('{database}', flush => true)"));
    let folders = cluster.dirs_of(database);
    assert!(!folders.is_empty());
    let mut grep = std::process::Command::new("grep");
    // A stored expression has the bytes of its constants as decimal numbers.
    let in_decimal = MARK.bytes().map(|byte| format!("{byte} ")).collect::<String>();
    grep.env("LC_ALL", "C").args(["-raohE", &format!("{MARK}[a-z][a-z]|{in_decimal}[0-9]+ [0-9]+ ")]).args(folders);
    // A checkpoint removes the emptied files of rewritten tables, perhaps after grep has listed them.
    let found = eventually_some("grep has read every file", || {
        Some(grep.output().unwrap()).filter(|found| matches!(found.status.code(), Some(0 | 1)))
    });
    let place = |mark: &str| match mark.strip_prefix(&in_decimal) {
        Some(numbers) => numbers.split_whitespace().map(|number| char::from(number.parse::<u8>().unwrap())).collect(),
        None => mark[MARK.len()..].to_owned(),
    };
    let places: BTreeSet<String> = String::from_utf8(found.stdout).unwrap().lines().map(place).collect();
    places.into_iter().collect()
}

#[track_caller]
pub fn assert_masked(cluster: &Cluster, database: &str) {
    assert_eq!(marks(cluster, database), [""; 0], "in the files of {database}");
}

/// What a query gives in a clone of the snapshot.
#[track_caller]
pub fn query_in(cluster: &Cluster, snapshot: &str, sql: &str) -> String {
    inside(cluster, snapshot, |cluster, clone| run_in(cluster, clone, sql).join(","))
}

/// The call that masks `app` as `safe` by these rules, and keeps each other column.
fn by_rules(rules: &str, more: &str) -> String {
    let rules = literal(&format!(r#"{{"*.*": "keep", {rules}}}"#));
    format!("SELECT mask_database('app', 'safe', replace => true, rules => {rules}{more})")
}
