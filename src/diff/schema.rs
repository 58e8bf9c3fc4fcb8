//! Compares two schemas.
//!
//! Each side first lists the versions of its catalog rows. Only the objects that a differing row can affect are then
//! printed and compared.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::CStr;

use diffing::objects::{Address, Inventory, keep_order};
use serde::{Deserialize, Serialize};

use super::definitions::{Catalogs, Definition};
use super::side::{Side, Visit};
use super::table::view;
use crate::fault;
use crate::job::caller::Running;
use crate::job::worker::export_job;
use crate::job::{Job, Link, Rights};
use crate::pg::base::error::{Code, Error, Result};
use crate::pg::base::ids::DatabaseOid;
use crate::pg::base::text::Text;
use crate::pg::catalog::inventory;
use crate::pg::process::worker;

const ATTEMPTS: usize = 20;

pub struct ObjectChange {
    pub object_type: Text,
    pub object: Text,
    /// The old and the new.
    pub definitions: [Option<Text>; 2],
}

/// In the order of the objects' names.
pub fn schema_diff(sides: [&Side; 2]) -> Result<Vec<ObjectChange>> {
    if sides[0].oid == sides[1].oid {
        return Ok(Vec::new());
    }
    if sides.iter().any(|side| side.oid == DatabaseOid::current()) && view::sees_own_writes() {
        let message = "cannot compare the current database's schema in a transaction that has written";
        return Err(Error::new(Code::ERRCODE_ACTIVE_SQL_TRANSACTION, message)
            .detail("Only what is committed would be compared.")
            .hint("Commit first, or try the change with rehearse and its keep_as."));
    }
    let start = |side: &Side| Running::start(side.oid, &ReadSchema(side.visit.clone()));
    let mut jobs = [start(sides[0])?, start(sides[1])?];
    let found = (0..ATTEMPTS).find_map(|_| attempt(&mut jobs));
    jobs.iter().for_each(|job| job.send(&false));
    jobs.into_iter().flatten().for_each(drop);
    found.map(compare).ok_or_else(|| {
        Error::new(Code::ERRCODE_T_R_SERIALIZATION_FAILURE, "the schema keeps changing while it is compared")
            .hint("Try again, or compare a snapshot.")
    })
}

/// `None` if an object has changed while it was printed.
fn attempt(jobs: &mut [Running<ReadSchema>; 2]) -> Option<[Vec<Definition>; 2]> {
    jobs.iter().for_each(|job| job.send(&true));
    let [a, b] = jobs.each_mut().map(|job| match job.next() {
        Some(Reply::Inventory(inventory)) => inventory,
        _ => unreachable!("the job begins with its inventory"),
    });
    fault::point("diff_started");
    let suspects = a.suspects(&b);
    jobs.iter().for_each(|job| job.send(&suspects));
    let [a, b] = jobs.each_mut().map(|job| match job.next() {
        Some(Reply::Definitions(definitions)) => definitions,
        _ => unreachable!("the job then prints the suspects"),
    });
    Some([a?, b?])
}

fn compare(sides: [Vec<Definition>; 2]) -> Vec<ObjectChange> {
    let mut objects = BTreeMap::<_, [Option<Text>; 2]>::new();
    for (side, definitions) in sides.into_iter().enumerate() {
        for Definition { object_type, object, kind, text } in definitions {
            // An object comes before its comment and its privileges.
            objects.entry((object, object_type != kind, object_type, kind)).or_default()[side] = Some(text);
        }
    }
    let differs = |change: &ObjectChange| match (change.object_type.as_bytes(), &change.definitions) {
        (b"column order", [Some(old), Some(new)]) => !keep_order([old.as_bytes(), new.as_bytes()]),
        (b"column order", _) => false,
        (_, [old, new]) => old != new,
    };
    let change = |((object, _, object_type, _), definitions)| ObjectChange { object_type, object, definitions };
    objects.into_iter().map(change).filter(differs).collect()
}

#[derive(Serialize, Deserialize)]
struct ReadSchema(Visit);

#[derive(Serialize, Deserialize)]
enum Reply {
    Inventory(Inventory),
    Definitions(Option<Vec<Definition>>),
}

export_job!(pg_clone_read_schema => ReadSchema);

impl Job for ReadSchema {
    type Reply = Reply;
    const RIGHTS: Rights = Rights::Caller;
    const ACTIVITY: &'static CStr = c"pg_clone: reading the schema";

    fn run(self, caller: &Link<Reply>) -> Result<()> {
        self.0.begin();
        let catalogs = worker::in_transaction(|| self.0.canonically(Catalogs::find));
        let take = || worker::in_transaction(|| inventory::take(&catalogs.oids()));
        while caller.receive() {
            let taken = Reply::Inventory(take());
            caller.reply(&taken);
            let Reply::Inventory(before) = taken else { unreachable!() };
            let mut objects = Vec::from_iter(caller.receive::<BTreeSet<Address>>());
            objects.retain(|&object| before.has(object));
            // Deparsers read the newest catalogs, whatever the snapshot. So what they print, or the error that they
            // raise, counts only if none of these objects has changed since the inventory.
            let printed =
                worker::try_in_transaction(|| self.0.canonically(|| catalogs.define(&objects, self.0.hides_options)));
            let moved = if objects.is_empty() { BTreeSet::new() } else { before.unsettled(&take()) };
            let is_settled = !objects.iter().any(|object| moved.contains(object));
            caller.reply(&Reply::Definitions(is_settled.then(|| printed.unwrap_or_else(|error| error.raise()))));
        }
        Ok(())
    }
}
