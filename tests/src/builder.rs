//! Describes a cluster and makes its data directory.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use crate::cluster::Cluster;
use crate::disk::copy_folder;
use crate::host::{Run, Scratch, bindir, major, program};
use crate::process::free_address;
use crate::volume::Volume;

/// Small and quick to start. A statement that hangs fails its test instead of the whole run.
const DEFAULT_SETTINGS: [(&str, &str); 7] = [
    ("shared_buffers", "32MB"),
    ("max_connections", "50"),
    ("max_prepared_transactions", "10"),
    ("jit", "off"),
    ("statement_timeout", "180s"),
    ("wal_retrieve_retry_interval", "100ms"),
    ("log_line_prefix", "%m [%p] %b %q%u@%d "),
];

/// By default: checksums on, pg_clone not preloaded, fsync on, and a Unix socket only.
#[derive(Clone)]
pub struct ClusterBuilder {
    pub(crate) volume: Volume,
    pub(crate) settings: Vec<(String, String)>,
    pub(crate) checksums: bool,
    pub(crate) bindir: PathBuf,
    pub(crate) launcher: &'static [&'static str],
    extension: bool,
    tcp: bool,
}

impl ClusterBuilder {
    pub(crate) fn new(volume: Volume) -> Self {
        let settings = DEFAULT_SETTINGS.map(|(name, value)| (name.to_owned(), value.to_owned())).to_vec();
        Self { volume, settings, checksums: true, bindir: bindir(), launcher: &[], extension: true, tcp: false }
    }

    pub fn checksums(self, checksums: bool) -> Self {
        Self { checksums, ..self }
    }

    pub fn preloaded(self, preloaded: bool) -> Self {
        self.set("shared_preload_libraries", if preloaded { "pg_clone" } else { "" })
    }

    /// The server changes no database, and starts no checkpoint, by itself.
    pub fn quiet(self) -> Self {
        self.set("autovacuum", "off").set("checkpoint_timeout", "1h")
    }

    /// Leaves out `CREATE EXTENSION`. Otherwise `postgres` and `template1` have pg_clone and amcheck.
    pub fn without_extension(self) -> Self {
        Self { extension: false, ..self }
    }

    /// Runs another installation's programs. For another major, make the data directory with [`Self::restore`].
    pub fn installation(self, bindir: PathBuf) -> Self {
        Self { bindir, ..self }
    }

    /// Starts the server through a program that then becomes it, such as `prlimit`.
    pub fn launcher(self, launcher: &'static [&'static str]) -> Self {
        Self { launcher, ..self }
    }

    /// Also listens on a free port of 127.0.0.1.
    pub fn tcp(self) -> Self {
        Self { tcp: true, ..self }
    }

    /// A line of postgresql.conf. The last value given wins.
    pub fn set(mut self, name: &str, value: impl ToString) -> Self {
        self.settings.push((name.to_owned(), value.to_string()));
        self
    }

    /// A new cluster, running.
    pub fn start(self) -> Cluster {
        let template = template(self.checksums, self.extension);
        let cluster = self.restore(|data| copy_folder(template, data));
        cluster.start();
        cluster
    }

    /// A cluster that is not running yet, whose empty data directory is filled by `fill`, say from a backup.
    /// Its postgresql.conf is then replaced by this builder's settings.
    pub fn restore(self, fill: impl FnOnce(&Path)) -> Cluster {
        let data = self.volume.folder("data");
        fill(&data);
        let port = self.tcp.then(|| free_address().port());
        let cluster = Cluster::new(self, data, port);
        cluster.reset_configuration();
        // A power cut must not take the starting point with it.
        cluster.volume().sync();
        cluster
    }
}

/// See [`ClusterBuilder::quiet`].
pub fn quiet_cluster(volume: impl Into<Volume>, preloaded: bool) -> ClusterBuilder {
    Cluster::on(volume).preloaded(preloaded).quiet()
}

/// Runs initdb once for each variant, since copying its result is several times faster.
fn template(checksums: bool, extension: bool) -> &'static Path {
    static TEMPLATES: [[OnceLock<Scratch>; 2]; 2] = [const { [const { OnceLock::new() }; 2] }; 2];
    TEMPLATES[usize::from(checksums)][usize::from(extension)].get_or_init(|| {
        let data = Scratch::new("template");
        let mut initdb = program("initdb");
        initdb.args(["--no-sync", "--auth=trust", "--username=postgres", "--encoding=UTF8", "--locale=C"]);
        initdb.args(checksums.then_some("--data-checksums"));
        initdb.args((!checksums && major() >= 18).then_some("--no-data-checksums"));
        initdb.arg(&*data).run();
        if extension {
            create_extensions(&data);
        }
        data
    })
}

fn create_extensions(data: &Path) {
    let input = Scratch::new("input");
    let script = input.join("script");
    fs::write(&script, "CREATE EXTENSION pg_clone\nCREATE EXTENSION amcheck\n").unwrap();
    for database in ["postgres", "template1"] {
        let mut postgres = program("postgres");
        postgres.args(["--single", "-F", "-c", "exit_on_error=on", "-D"]).arg(data).arg(database);
        postgres.stdin(File::open(&script).unwrap()).run();
    }
}
