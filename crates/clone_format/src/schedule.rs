//! A schedule of snapshots: how it is stored, when it runs, and what its older snapshots are called.
//!
//! Times are in microseconds since 1970, and lengths of time in microseconds.

use std::fmt;

use crate::columns::Columns;
use crate::pairs::{Pairs, escape, unescape};

const FIRST_RETRY: i64 = 60_000_000;

/// What the name of an older snapshot has after the schedule's, at most: `_20261226_191705_999`.
pub const SUFFIX_BYTES: usize = 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Schedule {
    pub name: Vec<u8>,
    pub role: u32,
    /// Runs are due at this time, and at each multiple of `every` before and after it.
    pub starting: i64,
    pub every: i64,
    pub keep: u32,
    pub defragments: bool,
    pub keeps_wal: bool,
    pub masking: Option<Masking>,
    pub status: Status,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Masking {
    /// Release 0.2.0 stored them like this.
    Open(Rules),
    /// The text of the rules, [encrypted](crate::sealed).
    Sealed(Vec<u8>),
}

/// How to mask.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Rules {
    /// PostgreSQL's number for the encoding of the texts.
    pub encoding: i32,
    pub script: Option<Vec<u8>>,
    pub empty: Vec<Vec<u8>>,
    /// The JSON object that gives each column its rule, and the key of its fakes.
    pub columns: Option<(Vec<u8>, Vec<u8>)>,
    /// What the source had when a schedule was given these rules. Release 0.2.0 did not note that.
    pub known: Option<Columns>,
}

impl Rules {
    pub fn to_text(&self) -> String {
        format!("v1 {self}")
    }

    /// Takes the rules from a text that may have other keys too.
    pub fn parse(text: &[u8]) -> Option<Self> {
        let pairs = Pairs::parse(text)?;
        let columns = match pairs.get("columns") {
            Some(columns) => Some((unescape(columns), unescape(pairs.get("key")?))),
            None => None,
        };
        Some(Self {
            columns,
            encoding: pairs.number("encoding")?,
            script: pairs.get("script").map(unescape),
            empty: pairs.all("empty").map(unescape).collect(),
            known: pairs.get("known").map(Columns::parse),
        })
    }
}

impl fmt::Display for Rules {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "encoding={}", self.encoding)?;
        self.script.iter().try_for_each(|script| write!(out, " script={}", escape(script)))?;
        self.empty.iter().try_for_each(|pattern| write!(out, " empty={}", escape(pattern)))?;
        self.columns
            .iter()
            .try_for_each(|(rules, key)| write!(out, " columns={} key={}", escape(rules), escape(key)))?;
        self.known.iter().try_for_each(|known| write!(out, " known={known}"))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Status {
    /// Since when the next snapshot is wanted. Failures do not move this.
    pub due: i64,
    pub next_run: i64,
    /// When the last good run ended, and how long it took.
    pub success: Option<(i64, i64)>,
    /// The runs that have failed since, and when the last of them did.
    pub failures: Option<(u32, i64)>,
    /// When a run began that has not reported its end.
    pub begun: Option<i64>,
}

impl Schedule {
    /// The first time after `now` at which a run is due. Those that were missed are not made up for.
    pub fn turn_after(&self, now: i64) -> i64 {
        let since_last = (i128::from(now) - i128::from(self.starting)).rem_euclid(self.every.into()) as i64;
        now.saturating_add(self.every - since_last)
    }

    /// Plans the retry at once, so that a run that crashes the server is not repeated at every start.
    pub fn begin(&mut self, now: i64) {
        if let Some(interrupted) = self.status.begun {
            self.fail(interrupted);
        }
        self.status.begun = Some(now);
        self.plan_retry(now);
    }

    pub fn succeed(&mut self, began: i64, now: i64) {
        let due = self.turn_after(now);
        self.status = Status { due, next_run: due, success: Some((now, now - began)), failures: None, begun: None };
    }

    pub fn fail(&mut self, now: i64) {
        self.plan_retry(now);
        self.status.failures = Some((self.failures().saturating_add(1), now));
        self.status.begun = None;
    }

    pub fn failures(&self) -> u32 {
        self.status.failures.map_or(0, |(count, _)| count)
    }

    fn plan_retry(&mut self, now: i64) {
        self.status.next_run = self.turn_after(now).min(now.saturating_add(FIRST_RETRY << self.failures().min(20)));
    }

    /// The names that a snapshot can get once it is not the newest, best first, given its time from the year to the second.
    pub fn older_names(&self, [year, month, day, hour, minute, second]: [i32; 6]) -> impl Iterator<Item = Vec<u8>> {
        let time = format!("_{year:04}{month:02}{day:02}_{hour:02}{minute:02}{second:02}");
        let ends = std::iter::once(String::new()).chain((2..1000).map(|number| format!("_{number}")));
        ends.map(move |end| [&self.name, time.as_bytes(), end.as_bytes()].concat())
    }

    /// `None` for anything but a whole value of a known version. Unknown keys are ignored.
    pub fn parse(text: &[u8]) -> Option<Self> {
        let pairs = Pairs::parse(text)?;
        let masking = match pairs.get("encoding") {
            None => None,
            Some("sealed") => Some(Masking::Sealed(unescape(pairs.get("rules")?))),
            Some(_) => Some(Masking::Open(Rules::parse(text)?)),
        };
        let status = Status {
            due: pairs.number("due")?,
            next_run: pairs.number("next")?,
            success: pairs.optional("succeeded")?.zip(pairs.optional("took")?),
            failures: pairs.optional("failures")?.zip(pairs.optional("failed")?),
            begun: pairs.optional("begun")?,
        };
        Some(Self {
            name: unescape(pairs.get("name")?),
            role: pairs.number("role")?,
            starting: pairs.number("starting")?,
            every: pairs.number("every").filter(|&every| every > 0)?,
            keep: pairs.number("keep").filter(|&keep| keep > 0)?,
            defragments: pairs.get("defragment").is_some(),
            keeps_wal: pairs.get("keep_wal").is_some(),
            masking,
            status,
        })
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, role, starting, every, keep, defragments, keeps_wal, masking, status } = self;
        write!(out, "v1 name={} role={role} starting={starting} every={every} keep={keep}", escape(name))?;
        if *defragments {
            out.write_str(" defragment=1")?;
        }
        if *keeps_wal {
            out.write_str(" keep_wal=1")?;
        }
        match masking {
            Some(Masking::Open(rules)) => write!(out, " {rules}")?,
            // Release 0.2.0 ignores a schedule whose encoding is no number. Otherwise it would run it without the rules.
            Some(Masking::Sealed(rules)) => write!(out, " encoding=sealed rules={}", escape(rules))?,
            None => {}
        }
        write!(out, " due={} next={}", status.due, status.next_run)?;
        status.success.iter().try_for_each(|(time, took)| write!(out, " succeeded={time} took={took}"))?;
        status.failures.iter().try_for_each(|(count, time)| write!(out, " failures={count} failed={time}"))?;
        status.begun.iter().try_for_each(|time| write!(out, " begun={time}"))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Stored in users' catalogs: every release must read it.
    const VERSION_1: &str = "v1 name=safe role=10 starting=0 every=86400000000 keep=7 encoding=6 script=CALL%20m%28%29 \
                             empty=a.%2A empty=b due=5 next=6 succeeded=4 took=3 failures=2 failed=5";

    fn daily() -> Schedule {
        Schedule { status: Status::default(), ..Schedule::parse(VERSION_1.as_bytes()).unwrap() }
    }

    #[test]
    fn version_1_reads_and_writes_as_released() {
        let schedule = Schedule::parse(VERSION_1.as_bytes()).unwrap();
        let rules = Rules {
            encoding: 6,
            script: Some(b"CALL m()".into()),
            empty: vec![b"a.*".into(), b"b".into()],
            columns: None,
            known: None,
        };
        assert_eq!((schedule.to_string().as_str(), schedule.masking), (VERSION_1, Some(Masking::Open(rules))));
    }

    #[test]
    fn a_damaged_masking_schedule_does_not_become_a_plain_one() {
        for damaged in ["encoding=x", "encoding=sealed"] {
            assert_eq!(Schedule::parse(VERSION_1.replace("encoding=6", damaged).as_bytes()), None);
        }
    }

    #[test]
    fn older_names_carry_the_time_and_fit() {
        let names: Vec<_> = daily().older_names([2026, 12, 26, 19, 17, 5]).collect();
        assert_eq!(names[..2], [&b"safe_20261226_191705"[..], b"safe_20261226_191705_2"]);
        assert_eq!(names.last().unwrap().len(), "safe".len() + SUFFIX_BYTES);
    }

    #[test]
    fn retries_thin_out_and_an_interrupted_run_counts_as_failed() {
        let mut schedule = daily();
        let minutes = [0; 4].map(|_| {
            let now = schedule.status.next_run;
            schedule.begin(now);
            (schedule.status.next_run - now) / FIRST_RETRY
        });
        assert_eq!((minutes, schedule.failures(), schedule.status.due), ([1, 2, 4, 8], 3, 0));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_next_turn_is_the_first_of_the_series_that_lies_ahead(
            starting in -1i64 << 60..1 << 60, every in 1i64..1 << 52, now in 0i64..1 << 52, failures in 0..40,
        ) {
            let mut schedule = Schedule { starting, every, ..daily() };
            let turn = schedule.turn_after(now);
            prop_assert!(now < turn && turn <= now + every && (turn - starting) % every == 0);
            (0..=failures).for_each(|_| schedule.fail(now));
            prop_assert!(now < schedule.status.next_run && schedule.status.next_run <= turn);
            schedule.succeed(now, now);
            prop_assert_eq!((schedule.status.next_run, schedule.failures()), (turn, 0));
        }

        #[test]
        fn any_text_survives(
            name: Vec<u8>, defragments: bool, keeps_wal: bool, rules: Option<(i32, Option<Vec<u8>>, Vec<Vec<u8>>, bool)>,
            sealed: Option<Vec<u8>>, columns: Option<(Vec<u8>, Vec<u8>)>,
            success: Option<(i64, i64)>, failures: Option<(u32, i64)>, begun: Option<i64>,
        ) {
            let rules = rules.map(|(encoding, script, empty, knows)| {
                Rules { encoding, script, empty, columns, known: knows.then(Columns::default) }
            });
            prop_assert_eq!(&rules.as_ref().and_then(|rules| Rules::parse(rules.to_text().as_bytes())), &rules);
            let masking = rules.map(Masking::Open).or(sealed.map(Masking::Sealed));
            let status = Status { due: 1, next_run: 2, success, failures, begun };
            let schedule = Schedule { name, defragments, keeps_wal, masking, status, ..daily() };
            prop_assert!(schedule.to_string().is_ascii());
            prop_assert_eq!(Schedule::parse(schedule.to_string().as_bytes()), Some(schedule));
        }
    }
}
