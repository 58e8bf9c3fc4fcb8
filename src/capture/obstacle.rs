//! Why an attempt failed, and what the caller can do about it.

use std::time::Duration;

use pgrx::PgLogLevel;

use super::method::WhyCopy;
use super::source::Source;
use crate::pg::base::error::Error;
use crate::pg::process::backends::{self, Backend};
use crate::pg::server::{backups, settings};
use crate::session::names::held_up;
use crate::session::sessions;

pub enum Obstacle {
    Writers,
    /// The source changed before its files were mirrored.
    Unsettled,
    /// The source changed while its files were mirrored.
    Changed,
    Vacuum,
    Backup,
    Tablespace,
    /// The source has sessions, on a file system whose file times cannot be relied on.
    Sessions,
    /// Its unlogged relations changed, beside a writer that does not finish.
    Unlogged,
    /// A transaction has its commit record, and has not ended.
    Commit,
    /// A checkpoint has removed the WAL that was to be applied.
    WalGone,
    /// Open transactions cannot be left out, for this reason.
    Hindered(String),
}

pub enum Pausing {
    Possible { needed: Duration },
    NotPreloaded,
    NotOwner,
    NotForCopy(WhyCopy),
}

impl Obstacle {
    /// Whether writers have kept the source from being at rest.
    pub fn is_activity(&self) -> bool {
        matches!(self, Self::Writers | Self::Unsettled | Self::Changed)
    }

    /// Whether an attempt beside the writers can succeed straight after this.
    pub fn may_pass_beside_writers(&self) -> bool {
        self.is_activity() || matches!(self, Self::Unlogged | Self::WalGone)
    }

    /// Tells a client that has asked for debug messages why an attempt failed.
    pub fn trace(&self, source: &Source) {
        let cause = match self {
            Self::Writers => "a writer did not finish",
            Self::Unsettled => "it did not keep still",
            Self::Changed => "it changed",
            Self::Vacuum => "a VACUUM is advancing its oldest transaction ID",
            Self::Backup => "a base backup is running",
            Self::Tablespace => "a tablespace is being changed",
            Self::Sessions => "it has sessions",
            Self::Unlogged => "its unlogged tables changed",
            Self::Commit => "a commit did not finish",
            Self::WalGone => "its WAL was removed",
            Self::Hindered(reason) => reason,
        };
        let message = format!("an attempt to clone database \"{}\" failed: {cause}", source.database.name);
        Error::in_use(message).report(PgLogLevel::DEBUG1);
    }

    /// `hindrance` says why open transactions could not be left out.
    pub fn explain(
        self,
        source: &Source,
        last_writers: &[Backend],
        pausing: Pausing,
        hindrance: Option<&str>,
    ) -> Error {
        let (name, oid) = (&source.database.name, source.database.oid);
        let detail = match self {
            Self::Backup => {
                let pids: String = backups::running().iter().map(|pid| format!(" (pid {pid})")).collect();
                return Error::in_use(format!("cannot clone database \"{name}\" while a base backup is running"))
                    .detail(format!(
                        "The backup{pids} could hold a newer source and no clone, and could not restore the clone."
                    ))
                    .hint("Try again after the backup. clone_database and snapshot_database take a longer wait.");
            }
            Self::Tablespace => {
                return held_up(format!(
                    "cannot clone database \"{name}\" while another transaction is changing a tablespace"
                ));
            }
            Self::Sessions => {
                return Error::in_use(format!("source database \"{name}\" is being accessed by other users"))
                    .detail(format!(
                        "Its file system may not record the time of each write, so it has to be idle. Connected: {}.",
                        sessions::describe(&backends::in_database(oid).collect::<Vec<_>>())
                    ))
                    .hint("End those sessions. On Linux's XFS, btrfs, ZFS and ext4 a source can be cloned while it is in use.");
            }
            Self::Commit => return unfinished_commit(source),
            Self::WalGone => {
                return Error::in_use(format!("source database \"{name}\" is being written to"))
                    .detail(
                        "Its open transactions could not be left out, because checkpoints removed the WAL meanwhile.",
                    )
                    .hint("Raise max_replication_slots or max_slot_wal_keep_size, so that a slot can keep it.");
            }
            Self::Unlogged => {
                return Error::in_use(format!("source database \"{name}\" is being written to"))
                    .detail("Its unlogged tables changed during every attempt, and no WAL tells how.")
                    .hint("Stop their writers, or pass a longer wait.");
            }
            Self::Vacuum => {
                return Error::in_use(format!("source database \"{name}\" is being vacuumed"))
                    .detail("A VACUUM is advancing its oldest transaction ID, or waits to do so until earlier clones have committed.")
                    .hint("Pass a longer wait, or end the transactions that have cloned it.");
            }
            _ if !last_writers.is_empty() => format!("Writers: {}.", sessions::describe(last_writers)),
            _ => match backends::in_database(oid).collect::<Vec<_>>() {
                connected if connected.is_empty() => "It changed during every attempt.".into(),
                connected => format!("It changed during every attempt. Connected: {}.", sessions::describe(&connected)),
            },
        };
        let why = hindrance.map(|reason| format!(" Open transactions cannot be left out, because {reason}."));
        Error::in_use(format!("source database \"{name}\" is being written to"))
            .detail(detail + &why.unwrap_or_default())
            .hint(pausing.hint())
    }
}

pub fn unfinished_commit(source: &Source) -> Error {
    Error::in_use(format!("a commit in source database \"{}\" has not finished", source.database.name))
        .detail("It can be neither left out nor seen. It is probably waiting for a synchronous standby.")
        .hint("Check the standbys, or pass a longer wait.")
}

impl Pausing {
    fn hint(self) -> String {
        match self {
            Self::Possible { needed } if needed >= settings::max_pause() * 3 / 4 => format!(
                "A pause of pg_clone.max_pause was too short; {}ms would probably do. Or end those transactions, or pass a longer wait.",
                (2 * needed).as_millis().next_multiple_of(50).max(50)
            ),
            Self::Possible { .. } => {
                "End those transactions, or pass a longer wait. Open transactions, VACUUM and logical replication \
                workers cannot be paused, and pg_clone.max_pause limits the wait for them."
                    .into()
            }
            Self::NotPreloaded => "With pg_clone in shared_preload_libraries, it pauses steady writers for a moment. \
                Without preloading, pass a longer wait, or stop the writers."
                .into(),
            Self::NotOwner => {
                "Only the owner of a database may pause its writers. Pass a longer wait, or stop the writers.".into()
            }
            Self::NotForCopy(why) => format!(
                "Writers are never paused for a full copy, and this would be one because {why}. Stop the writers, or use reflinks."
            ),
        }
    }
}
