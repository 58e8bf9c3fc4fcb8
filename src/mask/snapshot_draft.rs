//! A snapshot that is committed, and perhaps masked, before it gets its name.
//!
//! No name is locked until then. So the source can be restored, and the snapshot of that name be cloned, however long the
//! masking takes.

use std::time::{Duration, Instant};

use clone_format::lineage::{Kind, Lineage};

use super::job::Mask;
use crate::capture::source::{CloneOptions, Report, Source};
use crate::capture::{NewDatabase, unlogged_copy};
use crate::clone::snapshot;
use crate::draft::{self, Steps, UnfinishedClone};
use crate::inherit;
use crate::job;
use crate::pg::base::error::{Result, or_raise};
use crate::pg::base::text::Name;
use crate::pg::catalog::attributes::Attributes;
use crate::pg::catalog::database::Database;
use crate::pg::catalog::{roles, statistics};
use crate::pg::process::lock::{Lock, Mode};
use crate::session::progress::Reporter;
use crate::session::{eviction, names};
use crate::store::{self, lineage};

/// Less than a call waits for its source by default.
const LONGEST_IN_QUEUE: Duration = Duration::from_secs(3);

pub struct SnapshotDraft {
    pub clone: UnfinishedClone,
    /// Its row when it was cloned.
    source: Database,
    name: Name,
    replaces: bool,
    options: CloneOptions,
}

impl SnapshotDraft {
    pub fn take(
        steps: &Steps,
        source: &Name,
        name: &Name,
        replaces: bool,
        options: CloneOptions,
        mask: Option<&Mask>,
    ) -> Self {
        let draft = steps.transaction(|caller| {
            let source = Source::open(caller, source, options, &[])?;
            let of_source = lineage::of(source.database.oid);
            let masked_from = mask.map(|_| of_source.identity).or(of_source.masked_from);
            snapshot::find_replaced(name, replaces)?
                .map(|old| snapshot::check_replaced(&old, &source.database, masked_from.is_some()))
                .transpose()?;
            let clone = steps.clone(&source, &[], |row, lineage| {
                let attributes = inherit::for_clone(row, name.clone(), None);
                if mask.is_some() {
                    or_raise(|| draft::require_no_gain(row, attributes.owner));
                }
                (attributes, Lineage { kind: Kind::Snapshot, masked_from, ..lineage })
            })?;
            if mask.is_some() {
                // Autovacuum would get in the job's way, and unshare tables that are not masked.
                statistics::forget(clone.oid);
            }
            Ok(Self { clone, source: source.database, name: name.clone(), replaces, options })
        });
        if let Some(mask) = mask {
            let run = || or_raise(|| job::caller::run(draft.clone.oid, mask));
            steps.transaction(|_| Ok(roles::while_being(draft.clone.database().owner, run)));
        }
        draft
    }

    /// The first step of the transaction that publishes it.
    pub fn reserve_names(&self) -> Result<()> {
        let deadline = Instant::now() + self.options.wait;
        names::reserve_by(&[(&self.name, Mode::AccessExclusive), (&self.source.name, Mode::AccessShare)], deadline)
    }

    /// Gives it its name. `set_aside` gets the snapshot that has the name now, locked, and must take the name from it.
    pub fn publish(self, set_aside: impl FnOnce(&Database, &Lineage) -> Result<()>) -> Result<Report> {
        let Self { clone, source, name, replaces, options } = self;
        if let Some(old) = snapshot::find_replaced(&name, replaces)? {
            let check = |old: &Database| snapshot::check_replaced(old, &source, clone.lineage.masked_from.is_some());
            let options = CloneOptions { wait: outwait_users(&old, options.wait), ..options };
            let old = eviction::vacate(&snapshot::lock_replaced(&name, check, options)?, false, check)?;
            store::hand_over(old.oid, clone.oid);
            set_aside(&old, &clone.lineage)?;
        }
        let row = clone.database();
        eviction::evict(&row, false)?;
        let unlogged_bytes = unlogged_copy::keep(row.oid, row.tablespace)?;
        let (connection_limit, lineage) =
            (source.connection_limit, Lineage { unlogged_bytes, ..clone.lineage.clone() });
        let attributes = Attributes {
            name,
            allows_connections: false,
            is_template: false,
            connection_limit,
            ..inherit::unchanged(&row)
        };
        clone.publish_as(attributes, &lineage)
    }
}

/// Waits for those who are cloning the snapshot now, outside the queue for its lock, where newcomers would wait too.
/// Returns how long to wait in that queue.
fn outwait_users(old: &Database, wait: Duration) -> Duration {
    let (lock, deadline) = (Lock::database(old.oid, Mode::AccessExclusive), Instant::now() + wait);
    let mut users = lock.holders();
    Reporter::new(format!("replacing snapshot \"{}\"", old.name)).wait_until("its clones to commit", deadline, || {
        let holders = lock.holders();
        users.retain(|user| holders.contains(user));
        users.is_empty()
    });
    deadline.saturating_duration_since(Instant::now()).min(LONGEST_IN_QUEUE)
}
