//! Rows as bytes, packed many to a message.

use serde::{Deserialize, Serialize};

/// Two rows are versions of one if their keys are equal. A row of a table without a key is its own key, and has no value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Row<'a> {
    pub key: &'a [u8],
    pub value: &'a [u8],
}

#[derive(Default, Serialize, Deserialize)]
pub struct Batch(#[serde(with = "serde_bytes")] Vec<u8>);

impl Batch {
    pub fn push(&mut self, row: Row) {
        push_field(&mut self.0, row.key);
        push_field(&mut self.0, row.value);
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    /// These must be the [`Self::bytes`] of a batch.
    pub fn from_bytes(bytes: Vec<u8>) -> Self {
        Self(bytes)
    }

    pub fn rows(&self) -> impl Iterator<Item = Row<'_>> {
        let mut rest = &self.0[..];
        std::iter::from_fn(move || Some(Row { key: take_field(&mut rest)?, value: take_field(&mut rest)? }))
    }
}

fn push_field(out: &mut Vec<u8>, field: &[u8]) {
    out.extend(field.len().to_ne_bytes());
    out.extend_from_slice(field);
}

pub(crate) fn take_field<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (length, rest) = bytes.split_first_chunk()?;
    *bytes = rest;
    bytes.split_off(..usize::from_ne_bytes(*length))
}
