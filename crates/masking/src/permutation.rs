//! Keyed permutations of strings of digits, each of which has its own radix.
//!
//! This is a Feistel network with digit-wise addition, as in FFX. The standard modes FF1 and FF3 would not do: they take one
//! radix, and no fewer than a million values.

use crate::key::Key;

const ROUNDS: u8 = 10;

/// With more values than this, it is too unlikely that one maps to itself.
const MANY: u64 = 1 << 40;

/// Replaces the digits by others, one to one. `is_allowed` must hold before, and then holds afterwards.
pub fn apply(key: Key, digits: &mut [u8], radices: &[u8], is_allowed: impl Fn(&[u8]) -> bool) {
    let key = key.with(radices);
    let is_small = radices.iter().fold(1u64, |count, &radix| count.saturating_mul(radix.into())) < MANY;
    loop {
        encrypt(key, digits, radices, false);
        // The next value in a secret order is never the value itself.
        if is_small {
            increment(digits, radices);
            encrypt(key, digits, radices, true);
        }
        if is_allowed(digits) {
            return;
        }
    }
}

fn increment(digits: &mut [u8], radices: &[u8]) {
    for (digit, radix) in digits.iter_mut().zip(radices) {
        *digit = (*digit + 1) % radix;
        if *digit != 0 {
            return;
        }
    }
}

fn encrypt(key: Key, digits: &mut [u8], radices: &[u8], is_reverse: bool) {
    if let ([digit], &[radix]) = (&mut *digits, radices) {
        let mut order = Vec::from_iter(0..radix);
        order.sort_by_cached_key(|&value| key.with([value]).hash());
        let rank = order.iter().position(|value| value == digit).expect("a digit is below its radix");
        *digit = if is_reverse { order[usize::from(*digit)] } else { rank as u8 };
        return;
    }
    let half = digits.len() / 2;
    for step in 0..ROUNDS {
        let (round, (left, right)) = (if is_reverse { ROUNDS - 1 - step } else { step }, digits.split_at_mut(half));
        let (changed, radices, other) =
            if round % 2 == 0 { (left, &radices[..half], right) } else { (right, &radices[half..], left) };
        let mut draws = key.with([round]).with(other).draws();
        for (digit, radix) in changed.iter_mut().zip(radices.iter().map(|&radix| usize::from(radix))) {
            let amount = draws.below(radix);
            *digit = ((usize::from(*digit) + if is_reverse { radix - amount } else { amount }) % radix) as u8;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(proptest::test_runner::Config { cases: 40, ..crate::seeded() })]

        #[test]
        fn it_is_one_to_one_within_what_is_allowed_and_moves_every_value(
            secret: u8, radices in proptest::collection::vec(3..7u8, 1..4),
        ) {
            let (mut digits, mut images, is_allowed) = (vec![0; radices.len()], BTreeSet::new(), |digits: &[u8]| digits[0] != 1);
            for _ in 0..radices.iter().map(|&radix| usize::from(radix)).product() {
                if is_allowed(&digits) {
                    let mut image = digits.clone();
                    apply(Key::new(&[secret]), &mut image, &radices, is_allowed);
                    prop_assert!(image != digits && is_allowed(&image) && image.iter().zip(&radices).all(|(digit, radix)| digit < radix));
                    prop_assert!(images.insert(image));
                }
                increment(&mut digits, &radices);
            }
        }
    }
}
