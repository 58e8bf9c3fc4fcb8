//! Compares two schemas.
//!
//! Each side first lists the versions of its catalog rows. Only the objects that a differing row can affect are then
//! printed and compared.

use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::ffi::CStr;

use diffing::columns::Writers;
use diffing::objects::{Address, Inventory};
use serde::{Deserialize, Serialize};

use super::definitions::{Catalogs, Definition, Owned, Printing};
use super::handover::Handover;
use super::objects::{self, ObjectChange};
use super::side::{self, Side, Visit};
use super::table::{listing, view};
use crate::fault;
use crate::job::caller::Running;
use crate::job::worker::export_job;
use crate::job::{Job, Link, Rights};
use crate::pg::base::error::{Code, Error, Result};
use crate::pg::base::ids::DatabaseOid;
use crate::pg::catalog::inventory;
use crate::pg::process::worker;

const ATTEMPTS: usize = 20;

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
    for (side, job) in sides.iter().zip(&mut jobs) {
        side.first_reply(job)?;
    }
    let handovers = Handover::between(sides);
    let found = (0..ATTEMPTS).find_map(|_| attempt(&mut jobs, handovers)).map(|definitions| {
        let shared = LazyCell::new(|| shared_writers(&mut jobs));
        let in_common = LazyCell::new(|| side::have_snapshot_in_common(sides));
        objects::changes(&definitions, |id| *in_common || shared.reach(id), || !shared.makers.is_empty())
    });
    jobs.iter().for_each(|job| job.send(&Order::End));
    jobs.into_iter().flatten().for_each(drop);
    found.ok_or_else(|| {
        Error::new(Code::ERRCODE_T_R_SERIALIZATION_FAILURE, "the schema keeps changing while it is compared")
            .hint("Try again, or compare a snapshot.")
    })
}

/// `None` if an object has changed while it was printed.
fn attempt(jobs: &mut [Running<ReadSchema>; 2], handovers: [Option<Handover>; 2]) -> Option<[Vec<Definition>; 2]> {
    jobs.iter().for_each(|job| job.send(&Order::Compare));
    let [(a, owners_a), (b, owners_b)] = jobs.each_mut().map(|job| match job.next() {
        Some(Reply::Inventory(inventory, owners)) => (inventory, owners),
        _ => unreachable!("the job begins with its inventory"),
    });
    fault::point("diff_started");
    let (suspects, either) = (a.suspects(&b), handovers[0].or(handovers[1]));
    let (to, shared_with) = (either.and_then(|it| it.to), either.and_then(|it| it.shared_with));
    for ((job, handover), [own, others]) in
        jobs.iter().zip(handovers).zip([[&owners_a, &owners_b], [&owners_b, &owners_a]])
    {
        let keep_owners =
            own.iter().filter(|it| Some(it.owner) != to && it.has_stayed_in(others)).map(|it| it.oid).collect();
        let shared_by = to.filter(|&to| handover.is_none() && shared_with.is_some_and(|role| role != to));
        job.send(&(&suspects, Printing { handover, shared_with, keep_owners, shared_by }));
    }
    let [a, b] = jobs.each_mut().map(|job| match job.next() {
        Some(Reply::Definitions(definitions)) => definitions,
        _ => unreachable!("the job then prints the suspects"),
    });
    Some([a?, b?])
}

fn shared_writers(jobs: &mut [Running<ReadSchema>; 2]) -> Writers {
    jobs.iter().for_each(|job| job.send(&Order::ListWriters));
    let [a, b] = jobs.each_mut().map(|job| match job.next() {
        Some(Reply::Writers(writers)) => writers,
        _ => unreachable!("the job answers in order"),
    });
    a.shared_with(&b)
}

#[derive(Serialize, Deserialize)]
struct ReadSchema(Visit);

#[derive(Serialize, Deserialize)]
enum Order {
    Compare,
    ListWriters,
    End,
}

#[derive(Serialize, Deserialize)]
enum Reply {
    Connected,
    Inventory(Inventory, Vec<Owned>),
    Writers(Writers),
    Definitions(Option<Vec<Definition>>),
}

export_job!(pg_clone_read_schema => ReadSchema);

impl Job for ReadSchema {
    type Reply = Reply;
    const RIGHTS: Rights = Rights::Caller;
    const ACTIVITY: &'static CStr = c"pg_clone: reading the schema";

    fn run(self, caller: &Link<Reply>) -> Result<()> {
        self.0.begin();
        caller.reply(&Reply::Connected);
        let catalogs = worker::in_transaction(|| self.0.canonically(Catalogs::find));
        loop {
            match caller.receive() {
                Order::Compare => self.print_suspects(&catalogs, caller),
                Order::ListWriters => caller.reply(&Reply::Writers(worker::in_transaction(listing::writers))),
                Order::End => return Ok(()),
            }
        }
    }
}

impl ReadSchema {
    fn print_suspects(&self, catalogs: &Catalogs, caller: &Link<Reply>) {
        let take = || worker::in_transaction(|| inventory::take(&catalogs.oids()));
        let taken = Reply::Inventory(take(), worker::in_transaction(Owned::all));
        caller.reply(&taken);
        let Reply::Inventory(before, _) = taken else { unreachable!() };
        let (suspects, printing) = caller.receive::<(BTreeSet<Address>, Printing)>();
        let objects = Vec::from_iter(suspects.into_iter().filter(|&object| before.has(object)));
        // Deparsers read the newest catalogs, whatever the snapshot. So what they print, or the error that they raise,
        // counts only if none of these objects has changed since the inventory.
        let define = || catalogs.define(&objects, self.0.hides_options, &printing);
        let printed = worker::try_in_transaction(|| self.0.canonically(define));
        let moved = if objects.is_empty() { BTreeSet::new() } else { before.unsettled(&take()) };
        let is_settled = !objects.iter().any(|object| moved.contains(object));
        caller.reply(&Reply::Definitions(is_settled.then(|| printed.unwrap_or_else(|error| error.raise()))));
    }
}
