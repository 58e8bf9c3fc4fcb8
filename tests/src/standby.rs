//! Base backups and streaming replication.

use std::path::Path;

use crate::builder::ClusterBuilder;
use crate::cluster::Cluster;
use crate::host::{Run, unique};
use crate::volume::Volume;

impl Cluster {
    /// A running standby with this cluster's settings, on a new volume of the same kind.
    pub fn standby(&self) -> Cluster {
        self.standby_with(self.volume().fs(), |same| same)
    }

    /// A running standby on `volume`, with settings changed by `adjust`.
    pub fn standby_with(
        &self,
        volume: impl Into<Volume>,
        adjust: impl FnOnce(ClusterBuilder) -> ClusterBuilder,
    ) -> Cluster {
        // The slot comes first, so that it keeps all the WAL from the backup on.
        let slot = self.create_slot();
        let standby = self.backup_with(volume, adjust);
        standby.stream_from(self, &slot);
        standby.start();
        standby
    }

    /// A base backup, as a cluster that is not running yet. Every tablespace moves to a new folder of `volume`.
    pub fn backup_with(
        &self,
        volume: impl Into<Volume>,
        adjust: impl FnOnce(ClusterBuilder) -> ClusterBuilder,
    ) -> Cluster {
        let volume = volume.into();
        let mut recipe = self.recipe.clone();
        recipe.volume = volume.clone();
        adjust(recipe).restore(|data| self.back_up(data, &volume))
    }

    fn back_up(&self, data: &Path, volume: &Volume) {
        let mut backup = self.program("pg_basebackup");
        backup.args(["--checkpoint=fast", "--no-sync", "--pgdata"]).arg(data);
        for location in self.admin().rows("SELECT pg_tablespace_location(oid) FROM pg_tablespace") {
            if location.starts_with('/') {
                backup.arg(format!("--tablespace-mapping={location}={}", volume.folder("tablespace").display()));
            }
        }
        backup.run();
    }

    /// Makes this stopped cluster a standby of `primary` from its next start.
    pub fn follow(&self, primary: &Cluster) {
        self.stream_from(primary, &primary.create_slot());
    }

    fn create_slot(&self) -> String {
        let slot = format!("standby{}", unique());
        self.admin().exec(format!("SELECT pg_create_physical_replication_slot('{slot}', true)"));
        slot
    }

    fn stream_from(&self, primary: &Cluster, slot: &str) {
        self.configure([("primary_conninfo", primary.conninfo("postgres").as_str()), ("primary_slot_name", slot)]);
        self.write_file("standby.signal", "");
        self.volume().sync();
    }

    /// Waits until this standby has replayed all that `primary` has logged so far.
    #[track_caller]
    pub fn catch_up(&self, primary: &Cluster) {
        // Only flushed WAL is sent, and committing a message flushes all before it.
        let end = primary.admin().value("SELECT pg_logical_emit_message(true, 'catch_up', '')");
        self.admin().wait_until(format!("SELECT pg_last_wal_replay_lsn() > '{end}'"));
    }

    #[track_caller]
    pub fn promote(&self) {
        assert!(self.admin().is("SELECT pg_promote(wait_seconds => 90)"), "the standby was not promoted");
    }
}
