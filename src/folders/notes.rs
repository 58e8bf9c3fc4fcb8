//! What is known of a folder that mirrors a source. A clone has this in its marker, and a spare folder in the index.
//!
//! Notes count only until the server restarts, so their format can change freely.

use serde::{Deserialize, Serialize};

use crate::pg::base::ids::DatabaseOid;
use crate::pg::wal::Lsn;

#[derive(Serialize, Deserialize)]
pub struct Notes {
    pub source: DatabaseOid,
    /// False if the folder was not made from the source, and only shares blocks with it.
    pub is_clone: bool,
    /// The size of the files, if they are copies.
    pub copied_bytes: Option<u64>,
    /// Where the WAL ended before the folder's last refresh, if it names every block that has changed since.
    pub refreshed_at: Option<Lsn>,
    /// Set if the folder held the whole source, and nothing else, when it was last refreshed.
    pub whole: Option<SourceFacts>,
    /// The folder's files, as `Mirror::manifest` lists them.
    #[serde(skip)]
    pub manifest: Vec<u8>,
}

/// What a clone would otherwise list its source's files for.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct SourceFacts {
    /// A hash of the files' versions, if an equal hash proves equal contents.
    pub fingerprint: Option<u64>,
    /// `None` without unlogged relations.
    pub unlogged_bytes: Option<u64>,
    /// As `fingerprint`, for the unlogged relations alone.
    pub unlogged_versions: Option<u64>,
}

impl Notes {
    pub fn of(source: DatabaseOid, manifest: Vec<u8>) -> Self {
        Self { source, is_clone: true, copied_bytes: None, refreshed_at: None, whole: None, manifest }
    }

    /// `token` tells this run of the server from every other.
    pub fn encode(&self, token: u64) -> Vec<u8> {
        let head = postcard::to_extend(&(token, self), Vec::new()).expect("numbers can be serialised");
        [&head[..], &self.manifest].concat()
    }

    pub fn decode(bytes: &[u8], token: u64) -> Option<Self> {
        let ((written_with, notes), manifest) = postcard::take_from_bytes::<(u64, Self)>(bytes).ok()?;
        (written_with == token).then(|| Self { manifest: manifest.into(), ..notes })
    }
}
