//! A folder of archived WAL.

use super::*;

pub struct Archive(Scratch);

impl Archive {
    pub fn new() -> Self {
        Self(Scratch::new("archive"))
    }

    pub fn written_by(&self, cluster: ClusterBuilder) -> ClusterBuilder {
        cluster
            .set("archive_mode", "on")
            .set("archive_command", format!("cp --sparse=always %p {}/%f", self.0.display()))
    }

    pub fn read_by(&self, cluster: ClusterBuilder) -> ClusterBuilder {
        cluster.set("restore_command", format!("cp {}/%f %p", self.0.display()))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Waits until the archive has all that `cluster` has logged.
    pub fn complete(&self, cluster: &Cluster) {
        let admin = cluster.admin();
        admin.exec("SELECT pg_create_restore_point('end')");
        let last = admin.value("SELECT pg_walfile_name(pg_switch_wal() - 1)");
        admin.wait_until(format!("SELECT last_archived_wal >= '{last}' FROM pg_stat_archiver"));
    }

    /// A copy of `backup` that will replay this archive when it is started.
    pub fn restore(&self, cluster: ClusterBuilder, backup: &Path) -> Cluster {
        let cluster =
            self.read_by(cluster).set("recovery_target_action", "promote").restore(|data| copy_folder(backup, data));
        cluster.write_file("recovery.signal", "");
        cluster
    }
}
