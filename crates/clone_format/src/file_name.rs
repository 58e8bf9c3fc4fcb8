//! The names of the files in a database's folder.

use std::collections::BTreeSet;
use std::ffi::CStr;
use std::fmt;

/// The parts of a relation, with PostgreSQL's numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Fork {
    Main = 0,
    FreeSpace = 1,
    Visibility = 2,
    Init = 3,
}

impl Fork {
    pub const ALL: [Self; 4] = [Self::Main, Self::FreeSpace, Self::Visibility, Self::Init];

    pub fn name(self) -> &'static str {
        ["main", "fsm", "vm", "init"][self as usize]
    }

    pub fn from_name(name: &[u8]) -> Option<Self> {
        Self::ALL.into_iter().find(|fork| fork.name().as_bytes() == name)
    }
}

/// One segment of one fork: `16384`, `16384.1`, `16384_vm`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct RelationFile {
    pub relfilenode: u32,
    pub fork: Fork,
    pub segment: u32,
}

impl RelationFile {
    /// Accepts exactly the names that PostgreSQL makes for relations that are not temporary.
    pub fn parse(name: &[u8]) -> Option<Self> {
        let (stem, segment) = split(name, b'.');
        let (relfilenode, fork) = split(stem, b'_');
        Some(Self {
            relfilenode: positive(relfilenode)?,
            fork: fork.map_or(Some(Fork::Main), |name| Fork::from_name(name).filter(|&fork| fork != Fork::Main))?,
            segment: segment.map_or(Some(0), positive)?,
        })
    }
}

impl fmt::Display for RelationFile {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}", self.relfilenode)?;
        if self.fork != Fork::Main {
            write!(out, "_{}", self.fork.name())?;
        }
        if self.segment != 0 {
            write!(out, ".{}", self.segment)?;
        }
        Ok(())
    }
}

/// The unlogged relations of a folder, collected from its files: they are those that have an init fork.
pub struct Unlogged(BTreeSet<u32>);

impl Unlogged {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether changes to this file bypass the WAL. Those to an init fork do not.
    pub fn includes(&self, file: RelationFile) -> bool {
        file.fork != Fork::Init && self.0.contains(&file.relfilenode)
    }
}

impl FromIterator<RelationFile> for Unlogged {
    fn from_iter<I: IntoIterator<Item = RelationFile>>(files: I) -> Self {
        Self(files.into_iter().filter(|file| file.fork == Fork::Init).map(|file| file.relfilenode).collect())
    }
}

/// How much larger a folder's unlogged relations are than a crash would leave them, given each file's size. `None` if
/// the folder has none.
pub fn unlogged_bytes(files: impl Iterator<Item = (RelationFile, u64)> + Clone) -> Option<u64> {
    let unlogged: Unlogged = files.clone().map(|(file, _)| file).collect();
    let total = |fork| -> u64 {
        let wanted = files.clone().filter(|(file, _)| file.fork == fork && unlogged.0.contains(&file.relfilenode));
        wanted.map(|(_, size)| size).sum()
    };
    (!unlogged.is_empty()).then(|| total(Fork::Main).saturating_sub(total(Fork::Init)))
}

/// A file of a temporary relation, such as `t3_16384`: the number of its backend, and the rest.
pub fn parse_temporary(name: &[u8]) -> Option<(u32, RelationFile)> {
    let (backend, rest) = split(name.strip_prefix(b"t")?, b'_');
    Some((if backend == b"0" { 0 } else { positive(backend)? }, RelationFile::parse(rest?)?))
}

/// The subfolders in which a snapshot keeps reflinks: of its unlogged relations, and of its files before they were edited.
pub const KEPT_FOLDERS: [&str; 2] = ["pgsql_tmp_unlogged", "pgsql_tmp_unedited"];

/// Says which files hold the catalogs that pg_class cannot name.
pub const RELATION_MAP: &str = "pg_filenode.map";

/// PostgreSQL neither connects to nor copies a database that lacks these.
pub const KEY_FILES: [&CStr; 2] = [c"PG_VERSION", c"pg_filenode.map"];

/// Saves the first session in a database several milliseconds. PostgreSQL removes it just after a commit that outdates it.
pub const RELATION_CACHE: &[u8] = b"pg_internal.init";

/// Whether a clone needs the file. Temporary relations belong to a session, and the relation cache's file can be stale.
pub fn belongs_in_clone(name: &[u8]) -> bool {
    let transient = [RELATION_CACHE, b"pg_filenode.map.", b"pgsql_tmp"];
    parse_temporary(name).is_none() && !transient.iter().any(|prefix| name.starts_with(prefix))
}

/// [`belongs_in_clone`], for a source whose relation cache is known to be current.
pub fn is_useful_in_clone(name: &[u8]) -> bool {
    name == RELATION_CACHE || belongs_in_clone(name)
}

fn split(bytes: &[u8], separator: u8) -> (&[u8], Option<&[u8]>) {
    match bytes.iter().position(|&byte| byte == separator) {
        Some(at) => (&bytes[..at], Some(&bytes[at + 1..])),
        None => (bytes, None),
    }
}

/// A number above zero, with no sign and no leading zero.
pub fn positive(digits: &[u8]) -> Option<u32> {
    matches!(digits.first(), Some(b'1'..=b'9')).then(|| str::from_utf8(digits).ok()?.parse().ok())?
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn transient_files_stay_out_of_a_clone() {
        for name in ["t0_1", "t3_16384_fsm.2", "pg_internal.init", "pg_internal.init.77", "pg_filenode.map.tmp"] {
            assert!(!belongs_in_clone(name.as_bytes()), "{name}");
        }
        for name in ["16384", "16384_init", "16384.12", "PG_VERSION", "pg_filenode.map", "t_1", "tde_keys"] {
            assert!(belongs_in_clone(name.as_bytes()), "{name}");
        }
    }

    #[test]
    fn an_init_fork_makes_the_other_files_of_its_relation_unlogged() {
        let files =
            ["7", "7.1", "7_vm", "7_init", "8", "8_vm"].map(|name| RelationFile::parse(name.as_bytes()).unwrap());
        let unlogged: Unlogged = files.into_iter().collect();
        assert_eq!(files.map(|file| unlogged.includes(file)), [true, true, true, false, false, false]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn every_relation_file_parses_back(relfilenode in 1u32.., fork in 0..4usize, segment in prop_oneof![Just(0u32), any::<u32>()]) {
            let file = RelationFile { relfilenode, fork: Fork::ALL[fork], segment };
            prop_assert_eq!(RelationFile::parse(file.to_string().as_bytes()), Some(file));
        }

        #[test]
        fn only_canonical_names_parse(name in "[0-9+]{0,11}(_(main|fsm|vm|init|))?(\\.[0-9+]{0,2})?") {
            if let Some(file) = RelationFile::parse(name.as_bytes()) {
                prop_assert_eq!(file.to_string(), name);
            }
        }
    }
}
