//! Stopping a backend at one of the extension's fault points.

use std::fs;
use std::path::PathBuf;

use crate::cluster::Cluster;
use crate::wait::eventually;

/// While this exists, a backend that has `pg_clone.fault = 'POINT:hold'` waits at that point.
pub struct Hold {
    hold: PathBuf,
    reached: PathBuf,
}

impl Cluster {
    pub fn hold(&self, point: &str) -> Hold {
        let file = |prefix| self.data_dir().join(format!("{prefix}_{point}"));
        let hold = Hold { hold: file("hold"), reached: file("reached") };
        let _ = fs::remove_file(&hold.reached);
        fs::write(&hold.hold, "").unwrap();
        hold
    }
}

impl Hold {
    pub fn is_reached(&self) -> bool {
        self.reached.exists()
    }

    #[track_caller]
    pub fn wait_until_reached(&self) {
        eventually(&format!("a backend creates {}", self.reached.display()), || self.is_reached());
    }

    pub fn release(self) {}
}

impl Drop for Hold {
    fn drop(&mut self) {
        // A power cut may have taken the file.
        let _ = fs::remove_file(&self.hold);
    }
}

/// The fault points that every clone of an idle source passes before it has a catalog row.
pub const CLONE_STEPS: [&str; 9] =
    ["claimed", "quiet", "flushed", "mirrored", "placed", "logged", "validated", "synced", "checkpointed"];
