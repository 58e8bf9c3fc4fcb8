//! The choice of a clone's OID.

const FIRST_NORMAL: u32 = 16384;

/// Moves a value of PostgreSQL's OID counter by a distance that depends on the timeline.
///
/// Two timelines share the counter's values, and pg_rewind would keep one's clone in place of the other's if both had
/// the same OID. The distance also keeps a restored dump from giving a database the OID that its lineage names.
pub fn for_clone(counter: u32, timeline: u32) -> Option<u32> {
    let distance = timeline.wrapping_mul(0x9e37_79b1) % (1 << 30);
    Some(counter.wrapping_add(distance)).filter(|&oid| oid >= FIRST_NORMAL)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn nearby_timelines_choose_oids_far_apart(counter in FIRST_NORMAL..1 << 30, timeline in 1u32..10_000, step in 1u32..20) {
            let (one, other) = (for_clone(counter, timeline).unwrap(), for_clone(counter, timeline + step).unwrap());
            prop_assert!(one.abs_diff(other) > 10_000_000);
            prop_assert!(one < 1 << 31);
        }
    }

    #[test]
    fn a_reserved_oid_is_never_chosen() {
        let wraps_to_five = 5u32.wrapping_sub(for_clone(0, 1).unwrap());
        assert_eq!(for_clone(wraps_to_five, 1), None);
    }
}
