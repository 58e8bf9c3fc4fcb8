//! Proposes a rule for every column, from its name, its type and a sample. A reason never quotes a value.
//!
//! Text is kept only where something shows that it is harmless.

use std::collections::{BTreeMap, BTreeSet};

use fake::locales::{Data, EN};
use serde_json::json;

use crate::derived;
use crate::guess::{self, has_word};
use crate::plan::Plan;
use crate::rules::{Fake, Rule};
use crate::schema::{Blank, Class, Column, Place, Schema, Table};

/// Frameworks read these tables to run at all.
const FRAMEWORKS: &str = "^django_migrations$ ^django_content_type$ ^django_site$ ^auth_permission$ ^auth_group$ \
    ^schema_migrations$ ^ar_internal_metadata$ ^alembic_version$ ^flyway_schema_history$ ^databasechangelog$ prisma_migrations$ \
    ^knex_migrations$ ^migrations$ sqlx_migrations$ diesel_schema_migrations$ ^goose_db_version$";
const PEOPLE: &str = "user$ users$ customer$ customers$ person$ people$ member$ members$ employee$ employees$ staff$ contact$ \
    contacts$ author$ authors$ patient$ patients$ student$ students$ client$ clients$ profile$ profiles$ account$ accounts$";
const LISTS: &str = "country$ countries$ currency$ currencies$ language$ languages$ category$ categories$ permission$ \
    permissions$ role$ roles$ status$ statuses$ type$ types$";
const CODES: &str = "status$ type$ kind$ currency$ locale$ language$ lang$ timezone$ time_zone$ country$ country_code$ \
    country_id$ role$ level$ format$ unit$ sku$ upc$ isbn$ structure$ stage$ priority$ method$ mode$ version$ rating$";
const SENSITIVE: &str = "gender sex ethnicity race religion nationality diagnosis disability orientation marital blood";

pub struct Suggestion {
    pub name: String,
    pub rule: Rule,
    pub reason: String,
}

/// `sample` gives some values of each of a table's columns, without NULLs, and arrays by their elements. Partitions and
/// children are covered by their parents' columns.
pub fn all(schema: &Schema, mut sample: impl FnMut(&Table) -> BTreeMap<String, Vec<String>>) -> Vec<Suggestion> {
    let (mut plan, mut reasons) = (Plan(BTreeMap::new()), BTreeMap::new());
    let is_own = |table: &Table, column: &Column| schema.holders(table, column).len() == 1;
    for table in schema.tables.values().filter(|table| table.columns.iter().any(|column| is_own(table, column))) {
        let values = sample(table);
        for column in table.columns.iter().filter(|column| is_own(table, column)) {
            let values = values.get(&column.name).into_iter().flatten().map(|value| value.trim());
            let (rule, reason) = one(table, column, &Vec::from_iter(values.filter(|value| !value.is_empty())));
            plan.0.insert((table.oid, column.number), rule);
            reasons.insert((table.oid, column.number), reason.to_owned());
        }
    }
    let root = |place| {
        let (table, column) = schema.column(place)?;
        let root = *schema.holders(table, column).last()?;
        Some((root.oid, root.column_named(&column.name)?.number))
    };
    let references = Vec::from_iter(schema.references().filter_map(|(from, to)| root(from).zip(root(to))));
    let is_generated = |place| schema.column(place).is_some_and(|(_, column)| column.is_generated);
    let referencing = BTreeMap::from_iter(references.iter().copied().filter(|(from, to)| from != to));
    for group in tied_together(&references) {
        // The referenced keys decide. In a circle, every column is one.
        let has_top = group.iter().any(|place| !referencing.contains_key(place));
        let keys = group.iter().filter(|place| !has_top || !referencing.contains_key(place));
        let fits = |fake: Fake| group.iter().flat_map(|&place| schema.column(place)).all(|(_, it)| fake.fits(it.class));
        let rule = match keys.map(|place| &plan.0[place]).find(|rule| !rule.keeps()) {
            _ if group.iter().any(|&place| is_generated(place)) => Rule::Keep,
            None => Rule::Keep,
            Some(&Rule::Fake(fake)) if fits(fake) => Rule::Fake(fake),
            Some(_) if fits(Fake::Pseudonym) => Rule::Fake(Fake::Pseudonym),
            Some(_) => Rule::Undecided,
        };
        plan.0.extend(group.iter().map(|&place| (place, rule.clone())));
    }
    for (&from, &to) in &referencing {
        reasons.insert(from, format!("it follows {}, which it references", schema.name_of(to)));
    }
    for table in schema.tables.values() {
        for trigger in &table.triggers {
            let place = |column: &Column| root((table.oid, column.number));
            for column in derived::from(table, trigger, |column| place(column).is_some_and(|place| plan.masks(place))) {
                let Some(place) = place(column).filter(|_| !column.is_generated) else { continue };
                let is_key = references.iter().any(|&(from, to)| from == place || to == place);
                plan.0.insert(place, remove(column).filter(|_| !is_key).unwrap_or(Rule::Undecided));
                reasons.insert(place, format!("trigger {} derives it from a masked column", trigger.name));
            }
        }
    }
    let suggest = |((place, rule), reason)| Suggestion { name: schema.name_of(place), rule, reason };
    plan.0.into_iter().zip(reasons.into_values()).map(suggest).collect()
}

/// The groups of columns that foreign keys make equal.
fn tied_together(references: &[(Place, Place)]) -> Vec<Vec<Place>> {
    let (mut neighbours, mut groups) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
    for (one, other) in references.iter().flat_map(|&(from, to)| [(from, to), (to, from)]) {
        neighbours.entry(one).or_default().push(other);
    }
    while let Some((first, mut left)) = neighbours.pop_first() {
        let mut group = vec![first];
        while let Some(place) = left.pop() {
            if let Some(more) = neighbours.remove(&place) {
                group.push(place);
                left.extend(more);
            }
        }
        groups.push(group);
    }
    groups
}

/// A rule that takes the values out, whatever they are.
fn remove(column: &Column) -> Option<Rule> {
    let fakes = if column.is_checked { [Fake::Pseudonym, Fake::Text] } else { [Fake::Text, Fake::Pseudonym] };
    let fake = fakes.into_iter().find(|fake| fake.fits(column.class) && !column.is_listed).map(Rule::Fake);
    let null = (!column.is_not_null).then_some(Rule::Null);
    let constant = match column.is_array {
        true => Some(Rule::Value(json!([]))),
        false if column.has_default => Some(Rule::Default),
        false => column.blank.filter(|_| !column.is_checked).map(|blank| match blank {
            Blank::Value(value) => Rule::Value(value.into()),
            Blank::FirstLabel => Rule::Sql(format!("enum_first({})", column.quoted)),
        }),
    };
    if column.class == Class::Bytea { null.or(fake) } else { fake.or(null).or(constant.filter(|_| !column.is_unique)) }
}

fn one(table: &Table, column: &Column, values: &[&str]) -> (Rule, &'static str) {
    let (name, class) = (column.name.as_str(), column.class);
    let removed = |reason| match remove(column) {
        Some(rule) => (rule, reason),
        None => (Rule::Undecided, "it may be personal, and no rule is sure to fit it: choose value, sql or keep"),
    };
    let has_emails = || values.iter().any(|value| guess::emails(value).next().is_some());
    if column.is_generated {
        return (Rule::Keep, "it is computed again from the masked row");
    } else if table.is_extensions {
        return (Rule::Keep, "its table belongs to an extension");
    } else if has_word(&table.name, FRAMEWORKS) && guess::by_name(name).is_none() && !has_emails() {
        return (Rule::Keep, "a framework needs this table as it is");
    } else if has_word(name, SENSITIVE) {
        return removed("its name suggests sensitive data");
    } else if column.is_listed {
        return (Rule::Keep, "a check constraint lists its values");
    }
    let is_free = !column.is_unique && !column.is_checked && !column.is_array;
    if has_word(name, "password$ passwd$ password_hash password_digest") && class == Class::Text && is_free {
        return (Rule::Value(json!("!")), "its name suggests a password");
    } else if guess::is_position(name) && matches!(class, Class::Float | Class::Numeric) && is_free {
        return (Rule::Sql(format!("round({})", column.quoted)), "its name suggests a position");
    }
    let is_most = |test: &dyn Fn(&str) -> bool| values.iter().filter(|value| test(value)).count() * 2 > values.len();
    let form = [Fake::Email, Fake::Ip, Fake::Phone, Fake::Url]
        .into_iter()
        .find(|&fake| is_most(&|value| guess::by_form(value) == Some(fake)));
    // `token_expires` and `password_changed` are no secrets.
    let named =
        guess::by_name(name).filter(|_| class != Class::Date || has_word(name, "birth birthday birthdate dob born"));
    match (class, named, form) {
        (Class::Json | Class::Tsvector, ..) => removed("it can hold any text"),
        (Class::Inet, ..) => (Rule::Fake(Fake::Ip), "it holds IP addresses"),
        (Class::Macaddr, ..) => removed("it identifies devices"),
        (Class::Bytea | Class::Other, ..) => removed("its type can hold anything"),
        (Class::Text, _, Some(fake)) => (Rule::Fake(fake), "most of its sample has this form"),
        (_, Some(fake), _) if fake.fits(class) => (Rule::Fake(fake), "its name suggests personal data"),
        (Class::Float, Some(_), _) | (Class::Integer | Class::Numeric, Some(Fake::Ip), _) => {
            removed("its name suggests personal data")
        }
        (Class::Text, ..) => of_text(table, column, values).unwrap_or_else(|| removed("it may be free text")),
        _ => (Rule::Keep, "neither its name nor its type suggests personal data"),
    }
}

fn of_text(table: &Table, column: &Column, values: &[&str]) -> Option<(Rule, &'static str)> {
    if values.iter().any(|value| guess::emails(value).next().is_some() || guess::by_form(value) == Some(Fake::Phone)) {
        return Some((remove(column)?, "its sample has e-mail addresses or telephone numbers"));
    }
    let begins_with_name = |value: &&&str| {
        let first = value.split(' ').next().unwrap_or_default();
        EN::NAME_FIRST_NAME.iter().any(|name| name.eq_ignore_ascii_case(first))
    };
    let some = &values[..values.len().min(50)];
    let has_names = some.iter().filter(begins_with_name).count() * 3 > some.len();
    let is_word = |value: &&str| value.len() <= 40 && value.bytes().all(|byte| byte.is_ascii_graphic());
    let are_words = values.iter().all(is_word);
    let are_few = values.len() >= 50 && BTreeSet::from_iter(values).len() * 10 <= values.len().min(200);
    let (name, keep) = (column.name.as_str(), |reason| Some((Rule::Keep, reason)));
    let is_label = has_word(name, "name$ code$ slug$ label$ iso ^path$") || name == table.name;
    if has_word(&table.name, LISTS) && is_label && !has_names {
        keep("its table is a list of categories")
    } else if has_word(name, "^name$") && has_word(&table.name, PEOPLE) || has_names && !are_words && !are_few {
        let is_short = values.iter().all(|value| value.split(' ').count() <= 4);
        is_short.then_some((Rule::Fake(Fake::Name), "it seems to hold people's names"))
    } else if has_word(name, CODES) && values.iter().all(|value| value.len() <= 40) && (are_words || are_few) {
        keep("its name suggests a code, and its sample has no free text")
    } else if are_words
        && are_few
        && !has_names
        && !has_addresses(table)
        && !name.to_lowercase().contains("name")
        && !has_word(name, "by$ note notes comment message body text description")
    {
        keep("its sample repeats a few single words")
    } else {
        (are_words && !values.is_empty() || has_word(name, "slug$ code$ key$ id$ number$ hash$ uuid$ reference$"))
            .then_some((Rule::Fake(Fake::Pseudonym), "it may identify somebody"))
    }
}

/// Towns and regions repeat as codes do, under names such as `line4` and `state`.
fn has_addresses(table: &Table) -> bool {
    table.name.to_lowercase().contains("address")
        || table.columns.iter().any(|column| guess::by_name(&column.name) == Some(Fake::Postcode))
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::select;
    use serde_json::{Map, Value};

    use super::*;
    use crate::rules::Rules;
    use crate::schema::ForeignKey;

    const CLASSES: &[Class] = &[
        Class::Text,
        Class::Text,
        Class::Json,
        Class::Integer,
        Class::Float,
        Class::Date,
        Class::Bytea,
        Class::Plain,
        Class::Other,
    ];

    fn suggested(schema: &Schema, value: impl Fn(usize) -> String) -> String {
        let values = Vec::from_iter((0..100).map(value));
        let sample = |table: &Table| table.columns.iter().map(|column| (column.name.clone(), values.clone())).collect();
        Vec::from_iter(all(schema, sample).iter().map(|one| one.rule.to_json().to_string())).join(" ").replace('"', "")
    }

    #[test]
    fn keys_that_reference_themselves_or_each_other_are_masked_alike() {
        let mut schema = Schema::of(&["public.tree org code parent", "public.a k", "public.b k"]);
        for (from, columns, to, referenced) in
            [(1, &[1, 3][..], 1, &[1, 2][..]), (2, &[1], 3, &[1]), (3, &[1], 2, &[1])]
        {
            let key =
                ForeignKey { columns: columns.into(), referenced_table: to, referenced_columns: referenced.into() };
            schema.tables.get_mut(&from).unwrap().foreign_keys.push(key);
        }
        assert_eq!(suggested(&schema, |n| format!("k{n}")), ["pseudonym"; 5].join(" "));
    }

    #[test]
    fn neither_a_tables_name_nor_repetition_outweighs_what_a_column_has() {
        for (table, value) in [
            ("public.migrations who", "ada@mail.test"),
            ("public.migrations passport", "x1"),
            ("public.user_roles name", "Ada King"),
            ("public.things nachname", "Gross"),
            ("public.things 住所", "東京都千代田区"),
        ] {
            assert_ne!(suggested(&Schema::of(&[table]), |_| value.into()), "keep", "{table}");
        }
    }

    #[test]
    fn a_place_that_repeats_is_not_kept_as_part_of_an_address() {
        for (table, rules) in [
            ("public.sites zip line4 state status", "postcode pseudonym pseudonym keep"),
            ("public.order_billingaddress locality", "pseudonym"),
            ("public.jobs state", "keep"),
        ] {
            assert_eq!(suggested(&Schema::of(&[table]), |_| "Leeds".into()), rules, "{table}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn suggestions_are_valid_rules_and_quote_no_value(
            names in vec(select(&["email", "name", "password", "lat", "gender", "status", "born", "salary", "x"][..]), 2),
            class in select(CLASSES), flags: [[bool; 5]; 2], has_key: bool, values in vec("qzx[a-z@. ]{0,12}", 0..5),
        ) {
            let mut schema = Schema::of(&[&format!("public.users {}", names[0]), &format!("public.other {}", names[1])]);
            for (table, [is_not_null, is_unique, has_default, is_array, is_listed]) in schema.tables.values_mut().zip(flags) {
                table.columns[0] = Column { class, is_not_null, is_unique, has_default, is_array, is_listed, ..table.columns[0].clone() };
            }
            let key = ForeignKey { columns: vec![1], referenced_table: 1, referenced_columns: vec![1] };
            schema.tables.get_mut(&2).unwrap().foreign_keys.extend(has_key.then_some(key));
            let suggestions = all(&schema, |table| [(table.columns[0].name.clone(), values.clone())].into());
            prop_assert!(suggestions.iter().all(|one| !one.reason.contains("qzx") && !one.rule.to_json().to_string().contains("qzx")));
            let is_decided = suggestions.iter().all(|one| one.rule != Rule::Undecided);
            prop_assert!(is_decided || class != Class::Text || flags.iter().any(|[.., is_listed]| *is_listed));
            let rules = Value::from(Map::from_iter(suggestions.into_iter().map(|one| (one.name, one.rule.to_json()))));
            let plan = Plan::new(&Rules::parse(&rules.to_string()).unwrap(), &schema, &BTreeSet::new());
            prop_assert!(plan.is_ok() == is_decided, "{}: {:?}", rules, plan.err());
        }

        #[test]
        fn free_text_is_never_kept(name in "[a-z]{1,8}|status|type", values in vec("[a-z]{1,9}( [a-z]{1,9}){1,9}", 1..40)) {
            let schema = Schema::of(&[&format!("public.things {name}")]);
            prop_assert!(!all(&schema, |_| [(name.clone(), values.clone())].into())[0].rule.keeps());
        }
    }
}
