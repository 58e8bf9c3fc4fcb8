//! What is known of a follower beyond its row in the catalog, in files of `pg_stat` that are named by its identity.
//!
//! An error can quote data, and every role can read the catalog. The watcher's findings change too often for it.

use std::fs;
use std::path::PathBuf;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::schema::Schema;
use crate::pg::base::clock;
use crate::pg::base::encoding::Encoding;
use crate::pg::base::error::{Error, Result};
use crate::pg::base::ids::DatabaseOid;
use crate::store::lineage;

#[derive(Clone, Serialize, Deserialize)]
pub struct Failure {
    pub time: i64,
    pub encoding: Encoding,
    pub message: String,
}

impl Failure {
    pub fn now(message: String) -> Self {
        Self { time: clock::now(), encoding: Encoding::of_database(), message }
    }
}

/// What the watcher has last seen of a slot. Times are in microseconds since 1970.
#[derive(Default, Serialize, Deserialize)]
pub struct Findings {
    pub slot: String,
    pub time: i64,
    pub lag_bytes: Option<i64>,
    pub retained_bytes: Option<i64>,
    /// The replicated tables have what production had at this time.
    pub replicated_until: i64,
    /// A later time, and where production's WAL ended then.
    pub awaited: (i64, i64),
    pub failure: Option<Failure>,
    /// Since the subscription has last made progress.
    pub has_tried_mending: bool,
}

#[derive(Clone, Copy)]
pub struct Status(pub u32);

impl Status {
    /// Needs a transaction.
    pub fn of(follower: DatabaseOid) -> Self {
        Self(lineage::of(follower).identity)
    }

    /// The last that no refresh has mended.
    pub fn failure(self) -> Option<Failure> {
        self.read("error")
    }

    pub fn note_failure(self, message: Option<String>) {
        let _ = match message {
            Some(message) => self.write("error", &encode(&Failure::now(message))),
            None => fs::remove_file(self.path("error")),
        };
    }

    pub fn findings(self, slot: &str) -> Option<Findings> {
        self.read::<Findings>("slot").filter(|findings| findings.slot == slot)
    }

    pub fn note_findings(self, findings: &Findings) {
        let _ = self.write("slot", &encode(findings));
    }

    pub fn schema(self, checksum: u32) -> Option<Schema> {
        Schema::parse(&fs::read(self.path("schema")).ok().filter(|bytes| crc32fast::hash(bytes) == checksum)?)
    }

    /// Returns its checksum.
    pub fn note_schema(self, schema: &Schema) -> Result<u32> {
        let bytes = schema.to_bytes();
        self.write("schema", &bytes).map_err(|cause| Error::io("write a file in pg_stat", &cause))?;
        Ok(crc32fast::hash(&bytes))
    }

    pub fn forget(self) {
        ["error", "slot", "schema"].into_iter().for_each(|kind| _ = fs::remove_file(self.path(kind)));
    }

    fn path(self, kind: &str) -> PathBuf {
        format!("pg_stat/pg_clone.follower_{}.{kind}", self.0).into()
    }

    fn read<T: DeserializeOwned>(self, kind: &str) -> Option<T> {
        postcard::from_bytes(&fs::read(self.path(kind)).ok()?).ok()
    }

    fn write(self, kind: &str, bytes: &[u8]) -> std::io::Result<()> {
        let new = self.path(&format!("{kind}.new"));
        fs::write(&new, bytes)
            .and_then(|()| fs::rename(&new, self.path(kind)))
            .inspect_err(|_| _ = fs::remove_file(&new))
    }
}

fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_extend(value, Vec::new()).expect("plain data can be encoded")
}
