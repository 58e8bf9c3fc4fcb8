//! Finds a source's pages that have changed since the latest checkpoint began.
//!
//! The WAL names them. What one call has read of it stays in shared memory, for all databases, so that no call reads it again.
//! A clone's own are those whose images it has logged when it was made.

use std::collections::{BTreeSet, HashMap};
use std::ops::ControlFlow;

use crate::pg::base::ids::{DatabaseOid, PageAddress, TablespaceOid};
use crate::pg::server::locked::Locked;
use crate::pg::wal::{self, Lsn, reader};

/// The clones of one source log at most this many images between two checkpoints. Beyond that, a checkpoint is cheaper.
const MOST_PAGES: usize = 2048;
/// In bytes. So much WAL is read only for as long as it shows no change to the source.
const LONGEST_READ: u64 = 1 << 30;

pub static RECENT: Locked<Recent> = Locked::new(c"pg_clone recent pages");

#[derive(Clone, Copy)]
pub struct Recent {
    /// Where a checkpoint began, and how far the WAL has been read from there.
    since: Lsn,
    until: Lsn,
    /// The first `count`, in order. A database with more than [`MOST_PAGES`] has only its [`too_many`].
    pages: [PageAddress; 32 << 10],
    count: usize,
    /// By a hash of the source: how many images its clones have logged. Losing one of these only delays a checkpoint.
    logged: [(DatabaseOid, usize); 256],
}

impl Default for Recent {
    fn default() -> Self {
        let none = DatabaseOid(0);
        Self { since: 0, until: 0, pages: [too_many(none); _], count: 0, logged: [(none, 0); _] }
    }
}

/// It sorts before the database's pages.
fn too_many(database: DatabaseOid) -> PageAddress {
    PageAddress { database, tablespace: TablespaceOid(0), relfilenode: 0, fork: 0, block: 0 }
}

/// Includes every page of the source that got its LSN between the start of the latest checkpoint and `end`. `None` if there are
/// too many to log, or if that cannot be told.
pub fn pages_to_log(source: DatabaseOid, end: Lsn) -> Option<Vec<PageAddress>> {
    loop {
        let begun = wal::checkpoint_begun();
        let (since, until, known) = RECENT.with(|recent| {
            recent.forget_before(begun);
            Some((recent.since, recent.until, recent.pages_of(source)?.len()))
        })??;
        let mut found = HashMap::<_, BTreeSet<_>>::new();
        let most = if end.saturating_sub(until) > LONGEST_READ { 0 } else { MOST_PAGES };
        let is_whole = known <= most
            && reader::read_pages(until..end, |page| {
                let pages = found.entry(page.database).or_default();
                if pages.len() <= MOST_PAGES {
                    pages.insert(page);
                }
                if page.database == source && pages.len() > most {
                    ControlFlow::Break(())
                } else {
                    ControlFlow::Continue(())
                }
            });
        if !is_whole {
            return None;
        }
        let mut found: Vec<_> = found.into_values().flatten().collect();
        found.sort();
        // If another checkpoint has begun meanwhile, the pages that were known are forgotten.
        let finish = |recent: &mut Recent| {
            (recent.since == since).then(|| recent.add(found, end).and_then(|()| recent.take(source)))
        };
        if let Some(pages) = RECENT.with(finish)? {
            return pages;
        }
    }
}

impl Recent {
    fn forget_before(&mut self, checkpoint: Lsn) {
        if self.since < checkpoint {
            (self.since, self.until, self.count) = (checkpoint, checkpoint, 0);
            self.logged.fill((DatabaseOid(0), 0));
        }
    }

    fn pages_of(&self, database: DatabaseOid) -> Option<&[PageAddress]> {
        let all = &self.pages[..self.count];
        let own = &all[all.partition_point(|page| page.database < database)
            ..all.partition_point(|page| page.database <= database)];
        (own.first() != Some(&too_many(database))).then_some(own)
    }

    /// `found` has the pages of the WAL from no later than `self.until` to `end`. `None` if there is no room for them.
    fn add(&mut self, mut found: Vec<PageAddress>, end: Lsn) -> Option<()> {
        if !found.is_empty() {
            found.extend(&self.pages[..self.count]);
            found.sort();
            found.dedup();
            let mut kept = Vec::with_capacity(found.len());
            for pages in found.chunk_by(|one, next| one.database == next.database) {
                let mark = [too_many(pages[0].database)];
                kept.extend(if pages.len() > MOST_PAGES || pages[0] == mark[0] { &mark } else { pages });
            }
            self.pages.get_mut(..kept.len())?.copy_from_slice(&kept);
            self.count = kept.len();
        }
        self.until = self.until.max(end);
        Some(())
    }

    /// Counts the source's pages as logged once more.
    fn take(&mut self, source: DatabaseOid) -> Option<Vec<PageAddress>> {
        let pages = self.pages_of(source)?.to_vec();
        let logged = &mut self.logged[source.0 as usize % self.logged.len()];
        *logged = (source, pages.len() + if logged.0 == source { logged.1 } else { 0 });
        (logged.1 <= MOST_PAGES).then_some(pages)
    }
}
