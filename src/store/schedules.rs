//! Stores each schedule with its source, in a protected row, where it replicates and is dropped with that database.
//!
//! Every role can read that row, so the rules of masking are encrypted in it.
//! They are decrypted on reading, and stay sealed if the key is lost.

use std::fs;
use std::path::PathBuf;

use clone_format::schedule::{Masking, Rules, Schedule};
use pgrx::pg_sys::Oid;

use super::rows::Row;
use crate::folders::pending::{self, Work};
use crate::pg::base::encoding::Encoding;
use crate::pg::base::error::{Code, Error, Result};
use crate::pg::base::ids::DatabaseOid;
use crate::pg::base::text::Text;
use crate::pg::catalog::database::Database;
use crate::pg::catalog::secrets;
use crate::pg::catalog::settings::{self, Settings};
use crate::pg::process::lock::{Lock, Mode};

/// The names of settings count in any letter case, so the schedule's is given in hexadecimal.
fn key(name: &[u8]) -> String {
    name.iter().fold("pg_clone.schedule_".into(), |key, byte| format!("{key}{byte:02x}"))
}

fn parse(row: &Settings) -> impl Iterator<Item = Schedule> {
    row.entries.iter().filter_map(|entry| Schedule::parse(settings::split(entry.as_bytes()).1?))
}

fn open(mut schedule: Schedule) -> Schedule {
    if let Some(Masking::Sealed(sealed)) = &schedule.masking
        && let Some(rules) = secrets::open(sealed).and_then(|text| Rules::parse(&text))
    {
        schedule.masking = Some(Masking::Open(rules));
    }
    schedule
}

fn stored() -> impl Iterator<Item = (DatabaseOid, Schedule)> {
    Row::SCHEDULES.of_all().flat_map(|row| parse(&row).map(|schedule| (row.database, schedule)).collect::<Vec<_>>())
}

/// Each with its source.
pub fn all() -> Vec<(DatabaseOid, Schedule)> {
    stored().map(|(source, schedule)| (source, open(schedule))).collect()
}

pub fn find(name: &[u8]) -> Option<(DatabaseOid, Schedule)> {
    stored().find(|(_, schedule)| schedule.name == name).map(|(source, schedule)| (source, open(schedule)))
}

/// Encrypts the rules that release 0.2.0 has stored.
pub fn seal_all() {
    for (_, schedule) in stored().filter(|(_, schedule)| matches!(schedule.masking, Some(Masking::Open(_)))) {
        Locked::find(&schedule.name).inspect(|(locked, schedule)| locked.store(schedule));
    }
}

/// A tool that manages roles would drop one that it does not know.
pub fn before_dropping(role: Oid) -> Result<()> {
    if role != secrets::KEY_ROLE || stored().all(|(_, schedule)| schedule.masking.is_none()) {
        return Ok(());
    }
    Err(Error::new(Code::ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST, "cannot drop the role that holds pg_clone's key")
        .detail("The rules of masking schedules are encrypted with it.")
        .hint("Remove those schedules first, with unschedule_snapshots."))
}

/// A source's schedules, which nobody else can change or take to another database until the transaction ends.
pub struct Locked(pub Database);

impl Locked {
    /// `None` if the database has gone.
    pub fn of(source: DatabaseOid) -> Option<Self> {
        Lock::database(source, Mode::AccessShare).acquire();
        Lock::schedules_of(source).acquire();
        Database::by_oid(source).map(Self)
    }

    /// The schedule of this name, wherever a restore has taken it meanwhile.
    pub fn find(name: &[u8]) -> Option<(Self, Schedule)> {
        loop {
            let locked = Self::of(find(name)?.0);
            if let Some(found) = locked.and_then(|locked| locked.get(name).map(|schedule| (locked, schedule))) {
                return Some(found);
            }
        }
    }

    /// The same without waiting.
    pub fn try_find(name: &[u8]) -> Option<(Self, Schedule)> {
        let (source, _) = find(name)?;
        let is_free =
            [Lock::database(source, Mode::AccessShare), Lock::schedules_of(source)].into_iter().all(Lock::try_acquire);
        let locked = is_free.then(|| Self::of(source))??;
        locked.get(name).map(|schedule| (locked, schedule))
    }

    fn get(&self, name: &[u8]) -> Option<Schedule> {
        parse(&Row::SCHEDULES.of(self.0.oid)).find(|schedule| schedule.name == name).map(open)
    }

    pub fn store(&self, schedule: &Schedule) {
        let mut schedule = schedule.clone();
        if let Some(Masking::Open(rules)) = &schedule.masking {
            schedule.masking = Some(Masking::Sealed(secrets::seal(rules.to_text().as_bytes())));
        }
        Row::SCHEDULES.of(self.0.oid).put(&key(&schedule.name), Some(schedule.to_string().as_bytes()));
    }

    pub fn remove(&self, name: &[u8]) {
        Row::SCHEDULES.of(self.0.oid).put(&key(name), None);
    }
}

/// The caller has both databases to itself.
pub fn hand_over(old: DatabaseOid, new: DatabaseOid) {
    for schedule in parse(&Row::SCHEDULES.of(old)) {
        Row::SCHEDULES.of(new).put(&key(&schedule.name), Some(schedule.to_string().as_bytes()));
        Row::SCHEDULES.of(old).put(&key(&schedule.name), None);
        if schedule.keeps_wal {
            pending::add(Work::Requests);
        }
    }
}

/// An error can quote the data that was to be masked, and every role can read the catalog. So the message is in a file,
/// after the time of the failure and its encoding. Losing the file loses nothing that the server's log lacks.
fn error_file(schedule: &Schedule) -> PathBuf {
    ["pg_stat", &key(&schedule.name)].iter().collect()
}

/// Keeps the message of the schedule's last failure, or with `None` forgets it.
pub fn note_error(schedule: &Schedule, message: Option<&str>) {
    let _ = match schedule.status.failures.zip(message) {
        Some(((_, time), message)) => {
            fs::write(error_file(schedule), format!("{time} {} {message}", Encoding::of_database().0))
        }
        None => fs::remove_file(error_file(schedule)),
    };
}

pub fn last_error(schedule: &Schedule) -> Option<Text> {
    let (text, (_, time)) = (fs::read_to_string(error_file(schedule)).ok()?, schedule.status.failures?);
    let (encoding, message) = text.strip_prefix(&format!("{time} "))?.split_once(' ')?;
    Some(Encoding(encoding.parse().ok()?).show(message.as_bytes()))
}
