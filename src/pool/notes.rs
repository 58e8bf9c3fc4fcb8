//! What a clone keeps in its folder marker, so that its folder can become a spare after a drop, and so that its own
//! clones can use its relatives' spares.
//!
//! Notes count only until the server restarts, so their format can change freely.

use cowfs::mirror::{Mirror, Originals};
use serde::{Deserialize, Serialize};

use super::spare::{Origin, token};
use super::state;
use crate::folders::marker::FolderMarker;
use crate::pg::base::error::Result;
use crate::pg::base::ids::{DatabaseOid, TablespaceOid};

#[derive(Serialize, Deserialize)]
pub(super) struct Notes {
    pub origin: Origin,
    /// False if the folder was not made from the source, and only shares blocks with it.
    pub is_clone: bool,
    /// The size of the files, if they are copies.
    pub copied_bytes: u64,
    /// The folder's files, as `Mirror::manifest` lists them.
    #[serde(skip)]
    pub manifest: Vec<u8>,
}

impl Notes {
    pub fn of(database: DatabaseOid) -> Option<Self> {
        let bytes = FolderMarker::on(database).notes();
        let ((written_with, notes), manifest) = postcard::take_from_bytes::<(u64, Self)>(&bytes).ok()?;
        (written_with == token()).then(|| Self { manifest: manifest.into(), ..notes })
    }

    fn write(&self, database: DatabaseOid) -> Result<()> {
        let head = postcard::to_extend(&(token(), self), Vec::new()).expect("numbers can be serialised");
        FolderMarker::on(database).write_notes(&[&head[..], &self.manifest].concat())
    }
}

/// Of a folder that mirrors this source. The family is handed down in the notes, so that it needs no catalog, and outlives
/// any ancestor. A source without notes begins a family. So does a copy for its reflinks, which must share its blocks
/// and not its ancestors'.
pub fn origin_of(source: DatabaseOid, is_copy: bool) -> Origin {
    let inherited = Notes::of(source).map(|notes| notes.origin).filter(|origin| origin.is_copy == is_copy);
    Origin { source, family: inherited.map_or(source, |origin| origin.family), is_copy }
}

pub(super) fn with_originals<T>(source: DatabaseOid, work: impl FnOnce(&Originals) -> cowfs::Result<T>) -> Result<T> {
    let manifest = Notes::of(source).map(|notes| notes.manifest).unwrap_or_default();
    Ok(work(&Originals::of(&TablespaceOid::DEFAULT.folder(source), &manifest, token()))?)
}

/// Of a mirror that has been refreshed from this source, and synced.
pub(super) fn manifest_of(mirror: &mut Mirror, source: DatabaseOid) -> Result<Vec<u8>> {
    with_originals(source, |originals| mirror.note_originals(originals))?;
    Ok(mirror.manifest(token()))
}

pub fn note_clone(clone: DatabaseOid, source: DatabaseOid, mirror: &mut Mirror) -> Result<()> {
    let is_copy = mirror.has_copies();
    // A folder of both copies and reflinks would suit neither kind of clone.
    if is_copy && mirror.has_reflinks() {
        return Ok(());
    }
    let origin = origin_of(source, is_copy);
    if state::with(|pool| pool.demands.count_clone(origin) || pool.requested(source) > 0) {
        state::call_preparer();
    }
    let copied_bytes = if is_copy { mirror.files().map(|(_, size)| size).sum() } else { 0 };
    Notes { origin, is_clone: true, copied_bytes, manifest: manifest_of(mirror, source)? }.write(clone)
}

/// A database that a restore replaces shares most of its blocks with the snapshot, whether or not it is a clone of that.
pub fn note_relative(replaced: DatabaseOid, snapshot: DatabaseOid) -> Result<()> {
    if Notes::of(replaced).is_some_and(|notes| notes.origin.source == snapshot) {
        return Ok(());
    }
    let marker = FolderMarker::on(replaced);
    if !marker.exists() {
        marker.make()?;
        marker.sync()?;
    }
    let manifest = Mirror::empty_manifest(token());
    Notes { origin: origin_of(snapshot, false), is_clone: false, copied_bytes: 0, manifest }.write(replaced)
}
