//! Tells which objects of two databases are the same, and how they differ.
//!
//! Relatives share their objects' OIDs, which a rename keeps. What no OID pairs is paired by name. A new name shows in the
//! definitions of other objects too, and that is no change of theirs.

use std::collections::{BTreeMap, BTreeSet};

use diffing::columns::{self, Column};
use diffing::objects::keep_order;
use diffing::pairing::{NEW, OLD};
use diffing::renames::Renames;

use super::definitions::Definition;
use super::moved::{self, Moved};
use crate::pg::base::text::Text;

pub struct ObjectChange {
    pub object_type: Text,
    pub object: Text,
    /// The old and the new.
    pub definitions: [Option<Text>; 2],
    /// Whether nothing but its name or its schema has changed.
    pub is_renamed: bool,
}

type Pair<'a> = [Option<&'a Definition>; 2];

/// In the order of the objects' names. `is_shared` is as for [`columns::pair`].
///
/// `share_oids` says whether the two have parted since their last pg_upgrade. That gives most kinds of objects new OIDs in
/// each database, and can give those out again. It is asked only if such an object may have been renamed.
pub fn changes(
    sides: &[Vec<Definition>; 2],
    is_shared: impl FnMut(u32) -> bool,
    share_oids: impl Fn() -> bool,
) -> Vec<ObjectChange> {
    let columns = Columns::pair(sides, is_shared);
    let mut by_address = BTreeMap::<_, Pair>::new();
    for (side, definitions) in sides.iter().enumerate() {
        definitions
            .iter()
            .for_each(|it| by_address.entry((it.address, it.part, &it.object_type)).or_default()[side] = Some(it));
    }
    let is_one = |[old, new]: [&Definition; 2]| {
        (new.part <= 0 || columns.kept.contains(&(new.address.1, new.part)))
            && (old.object == new.object || moved::outlasts_upgrades(new.address) || share_oids())
    };
    let (mut same, mut unpaired) = (Vec::new(), Vec::new());
    for pair in by_address.into_values() {
        match pair {
            [Some(old), Some(new)] if is_one([old, new]) => same.push([old, new]),
            _ => unpaired.extend([OLD, NEW].into_iter().filter_map(|side| Some((side, pair[side]?)))),
        }
    }
    let (moved, mut by_name, mut renames) = (Moved::among(&same), BTreeMap::<_, Pair>::new(), Renames::default());
    for (side, it) in unpaired.into_iter().filter(|(_, it)| !it.is_implied()) {
        // A renamed object's column or comment is not that of the one which has taken its name.
        by_name.entry((order(it), moved.subject_of(it))).or_default()[side] = Some(it);
    }
    for pair in same.iter().filter(|&&pair| moved.is_renamed(pair)) {
        renames.add(pair.map(|it| it.object.as_bytes()));
    }
    same.retain(|[_, new]| new.part >= 0 || columns.reordered.contains(&new.address.1));
    let same = same.into_iter().filter_map(|pair| Some((order(pair[NEW]), change_of_same(pair, &renames, &moved)?)));
    let others = by_name.into_iter().filter(|(_, pair)| differs(*pair, &moved));
    let others = others.map(|((order, _), pair)| (order, change(pair, false)));
    let mut changes: Vec<_> = others.chain(same).collect();
    changes.sort_by_key(|&(order, _)| order);
    changes.into_iter().map(|(_, change)| change).collect()
}

/// An object comes before its comment and its privileges.
fn order(it: &Definition) -> (&Text, bool, &Text, &Text) {
    (&it.object, it.object_type != it.kind, &it.object_type, &it.kind)
}

fn change(pair: Pair, is_renamed: bool) -> ObjectChange {
    let named = pair[NEW].or(pair[OLD]).expect("a side has it");
    let definitions = pair.map(|it| it.map(|it| it.text.clone()));
    ObjectChange { object_type: named.object_type.clone(), object: named.object.clone(), definitions, is_renamed }
}

fn differs(pair: Pair, moved: &Moved) -> bool {
    match pair {
        [Some(old), Some(new)] if new.part < 0 => !keep_order([old.text.as_bytes(), new.text.as_bytes()]),
        [Some(old), Some(new)] => old.text != new.text || !moved.refer_alike([old, new]),
        _ => pair.iter().flatten().all(|it| it.part >= 0),
    }
}

fn change_of_same(pair @ [old, new]: [&Definition; 2], renames: &Renames, moved: &Moved) -> Option<ObjectChange> {
    let (is_renamed, is_untouched) = (moved.is_renamed(pair), old.stamp == new.stamp);
    if old.is_implied() || new.is_implied() {
        let shown = pair.map(|it| Some(it).filter(|it| !it.is_implied()));
        let named = shown[NEW].or(shown[OLD]).filter(|_| !is_untouched)?;
        let definitions = [(); 2].map(|()| Some(named.text.clone()));
        return Some(if is_renamed {
            ObjectChange { definitions, ..change(pair.map(Some), true) }
        } else {
            change(shown, false)
        });
    }
    let can_name_others = new.object_type == new.kind && is_untouched && !renames.is_empty();
    let is_alike = !differs(pair.map(Some), moved)
        || can_name_others && {
            let [old, new] = pair.map(without_query);
            renames.explain([old[0], new[0]]) && old[1] == new[1] && moved.refer_to_the_same(pair)
        };
    let keeps_name = !is_renamed && renames.explain(pair.map(|it| it.object.as_bytes()));
    (!is_alike || !keeps_name).then(|| change(pair.map(Some), is_alike))
}

/// What comes before and after a view's query. A rename can give that new aliases, and its stamp stands for it.
fn without_query(it: &Definition) -> [&[u8]; 2] {
    let text = it.text.as_bytes();
    let start = text.windows(4).position(|found| found == b"\nAS\n").filter(|_| it.kind.as_bytes().ends_with(b"view"));
    start
        .zip(text.iter().rposition(|&byte| byte == b';'))
        .map_or([text, b""], |(start, end)| [&text[..start], &text[end..]])
}

#[derive(Default)]
struct Columns {
    /// By their relations and numbers, those that are the same on both sides.
    kept: BTreeSet<(u32, i32)>,
    /// The relations in which a column has another number.
    reordered: BTreeSet<u32>,
}

impl Columns {
    fn pair(sides: &[Vec<Definition>; 2], mut is_shared: impl FnMut(u32) -> bool) -> Self {
        let mut relations = BTreeMap::<_, [BTreeMap<_, _>; 2]>::new();
        for (side, definitions) in sides.iter().enumerate() {
            for it in definitions {
                if let Some((writer, name)) = it.writer.zip(it.own_name.as_ref()) {
                    let column = Column { number: it.part as i16, name: name.as_bytes(), writer };
                    relations.entry(it.address.1).or_default()[side].insert(it.part, column);
                }
            }
        }
        let mut found = Self::default();
        for (oid, both) in relations {
            let [old, new] = both.map(|columns| Vec::from_iter(columns.into_values()));
            for pair in columns::pair([&old, &new], true, &mut is_shared) {
                match pair {
                    [Some(a), Some(b)] if old[a].number == new[b].number => {
                        _ = found.kept.insert((oid, old[a].number.into()))
                    }
                    [Some(_), Some(_)] => _ = found.reordered.insert(oid),
                    _ => {}
                }
            }
        }
        found
    }
}
