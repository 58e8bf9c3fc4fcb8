//! Reads one side's tables, all at one instant.
//!
//! A job does that, beside the other side's. But no job sees the caller's uncommitted rows, or has its snapshot. Where
//! those matter, the caller reads the current database itself, and spools the rows until they are compared.

use std::ffi::CStr;

use diffing::batch::Batch;
use diffing::columns::Writers;
use diffing::pairing::Spool;
use pgrx::pg_sys::Oid;
use serde::{Deserialize, Serialize};

use super::side::{Side, Visit};
use super::table::description::Description;
use super::table::listing::{self, TableName};
use super::table::reader::{self, Request};
use super::table::view::{self, View};
use crate::job::caller::Running;
use crate::job::worker::export_job;
use crate::job::{Job, Link, Rights};
use crate::pg::base::clock::check_for_interrupts;
use crate::pg::base::encoding::Encoding;
use crate::pg::base::error::Result;
use crate::pg::base::ids::DatabaseOid;
use crate::pg::base::text::Text;
use crate::pg::process::worker;
use crate::pg::storage::spool::TemporaryFile;

/// A few fit in the job's queue, so that it reads on while the caller compares.
const BATCH_BYTES: usize = 15 << 10;

#[derive(Serialize, Deserialize)]
struct ReadTables {
    visit: Visit,
    only: Option<TableName>,
}

#[derive(Serialize, Deserialize)]
enum Order {
    Read(usize, Request),
    ListWriters,
    End,
}

#[derive(Serialize, Deserialize)]
enum Reply {
    /// Those of all tables, if one was asked for by its name.
    Names(Vec<(Oid, Text)>),
    Writers(Writers),
    Locked(Encoding),
    Tables(Vec<Description>),
    Rows(Batch),
    EndOfRows,
}

export_job!(pg_clone_read_tables => ReadTables);

impl Job for ReadTables {
    type Reply = Reply;
    const RIGHTS: Rights = Rights::Caller;
    const ACTIVITY: &'static CStr = c"pg_clone: reading tables";

    fn run(mut self, caller: &Link<Reply>) -> Result<()> {
        self.visit.begin();
        caller.reply(&Reply::Names(self.only.iter().flat_map(|_| worker::in_transaction(listing::names)).collect()));
        let oids: Vec<Oid> = caller.receive();
        self.only.iter_mut().for_each(|only| only.oids.clone_from(&oids));
        worker::in_transaction(|| self.visit.canonically(|| self.serve(caller)));
        Ok(())
    }
}

impl ReadTables {
    fn serve(&self, caller: &Link<Reply>) {
        let listed = listing::lock(self.only.as_ref(), self.visit.right);
        caller.reply(&Reply::Locked(Encoding::of_database()));
        let described =
            Reply::Tables(listed.into_iter().map(|table| Description::of(table, self.visit.is_emptied)).collect());
        caller.reply(&described);
        let Reply::Tables(tables) = described else { unreachable!() };
        loop {
            match caller.receive() {
                Order::Read(table, request) => {
                    read(&tables[table], &request, |batch| caller.reply(&Reply::Rows(batch)));
                    caller.reply(&Reply::EndOfRows);
                }
                Order::ListWriters => caller.reply(&Reply::Writers(listing::writers())),
                Order::End => return,
            }
        }
    }
}

fn read(table: &Description, request: &Request, mut send: impl FnMut(Batch)) {
    let mut batch = Batch::default();
    reader::read(table, request, |row| {
        batch.push(row);
        if batch.bytes().len() >= BATCH_BYTES {
            send(std::mem::take(&mut batch));
        }
    });
    send(batch);
}

enum Reader {
    Job(Running<ReadTables>),
    Caller(View, TemporaryFile),
}

/// A side whose tables are locked, and whose snapshot is taken.
pub struct Reading {
    reader: Reader,
    pub encoding: Encoding,
}

impl Reading {
    /// With `only`, each side has just the tables that the name can mean on any side.
    pub fn start<const N: usize>(sides: [&Side; N], only: Option<&TableName>) -> Result<[(Self, Vec<Description>); N]> {
        let mut readings = Vec::new();
        for side in sides {
            let reader = if side.oid == DatabaseOid::current() && view::is_private() {
                Reader::Caller(View::take(), TemporaryFile::default())
            } else {
                Reader::Job(Running::start(side.oid, &ReadTables { visit: side.visit.clone(), only: only.cloned() })?)
            };
            readings.push((Self { reader, encoding: Encoding::of_database() }, Vec::new()));
        }
        let mut names = Vec::new();
        for (side, (reading, _)) in sides.iter().zip(&mut readings) {
            names.extend(match &mut reading.reader {
                Reader::Job(job) => match side.first_reply(job)? {
                    Reply::Names(names) => names,
                    _ => unreachable!("the job first lists the names"),
                },
                Reader::Caller(view, _) => view.run(|| only.map_or(Vec::new(), |_| listing::names())),
            });
        }
        let mut only = only.cloned();
        only.iter_mut().for_each(|only| only.follow_renames(&names));
        let oids = only.as_ref().map_or(Vec::new(), |only| only.oids.clone());
        // The deadlock detector cannot see that a job waits for its twin. So all callers lock databases in one order.
        let mut order: Vec<_> = (0..N).collect();
        order.sort_by_key(|&at| sides[at].oid);
        for at in order {
            let (reading, tables) = &mut readings[at];
            match &mut reading.reader {
                Reader::Job(job) => {
                    job.send(&oids);
                    let Some(Reply::Locked(encoding)) = job.next() else { unreachable!("it then locks") };
                    reading.encoding = encoding;
                }
                Reader::Caller(view, _) => {
                    let listed = || listing::lock(only.as_ref(), sides[at].visit.right).into_iter();
                    *tables = view.run(|| listed().map(|table| Description::of(table, false)).collect());
                }
            }
        }
        for (reading, tables) in &mut readings {
            if let Reader::Job(job) = &mut reading.reader {
                let Some(Reply::Tables(described)) = job.next() else { unreachable!("it then describes its tables") };
                *tables = described;
            }
        }
        Ok(readings.try_into().ok().expect("each side has a reading"))
    }

    pub fn is_callers(&self) -> bool {
        matches!(self.reader, Reader::Caller(..))
    }

    /// `place` is the table's among the descriptions. Take all of its rows before asking again.
    pub fn ask(&mut self, (place, table): (usize, &Description), request: Request) {
        match &mut self.reader {
            Reader::Job(job) => job.send(&Order::Read(place, request)),
            Reader::Caller(view, rows) => {
                *rows = TemporaryFile::default();
                view.run(|| read(table, &request, |batch| rows.push(&[batch.bytes()])));
            }
        }
    }

    pub fn writers(&mut self) -> Writers {
        match &mut self.reader {
            Reader::Job(job) => {
                job.send(&Order::ListWriters);
                let Some(Reply::Writers(writers)) = job.next() else { unreachable!("the job answers in order") };
                writers
            }
            Reader::Caller(view, _) => view.run(listing::writers),
        }
    }

    pub fn next_rows(&mut self) -> Option<Batch> {
        check_for_interrupts();
        match &mut self.reader {
            Reader::Job(job) => match job.next() {
                Some(Reply::Rows(batch)) => Some(batch),
                _ => None,
            },
            Reader::Caller(_, rows) => rows.pop().map(Batch::from_bytes),
        }
    }

    /// Has the jobs end, side by side, and waits for that.
    pub fn finish<const N: usize>(readings: [Self; N]) {
        let jobs = readings.map(|reading| match reading.reader {
            Reader::Job(job) => Some(job),
            Reader::Caller(..) => None,
        });
        jobs.iter().flatten().for_each(|job| job.send(&Order::End));
        jobs.into_iter().flatten().flatten().for_each(drop);
    }
}
