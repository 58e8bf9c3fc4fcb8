//! `defragment_database` and `share_blocks`, which move files onto other blocks and must change no byte.

mod defragment;
mod interrupted;
mod live;
mod refusals;
mod share;

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use pg_clone_tests::*;

use super::quiet;

/// The fault points, in order. They are reached exactly there if the only file with work to do is under 16 MB.
pub const STEPS: [&str; 2] = ["reshare_read", "reshare_moved"];

const BLOCK: i64 = 8192;
const DEFRAGMENT: &str = "SELECT * FROM defragment_database('src')";

/// A cluster in which nothing but the test changes or writes a page.
/// Creates `src`, which belongs to `alice`, with the table `pages`. Its row `id` lies alone in block `id`.
fn create_pages(cluster: &Cluster, pages: u32) {
    cluster
        .admin()
        .exec("CREATE ROLE alice LOGIN CREATEDB; CREATE ROLE bob LOGIN")
        .exec("CREATE DATABASE src OWNER alice");
    cluster.visit("src", |src| {
        src.exec(format!(
            "CREATE TABLE pages (id int, n int, padding text) WITH (fillfactor = 10);
             INSERT INTO pages SELECT id, 0, repeat(md5(id::text), 16) FROM generate_series(0, {pages} - 1) id"
        ));
        src.exec("VACUUM FREEZE");
    });
}

/// Changes every `stride`th page, and leaves nothing for a reader to change.
fn scatter(cluster: &Cluster, database: &str, stride: u32) {
    cluster.visit(database, |session| {
        session.exec(format!("UPDATE pages SET n = n + 1 WHERE id % {stride} = 0")).exec("SELECT sum(n) FROM pages");
    });
    cluster.settle();
}

/// Creates `src`, and fragments it by writing to blocks that it shares with `old`, a clone that belongs to `bob`.
fn create_aged(cluster: &Cluster, pages: u32) {
    create_pages(cluster, pages);
    cluster.admin().exec("SELECT clone_database('src', 'old', owner => 'bob')");
    scatter(cluster, "src", 13);
}

fn alice(cluster: &Cluster) -> Session {
    cluster.connect_as("alice", "postgres")
}

/// The blocks of `pages` that two databases do not share.
fn unshared_blocks(cluster: &Cluster, a: &str, b: &str) -> Vec<i64> {
    let file = cluster.relation_file("src", "pages").file_name().unwrap().to_string_lossy().into_owned();
    let blocks = cluster.admin().rows(format!(
        "SELECT generate_series(first_block, first_block + blocks - 1) FROM database_diff('{a}', '{b}')
         WHERE relfilenode = {file} AND fork = 'main'"
    ));
    blocks.iter().map(|block| block.parse().unwrap()).collect()
}

fn excess_extents(cluster: &Cluster) -> i64 {
    cluster.admin().int("SELECT excess_extents FROM pg_clone_source_metrics WHERE datname = 'src'")
}

/// Waits for the file system's background work, such as freeing the blocks of a closed scratch file.
fn wait_for_free_bytes(volume: &Volume, least: u64) {
    eventually(&format!("{least} bytes are free"), || volume.free_bytes() >= least);
}

/// The bytes and times of the relation files in some folders.
struct Contents(BTreeMap<PathBuf, (Vec<u8>, [i64; 4])>);

impl Contents {
    fn of(cluster: &Cluster, databases: &[&str]) -> Self {
        Self::in_folders(databases.iter().flat_map(|database| cluster.dirs_of(database)))
    }

    fn in_folders(folders: impl IntoIterator<Item = PathBuf>) -> Self {
        let is_relation = |file: &PathBuf| file.file_name().unwrap().as_encoded_bytes()[0].is_ascii_digit();
        let files = folders.into_iter().flat_map(|folder| files_below(&folder)).filter(is_relation);
        Self(files.map(|file| (file.clone(), Self::read(&file))).collect())
    }

    fn read(file: &PathBuf) -> (Vec<u8>, [i64; 4]) {
        let facts = file.metadata().unwrap();
        (fs::read(file).unwrap(), [facts.mtime(), facts.mtime_nsec(), facts.ctime(), facts.ctime_nsec()])
    }

    #[track_caller]
    fn assert_unchanged(&self) {
        for (file, (bytes, times)) in &self.0 {
            let now = Self::read(file);
            assert!(now.0 == *bytes, "{file:?} has changed");
            assert_eq!(now.1, *times, "the times of {file:?}");
        }
    }
}

/// Starts `sql` as `alice`, and returns when it waits at a fault point.
fn held_at(cluster: &Cluster, point: &str, sql: &str) -> (Hold, Background) {
    cluster.run_until(&alice(cluster), point, sql)
}
