//! What the scripts provide: a staged PostgreSQL, a scratch folder, and a user for the servers.

use std::ffi::OsStr;
use std::fs;
use std::ops::Deref;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};

fn provided(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set: run this through scripts/test or scripts/bench"))
}

/// The user and group that servers run as.
static SERVER_IDS: LazyLock<(u32, u32)> = LazyLock::new(|| {
    let id = |which: &str| Command::new("id").args([which, &provided("PG_CLONE_SERVER_USER")]).run().parse().unwrap();
    (id("-u"), id("-g"))
});

/// The root of the checkout. The servers' user may be unable to read it.
pub fn repo() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// The programs of the private installation that has the extension.
pub fn bindir() -> PathBuf {
    provided("PG_CLONE_BINDIR").into()
}

/// For compiling a module of a test's own.
pub fn server_headers() -> PathBuf {
    provided("PG_CLONE_HEADERS").into()
}

/// The programs of a copy of the same installation that lacks the extension.
pub fn bare_bindir() -> PathBuf {
    provided("PG_CLONE_BARE_BINDIR").into()
}

/// The programs of the installation that `--upgrade-from` names. It has the extension too.
pub fn old_bindir() -> PathBuf {
    provided("PG_CLONE_OLD_BINDIR").into()
}

/// The programs of a copy of the same installation that has pg_clone's previous release.
pub fn previous_bindir() -> PathBuf {
    provided("PG_CLONE_PREVIOUS_BINDIR").into()
}

/// The major version of the server under test.
pub fn major() -> u32 {
    static MAJOR: LazyLock<u32> = LazyLock::new(|| {
        let version = program("pg_config").arg("--version").run();
        version.split(|c: char| !c.is_ascii_digit()).find_map(|digits| digits.parse().ok()).unwrap()
    });
    *MAJOR
}

/// Any program, run as the servers' user, with nothing in its environment that could lead it to another server.
pub fn as_server_user(program: impl AsRef<OsStr>) -> Command {
    let (user, group) = *SERVER_IDS;
    let mut command = Command::new(program);
    command.uid(user).gid(group).current_dir("/").stdin(Stdio::null()).env_clear();
    command.env("PATH", format!("{}:/usr/bin:/bin:/usr/sbin:/sbin", bindir().display()));
    command.env("LC_ALL", "C").env("PGHOST", provided("PG_CLONE_SCRATCH"));
    command
}

/// One of PostgreSQL's programs. [`Cluster::program`](crate::Cluster::program) also points it at a server.
pub fn program(name: &str) -> Command {
    as_server_user(bindir().join(name))
}

pub fn give_to_server_user(path: &Path) {
    let (user, group) = *SERVER_IDS;
    std::os::unix::fs::chown(path, Some(user), Some(group)).unwrap_or_else(|e| panic!("chown {path:?}: {e}"));
}

/// A number that no other caller in this process gets.
pub(crate) fn unique() -> u32 {
    static NEXT: AtomicU32 = AtomicU32::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// Runs a command to its end.
pub trait Run {
    /// Its trimmed standard output, or everything that it printed if it failed.
    fn try_run(&mut self) -> Result<String, String>;

    /// Its trimmed standard output. It must succeed.
    #[track_caller]
    fn run(&mut self) -> String {
        match self.try_run() {
            Ok(output) => output,
            Err(failure) => panic!("{failure}"),
        }
    }
}

impl Run for Command {
    fn try_run(&mut self) -> Result<String, String> {
        let name = format!("{:?} {:?}", self.get_program(), self.get_args().collect::<Vec<_>>());
        let output = self.output().map_err(|error| format!("cannot run {name}: {error}"))?;
        let stdout = String::from_utf8_lossy(&output.stdout);
        if output.status.success() {
            Ok(stdout.trim().to_owned())
        } else {
            Err(format!("{name}: {}\n{stdout}{}", output.status, String::from_utf8_lossy(&output.stderr)))
        }
    }
}

/// A new folder that belongs to the servers' user, and is removed when dropped.
pub struct Scratch(PathBuf);

impl Scratch {
    /// On the machine's own file system.
    pub fn new(label: &str) -> Self {
        Self::below(Path::new(&provided("PG_CLONE_SCRATCH")), label)
    }

    pub fn below(parent: &Path, label: &str) -> Self {
        Self(new_folder(parent, label))
    }
}

impl Deref for Scratch {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.0
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // What cannot be removed now goes with the whole scratch folder, when the run ends.
        let _ = fs::remove_dir_all(&self.0);
    }
}

/// Creates a folder that PostgreSQL accepts as a data directory or a tablespace.
pub(crate) fn new_folder(parent: &Path, label: &str) -> PathBuf {
    use std::os::unix::fs::DirBuilderExt;
    let path = parent.join(format!("{label}{}", unique()));
    fs::DirBuilder::new().mode(0o700).create(&path).unwrap_or_else(|e| panic!("mkdir {path:?}: {e}"));
    give_to_server_user(&path);
    path
}

/// conda-forge's PostgreSQL 16 is built without ICU.
pub fn has_icu() -> bool {
    let options = program("pg_config").arg("--configure").run();
    if major() >= 16 { !options.contains("--without-icu") } else { options.contains("--with-icu") }
}

/// How often a test repeats: as the environment variable says, or else `default` times.
pub fn rounds(variable: &str, default: usize) -> usize {
    std::env::var(variable)
        .map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{variable} is not a number")))
}
