//! Table patterns, as psql and pg_dump take them.

use std::mem::take;

/// Regular expressions in PostgreSQL's dialect, each of which must match a whole name.
#[derive(Debug, PartialEq, Eq)]
pub struct TablePattern {
    /// `None` stands for the tables that the search path makes visible.
    pub schema: Option<Vec<u8>>,
    pub table: Vec<u8>,
}

impl TablePattern {
    /// Outside double quotes, letters fold to lower case, `*` and `?` are wildcards, a dot ends the schema, and the rest is
    /// a regular expression. `None` if a quote is not closed, or there is a second dot.
    pub fn parse(pattern: &[u8]) -> Option<Self> {
        Self::translate(pattern, b"")
    }

    /// The same, but a part that has a letter outside double quotes matches names in any letter case.
    pub fn parse_for_any_case(pattern: &[u8]) -> Option<Self> {
        Self::translate(pattern, b"(?i)")
    }

    fn translate(pattern: &[u8], options_if_folded: &[u8]) -> Option<Self> {
        let (mut schema, mut part, mut options, mut is_quoted) = (None, Vec::new(), &b""[..], false);
        let mut bytes = pattern.iter().copied().peekable();
        while let Some(byte) = bytes.next() {
            match (byte, is_quoted) {
                (b'"', true) if bytes.next_if_eq(&b'"').is_some() => part.push(byte),
                (b'"', _) => is_quoted = !is_quoted,
                (_, true) if byte.is_ascii_punctuation() => part.extend([b'\\', byte]),
                (_, true) => part.push(byte),
                (b'.', _) if schema.is_some() => return None,
                (b'.', _) => schema = Some(whole(take(&mut options), &take(&mut part))),
                (b'*', _) => part.extend(b".*"),
                (b'?', _) => part.push(b'.'),
                (b'$', _) => part.extend(b"\\$"),
                (b'a'..=b'z' | b'A'..=b'Z' | 0x80.., _) => {
                    options = options_if_folded;
                    part.push(byte.to_ascii_lowercase());
                }
                _ => part.push(byte),
            }
        }
        (!is_quoted).then(|| Self { schema, table: whole(options, &part) })
    }
}

fn whole(options: &[u8], expression: &[u8]) -> Vec<u8> {
    [options, b"^(", expression, b")$"].concat()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn parse(pattern: &str) -> Option<String> {
        let TablePattern { schema, table } = TablePattern::parse(pattern.as_bytes())?;
        String::from_utf8([schema.unwrap_or_default(), table].join(&b' ')).ok()
    }

    #[test]
    fn patterns_read_as_in_psql() {
        assert_eq!(parse("Audit.*").unwrap(), "^(audit)$ ^(.*)$");
        assert_eq!(parse("log_?[0-9]|a$").unwrap(), r" ^(log_.[0-9]|a\$)$");
        assert_eq!(parse(r#""A.b"."x""*"y*"#).unwrap(), r#"^(A\.b)$ ^(x"\*y.*)$"#);
        assert_eq!([parse("a.b.c"), parse("\"a")], [None, None]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_quoted_name_stands_for_itself(name in "[ -~é]{0,12}") {
            let pattern = TablePattern::parse(format!("\"{}\"", name.replace('"', "\"\"")).as_bytes()).unwrap();
            let (mut literal, mut bytes) = (Vec::new(), pattern.table[2..pattern.table.len() - 2].iter().copied());
            while let Some(byte) = bytes.next() {
                prop_assert!(!b"|*+?()[]{}.^$".contains(&byte), "a special character is not escaped");
                literal.push(if byte == b'\\' { bytes.next().unwrap() } else { byte });
            }
            prop_assert_eq!((pattern.schema, literal), (None, name.into_bytes()));
        }
    }
}
