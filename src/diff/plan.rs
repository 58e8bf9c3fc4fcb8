//! Decides which columns each side reads, and by which key its rows are paired.

use diffing::pairing::{NEW, OLD};

use super::new_names::NewNames;
use super::table::description::Column;
use super::table::reader::{Form, Usage, Wanted};
use super::tables::{ColumnPair, Columns, Pair};
use crate::pg::base::encoding::Encoding;

pub struct Plan {
    pub columns: [Vec<Wanted>; 2],
    /// The columns that are compared.
    pub pairs: Vec<ColumnPair>,
    pub new_names: NewNames,
    pub form: Form,
    pub has_key: bool,
    pub has_policy: bool,
    /// Whether privileges hide some columns or rows.
    pub is_partial: bool,
}

impl Plan {
    pub fn for_json(tables: Pair, columns: &Columns) -> Self {
        let is_alike = |&pair: &ColumnPair| matches!(columns.get(pair), [Some(old), Some(new)] if old.name == new.name);
        let shows_own =
            tables.iter().all(Option::is_some) && !(columns.pairs.iter().all(is_alike) && columns.new_names.is_empty());
        Self::new(columns, &shared_key(tables, columns), json(shows_own))
    }

    pub fn for_counts(tables: Pair, columns: &Columns) -> Self {
        let plan = Self::new(columns, &shared_key(tables, columns), json(false));
        if tables.iter().all(Option::is_some) {
            plan
        } else {
            Self { columns: Default::default(), form: Form::Text, ..plan }
        }
    }

    /// The old side sends the shared columns in the order of [`Columns::pairs`].
    pub fn for_text(columns: &Columns) -> Self {
        Self::new(columns, &[], Form::Text)
    }

    /// A column that the caller may not read on one side is read on neither.
    fn new(columns: &Columns, key: &[ColumnPair], form: Form) -> Self {
        let has_policy = columns.accesses.iter().flatten().any(|access| access.policy.is_some());
        let is_alone = columns.accesses.iter().any(Option::is_none);
        let mut plan = Self {
            columns: Default::default(),
            pairs: Vec::new(),
            new_names: columns.new_names.clone(),
            form,
            has_key: !key.is_empty(),
            has_policy,
            is_partial: has_policy,
        };
        for &pair in &columns.pairs {
            let both @ [old, new] = columns.get(pair);
            if !is_readable(both) {
                plan.is_partial = true;
                continue;
            }
            let label = &new.or(old).expect("a side has it").name;
            for (side, column) in [OLD, NEW].into_iter().filter_map(|side| Some((side, both[side]?))) {
                let usage = match both {
                    [Some(_), Some(_)] => Usage::Shared { label: label.clone(), is_key: key.contains(&pair) },
                    _ if is_alone => Usage::Shared { label: label.clone(), is_key: key.contains(&pair) },
                    // A generated column always has its default.
                    [None, _] if !column.is_generated => Usage::Added,
                    // Without a key, nobody can tell which of the rows that are now alike has gone.
                    [_, None] if key.is_empty() => continue,
                    _ => Usage::Shown,
                };
                plan.columns[side].push(Wanted { name: column.name.clone(), usage });
            }
            plan.pairs.extend(new.filter(|new| old.is_some() || !new.is_generated).map(|_| pair));
        }
        plan
    }
}

fn json(shows_own: bool) -> Form {
    Form::Json { shows_own, is_unicode: Encoding::of_database() == Encoding::UTF8 }
}

fn is_readable(column: [Option<&Column>; 2]) -> bool {
    column.iter().flatten().all(|column| column.is_readable)
}

/// Empty unless the tables have the same key, and the caller may read it.
fn shared_key(tables: Pair, columns: &Columns) -> Vec<ColumnPair> {
    let keys = [OLD, NEW].into_iter().filter_map(|side| {
        let (_, table) = tables[side]?;
        let is_key =
            |pair: &ColumnPair| columns.get(*pair)[side].is_some_and(|column| table.key.contains(&column.name));
        Some(Vec::from_iter(columns.pairs.iter().copied().filter(is_key)))
    });
    let key = keys.reduce(|one, other| if one == other { one } else { Vec::new() });
    key.filter(|key| key.iter().all(|&pair| is_readable(columns.get(pair)))).unwrap_or_default()
}
