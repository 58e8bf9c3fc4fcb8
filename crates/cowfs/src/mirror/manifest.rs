//! Saves what a mirror knows, so that another process can take the folder up again after it has been written to.
//!
//! A manifest is a cache. It counts only for the same `token`, so its format can change freely.

use std::collections::{BTreeMap, HashMap, btree_map};
use std::ffi::CString;
use std::path::Path;

use bytes::{Buf, BufMut};
use rustix::fs::AtFlags;

use super::listing::{FileVersion, Listing, join};
use super::{CopiedPages, Entry, Mirror, Options, SMALLEST_PATCHED};
use crate::sys::epoch;
use crate::{Context, Result};

impl Mirror {
    pub fn manifest(&self, token: u64) -> Vec<u8> {
        let mut out = encode(token, self.epoch, &self.entries);
        out.put_u64_le(self.copied_pages.len() as u64);
        for (name, copied) in &self.copied_pages {
            out.put_slice(name.as_bytes_with_nul());
            [copied.bytes_each, copied.all().count() as u64]
                .into_iter()
                .chain(copied.all())
                .for_each(|it| out.put_u64_le(it));
        }
        out
    }

    /// Takes up a folder that nobody has touched since the manifest was made. `None` if the manifest does not count.
    pub fn resume(path: &Path, mut manifest: &[u8], token: u64, options: Options) -> Result<Option<Self>> {
        let now = epoch();
        let Some(entries) = decode(&mut manifest, token, now) else { return Ok(None) };
        let copied_pages = decode_pages(&mut manifest).unwrap_or_default();
        Ok(Some(Self { copied_pages, ..Self::open(path, options, now, entries)? }))
    }

    /// The manifest of a folder of which nothing is known.
    pub fn empty_manifest(token: u64) -> Vec<u8> {
        encode(token, epoch(), &BTreeMap::new())
    }

    /// Forgets what it knew of every file that has been made or written to since it was mirrored, and removes those files.
    /// Only a large one among reflinks stays, for the next refresh to keep the blocks that it still shares with the source.
    ///
    /// False if something else is in the way.
    pub fn discard_changes(&mut self) -> Result<bool> {
        let Some(present) = Listing::with_versions(&self.path, |_| true, FileVersion::of_target, &mut || ())? else {
            return Ok(false);
        };
        let is_reflinked = !self.has_copies();
        self.copied_pages.clear();
        self.entries.retain(|name, entry| present.find(name).is_some_and(|file| file.version == entry.target));
        for file in &present.files {
            let btree_map::Entry::Vacant(changed) = self.entries.entry(file.name.clone()) else { continue };
            if is_reflinked && file.size() >= SMALLEST_PATCHED {
                let (source, target) = (FileVersion::UNKNOWN, file.version);
                changed.insert(Entry {
                    source,
                    is_settled: false,
                    target,
                    is_copy: false,
                    is_synced: false,
                    original: None,
                });
            } else {
                rustix::fs::unlinkat(&self.folder, &file.name, AtFlags::empty())
                    .with("remove file", || join(&self.path, &file.name))?;
            }
        }
        Ok(present.others.is_empty() && present.epoch == self.epoch)
    }
}

fn encode(token: u64, epoch: i64, entries: &BTreeMap<CString, Entry>) -> Vec<u8> {
    let mut out = Vec::with_capacity(24 + 88 * entries.len());
    out.put_u64_le(token);
    out.put_i64_le(epoch);
    out.put_u64_le(entries.len() as u64);
    for (name, entry) in entries {
        out.put_slice(name.as_bytes_with_nul());
        out.put_slice(&[entry.is_settled, entry.is_copy, entry.is_synced].map(u8::from));
        for version in [entry.source, entry.target, entry.original.unwrap_or(FileVersion::UNKNOWN)] {
            out.put_u64_le(version.inode);
            out.put_u64_le(version.size);
            out.put_i64_le(version.time);
        }
    }
    out
}

fn decode_pages(bytes: &mut &[u8]) -> Option<HashMap<CString, CopiedPages>> {
    let count = bytes.try_get_u64_le().ok()?;
    let file = |_| {
        let (name, bytes_each) = (decode_name(bytes)?, bytes.try_get_u64_le().ok()?);
        let earlier = (0..bytes.try_get_u64_le().ok()?).map(|_| bytes.try_get_u64_le().ok()).collect::<Option<_>>()?;
        Some((name, CopiedPages { bytes_each, earlier, ..CopiedPages::default() }))
    };
    (0..count).map(file).collect()
}

fn decode_name(bytes: &mut &[u8]) -> Option<CString> {
    let name = std::ffi::CStr::from_bytes_until_nul(bytes).ok()?.to_owned();
    bytes.advance(name.count_bytes() + 1);
    Some(name)
}

pub(super) fn decode(bytes: &mut &[u8], token: u64, epoch: i64) -> Option<BTreeMap<CString, Entry>> {
    if bytes.try_get_u64_le().ok()? != token || bytes.try_get_i64_le().ok()? != epoch {
        return None;
    }
    let count = bytes.try_get_u64_le().ok()?;
    let entry = |_| {
        let name = decode_name(bytes)?;
        let mut flags = [0; 3];
        bytes.try_copy_to_slice(&mut flags).ok()?;
        let [is_settled, is_copy, is_synced] = flags.map(|flag| flag == 1);
        let mut version = || {
            Some(FileVersion {
                inode: bytes.try_get_u64_le().ok()?,
                size: bytes.try_get_u64_le().ok()?,
                time: bytes.try_get_i64_le().ok()?,
            })
        };
        let (source, target, original) =
            (version()?, version()?, Some(version()?).filter(|&it| it != FileVersion::UNKNOWN));
        Some((name, Entry { source, target, is_settled, is_copy, is_synced, original }))
    };
    (0..count).map(entry).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    fn entries() -> impl Strategy<Value = BTreeMap<CString, Entry>> {
        let version = || any::<(u64, u64, i64)>().prop_map(|(inode, size, time)| FileVersion { inode, size, time });
        let entry = (version(), version(), proptest::option::of(version()), any::<[bool; 3]>()).prop_map(
            |(source, target, original, [is_settled, is_copy, is_synced])| Entry {
                source,
                target,
                is_settled,
                is_copy,
                is_synced,
                original,
            },
        );
        proptest::collection::btree_map("[0-9a-z_.]{1,12}".prop_map(|name| CString::new(name).unwrap()), entry, 0..8)
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn a_manifest_counts_only_whole_and_for_its_own_token_and_epoch(entries in entries(), cut: prop::sample::Index) {
            let bytes = encode(1, 2, &entries);
            prop_assert_eq!(decode(&mut &bytes[..], 1, 2), Some(entries));
            prop_assert_eq!(decode(&mut &bytes[..], 9, 2), None);
            prop_assert_eq!(decode(&mut &bytes[..], 1, 9), None);
            prop_assert_eq!(decode(&mut &bytes[..cut.index(bytes.len())], 1, 2), None);
        }
    }
}
