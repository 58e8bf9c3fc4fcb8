//! What is stored of a follower: `v1` and then `key=value` pairs, separated by spaces.

use std::fmt;

use crate::pairs::{Pairs, escape, unescape};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Follower {
    /// The connection string, [encrypted](crate::sealed).
    pub connection: Vec<u8>,
    pub is_logical: bool,
    pub exclude: Vec<String>,
    /// The one that the user has named.
    pub publication: Option<String>,
    /// It has what production had at this time, in microseconds since 1970. 0 after a restore.
    pub refreshed: i64,
    /// When its last fresh copy began.
    pub copied: i64,
    pub subscription: Option<Subscription>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Subscription {
    /// Also that of the slot, and of the publication if pg_clone has made one. Each fresh copy has another.
    pub name: String,
    /// Tells the follower's server from its standbys and backups. On those, the follower can lack what the slot counts as delivered.
    pub server: u32,
    /// The CRC-32 of the file that describes production's schema as the follower has it.
    pub schema: u32,
}

impl Follower {
    /// `None` for anything but a whole value of a known version. Unknown keys are ignored.
    pub fn parse(text: &[u8]) -> Option<Self> {
        let pairs = Pairs::parse(text)?;
        let string = |value| String::from_utf8(unescape(value)).ok();
        let subscription = |name| {
            Some(Subscription { name: string(name)?, server: pairs.number("server")?, schema: pairs.number("schema")? })
        };
        Some(Self {
            connection: unescape(pairs.get("connection")?),
            is_logical: pairs.get("method")? == "logical",
            exclude: pairs.all("exclude").map(string).collect::<Option<_>>()?,
            publication: pairs.get("publication").map_or(Some(None), |name| string(name).map(Some))?,
            refreshed: pairs.number("refreshed")?,
            copied: pairs.number("copied")?,
            subscription: pairs.get("subscription").map_or(Some(None), |name| subscription(name).map(Some))?,
        })
    }

    pub fn method(&self) -> &'static str {
        if self.is_logical { "logical" } else { "dump" }
    }
}

impl fmt::Display for Follower {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "v1 method={} connection={}", self.method(), escape(&self.connection))?;
        write!(out, " refreshed={} copied={}", self.refreshed, self.copied)?;
        self.exclude.iter().try_for_each(|pattern| write!(out, " exclude={}", escape(pattern.as_bytes())))?;
        self.publication.iter().try_for_each(|name| write!(out, " publication={}", escape(name.as_bytes())))?;
        self.subscription.iter().try_for_each(|Subscription { name, server, schema }| {
            write!(out, " subscription={} server={server} schema={schema}", escape(name.as_bytes()))
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::schedule::Schedule;

    /// Stored in users' catalogs: every release must read it.
    #[test]
    fn version_1_reads_and_writes_as_released() {
        let text =
            "v1 method=logical connection=%00a refreshed=2 copied=1 exclude=a.%2A subscription=s server=3 schema=4";
        let follower = Follower::parse(text.as_bytes()).unwrap();
        assert_eq!((&follower.connection[..], &follower.exclude[..]), (&b"\0a"[..], &["a.*".to_owned()][..]));
        assert_eq!(follower.to_string(), text);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_follower_survives_and_is_no_schedule(connection: Vec<u8>, is_logical: bool, exclude: Vec<String>, publication: Option<String>, times: (i64, i64), subscription: Option<(String, u32, u32)>) {
            let subscription = subscription.map(|(name, server, schema)| Subscription { name, server, schema });
            let follower = Follower { connection, is_logical, exclude, publication, refreshed: times.0, copied: times.1, subscription };
            prop_assert!(Schedule::parse(follower.to_string().as_bytes()).is_none());
            prop_assert_eq!(Follower::parse(follower.to_string().as_bytes()), Some(follower));
        }
    }
}
