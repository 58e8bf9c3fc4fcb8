//! The redo process: chooses the source's records, applies them, and notes what they change.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow::{self, Break, Continue};

use clone_format::file_name::Fork;
use roaring::RoaringBitmap;

use super::plan::{self, ANSWER, Changes, Outcome, PLAN, Plan, Refusal};
use crate::fault;
use crate::pg::base::error::or_raise;
use crate::pg::base::ids::{PageAddress, Storage};
use crate::pg::wal::Lsn;
use crate::pg::wal::records::{self, Record, Subject};
use crate::pg::wal::redo::Redo;
use crate::pg::wal::segments::Segments;

pub fn run(redo: &Redo) {
    or_raise(|| plan::write(ANSWER.as_ref(), &replay(redo, &plan::read(PLAN.as_ref())?)));
}

fn replay(redo: &Redo, plan: &Plan) -> Result<Outcome, Refusal> {
    let outcome = Outcome { open: plan.open.clone(), ..Outcome::default() };
    let mut replay = Replay { redo, plan, outcome, restored: BTreeMap::new(), created: BTreeSet::new() };
    let mut segments = Segments::new(plan.wal.clone(), plan.end);
    // A record has no time. One that is refused counts as later than the plan's, unless a transaction ends between the two.
    let mut refused = None;
    let take = |record: &Record| match &refused {
        None => match replay.take(record) {
            Break(Err(refusal)) if plan.time.is_some() && record.start() >= plan.taken => {
                refused = Some((record.after, refusal));
                Continue(())
            }
            step => step,
        },
        Some((before, _)) => match record.subject() {
            Subject::End(end) if Some(end.time) > plan.time => Break(Ok(*before)),
            Subject::End(_) => Break(Err(refused.take().expect("it has just matched").1)),
            _ => Continue(()),
        },
    };
    let stop = records::read(&mut segments, plan.checkpoint, take).map_err(Refusal::Gap)?;
    let end = stop.unwrap_or(Ok(refused.map_or(plan.end, |(before, _)| before)))?;
    fault::point("replayed");
    redo.finish(plan.source, plan.empties_unlogged);
    Ok(Outcome { end, ..replay.outcome })
}

struct Replay<'a> {
    redo: &'a Redo,
    plan: &'a Plan,
    outcome: Outcome,
    /// Unless the files are exact: the pages that a record has made anew.
    restored: BTreeMap<Storage, RoaringBitmap>,
    /// The relations that the files lacked.
    created: BTreeSet<Storage>,
}

/// Breaks with the position at which to stop.
type Step = ControlFlow<Result<Lsn, Refusal>>;

fn refuse(record: &Record, deed: &str) -> Step {
    Break(Err(Refusal::Record(record.start(), deed.into())))
}

impl Replay<'_> {
    fn take(&mut self, record: &Record) -> Step {
        let Plan { source, taken, is_exact, time, .. } = *self.plan;
        let (is_later, pages) = (record.start() >= taken, || record.blocks().map(|block| block.page));
        let has_pages = pages().any(|page| page.database == source);
        if is_exact && !is_later {
            // A sequence's record covers its next 32 values, so the last one counts for those that follow the capture.
            let is_wanted = has_pages && record.is_for_sequence() && pages().all(|page| self.redo.has_page(page));
            return if is_wanted { self.apply_to_pages(record) } else { Continue(()) };
        }
        match record.subject() {
            Subject::End(end) if is_later && time.is_some_and(|time| end.time > time) => Break(Ok(record.after))?,
            Subject::End(mut end) => {
                end.ids.iter().for_each(|&id| _ = self.outcome.open.remove(id));
                end.dropped.retain(|file| file.database == source);
                self.remove(&end.dropped);
            }
            Subject::Unknown if has_pages || pages().next().is_none() => {
                refuse(record, &format!("is of resource manager {}, which pg_clone does not know", record.manager()))?
            }
            Subject::Folders(database) if database == source && is_later => {
                refuse(record, "moves the database to another tablespace, or drops it")?
            }
            Subject::MinimalLevel if is_later => refuse(record, "sets wal_level to minimal")?,
            Subject::NoImages if !is_exact => refuse(record, "turns full_page_writes off")?,
            Subject::Creation(file) if file.database == source => {
                if file.fork == Fork::Main as i32 && !self.redo.exists(file) && !self.has_changed(file) {
                    self.created.insert(file.storage());
                }
                self.changes(file);
                self.apply(record);
            }
            Subject::Truncation(first_lost) if first_lost.database == source => {
                let shortest = &mut self.changes(first_lost).shortest;
                *shortest = Some(shortest.unwrap_or(u32::MAX).min(first_lost.block));
                self.apply(record);
            }
            Subject::MapTruncation(file) if file.database == source => {
                self.changes(file).has_lost_map = true;
                self.apply(record);
            }
            Subject::RelationMap(database) if database == source => {
                self.outcome.has_new_map = true;
                self.apply(record);
            }
            _ if has_pages => self.apply_to_pages(record)?,
            _ => {}
        }
        Continue(())
    }

    fn apply_to_pages(&mut self, record: &Record) -> Step {
        for block in record.blocks() {
            let page = block.page;
            let (is_main, blocks) = (page.fork == Fork::Main as i32, &mut self.changes(page).blocks);
            if !is_main {
                continue;
            }
            // Hint bits, and the images that were logged for a snapshot, give its pages LSNs that the source's never had.
            if blocks.insert(page.block) && !block.is_whole {
                self.redo.limit_lsn(page, self.plan.taken);
            }
            if !self.plan.is_exact {
                let restored = self.restored.entry(page.storage()).or_default();
                if block.is_whole {
                    restored.insert(page.block);
                } else if record.is_for_rows() && !restored.contains(page.block) {
                    return refuse(
                        record,
                        "changes a page whose image is not in the WAL, as with full_page_writes off",
                    );
                }
            }
        }
        self.apply(record);
        Continue(())
    }

    fn apply(&mut self, record: &Record) {
        // The files have all of a transaction that has only taken a sequence's value before them.
        if !self.plan.is_exact || record.start() >= self.plan.taken {
            self.outcome.open.extend(record.transaction());
        }
        self.redo.apply(record);
    }

    fn remove(&mut self, relations: &[PageAddress]) {
        for &file in relations {
            self.restored.remove(&file.storage());
            if self.created.remove(&file.storage()) {
                self.outcome.relations.remove(&file.storage());
            } else {
                // Its number can be given out again.
                *self.changes(file) = Changes { shortest: Some(0), ..Changes::default() };
            }
        }
        self.redo.remove(relations);
    }

    fn has_changed(&self, file: PageAddress) -> bool {
        self.outcome.relations.contains_key(&file.storage())
    }

    fn changes(&mut self, file: PageAddress) -> &mut Changes {
        self.outcome.relations.entry(file.storage()).or_default()
    }
}
