//! Clones of earlier moments, and clones beside open writers. Both apply the WAL to a clone's files.

pub mod failures;
mod moments;
mod open_writers;
mod oracle;
mod reach;
mod workload;

use crate::backups::archive::Archive;
use crate::common::*;

const INVALID_PARAMETER_VALUE: &str = "22023";

/// It keeps the WAL of any test.
fn server() -> ClusterBuilder {
    quiet_cluster(Fs::Xfs, true).set("wal_keep_size", "1GB")
}

/// `app` holds 1 and 2, and its snapshot `snap` holds 1. Returns a moment in between, too.
fn with_past(builder: ClusterBuilder) -> (Cluster, Session, String) {
    let cluster = builder.start();
    let admin = app_with_snapshot(&cluster);
    let moment = now(&admin);
    insert(&cluster, "app", 3);
    (cluster, admin, moment)
}

fn now(session: &Session) -> String {
    session.value("SELECT clock_timestamp()")
}

fn clone_at(target: &str, moment: &str) -> String {
    format!("SELECT * FROM clone_database('app', '{target}', as_of => '{moment}')")
}

/// The numbers that `app` held at that moment.
#[track_caller]
fn numbers_at(cluster: &Cluster, moment: &str) -> String {
    cluster.admin().exec(clone_at("then", moment));
    let held = numbers(cluster, "then");
    cluster.amcheck("then");
    cluster.admin().exec("SELECT drop_clone('then', force => true)");
    held
}

/// Has checkpoints remove the WAL up to now, unless something keeps it.
pub fn outdate_wal(admin: &Session) {
    for _ in 0..2 {
        admin.exec("SELECT pg_create_restore_point('filler'), pg_switch_wal()").exec("CHECKPOINT");
    }
}

/// Every file with contents belongs to a relation, and every relation has its file.
#[track_caller]
fn assert_files_match_catalog(cluster: &Cluster, database: &str) {
    assert_eq!(stray_files(cluster, database), [0; 0], "in {database}");
}

/// The numbers of the files with contents that belong to no relation. Every relation must have its file.
#[track_caller]
fn stray_files(cluster: &Cluster, database: &str) -> Vec<i64> {
    let named = run_in(
        cluster,
        database,
        "SELECT pg_relation_filenode(oid)::int8 FROM pg_class
         WHERE pg_relation_filenode(oid) IS NOT NULL AND NOT relisshared AND relpersistence = 'p'
         UNION SELECT -relfilenode::int8 FROM pg_class WHERE relpersistence = 'u'",
    );
    let files: Vec<_> =
        cluster.dirs_of(database).iter().flat_map(|folder| folder.read_dir().unwrap()).flatten().collect();
    let number = |file: &std::fs::DirEntry| file.file_name().to_str()?.split(['_', '.']).next()?.parse::<i64>().ok();
    let mut stray = Vec::new();
    for (file, number) in files.iter().filter_map(|file| Some((file, number(file)?))) {
        let is_named = [number, -number].iter().any(|number| named.contains(&number.to_string()));
        stray.extend((!is_named && file.metadata().map_or(0, |it| it.len()) > 0).then_some(number));
    }
    for name in named.iter().filter(|name| !name.starts_with('-')) {
        assert!(files.iter().any(|file| file.file_name() == name.as_str()), "{database} lacks file {name}");
    }
    stray
}
