//! pg_clone's own WAL records. Each is a version byte and then little-endian numbers; a list is preceded by its length.

use std::fmt;

use bytes::{Buf, BufMut, TryGetError};

const VERSION: u8 = 1;

/// The values for the record header's info byte.
pub const CLONE: u8 = 0x00;
pub const DROP: u8 = 0x10;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Record {
    Clone(CloneRecord),
    Drop { database: u32 },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CloneRecord {
    pub source: u32,
    pub target: u32,
    /// The checksum of the source's relation map.
    pub relation_map: u32,
    /// The database's default tablespace comes first.
    pub folders: Vec<Folder>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Folder {
    pub tablespace: u32,
    /// The main forks of logged relations, where they are not empty.
    pub segments: Vec<Segment>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Segment {
    pub relfilenode: u32,
    pub number: u32,
    pub blocks: u32,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    #[error("it has version {0}, which a later release of pg_clone wrote")]
    Version(u8),
    #[error("its type, {0:#x}, is unknown")]
    Type(u8),
    #[error("its length does not fit its contents")]
    Length,
}

impl From<TryGetError> for Unreadable {
    fn from(_: TryGetError) -> Self {
        Self::Length
    }
}

impl Record {
    /// The info byte and the data.
    pub fn encode(&self) -> (u8, Vec<u8>) {
        let mut out = vec![VERSION];
        let mut put = |numbers: &[u32]| numbers.iter().for_each(|&number| out.put_u32_le(number));
        let info = match self {
            Self::Drop { database } => {
                put(&[*database]);
                DROP
            }
            Self::Clone(clone) => {
                put(&[clone.source, clone.target, clone.relation_map, clone.folders.len() as u32]);
                for folder in &clone.folders {
                    put(&[folder.tablespace, folder.segments.len() as u32]);
                    folder
                        .segments
                        .iter()
                        .for_each(|segment| put(&[segment.relfilenode, segment.number, segment.blocks]));
                }
                CLONE
            }
        };
        (info, out)
    }

    pub fn decode(info: u8, mut data: &[u8]) -> Result<Self, Unreadable> {
        let data = &mut data;
        let record = match (data.try_get_u8()?, info) {
            (VERSION, DROP) => Self::Drop { database: data.try_get_u32_le()? },
            (VERSION, CLONE) => Self::Clone(CloneRecord {
                source: data.try_get_u32_le()?,
                target: data.try_get_u32_le()?,
                relation_map: data.try_get_u32_le()?,
                folders: list(data, |data| {
                    Ok(Folder { tablespace: data.try_get_u32_le()?, segments: list(data, segment)? })
                })?,
            }),
            (VERSION, _) => return Err(Unreadable::Type(info)),
            (version, _) => return Err(Unreadable::Version(version)),
        };
        if data.is_empty() { Ok(record) } else { Err(Unreadable::Length) }
    }
}

fn segment(data: &mut &[u8]) -> Result<Segment, TryGetError> {
    Ok(Segment { relfilenode: data.try_get_u32_le()?, number: data.try_get_u32_le()?, blocks: data.try_get_u32_le()? })
}

fn list<T>(data: &mut &[u8], item: impl Fn(&mut &[u8]) -> Result<T, TryGetError>) -> Result<Vec<T>, TryGetError> {
    (0..data.try_get_u32_le()?).map(|_| item(data)).collect()
}

impl fmt::Display for Record {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Drop { database } => write!(out, "database {database}"),
            Self::Clone(clone) => {
                write!(out, "database {} to {}", clone.source, clone.target)?;
                let describe = |folder: &Folder| {
                    write!(out, "; tablespace {}, {} segments", folder.tablespace, folder.segments.len())
                };
                clone.folders.iter().try_for_each(describe)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    /// Stored in users' WAL archives: every release must read these.
    #[test]
    fn version_1_reads_and_writes_as_released() {
        let folder = Folder { tablespace: 4, segments: vec![Segment { relfilenode: 5, number: 6, blocks: 7 }] };
        let clone = Record::Clone(CloneRecord { source: 9, target: 2, relation_map: 3, folders: vec![folder] });
        let clone_bytes =
            b"\x01\x09\0\0\0\x02\0\0\0\x03\0\0\0\x01\0\0\0\x04\0\0\0\x01\0\0\0\x05\0\0\0\x06\0\0\0\x07\0\0\0";
        for (record, info, bytes) in
            [(clone, 0x00, &clone_bytes[..]), (Record::Drop { database: 258 }, 0x10, b"\x01\x02\x01\0\0")]
        {
            assert_eq!(record.encode(), (info, bytes.to_vec()));
            assert_eq!(Record::decode(info, bytes), Ok(record));
        }
    }

    #[test]
    fn a_later_version_is_named() {
        assert_eq!(Record::decode(DROP, b"\x02\0\0\0\0"), Err(Unreadable::Version(2)));
        assert_eq!(Record::decode(0x70, b"\x01"), Err(Unreadable::Type(0x70)));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn only_a_whole_record_decodes(head: [u32; 3], folders in vec((any::<u32>(), vec(any::<[u32; 3]>(), 0..5)), 0..4), cut: prop::sample::Index) {
            let segment = |[relfilenode, number, blocks]: [u32; 3]| Segment { relfilenode, number, blocks };
            let folders = folders.into_iter().map(|(tablespace, segments)| Folder { tablespace, segments: segments.into_iter().map(segment).collect() });
            let record = Record::Clone(CloneRecord { source: head[0], target: head[1], relation_map: head[2], folders: folders.collect() });
            let (info, bytes) = record.encode();
            prop_assert_eq!(Record::decode(info, &bytes), Ok(record));
            prop_assert_eq!(Record::decode(info, &bytes[..cut.index(bytes.len())]), Err(Unreadable::Length));
            prop_assert_eq!(Record::decode(info, &[&bytes[..], &[0]].concat()), Err(Unreadable::Length));
        }
    }
}
