//! A spare that this process holds, and the steps on its folder.
//!
//! A spare that is not given back is discarded: by `Drop` after an error, and by the next look at the pool once its holder
//! has ended, since a FATAL error does not unwind.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use cowfs::Context;
use cowfs::mirror::{Mirror, Options};

use super::notes;
use super::spare::{Origin, Spare, State, token};
use super::state::{self, Pool};
use crate::pg::base::error::Result;
use crate::pg::base::ids::DatabaseOid;
use crate::pg::server::process::ProcessId;
use crate::pg::server::shared;

/// The list of a folder's files has no bound, so it lies in the folder, for as long as nobody holds that.
pub fn manifest_path(spare: &Spare) -> PathBuf {
    spare.path().join("pgsql_tmp_manifest")
}

pub struct Held {
    /// As it was taken, or is to be given back.
    pub spare: Spare,
}

impl Held {
    /// Lists a new spare, which has no folder yet, if `admit` gives it a state.
    pub fn new(origin: Origin, admit: impl FnOnce(&mut Pool) -> Option<State>) -> Option<Self> {
        state::with(|pool| admit(pool).and_then(|state| pool.add(origin, state))).map(|spare| Self { spare })
    }

    /// Takes the first of the wanted spares that nobody holds out of the pool.
    pub fn take(wanted: impl FnOnce(&mut Pool) -> Vec<Spare>) -> Option<Self> {
        Self::hold(wanted, Some(State::Discarded))
    }

    /// Takes this spare out of the pool, unless it has changed or another process was first.
    pub fn take_unchanged(seen: &Spare) -> Option<Self> {
        Self::take(|pool| unchanged(pool, seen))
    }

    /// As `take_unchanged`, but the spare keeps its place.
    pub fn borrow(seen: &Spare) -> Option<Self> {
        Self::hold(|pool| unchanged(pool, seen), None)
    }

    fn hold(wanted: impl FnOnce(&mut Pool) -> Vec<Spare>, state: Option<State>) -> Option<Self> {
        let found = state::with(|pool| {
            let spare = wanted(pool).into_iter().find(|spare| spare.holder.is_none())?;
            pool.update(Spare { holder: Some(ProcessId::own()), state: state.unwrap_or(spare.state), ..spare });
            Some(spare)
        });
        found.map(|spare| Self { spare })
    }

    /// Takes the folder up as a mirror of `source`. It forgets the files that a clone has changed, and those in which its
    /// last source can differ from this one. `None` if it is of no use.
    pub fn open(&mut self, source: DatabaseOid, options: Options) -> Result<Option<Mirror>> {
        let path = manifest_path(&self.spare);
        let Ok(manifest) = fs::read(&path) else { return Ok(None) };
        fs::remove_file(&path).at("remove file", &path)?;
        let Some(mut mirror) = Mirror::resume(&self.spare.path(), &manifest, token(), options)? else {
            return Ok(None);
        };
        if self.spare.state <= State::Used && !mirror.discard_changes()? {
            return Ok(None);
        }
        if self.spare.origin.source != source {
            if !notes::with_originals(source, |originals| mirror.change_source(originals))? {
                return Ok(None);
            }
            // Nothing that was known of the last source holds for this one.
            let origin = Origin { source, ..self.spare.origin };
            self.spare = Spare { origin, state: State::Behind, refreshed_at: None, whole: None, ..self.spare };
        }
        Ok(Some(mirror))
    }

    /// Makes it available, as `self.spare` describes it.
    pub fn give_back(self, manifest: &[u8]) -> Result<()> {
        let path = manifest_path(&self.spare);
        File::create_new(&path).and_then(|mut file| file.write_all(manifest)).at("write file", &path)?;
        self.release(|pool, spare| pool.update(Spare { holder: None, ..spare }));
        Ok(())
    }

    /// Renames the opened folder, which is then no longer the pool's.
    pub fn move_out(self, mirror: &mut Mirror, path: &Path) -> Result<Spare> {
        mirror.move_to(path)?;
        Ok(self.release(|pool, spare| pool.remove(spare.number)))
    }

    /// What cannot be removed now is left without an entry, for the cleanup.
    pub fn remove(self) -> Result<()> {
        let outcome = cowfs::remove_folder(&self.spare.path());
        shared::get().inspect(|shared| shared.note_removed_files());
        self.release(|pool, spare| pool.remove(spare.number));
        Ok(outcome?)
    }

    fn release(self, change: impl FnOnce(&mut Pool, Spare)) -> Spare {
        let spare = std::mem::ManuallyDrop::new(self).spare;
        state::with(|pool| change(pool, spare));
        spare
    }
}

fn unchanged(pool: &mut Pool, seen: &Spare) -> Vec<Spare> {
    pool.spares().into_iter().filter(|spare| (spare.number, spare.state) == (seen.number, seen.state)).collect()
}

impl Drop for Held {
    fn drop(&mut self) {
        state::with(|pool| pool.update(Spare { state: State::Discarded, holder: None, ..self.spare }));
        state::call_preparer();
    }
}
