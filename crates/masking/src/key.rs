//! The secret from which all fakes follow. Without it, a fake tells nothing of its value but the form.

use std::hash::Hasher;

use sha2::{Digest, Sha256};
use siphasher::sip128::{Hasher128, SipHasher24};

/// SipHash-2-4 as a pseudorandom function, keyed by the SHA-256 of the secret.
#[derive(Clone, Copy)]
pub struct Key(SipHasher24);

impl Key {
    pub fn new(secret: &[u8]) -> Self {
        Self(SipHasher24::new_with_key(Sha256::digest(secret).first_chunk().expect("it has 32 bytes")))
    }

    /// Another key, which depends on these bytes too.
    pub(crate) fn with(mut self, bytes: impl AsRef<[u8]>) -> Self {
        self.0.write(&(bytes.as_ref().len() as u32).to_le_bytes());
        self.0.write(bytes.as_ref());
        self
    }

    pub(crate) fn hash(self) -> u128 {
        self.0.finish128().as_u128()
    }

    pub(crate) fn draws(self) -> Draws {
        Draws { key: self, count: 0, bits: 0 }
    }
}

/// Numbers that look random, and are the same for the same key.
pub(crate) struct Draws {
    key: Key,
    count: u32,
    bits: u128,
}

impl Draws {
    /// The bound must be far below 65,536.
    pub fn below(&mut self, bound: usize) -> usize {
        if self.count.is_multiple_of(8) {
            self.bits = self.key.with(self.count.to_le_bytes()).hash();
        }
        let bits = self.bits as u16;
        (self.count, self.bits) = (self.count + 1, self.bits >> 16);
        (usize::from(bits) * bound) >> 16
    }

    pub fn one_of<T: Copy>(&mut self, all: &[T]) -> T {
        all[self.below(all.len())]
    }

    pub fn letters(&mut self, count: usize) -> String {
        (0..count).map(|_| char::from(b'a' + self.below(26) as u8)).collect()
    }
}
