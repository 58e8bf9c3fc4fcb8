//! Secrets in a catalog that every role can read: a random nonce, and then the secret under XChaCha20-Poly1305.

use chacha20poly1305::aead::Aead;
use chacha20poly1305::{KeyInit, XChaCha20Poly1305};

pub type Key = [u8; 32];
pub type Nonce = [u8; 24];

pub fn seal(key: &Key, nonce: &Nonce, secret: &[u8]) -> Vec<u8> {
    let encrypted = XChaCha20Poly1305::new(key.into()).encrypt(nonce.into(), secret).expect("it is under 256 GB");
    [&nonce[..], &encrypted].concat()
}

/// `None` with another key, or if a byte has changed.
pub fn open(key: &Key, sealed: &[u8]) -> Option<Vec<u8>> {
    let (nonce, encrypted): (&Nonce, _) = sealed.split_first_chunk()?;
    XChaCha20Poly1305::new(key.into()).decrypt(nonce.into(), encrypted).ok()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Stored in users' catalogs: every release must read it.
    #[test]
    fn a_secret_opens_as_released() {
        let sealed = [&[2; 24][..], b"\xa7\x03O\xb7\x97-\x00\"\x92G\xcf\x0cz\xe0BBk\x14Z"].concat();
        assert_eq!(open(&[1; 32], &sealed).unwrap(), b"key");
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn only_the_whole_secret_opens_and_only_with_its_key(key: Key, other: Key, nonce: Nonce, secret: Vec<u8>, at: usize) {
            let mut sealed = seal(&key, &nonce, &secret);
            let at = at % sealed.len();
            prop_assert_eq!((open(&key, &sealed), open(&other, &sealed), open(&key, &sealed[..at])), (Some(secret), None, None));
            sealed[at] ^= 1;
            prop_assert_eq!(open(&key, &sealed), None);
        }
    }
}
