//! Shares a limited number of places for spare folders among their sources. The pool counts a family as one source.

#[derive(Debug, PartialEq, Eq)]
pub enum Place {
    Free,
    /// That of the spare at this index, which has to go.
    TakenFrom(usize),
    None,
}

/// Where one more spare of `source` can go, given the source of each spare that exists.
///
/// At the limit it takes the place of a spare whose source has two more, or any place if it has none. So a source whose
/// tests have ended keeps no other waiting.
pub fn find<Source: Eq>(source: &Source, existing: &[Source], limit: usize) -> Place {
    if existing.len() != limit {
        return if existing.len() < limit { Place::Free } else { Place::None };
    }
    let share = |source| existing.iter().filter(|&other| other == source).count();
    let own = share(source);
    let richest = (0..existing.len()).max_by_key(|&index| share(&existing[index]));
    richest.filter(|&index| own == 0 || share(&existing[index]) > own + 1).map_or(Place::None, Place::TakenFrom)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn busy_sources_end_with_equal_shares(earlier in prop::collection::vec(0..3u8, 0..30), limit in 3..10usize) {
            let mut spares = Vec::new();
            for source in earlier.into_iter().chain((0..3).cycle().take(60)) {
                match find(&source, &spares, limit) {
                    Place::Free => spares.push(source),
                    Place::TakenFrom(index) => spares[index] = source,
                    Place::None => {}
                }
                prop_assert!(spares.len() <= limit && spares.contains(&source));
            }
            let shares = [0, 1, 2].map(|source| spares.iter().filter(|&&other| other == source).count());
            prop_assert!(shares.iter().max().unwrap() - shares.iter().min().unwrap() <= 1, "{:?}", shares);
        }
    }

    #[test]
    fn there_is_no_place_at_a_limit_of_zero_or_past_a_lowered_one() {
        assert_eq!([find(&1, &[], 0), find(&1, &[2, 2, 2], 2)], [Place::None, Place::None]);
    }
}
