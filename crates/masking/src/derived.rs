//! Finds the columns that a trigger computes from others of its row. Triggers do not run during masking, so such a column
//! would go on showing the real values, perhaps in a form that no search finds.
//!
//! This reads assignments in PL/pgSQL, also through variables, and the arguments of `tsvector_update_trigger`. Where it
//! cannot follow a function, each column that the function or its arguments name counts as derived from the others.

use std::collections::BTreeSet;

use crate::schema::{Class, Column, Place, Schema, Table, Trigger, mentions};
use crate::search;

/// Names each kept column that a trigger derives from a masked one.
pub fn stale(schema: &Schema, is_masked: impl Fn(Place) -> bool, is_kept: impl Fn(Place) -> bool) -> BTreeSet<String> {
    let mut stale = BTreeSet::new();
    for table in schema.tables.values() {
        for trigger in &table.triggers {
            let place = |column: &Column| (table.oid, column.number);
            let derived = from(table, trigger, |column| is_masked(place(column))).into_iter().map(place);
            let kept = derived.filter(|&place| is_kept(place));
            stale.extend(kept.map(|place| format!("{} (trigger {})", schema.name_of(place), trigger.name)));
        }
    }
    stale
}

/// The columns that the trigger computes from masked ones. One that only holds a flag shows nothing.
pub fn from<'a>(table: &'a Table, trigger: &Trigger, is_masked: impl Fn(&Column) -> bool) -> Vec<&'a Column> {
    let field = |column: &Column| format!("new.{}", column.name);
    let mut real = BTreeSet::from_iter(table.columns.iter().filter(|column| is_masked(column)).map(field));
    if real.is_empty() {
        return Vec::new();
    }
    real.insert("new".into());
    let Some(assignments) = assignments(trigger) else {
        let named = named(table, trigger);
        let reads_masked = named.iter().any(|column| is_masked(column));
        let can_show = |column: &&Column| reads_masked && !is_masked(column) && search::can_hold_values(column.class);
        return named.into_iter().filter(can_show).collect();
    };
    let passes_on = |real: &BTreeSet<String>, (target, sources): &&(String, Vec<String>)| {
        !real.contains(target) && sources.iter().any(|source| real.contains(source))
    };
    while let Some((target, _)) = assignments.iter().find(|assignment| passes_on(&real, assignment)) {
        real.insert(target.clone());
    }
    let is_derived =
        |column: &&Column| column.class != Class::Plain && !is_masked(column) && real.contains(&field(column));
    table.columns.iter().filter(is_derived).collect()
}

/// A function that names no column can work on any.
fn named<'a>(table: &'a Table, trigger: &Trigger) -> Vec<&'a Column> {
    let code = format!("{} {}", trigger.source, trigger.arguments.join(" "));
    let named = Vec::from_iter(table.columns.iter().filter(|column| mentions(&code, &column.name)));
    if named.is_empty() { table.columns.iter().collect() } else { named }
}

/// Each target, and the tokens that its value is computed from. `None` if the function cannot be followed.
fn assignments(trigger: &Trigger) -> Option<Vec<(String, Vec<String>)>> {
    if trigger.source.starts_with("tsvector_update_trigger") {
        let mut fields = trigger.arguments.iter().map(|name| format!("new.{name}"));
        return Some(Vec::from_iter(fields.next().map(|target| (target, fields.skip(1).collect()))));
    } else if trigger.language != "plpgsql" {
        return (trigger.source == "suppress_redundant_updates_trigger").then(Vec::new);
    }
    let (tokens, mut cases, mut found) = (tokens(&trigger.source), 0, Vec::new());
    let ends_statement = |token: &String| {
        cases = match token.as_str() {
            "case" => cases + 1,
            "end" => 0.max(cases - 1),
            ";" => 0,
            _ => cases,
        };
        cases == 0 && [";", "then", "else", "begin", "loop", "declare"].contains(&token.as_str())
    };
    for statement in tokens.split(ends_statement) {
        let is = |at: usize, token: &str| statement.get(at).is_some_and(|found| found == token);
        let mut targets = Vec::new();
        if let Some(colon) = statement.windows(2).position(|pair| pair == [":", "="]) {
            targets.extend([0, colon.saturating_sub(1)]);
        } else if is(1, "=") {
            targets.push(0);
        } else if let Some(into) = statement.iter().position(|token| token == "into").filter(|_| !is(0, "insert")) {
            let first = into + 1 + usize::from(is(into + 1, "strict"));
            targets.extend((first..statement.len()).step_by(2).take_while(|&at| at == first || is(at - 1, ",")));
        }
        let returns_other =
            is(0, "return") && !["new", "old", "null", "coalesce", "case"].iter().any(|token| is(1, token));
        if returns_other || targets.iter().any(|&at| is(at, "new")) {
            return None;
        }
        let sources =
            || (0..statement.len()).filter(|at| !targets.contains(at)).map(|at| statement[at].clone()).collect();
        let is_variable =
            |token: &&String| !["text", "varchar", "tsvector", "jsonb", ")", "]"].contains(&token.as_str());
        found.extend(
            targets.iter().map(|&at| &statement[at]).filter(is_variable).map(|target| (target.clone(), sources())),
        );
    }
    Some(found)
}

/// Identifiers as SQL folds them, with `new.` before a column's, and other characters. Strings and comments are left out.
fn tokens(mut source: &str) -> Vec<String> {
    let (mut tokens, is_word) = (Vec::<String>::new(), |char: char| char.is_alphanumeric() || char == '_');
    while let Some(first) = source.chars().next() {
        let until = |skip: usize, end| source[skip..].split_once(end).unwrap_or((&source[skip..], ""));
        let (token, rest) = match first {
            '-' if source.starts_with("--") => (None, until(2, "\n").1),
            '/' if source.starts_with("/*") => (None, until(2, "*/").1),
            '\'' => (None, until(1, "'").1),
            '"' => (Some(until(1, "\"").0.to_owned()), until(1, "\"").1),
            _ => {
                let length = source.find(|char| !is_word(char)).unwrap_or(source.len()).max(first.len_utf8());
                ((!first.is_whitespace()).then(|| source[..length].to_ascii_lowercase()), &source[length..])
            }
        };
        source = rest;
        match (token, &mut tokens[..]) {
            (Some(field), [.., row, dot]) if ["new", "old"].contains(&row.as_str()) && dot == "." => {
                *row = if field == "*" { "new".into() } else { format!("new.{field}") };
                tokens.pop();
            }
            (token, _) => tokens.extend(token),
        }
    }
    tokens
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn derived(source: &str, arguments: &[&str]) -> String {
        in_language("plpgsql", source, arguments)
    }

    fn in_language(language: &str, source: &str, arguments: &[&str]) -> String {
        let schema = Schema::of(&["public.t email title a B"]);
        let arguments = arguments.iter().map(|&argument| argument.into()).collect();
        let trigger = Trigger { name: String::new(), language: language.into(), source: source.into(), arguments };
        let columns = from(&schema.tables[&1], &trigger, |column| column.name == "email");
        columns.into_iter().map(|column| column.name.as_str()).collect()
    }

    #[test]
    fn a_column_counts_only_if_a_masked_value_reaches_it() {
        for (source, columns) in [
            ("BEGIN NEW.a := md5(NEW.email); NEW.\"B\" := NEW.title; RETURN NEW; END", "a"),
            ("begin if true then new . A = case when x then 1 else old.email end; end if; end", "a"),
            ("DECLARE v text := NEW.email; BEGIN SELECT v, v INTO STRICT NEW.a, NEW.\"B\" FROM t; END", "aB"),
            ("BEGIN NEW.a := to_jsonb(NEW); END", "a"),
            ("BEGIN CASE TG_OP WHEN 'INSERT' THEN NEW.a := NEW.email; END CASE; END", "a"),
            ("BEGIN IF NEW.a = NEW.email THEN NEW.a := now(); END IF; -- NEW.a := NEW.email;\n END", ""),
            ("BEGIN NEW.email := lower(NEW.email); NEW.a := 'NEW.email' || NEW.title::text; END", ""),
        ] {
            assert_eq!(derived(source, &[]), columns, "{source}");
        }
        assert_eq!(derived("tsvector_update_trigger_byid", &["a", "simple", "title", "email"]), "a");
        assert_eq!(derived("tsvector_update_trigger_byid", &["a", "simple", "title"]), "");
    }

    #[test]
    fn what_cannot_be_followed_derives_the_columns_that_it_names() {
        for (language, source, arguments, columns) in [
            ("plpython3u", "TD['new']['a'] = hash(TD['new']['email'])", &[][..], "a"),
            ("plperl", "$_TD->{new}{a} = lc $_TD->{new}{title};", &[], ""),
            ("c", "derive", &["B", "email"], "B"),
            ("c", "derive", &[], "titleaB"),
            ("internal", "suppress_redundant_updates_trigger", &[], ""),
            ("plpgsql", "BEGIN NEW := NEW #= hstore('a', md5(NEW.email)); RETURN NEW; END", &[], "a"),
            ("plpgsql", "BEGIN r := NEW; r.a := md5(r.email); RETURN r; END", &[], "a"),
            ("plpgsql", "BEGIN PERFORM log(NEW); RETURN coalesce(NEW, OLD); END", &[], ""),
        ] {
            assert_eq!(in_language(language, source, arguments), columns, "{source}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn an_assignment_is_found_before_any_other_text(rest in "(new|[.;,'\"é:=]|into|case| |--|/\\*){0,20}") {
            let source = format!("NEW.a := NEW.email; {rest}");
            prop_assert!(derived(&source, &[]).contains('a'));
        }
    }
}
