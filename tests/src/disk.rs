//! What a cluster has on disk, seen without the extension's help.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::cluster::Cluster;
use crate::host::Run;
use crate::reply::literal;

/// A folder's entries; none if it has vanished.
fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// Every file in and below `folder`, sorted.
pub fn files_below(folder: &Path) -> Vec<PathBuf> {
    let mut files: Vec<_> = entries(folder).flat_map(files_at).collect();
    files.sort();
    files
}

/// The file itself, or those below the folder; none if it has vanished.
fn files_at(path: PathBuf) -> Vec<PathBuf> {
    if path.metadata().is_ok_and(|found| !found.is_dir()) { vec![path] } else { files_below(&path) }
}

/// Copies what is in `from` into the folder `to`, with its owners, and sharing no blocks.
pub fn copy_folder(from: &Path, to: &Path) {
    Command::new("cp").args(["-a", "--reflink=never"]).arg(from.join(".")).arg(to).run();
}

/// Whether `filefrag` finds all of a file's extents shared.
pub fn is_shared(file: &Path) -> bool {
    let listing = Command::new("filefrag").args(["-v", "-s"]).arg(file).run();
    let extents: Vec<_> = listing.lines().filter(|line| line.contains("..")).collect();
    assert!(!extents.is_empty(), "{listing}");
    extents.iter().all(|extent| extent.contains("shared"))
}

impl Cluster {
    /// Finishes all writing, in the server and in the kernel.
    pub fn settle(&self) {
        self.admin().exec("CHECKPOINT");
        self.volume().sync();
    }

    /// The names of all databases, sorted.
    pub fn databases(&self) -> Vec<String> {
        self.admin().rows("SELECT datname FROM pg_database ORDER BY 1")
    }

    pub fn has_database(&self, name: &str) -> bool {
        self.databases().iter().any(|database| database == name)
    }

    #[track_caller]
    pub fn database_oid(&self, name: &str) -> u32 {
        self.admin().get(format!("SELECT oid FROM pg_database WHERE datname = {}", literal(name)))
    }

    /// `base`, and its counterpart in each tablespace.
    pub fn tablespace_dirs(&self) -> Vec<PathBuf> {
        let others = entries(&self.data_dir().join("pg_tblspc")).flat_map(|link| entries(&link));
        let versioned = |folder: &PathBuf| folder.file_name().unwrap().as_encoded_bytes().starts_with(b"PG_");
        [self.data_dir().join("base")].into_iter().chain(others.filter(versioned)).collect()
    }

    /// Every folder that is named by a number, in every tablespace, whether or not such a database exists.
    pub fn database_dirs(&self) -> BTreeSet<PathBuf> {
        let all = self.tablespace_dirs().into_iter().flat_map(|tablespace| entries(&tablespace));
        all.filter(|folder| oid_of(folder).is_some()).collect()
    }

    /// One database's folder in each tablespace that it uses, with `base` first.
    #[track_caller]
    pub fn dirs_of(&self, database: &str) -> Vec<PathBuf> {
        let oid = self.database_oid(database);
        self.database_dirs().into_iter().filter(|folder| oid_of(folder) == Some(oid)).collect()
    }

    /// The first segment of a relation's main fork.
    #[track_caller]
    pub fn relation_file(&self, database: &str, relation: &str) -> PathBuf {
        self.data_dir()
            .join(self.connect(database).value(format!("SELECT pg_relation_filepath({})", literal(relation))))
    }

    /// The files, in any tablespace, that are in no database's folder. Empty folders, a query's temporary files and
    /// what pg_clone keeps on purpose do not count.
    pub fn stray_files(&self) -> Vec<PathBuf> {
        let known = self.admin().rows("SELECT oid FROM pg_database");
        let all = self.tablespace_dirs().into_iter().flat_map(|tablespace| entries(&tablespace));
        let unknown = all.filter(|entry| !known.iter().any(|oid| entry.ends_with(oid)));
        unknown.flat_map(files_at).filter(|file| !is_query_spill(file) && !is_kept_on_purpose(file, &known)).collect()
    }

    /// Asserts that a clone named `target` that did not happen left no row and no file.
    #[track_caller]
    pub fn assert_no_trace_of(&self, target: &str) {
        assert!(!self.has_database(target), "{target} exists");
        self.assert_no_leftovers();
    }

    /// Asserts that every file and every row of the shared catalogs belongs to a database.
    #[track_caller]
    pub fn assert_no_leftovers(&self) {
        let stray = self.stray_files();
        assert!(stray.is_empty(), "{} files were left, such as {:?}", stray.len(), stray[0]);
        let dangling = self.admin().rows(
            "SELECT catalog, database FROM (
                 SELECT 'pg_db_role_setting', setdatabase FROM pg_db_role_setting
                 UNION SELECT 'pg_shdepend', dbid FROM pg_shdepend
                 UNION SELECT 'pg_shdepend', objid FROM pg_shdepend WHERE classid = 'pg_database'::regclass
                 UNION SELECT 'pg_shdescription', objoid FROM pg_shdescription WHERE classoid = 'pg_database'::regclass
                 UNION SELECT 'pg_shseclabel', objoid FROM pg_shseclabel WHERE classoid = 'pg_database'::regclass
             ) AS mention (catalog, database)
             WHERE database <> 0 AND database NOT IN (SELECT oid FROM pg_database)",
        );
        assert!(dangling.is_empty(), "catalog rows were left: {dangling:?}");
    }
}

fn oid_of(folder: &Path) -> Option<u32> {
    folder.file_name()?.to_str()?.parse().ok()
}

/// PostgreSQL names these `pgsql_tmp<pid>.<number>`.
fn is_query_spill(file: &Path) -> bool {
    let name = file.file_name().unwrap().to_string_lossy();
    name.strip_prefix("pgsql_tmp").is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
}

/// Spare folders, the mark of a clone that exists, and the mark `<oid>.<lsn>` of one that waits for a checkpoint.
fn is_kept_on_purpose(file: &Path, databases: &[String]) -> bool {
    let is_in = |folder| file.ancestors().any(|ancestor| ancestor.ends_with(folder));
    let marks_database = file.extension().is_some() || databases.iter().any(|oid| file.ends_with(oid));
    file.to_string_lossy().contains("/pgsql_tmp_clone_spare") || is_in("pgsql_tmp_clone_claims") && marks_database
}
