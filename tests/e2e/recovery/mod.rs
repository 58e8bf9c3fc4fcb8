//! Crashes, power cuts and standbys.

mod checkpoints;
mod disks;
mod drops;
mod durability;
mod edges;
mod failover;
mod images;
mod library;
mod orphans;
mod points;
mod random;
mod ready;
mod standby;
mod stock_record;
mod world;

use pg_clone_tests::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Crash {
    Kill,
    PowerCut,
}

impl Crash {
    const BOTH: [Self; 2] = [Self::Kill, Self::PowerCut];

    fn strike(self, cluster: &Cluster) {
        match self {
            Self::Kill => cluster.kill(),
            Self::PowerCut => cluster.power_cut(),
        }
    }

    #[track_caller]
    fn and_recover(self, cluster: &Cluster) {
        self.strike(cluster);
        cluster.start();
    }
}

#[derive(Clone, Copy, Debug)]
struct Variant {
    fs: Fs,
    preloaded: bool,
    checksums: bool,
}

impl Variant {
    /// Any two of file system, level and checksums meet in every combination.
    const PAIRWISE: [Self; 4] = [
        Self { fs: Fs::Xfs, preloaded: true, checksums: true },
        Self { fs: Fs::Btrfs, preloaded: true, checksums: false },
        Self { fs: Fs::Xfs, preloaded: false, checksums: false },
        Self { fs: Fs::Btrfs, preloaded: false, checksums: true },
    ];

    /// Each file system and each level once.
    const OPPOSITES: [Self; 2] = [Self::PAIRWISE[0], Self::PAIRWISE[3]];

    /// Each file system and each level once, as the seed and the test's place decide, or for the full matrix all of
    /// [`Self::PAIRWISE`].
    #[track_caller]
    fn some() -> Vec<Self> {
        let place = std::panic::Location::caller();
        let mut random = Random::seeded_for((place.file(), place.line()));
        println!("PG_CLONE_SEED={}", random.seed());
        match (is_full_matrix(), random.bool()) {
            (true, _) => Self::PAIRWISE.into(),
            (false, true) => Self::OPPOSITES.into(),
            (false, false) => Self::PAIRWISE[1..3].into(),
        }
    }

    #[track_caller]
    fn at_level(preloaded: bool) -> impl Iterator<Item = Self> {
        Self::some().into_iter().filter(move |variant| variant.preloaded == preloaded)
    }

    /// Prints itself, so that a failure shows which variant it was.
    fn cluster(self) -> ClusterBuilder {
        println!("{self:?}");
        quiet_cluster(self.fs, self.preloaded).checksums(self.checksums)
    }
}

fn is_full_matrix() -> bool {
    std::env::var("PG_CLONE_CRASH_MATRIX").is_ok_and(|matrix| matrix == "full")
}

fn clone_sql(source: &str, target: &str) -> String {
    format!("SELECT * FROM clone_database({}, {})", literal(source), literal(target))
}

/// Writes the database's dirty buffers to its files, as eviction would, with no checkpoint.
fn write_out(cluster: &Cluster, database: &str) {
    cluster.admin().exec(format!("SELECT database_usage({}, flush => true)", literal(database)));
}

/// Makes `standby` start its next recovery from the present end of the log.
fn restartpoint(primary: &Cluster, standby: &Cluster) {
    primary.admin().exec("CHECKPOINT");
    standby.catch_up(primary);
    standby.admin().exec("CHECKPOINT");
}

/// Waits until the launcher has removed a marker on nothing.
fn wait_for_sweep(cluster: &Cluster) {
    let marker = cluster.data_dir().join("base/pgsql_tmp_clone_claims/99999");
    std::fs::write(&marker, "").unwrap();
    eventually("the launcher has cleaned up", || !marker.exists());
}

/// The folders with files in them that belong to no database, found without the extension's help.
fn abandoned_folders(cluster: &Cluster) -> Vec<String> {
    let known = cluster.admin().rows("SELECT oid FROM pg_database");
    let entries = cluster.tablespace_dirs().into_iter().flat_map(|root| std::fs::read_dir(root).unwrap());
    let is_abandoned = |folder: &std::path::PathBuf| {
        let name = folder.file_name().unwrap().to_str().unwrap();
        let is_bookkeeping =
            ["pgsql_tmp", "pgsql_tmp_clone_claims"].contains(&name) || name.starts_with("pgsql_tmp_clone_spare");
        !is_bookkeeping && !known.iter().any(|oid| oid == name) && !files_below(folder).is_empty()
    };
    let folders = entries.map(|entry| entry.unwrap().path()).filter(is_abandoned);
    let mut paths: Vec<_> =
        folders.map(|folder| folder.strip_prefix(cluster.data_dir()).unwrap().display().to_string()).collect();
    paths.sort();
    paths
}
