//! Stopping a backend at one of the extension's fault points.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use crate::cluster::Cluster;
use crate::disk::files_below;
use crate::host::repo;
use crate::session::{Background, Session};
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

    /// Starts `sql`, and returns once it or one of its jobs waits at the fault point.
    #[track_caller]
    pub fn run_until(&self, session: &Session, point: &str, sql: impl Into<String>) -> (Hold, Background) {
        let hold = self.hold(point);
        let call = session.exec(format!("SET pg_clone.fault = '{point}:hold'")).spawn(sql);
        eventually(&format!("the call reaches {point}"), || hold.is_reached() || call.is_finished());
        assert!(hold.is_reached(), "the call ended before {point}: {:?}", call.try_join());
        (hold, call)
    }

    /// Waits until the launcher has begun a round and ended it, and then one more, in which what it started can show.
    /// The server needs `pg_clone.fault = 'launcher_round:hold'`.
    #[track_caller]
    pub fn wait_for_launcher(&self) {
        let reached = self.data_dir().join("reached_launcher_round");
        let _ = fs::remove_file(&reached);
        (0..3).for_each(|_| eventually("the launcher ends a round", || fs::remove_file(&reached).is_ok()));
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
pub const CLONE_STEPS: [&str; 10] = [
    "marked",
    "quiet",
    "written_out",
    "flushed",
    "mirrored",
    "placed",
    "logged",
    "validated",
    "synced",
    "checkpointed",
];

/// The fault points that the replay of a clone passes.
pub const REPLAY_STEPS: [&str; 3] = ["replay_started", "replay_mirrored", "replay_placed"];

/// The fault points that the preparer passes for each spare folder.
pub const READY_STEPS: [&str; 5] =
    ["ready_locked", "ready_listed", "ready_mirrored", "ready_synced", "ready_given_back"];

/// The name in each call of `fault::point` in and below `src`.
pub fn fault_points() -> BTreeSet<String> {
    let sources = files_below(&repo().join("src")).into_iter().filter(|file| file.extension() == Some("rs".as_ref()));
    let mut points = BTreeSet::new();
    for file in sources {
        for call in fs::read_to_string(&file).unwrap().split("fault::point").skip(1) {
            let argument = call.strip_prefix('(').and_then(|rest| rest.trim_start().strip_prefix('"')?.split_once('"'));
            let (name, _) =
                argument.unwrap_or_else(|| panic!("{file:?} must write each point as fault::point(\"name\")"));
            points.insert(name.to_owned());
        }
    }
    points
}
