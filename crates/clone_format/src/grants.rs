//! The value of `pg_clone.grants`: `v1`, a key, and then `role:grantor:max_branches:max_age` for each grant.
//! `:max_bytes:max_idle` follow if it has either.

use std::fmt;

/// Who may branch one source.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Grants {
    /// What the lineage of a branch names them by. It stays the same when they move to another database.
    pub key: u32,
    pub list: Vec<Grant>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grant {
    pub role: u32,
    pub grantor: u32,
    pub max_branches: Option<u32>,
    /// In microseconds.
    pub max_age: Option<i64>,
    pub max_bytes: Option<i64>,
    /// In microseconds.
    pub max_idle: Option<i64>,
}

impl Grants {
    /// `None` for anything but a whole value of a known version, so that damage grants nothing.
    pub fn parse(text: &[u8]) -> Option<Self> {
        let mut words = str::from_utf8(text).ok()?.strip_prefix("v1 ")?.split(' ');
        Some(Self { key: words.next()?.parse().ok()?, list: words.map(Grant::parse).collect::<Option<_>>()? })
    }
}

impl Grant {
    fn parse(text: &str) -> Option<Self> {
        let mut fields = text.split(':').collect::<Vec<_>>();
        if fields.len() == 4 {
            fields.extend([NO_LIMIT; 2]);
        }
        let [role, grantor, max_branches, max_age, max_bytes, max_idle] = fields[..] else { return None };
        Some(Self {
            role: role.parse().ok()?,
            grantor: grantor.parse().ok()?,
            max_branches: parse_limit(max_branches)?,
            max_age: parse_limit(max_age)?,
            max_bytes: parse_limit(max_bytes)?,
            max_idle: parse_limit(max_idle)?,
        })
    }
}

const NO_LIMIT: &str = "-";

fn parse_limit<T: std::str::FromStr>(text: &str) -> Option<Option<T>> {
    if text == NO_LIMIT { Some(None) } else { text.parse().ok().map(Some) }
}

impl fmt::Display for Grants {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let limit = |limit: Option<i64>| limit.map_or(NO_LIMIT.into(), |limit| limit.to_string());
        write!(out, "v1 {}", self.key)?;
        self.list.iter().try_for_each(|&Grant { role, grantor, max_branches, max_age, max_bytes, max_idle }| {
            write!(out, " {role}:{grantor}:{}:{}", limit(max_branches.map(i64::from)), limit(max_age))?;
            max_bytes.or(max_idle).map_or(Ok(()), |_| write!(out, ":{}:{}", limit(max_bytes), limit(max_idle)))
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Stored in users' catalogs: every release must read it.
    const VERSION_1: &str = "v1 9 8:10:5:- 7:6:-:1000";

    #[test]
    fn version_1_reads_and_writes_as_released() {
        let list = vec![
            Grant { role: 8, grantor: 10, max_branches: Some(5), max_age: None, max_bytes: None, max_idle: None },
            Grant { role: 7, grantor: 6, max_branches: None, max_age: Some(1000), max_bytes: None, max_idle: None },
        ];
        let grants = Grants { key: 9, list };
        assert_eq!(grants.to_string(), VERSION_1);
        assert_eq!(Grants::parse(VERSION_1.as_bytes()), Some(grants));
    }

    #[test]
    fn damaged_values_grant_nothing() {
        for (good, bad) in [("v1", "v2"), (":5:", "::"), (":1000", ""), ("8:", "x:")] {
            assert_eq!(Grants::parse(VERSION_1.replace(good, bad).as_bytes()), None, "{bad}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_grants_survive(key: u32, list: Vec<(u32, u32, Option<u32>, [Option<i64>; 3])>) {
            let grant = |(role, grantor, max_branches, [max_age, max_bytes, max_idle]): (_, _, _, [_; 3])| Grant { role, grantor, max_branches, max_age, max_bytes, max_idle };
            let grants = Grants { key, list: list.into_iter().map(grant).collect() };
            prop_assert_eq!(Grants::parse(grants.to_string().as_bytes()), Some(grants));
        }
    }
}
