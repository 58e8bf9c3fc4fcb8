//! The options of a run, and its servers.

use std::cell::OnceCell;
use std::fs;
use std::process::Command;

use pg_clone_tests::{Cluster, ClusterBuilder, Fs, GIB, Run, Volume, program};

use crate::measure::Plan;
use crate::strategy;

pub const FILESYSTEMS: [Fs; 3] = [Fs::Xfs, Fs::Btrfs, Fs::Ext4];

pub const PRELOADED: (&str, &str) = ("shared_preload_libraries", "pg_clone");

/// Nothing starts by itself in the middle of a measurement.
const SETTINGS: [(&str, &str); 5] = [
    ("shared_buffers", "512MB"),
    ("max_wal_size", "8GB"),
    ("checkpoint_timeout", "1h"),
    ("autovacuum", "off"),
    ("statement_timeout", "0"),
];

pub fn label(fs: Fs) -> &'static str {
    match fs {
        Fs::Xfs | Fs::XfsWithoutReflink => "XFS",
        Fs::Btrfs => "btrfs",
        Fs::Ext4 => "ext4",
        Fs::Tmpfs => "tmpfs",
        Fs::Zfs | Fs::Ocfs2 | Fs::Nfs | Fs::Overlay => unreachable!("times in the guest mean nothing"),
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Effort {
    Quick,
    Normal,
    Thorough,
}

pub struct Bench {
    effort: Effort,
    only: Option<Fs>,
    /// One for each of [`FILESYSTEMS`], kept for the whole run because loading the sources takes longest.
    clusters: [OnceCell<Cluster>; 3],
}

impl Bench {
    pub fn new(effort: Effort, only: Option<Fs>) -> Self {
        Self { effort, only, clusters: Default::default() }
    }

    /// `full`, or `quick` in a quick run.
    pub fn size<T>(&self, full: T, quick: T) -> T {
        if self.effort == Effort::Quick { quick } else { full }
    }

    /// Up to `runs` runs of each contender. One that has used `seconds` stops early.
    pub fn plan(&self, runs: usize, seconds: f64) -> Plan {
        match self.effort {
            Effort::Quick => Plan { most: 2, seconds: 0.2 },
            Effort::Normal => Plan { most: runs, seconds },
            Effort::Thorough => Plan { most: runs * 5, seconds: seconds * 5.0 },
        }
    }

    /// Those of `candidates` that `--fs` allows.
    pub fn each_of(&self, candidates: &[Fs]) -> Vec<Fs> {
        candidates.iter().copied().filter(|&fs| self.only.is_none_or(|only| only == fs)).collect()
    }

    /// For what takes too long to repeat on each file system: the first that `--fs` allows.
    pub fn one_of(&self, candidates: &[Fs]) -> Option<Fs> {
        self.each_of(candidates).first().copied()
    }

    /// The cluster on `fs`, restarted with `settings`, and the only one running. Leave no database behind in it.
    pub fn server(&self, fs: Fs, settings: &[(&str, &str)]) -> &Cluster {
        let slot = &self.clusters[FILESYSTEMS.iter().position(|&known| known == fs).unwrap()];
        let cluster = slot.get_or_init(|| {
            let cluster = recipe(&Volume::with(fs, 40 * GIB, "")).start();
            if Fs::REFLINKING.contains(&fs) {
                strategy::assert_peer_clones(&cluster);
            }
            // Staging and initdb leave unsynced files on another disk. Beside those, a clone would sync file by file.
            Command::new("sync").run();
            cluster
        });
        self.stop_servers();
        cluster.reset_configuration();
        // No section inherits another's ALTER SYSTEM.
        cluster.write_file("postgresql.auto.conf", "");
        cluster.configure(settings.iter().copied());
        cluster.start();
        cluster
    }

    pub fn stop_servers(&self) {
        self.clusters.iter().filter_map(OnceCell::get).filter(|cluster| cluster.is_running()).for_each(Cluster::stop);
    }

    pub fn describe(&self) -> String {
        let field = |file, name| {
            let text = fs::read_to_string(file).unwrap();
            let value = text.lines().find_map(|line| Some(line.strip_prefix(name)?.split_once(':')?.1.trim()));
            value.unwrap_or("unknown").to_owned()
        };
        format!(
            "{}; Linux {}; {} cores ({}); {} GB of memory; loop devices with direct I/O.\n\
             Data checksums and fsync are on, and {}, unless a section says otherwise.\n\
             Runs are interleaved. A figure is a median, followed by the range and the number of runs.{}",
            program("pg_config").arg("--version").run(),
            fs::read_to_string("/proc/sys/kernel/osrelease").unwrap().trim(),
            std::thread::available_parallelism().unwrap(),
            field("/proc/cpuinfo", "model name"),
            field("/proc/meminfo", "MemTotal").trim_end_matches(" kB").parse::<u64>().unwrap() >> 20,
            SETTINGS.map(|(name, value)| format!("`{name} = {value}`")).join(", "),
            self.size("", "\n\n**A quick run: its sizes are too small for the targets to mean anything.**"),
        )
    }
}

pub fn recipe(volume: &Volume) -> ClusterBuilder {
    SETTINGS.iter().fold(Cluster::on(volume), |builder, (name, value)| builder.set(name, value))
}
