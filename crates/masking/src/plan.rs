//! Gives each column of a schema its rule, or refuses the rules, with all the columns that share the fault.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::fakes::Limits;
use crate::rules::{Cause, Fake, Name, Refusal, Rule, Rules};
use crate::schema::{Column, Place, Schema, Table, mentions};
use crate::{derived, search};

/// Generated columns, and those of emptied tables, have no entry.
pub struct Plan(pub BTreeMap<Place, Rule>);

impl Plan {
    pub fn new(rules: &Rules, schema: &Schema, emptied: &BTreeSet<u32>) -> Result<Self, Refusal> {
        let mut plan = Self::by_name(rules, schema, emptied)?;
        let needs_rule = |table: &Table, column: &Column| !column.is_generated && !emptied.contains(&table.oid);
        let needs_at = |place| schema.column(place).is_some_and(|(table, column)| needs_rule(table, column));
        let references = Vec::from_iter(schema.references().filter(|&(from, to)| needs_at(from) && needs_at(to)));
        plan.follow(&references);

        let such_that = |test: &dyn Fn(&Column, Option<&Rule>) -> bool| {
            let all = schema.columns().filter(|(table, column)| needs_rule(table, column));
            let places = all.map(|(table, column)| (column, (table.oid, column.number)));
            let failing = places.filter(|(column, place)| test(column, plan.0.get(place)));
            Vec::from_iter(failing.map(|(_, place)| schema.name_of(place)))
        };
        require_none(
            such_that(&|_, rule| rule.is_none()),
            (Cause::NoRule, "columns have no rule"),
            "Give each a rule, or empty its table. suggest_masking proposes rules.",
        )?;
        require_none(
            such_that(&|_, rule| rule == Some(&Rule::Undecided)),
            (Cause::NoRule, "columns may be personal, and their rule is undecided"),
            "Give each {\"value\": ...} or {\"sql\": \"...\"}, or keep it.",
        )?;
        require_none(
            such_that(&|column, rule| matches!(rule, Some(Rule::Fake(fake)) if !fake.fits(column.class))),
            (Cause::Type, "the fake does not fit the type of these columns"),
            "Fakes are for text and JSON, and pseudonym also for integer, numeric, uuid, date, timestamp, inet and bytea. \
             For other types use null, default, value or sql.",
        )?;
        let gives_null =
            |column: &Column, rule: &Rule| *rule == Rule::Null || *rule == Rule::Default && !column.has_default;
        require_none(
            such_that(&|column, rule| column.is_not_null && rule.is_some_and(|rule| gives_null(column, rule))),
            (Cause::NotNull, "the rule gives NULL in columns that are NOT NULL"),
            "Use a fake, or {\"value\": ...}.",
        )?;
        let broken = references.iter().filter(|(from, to)| !can_reference(&plan.0[from], &plan.0[to]));
        require_none(
            broken.map(|&(from, to)| format!("{} references {}", schema.name_of(from), schema.name_of(to))),
            (Cause::ForeignKey, "the rules would break foreign keys"),
            "Give the referenced column a fake or a pseudonym, which the other follows, or give both an sql rule.",
        )?;
        let is_kept = |place| plan.0.get(&place) == Some(&Rule::Keep);
        require_none(
            derived::stale(schema, |place| plan.masks(place), is_kept),
            (Cause::Trigger, "triggers derive kept columns from masked ones"),
            "Triggers do not run. Mask these columns too, and compute them in the script if need be, or use keep_unchecked.",
        )?;
        Ok(plan)
    }

    pub fn masks(&self, place: Place) -> bool {
        self.0.get(&place).is_some_and(|rule| !rule.keeps())
    }

    /// Whether the column can have real values that nobody has waived. An expression can pass on those that it reads.
    pub fn needs_search(&self, schema: &Schema, place: Place) -> bool {
        match (self.0.get(&place), schema.tables.get(&place.0)) {
            (Some(Rule::Sql(sql)), Some(table)) => {
                let texts = table.columns.iter().filter(|column| search::can_hold_values(column.class));
                texts.map(|column| &column.name).chain([&table.name]).any(|name| mentions(sql, name))
            }
            (rule, _) => rule.is_none_or(|rule| *rule == Rule::Keep),
        }
    }

    /// Those of each fake are the strictest of all its columns, so that a value has one fake everywhere.
    pub fn limits(&self, schema: &Schema) -> HashMap<Fake, Limits> {
        let mut all = HashMap::<_, Limits>::new();
        for (&place, rule) in &self.0 {
            if let (Rule::Fake(fake), Some((_, column))) = (rule, schema.column(place)) {
                let limits = all.entry(*fake).or_default();
                limits.length = limits.length.min(column.max_length.unwrap_or(usize::MAX));
                limits.is_unique |= column.is_unique;
            }
        }
        all
    }

    /// An exact name counts before a pattern, a partition's before its parent's, and a pattern before a wider one.
    fn by_name(rules: &Rules, schema: &Schema, emptied: &BTreeSet<u32>) -> Result<Self, Refusal> {
        let (mut exact, mut patterns) = (HashMap::<_, Vec<_>>::new(), Vec::new());
        for rule @ (name, _) in &rules.0 {
            if name.is_exact() { exact.entry((&name.table, &name.column)).or_default() } else { &mut patterns }
                .push(rule);
        }
        let mut unused = BTreeSet::from_iter(rules.0.iter().map(|(name, _)| name.written.as_str()));
        let (mut plan, mut ambiguous, mut generated) = (BTreeMap::new(), Vec::new(), Vec::new());
        for (table, column) in schema.columns() {
            let (holders, place) = (schema.holders(table, column), (table.oid, column.number));
            let exact_in = |holder: &&Table| {
                let named = exact.get(&(&holder.name, &column.name)).into_iter().flatten().copied();
                Vec::from_iter(named.filter(|(name, _)| name.matches(holder, &column.name)))
            };
            let is_match = |name: &Name| holders.iter().any(|holder| name.matches(holder, &column.name));
            let matching = Vec::from_iter(patterns.iter().copied().filter(|(name, _)| is_match(name)));
            let named = holders.iter().map(exact_in).find(|named| !named.is_empty());
            matching
                .iter()
                .chain(named.iter().flatten())
                .for_each(|(name, _)| _ = unused.remove(name.written.as_str()));

            let is_narrowest = |name: &Name| !matching.iter().any(|(other, _)| other.is_narrower_than(name));
            let best =
                named.unwrap_or_else(|| matching.iter().copied().filter(|(name, _)| is_narrowest(name)).collect());
            let Some((name, rule)) = best.first().filter(|_| !emptied.contains(&table.oid)) else { continue };
            if column.is_generated {
                generated.extend((name.is_exact() && !rule.keeps()).then(|| schema.name_of(place)));
            } else if let Some((other, _)) = best.iter().find(|(_, other)| other != rule) {
                ambiguous.push(format!("{} ({} and {})", schema.name_of(place), name.written, other.written));
            } else {
                plan.insert(place, rule.clone());
            }
        }
        require_none(
            unused.into_iter().map(String::from),
            (Cause::NoColumn, "rules match no column"),
            "Letters outside double quotes fold to lower case, and a table without a schema follows the search path of the \
             source's owner. Views, materialized views and foreign tables take no rules.",
        )?;
        require_none(
            ambiguous,
            (Cause::Ambiguous, "different rules match these columns"),
            "Give each of them one rule under its exact name.",
        )?;
        require_none(
            generated,
            (Cause::Invalid, "generated columns cannot be masked"),
            "They are computed again from the masked row. Mask the columns that they use.",
        )?;
        Ok(Self(plan))
    }

    /// A column that references a masked key gets the key's rule, unless its own says what to put there.
    pub(crate) fn follow(&mut self, references: &[(Place, Place)]) {
        // A circle of keys with different rules never settles, and is refused afterwards.
        const LONGEST_CHAIN: usize = 1000;
        let mut followed = HashMap::new();
        for _ in 0..LONGEST_CHAIN {
            let mut is_settled = true;
            for (from, to) in references {
                let Some(rule @ (Rule::Fake(_) | Rule::Null)) = self.0.get(to) else { continue };
                let own = self.0.get(from);
                let is_open = own.is_none_or(|own| own.keeps() || matches!(own, Rule::Fake(_)));
                if is_open && *followed.entry(from).or_insert(to) == to && own != Some(rule) {
                    self.0.insert(*from, rule.clone());
                    is_settled = false;
                }
            }
            if is_settled {
                return;
            }
        }
    }
}

/// Where this cannot tell, the foreign key is validated afterwards.
fn can_reference(from: &Rule, to: &Rule) -> bool {
    match from {
        Rule::Keep | Rule::KeepUnchecked => to.keeps(),
        Rule::Fake(_) => from == to,
        Rule::Null | Rule::Default | Rule::Value(_) | Rule::Sql(_) | Rule::Undecided => true,
    }
}

fn require_none(
    names: impl IntoIterator<Item = String>,
    (cause, fault): (Cause, &str),
    hint: &'static str,
) -> Result<(), Refusal> {
    let names = Vec::from_iter(BTreeSet::from_iter(names));
    if names.is_empty() {
        Ok(())
    } else {
        Err(Refusal { cause, message: format!("{fault}: {}", names.join(", ")), hint })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Map, Value, json};

    use super::*;
    use crate::schema::ForeignKey;

    fn plan(schema: &Schema, rules: Value) -> Result<String, (Cause, String)> {
        let plan = Plan::new(&Rules::parse(&rules.to_string()).unwrap(), schema, &BTreeSet::new());
        let show = |plan: Plan| Vec::from_iter(plan.0.values().map(|rule| rule.to_json().to_string())).join(" ");
        plan.map(|plan| show(plan).replace('"', "")).map_err(|refusal| (refusal.cause, refusal.message))
    }

    fn reference(schema: &mut Schema, from: u32, to: u32) {
        let key = ForeignKey { columns: vec![1], referenced_table: to, referenced_columns: vec![1] };
        schema.tables.get_mut(&from).unwrap().foreign_keys.push(key);
    }

    #[test]
    fn the_narrowest_name_counts_and_a_tie_is_refused() {
        let mut schema = Schema::of(&["public.users id email", "side.users id email", "side.part id email"]);
        schema.tables.get_mut(&3).unwrap().parents = vec![1];
        let wide = json!({"*.*": "keep", "*.email": "email", "users.email": "null", "side.part.id": "text"});
        assert_eq!(plan(&schema, wide).unwrap(), "keep null keep email text null");
        assert_eq!(
            plan(&schema, json!({"*.*.*": "keep", "users.*": "text"})).unwrap(),
            "text text keep keep text text"
        );
        let tie = plan(&schema, json!({"users.*": "keep", "*.email": "email", "*.*": "keep"})).unwrap_err();
        assert!(tie.0 == Cause::Ambiguous && tie.1.ends_with(": public.users.email (*.email and users.*)"), "{tie:?}");
        let missing = plan(&schema, json!({"users.id": "keep"})).unwrap_err().1;
        assert_eq!(missing, "columns have no rule: public.users.email, side.users.email, side.users.id");
    }

    #[test]
    fn a_keys_rule_follows_its_foreign_keys_and_not_the_other_way() {
        let mut schema = Schema::of(&["public.a k", "public.b k", "public.c k"]);
        reference(&mut schema, 1, 2);
        reference(&mut schema, 2, 3);
        assert_eq!(plan(&schema, json!({"b.k": "keep", "c.k": "email"})).unwrap(), "email email email");
        assert_eq!(plan(&schema, json!({"*.k": "email", "a.k": "null"})).unwrap(), "null email email");
        for rules in [json!({"*.k": "keep", "a.k": "email"}), json!({"*.k": "keep", "c.k": {"sql": "1"}})] {
            assert_eq!(plan(&schema, rules).unwrap_err().0, Cause::ForeignKey);
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_plan_covers_every_column_unmasks_none_and_agrees_across_keys(
            choices in [0..5usize, 0..5, 0..5, 0..5], keys in proptest::collection::vec((1..5u32, 1..5u32), 0..5),
        ) {
            let mut schema = Schema::of(&["public.t1 k", "public.t2 k", "public.t3 k", "public.t4 k"]);
            keys.iter().for_each(|&(from, to)| reference(&mut schema, from, to));
            let given = choices.map(|choice| ["keep", "keep", "email", "pseudonym"].get(choice).copied());
            let rules = Map::from_iter((1..).zip(given).filter_map(|(n, rule)| Some((format!("t{n}.k"), rule?.into()))));
            match plan(&schema, rules.into()) {
                Ok(plan) => {
                    let rules = Vec::from_iter(plan.split(' '));
                    prop_assert_eq!(rules.len(), 4);
                    prop_assert!(rules.iter().zip(given).all(|(&rule, given)| rule != "keep" || given == Some("keep")));
                    prop_assert!(keys.iter().all(|&(from, to)| rules[from as usize - 1] == rules[to as usize - 1]));
                }
                Err((cause, _)) => prop_assert!(!keys.is_empty() || cause == Cause::NoRule && given.contains(&None)),
            }
        }
    }
}
