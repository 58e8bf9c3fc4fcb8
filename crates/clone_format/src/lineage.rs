//! The value of `pg_clone.origin`: `v1` and then `key=value` pairs, separated by spaces.

use std::collections::BTreeMap;
use std::fmt;

use crate::pairs::{Pairs, escape, unescape};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// An ordinary database. It has a lineage only after a restore or a promotion, to keep its identity.
    Database,
    Clone,
    Snapshot,
    /// What a restore has replaced, until a later transaction drops it.
    Replaced,
    /// A clone that is committed, and that a job still has to work in. Nobody can connect to it.
    Unfinished,
}

impl Kind {
    const ALL: [Self; 5] = [Self::Database, Self::Clone, Self::Snapshot, Self::Replaced, Self::Unfinished];

    pub fn name(self) -> &'static str {
        ["database", "clone", "snapshot", "replaced", "unfinished"][self as usize]
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lineage {
    /// The database that this describes. In any other, as after restoring a dump, it does not count.
    pub oid: u32,
    /// Stays the same when a restore changes the OID. A database without a lineage has its OID as its identity.
    pub identity: u32,
    pub kind: Kind,
    pub origin: Option<Origin>,
    /// In microseconds since 1970, like `Origin::created`.
    pub expires: Option<i64>,
    /// The name that it had when the expiry was set. Under any other, only a grant's limit counts.
    pub expires_as: Option<Vec<u8>>,
    /// What a snapshot's unlogged relations held when it was made, if it has any. A crash empties them.
    pub unlogged_bytes: Option<u64>,
    /// Whether its objects were handed over to its owner.
    pub is_branch: bool,
    /// Whether its contents were handed over, or cut off from foreign servers. This goes wherever the contents go.
    pub is_cut_off: bool,
    /// Whether the WAL was applied to its contents, beside transactions that can have been open. This goes with the contents.
    pub was_replayed: bool,
    /// The role that its objects were handed over to, which need not be its owner any more.
    pub handed_to: Option<u32>,
    /// The role that the handover has let use its objects. This goes with the contents, until they are promoted.
    pub shared_with: Option<u32>,
    pub limits: Option<Limits>,
    /// The identities of the databases that its contents have come through, the latest last. Release 0.2.0 stored none.
    pub ancestors: Vec<u32>,
    /// The identity of the database that its contents are a masked copy of. This goes wherever the contents go.
    pub masked_from: Option<u32>,
    /// The name of the schedule that has made it, and may drop it.
    pub schedule: Option<Vec<u8>>,
    /// Whether the schedule has taken it between two regular runs, to begin a range of moments.
    pub is_extra: bool,
    /// The same for those of a schedule's snapshots that were made under the same rules.
    pub series: Option<u32>,
    /// The settings that it was given, and with the checksum 0 those of its source that it was not given. What `keep_as` has
    /// kept has its successor's.
    pub inherited: Checksums,
    /// Only a snapshot has this, and only if its source's WAL can be applied to it.
    pub history: Option<History>,
    /// The OIDs that it had before its last restores, resets and promotions, each with the time until which it had it.
    pub former_oids: Vec<(u32, i64)>,
}

/// What it takes to roll a snapshot forward from its origin's `lsn`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct History {
    /// The system identifier of the cluster whose WAL it is.
    pub system: u64,
    /// Where the last checkpoint before the capture point began. The WAL is needed from here.
    pub checkpoint: u64,
    /// Where the WAL ended when the snapshot was whole.
    pub finished: u64,
    /// A transaction with an earlier ID had begun by the capture point.
    pub next_xid: u32,
    /// A hash of the versions of the snapshot's files, if an equal hash proves equal contents.
    pub versions: Option<u64>,
    /// Whether pages can lack records from just before the capture point, such as those of pruning.
    pub is_inexact: bool,
    /// Whether its files were edited after the capture, and are also kept as they were.
    pub is_edited: bool,
}

/// The checksum of each setting's value, by its role, which is 0 for every role, and its name in lower case.
pub type Checksums = BTreeMap<(u32, Vec<u8>), u32>;

/// What binds a database that was made under a grant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// The role among whose branches it counts.
    pub role: u32,
    /// Names the source's grants. It stays the same when the source is restored or replaced.
    pub grants: u32,
    /// The latest that its expiry can be.
    pub until: Option<i64>,
    /// In microseconds.
    pub max_idle: Option<i64>,
    pub size: Option<SizeLimit>,
}

impl Limits {
    /// Databases count against the same `max_branches` if this is equal.
    pub fn allowance(self) -> (u32, u32) {
        (self.role, self.grants)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SizeLimit {
    pub max_bytes: u64,
    /// The size of the contents that the grant has given, or 0 until they are cloned.
    pub start_bytes: u64,
    /// Whether it began as a copy, which shares no block.
    pub is_copy: bool,
}

impl SizeLimit {
    /// Growth counts even if it is shared, or a snapshot would make room for more.
    pub fn is_exceeded(self, logical_bytes: u64, exclusive_bytes: Option<u64>) -> bool {
        let exclusive = exclusive_bytes.filter(|_| !self.is_copy).unwrap_or(0);
        exclusive.max(logical_bytes.saturating_sub(self.start_bytes)) > self.max_bytes
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Origin {
    pub source_name: Vec<u8>,
    pub source_oid: u32,
    pub source_identity: u32,
    pub created: i64,
    pub lsn: u64,
    /// A hash of the versions of the source's unlogged files, if an equal hash proves equal contents.
    pub unlogged_versions: Option<u64>,
    /// Whether the source can have had changes at `lsn` that the copy lacks, such as those of an open transaction.
    pub has_left_out: bool,
}

impl Lineage {
    pub fn of_plain_database(oid: u32) -> Self {
        Self {
            oid,
            identity: oid,
            kind: Kind::Database,
            origin: None,
            expires: None,
            expires_as: None,
            unlogged_bytes: None,
            is_branch: false,
            is_cut_off: false,
            was_replayed: false,
            handed_to: None,
            shared_with: None,
            limits: None,
            ancestors: Vec::new(),
            masked_from: None,
            schedule: None,
            is_extra: false,
            series: None,
            inherited: Checksums::new(),
            history: None,
            former_oids: Vec::new(),
        }
    }

    /// The identity of the database that its present contents began as.
    pub fn base(&self) -> Option<u32> {
        self.ancestors.last().copied().or(self.origin.as_ref().map(|origin| origin.source_identity))
    }

    /// Whether it stands for a setting that an owner can have made up. It then binds its database, and gives no right.
    pub fn is_unproven(&self) -> bool {
        self.origin.as_ref().is_some_and(|origin| origin.source_identity == 0)
    }

    /// Release 0.2.0 stored only that a database is a branch, or was one under a grant.
    pub fn has_cut_off_contents(&self) -> bool {
        self.is_cut_off || self.is_branch || self.limits.is_some()
    }

    /// `None` for anything but a whole value of a known version. Unknown keys are ignored.
    pub fn parse(text: &[u8]) -> Option<Self> {
        let pairs = Pairs::parse(text)?;
        let value = |key: &str| pairs.get(key);
        let origin = |name| {
            let (high, low) = value("lsn")?.split_once('/')?;
            let half = |digits| u32::from_str_radix(digits, 16).ok().map(u64::from);
            Some(Origin {
                source_name: unescape(name),
                source_oid: pairs.number("source_oid")?,
                source_identity: pairs.number("source_id")?,
                created: pairs.number("created")?,
                lsn: half(high)? << 32 | half(low)?,
                unlogged_versions: pairs.optional("unlogged_versions")?,
                has_left_out: value("left_out").is_some(),
            })
        };
        let limits = |role: &str| {
            let (until, max_idle) = (pairs.optional("until")?, pairs.optional("max_idle")?);
            let size = match pairs.optional("max_bytes")? {
                Some(max_bytes) => Some(SizeLimit {
                    max_bytes,
                    start_bytes: pairs.number("start_bytes")?,
                    is_copy: value("copy").is_some(),
                }),
                None => None,
            };
            Some(Limits { role: role.parse().ok()?, grants: pairs.number("grants")?, until, max_idle, size })
        };
        let history = |checkpoint: &str| {
            Some(History {
                system: pairs.number("system")?,
                checkpoint: checkpoint.parse().ok()?,
                finished: pairs.number("finished")?,
                next_xid: pairs.number("next_xid")?,
                versions: pairs.optional("versions")?,
                is_inexact: value("inexact").is_some(),
                is_edited: value("edited").is_some(),
            })
        };
        let former_oid = |text: &str| {
            let (oid, until) = text.split_once(':')?;
            oid.parse().ok().zip(until.parse().ok())
        };
        let setting = |text: &str| {
            let [role, name, checksum] = text.split(':').collect::<Vec<_>>()[..] else { return None };
            Some(((role.parse().ok()?, unescape(name)), checksum.parse().ok()?))
        };
        Some(Self {
            oid: pairs.number("oid")?,
            identity: pairs.number("id")?,
            kind: Kind::ALL.into_iter().find(|kind| Some(kind.name()) == value("kind"))?,
            origin: match value("source") {
                Some(name) => Some(origin(name)?),
                None => None,
            },
            expires: pairs.optional("expires")?,
            unlogged_bytes: pairs.optional("unlogged")?,
            masked_from: pairs.optional("masked")?,
            schedule: value("schedule").map(unescape),
            is_extra: value("extra").is_some(),
            series: pairs.optional("series")?,
            handed_to: pairs.optional("handed_to")?,
            shared_with: pairs.optional("shared_with")?,
            ancestors: pairs.all("from").map(|identity| identity.parse().ok()).collect::<Option<_>>()?,
            former_oids: pairs.all("was").map(former_oid).collect::<Option<_>>()?,
            is_branch: value("branch").is_some(),
            is_cut_off: value("cut_off").is_some(),
            was_replayed: value("replayed").is_some(),
            expires_as: value("expires_as").map(unescape),
            inherited: pairs.all("setting").map(setting).collect::<Option<_>>()?,
            history: match value("checkpoint") {
                Some(checkpoint) => Some(history(checkpoint)?),
                None => None,
            },
            limits: match value("grantee") {
                Some(role) => Some(limits(role)?),
                None => None,
            },
        })
    }
}

impl fmt::Display for Lineage {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "v1 oid={} id={} kind={}", self.oid, self.identity, self.kind.name())?;
        if let Some(origin) = &self.origin {
            let Origin { source_name, source_oid, source_identity, created, lsn, unlogged_versions, has_left_out } =
                origin;
            let name = escape(source_name);
            write!(out, " source={name} source_oid={source_oid} source_id={source_identity}")?;
            write!(out, " created={created} lsn={:X}/{:X}", lsn >> 32, *lsn as u32)?;
            unlogged_versions.iter().try_for_each(|hash| write!(out, " unlogged_versions={hash}"))?;
            out.write_str(if *has_left_out { " left_out=1" } else { "" })?;
        }
        if let Some(History { system, checkpoint, finished, next_xid, versions, is_inexact, is_edited }) = self.history
        {
            write!(out, " system={system} checkpoint={checkpoint} finished={finished} next_xid={next_xid}")?;
            versions.iter().try_for_each(|hash| write!(out, " versions={hash}"))?;
            out.write_str(if is_inexact { " inexact=1" } else { "" })?;
            out.write_str(if is_edited { " edited=1" } else { "" })?;
        }
        self.expires.map_or(Ok(()), |expires| write!(out, " expires={expires}"))?;
        self.expires_as.iter().try_for_each(|name| write!(out, " expires_as={}", escape(name)))?;
        if self.is_cut_off {
            out.write_str(" cut_off=1")?;
        }
        if self.was_replayed {
            out.write_str(" replayed=1")?;
        }
        if self.is_branch {
            out.write_str(" branch=1")?;
        }
        self.handed_to.iter().try_for_each(|role| write!(out, " handed_to={role}"))?;
        self.shared_with.iter().try_for_each(|role| write!(out, " shared_with={role}"))?;
        if let Some(Limits { role, grants, until, max_idle, size }) = self.limits {
            write!(out, " grantee={role} grants={grants}")?;
            until.map_or(Ok(()), |until| write!(out, " until={until}"))?;
            max_idle.iter().try_for_each(|time| write!(out, " max_idle={time}"))?;
            if let Some(SizeLimit { max_bytes, start_bytes, is_copy }) = size {
                let copy = if is_copy { " copy=1" } else { "" };
                write!(out, " max_bytes={max_bytes} start_bytes={start_bytes}{copy}")?;
            }
        }
        self.masked_from.map_or(Ok(()), |source| write!(out, " masked={source}"))?;
        self.schedule.iter().try_for_each(|name| write!(out, " schedule={}", escape(name)))?;
        out.write_str(if self.is_extra { " extra=1" } else { "" })?;
        self.series.iter().try_for_each(|series| write!(out, " series={series}"))?;
        self.ancestors.iter().try_for_each(|identity| write!(out, " from={identity}"))?;
        self.former_oids.iter().try_for_each(|(oid, until)| write!(out, " was={oid}:{until}"))?;
        self.unlogged_bytes.map_or(Ok(()), |bytes| write!(out, " unlogged={bytes}"))?;
        self.inherited.iter().try_for_each(|((role, name), sum)| write!(out, " setting={role}:{}:{sum}", escape(name)))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Stored in users' catalogs: every release must read it.
    const VERSION_1: &str =
        "v1 oid=9 id=8 kind=snapshot source=a%20b source_oid=7 source_id=6 created=5 lsn=4/3A expires=2";

    #[test]
    fn version_1_reads_and_writes_as_released() {
        let origin = Origin {
            source_name: b"a b".into(),
            source_oid: 7,
            source_identity: 6,
            created: 5,
            lsn: 0x4_0000_003a,
            unlogged_versions: None,
            has_left_out: false,
        };
        let lineage = Lineage {
            oid: 9,
            identity: 8,
            kind: Kind::Snapshot,
            origin: Some(origin),
            expires: Some(2),
            ..Lineage::of_plain_database(0)
        };
        assert_eq!(lineage.to_string(), VERSION_1);
        assert_eq!(Lineage::parse(VERSION_1.as_bytes()), Some(lineage));
    }

    #[test]
    fn damaged_values_do_not_count() {
        for (good, bad) in
            [("v1", "v2"), ("oid=9", "oid=-9"), ("snapshot", "x"), (" lsn=4/3A", ""), ("expires=2", "expires=")]
        {
            assert_eq!(Lineage::parse(VERSION_1.replace(good, bad).as_bytes()), None, "{bad}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_name_survives(numbers: (u32, u32, Option<i64>, Option<u64>), kind in 0..5usize, flags: [bool; 3], masked_from: Option<u32>, schedule: Option<Vec<u8>>, limits: Option<(u32, u32, Option<i64>, Option<i64>, Option<(u64, u64, bool)>)>, others: ([Option<u32>; 3], Vec<u32>, Vec<(u32, i64)>), origin: Option<(Vec<u8>, u32, u32, i64, u64, Option<u64>, bool)>, later: (Option<Vec<u8>>, bool, Checksums, Option<(u64, u64, u64, u32, Option<u64>, bool, bool)>)) {
            let origin = origin.map(|(source_name, source_oid, source_identity, created, lsn, unlogged_versions, has_left_out)| {
                Origin { source_name, source_oid, source_identity, created, lsn, unlogged_versions, has_left_out }
            });
            let ((oid, identity, expires, unlogged_bytes), (expires_as, is_cut_off, inherited, history)) = (numbers, later);
            let history = history.map(|(system, checkpoint, finished, next_xid, versions, is_inexact, is_edited)| {
                History { system, checkpoint, finished, next_xid, versions, is_inexact, is_edited }
            });
            let [is_branch, was_replayed, is_extra] = flags;
            let size = |(max_bytes, start_bytes, is_copy)| SizeLimit { max_bytes, start_bytes, is_copy };
            let limits = limits.map(|(role, grants, until, max_idle, bytes)| Limits { role, grants, until, max_idle, size: bytes.map(size) });
            let ([handed_to, shared_with, series], ancestors, former_oids) = others;
            let lineage = Lineage { oid, identity, kind: Kind::ALL[kind], origin, expires, unlogged_bytes, is_branch, limits, masked_from, schedule, expires_as, is_cut_off, inherited, handed_to, shared_with, series, ancestors, history, former_oids, was_replayed, is_extra };
            prop_assert!(lineage.to_string().is_ascii());
            prop_assert_eq!(Lineage::parse(lineage.to_string().as_bytes()), Some(lineage));
        }
    }
}
