//! Extent maps, sizes, the diff and monitoring, checked against tools that know nothing of pg_clone.

mod access;
mod churn;
mod diff;
mod extents;
mod monitoring;
mod page_cache;
mod reclaimable;
pub mod reshare;
mod storage;
mod usage;

use std::path::Path;
use std::process::Command;

use pg_clone_tests::*;

const BLOCK: i64 = 8192;
const ZSTD: (Fs, &str) = (Fs::Btrfs, "compress-force=zstd");
/// A file system, and its mount options.
const SHARING: [(Fs, &str); 3] = [(Fs::Xfs, ""), (Fs::Btrfs, ""), ZSTD];

/// A cluster in which nothing but the test changes or writes a page.
fn quiet(volume: impl Into<Volume>) -> ClusterBuilder {
    Cluster::on(volume).quiet().set("bgwriter_lru_maxpages", 0)
}

fn mounted((fs, options): (Fs, &str)) -> Volume {
    Volume::with(fs, 4 * GIB, options)
}

/// Creates `src` with the table `pages`, whose row `id` lies alone in block `id`, with room for an update.
fn create_pages(cluster: &Cluster, pages: u32) -> Session {
    let source = cluster.create_database("src");
    source.exec(format!(
        "CREATE TABLE pages (id int PRIMARY KEY, n int, padding text) WITH (fillfactor = 10);
         INSERT INTO pages SELECT id, 0, repeat('x', 500) FROM generate_series(0, {pages} - 1) id"
    ));
    source.exec("VACUUM (FREEZE, ANALYZE)");
    source
}

/// Clones `src`, and connects to the clone.
fn clone_as(cluster: &Cluster, name: &str) -> Session {
    cluster.admin().exec(format!("SELECT clone_database('src', {})", literal(name)));
    cluster.connect(name)
}

struct Listed {
    logical: i64,
    physical: i64,
    length: i64,
    flags: String,
}

/// What `filefrag -v` lists for a file, up to its end.
fn filefrag(file: &Path) -> Vec<Listed> {
    let size = file.metadata().unwrap().len() as i64;
    let parse = |line: &str| {
        let fields: Vec<_> = line.split(':').map(str::trim).collect();
        let number = |at: usize| fields[at].split("..").next().unwrap().parse::<i64>().unwrap();
        let flags: Vec<_> = fields.last().unwrap().split(',').filter(|&flag| flag != "eof").collect();
        let logical = number(1);
        Listed { logical, physical: number(2), length: number(3).min(size - logical), flags: flags.join(",") }
    };
    let listing = Command::new("filefrag").args(["-v", "-b1"]).arg(file).run();
    listing.lines().filter(|line| line.contains("..")).map(parse).filter(|extent| extent.length > 0).collect()
}
