//! Tells whether two pieces of SQL differ only in names that have been changed.

use std::collections::HashSet;

/// Identifiers as SQL spells them: each old one with its new one.
#[derive(Default)]
pub struct Renames(HashSet<[Vec<u8>; 2]>);

impl Renames {
    /// Takes an object's old and new qualified name.
    pub fn add(&mut self, [old, new]: [&[u8]; 2]) {
        let changed = tokens(old).zip(tokens(new)).filter(|(old, new)| old != new);
        self.0.extend(changed.map(|(old, new)| [old.to_vec(), new.to_vec()]));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn explain(&self, texts: [&[u8]; 2]) -> bool {
        self.explain_sql(texts)
            || matches!(texts.map(unquote_json), [Some(old), Some(new)] if self.explain_sql([&old, &new]))
    }

    fn explain_sql(&self, [old, new]: [&[u8]; 2]) -> bool {
        let fits = |(old, new): (&[u8], &[u8])| old == new || self.0.contains(&[old.to_vec(), new.to_vec()]);
        old == new || tokens(old).count() == tokens(new).count() && tokens(old).zip(tokens(new)).all(fits)
    }
}

/// Some definitions end in a JSON object, whose strings are SQL.
fn unquote_json(text: &[u8]) -> Option<Vec<u8>> {
    let (sql, json) = text.split_at(text.windows(2).position(|found| found == b"{\"")?);
    let (mut unquoted, mut bytes) = (sql.to_vec(), json.iter());
    while let Some(&byte) = bytes.next() {
        match byte {
            b'"' => {}
            b'\\' => unquoted.extend(bytes.next()),
            _ => unquoted.push(byte),
        }
    }
    Some(unquoted)
}

/// Words, quoted identifiers, and each other byte.
fn tokens(mut text: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let mut is_quoted = false;
        let word = text.iter().take_while(|&&byte| {
            is_quoted ^= byte == b'"';
            is_quoted || byte.is_ascii_alphanumeric() || !byte.is_ascii() || b"\"_$".contains(&byte)
        });
        let length = word.count().max(1);
        text.split_off(..length)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_identifiers_are_replaced_and_only_one_way() {
        let mut renames = Renames::default();
        renames.add([b"public.t.n", br#"public."T.""x".m"#]);
        assert!(renames.explain([b"ON public.t (n, nn)", br#"ON public."T.""x" (m, nn)"#]));
        for [old, new] in [["(nn)", "(mm)"], ["(m)", "(n)"], ["(n)", "(m, k)"], ["n > 0", "m < 0"]] {
            assert!(!renames.explain([old.as_bytes(), new.as_bytes()]), "{old}");
        }
    }
}
