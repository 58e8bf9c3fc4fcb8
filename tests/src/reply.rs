//! What a server answers, as text, and how to quote text for it.

use std::fmt;
use std::str::FromStr;

/// `text` as an SQL string constant.
pub fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

/// `name` as an SQL identifier.
pub fn ident(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// A row. It displays as `psql -At` prints it, but with `NULL` spelled out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Row(pub(crate) Vec<(String, Option<String>)>);

impl Row {
    /// `None` is NULL.
    #[track_caller]
    pub fn maybe(&self, column: &str) -> Option<&str> {
        let Some((_, value)) = self.0.iter().find(|(name, _)| name == column) else {
            panic!("no column {column} in {self:?}")
        };
        value.as_deref()
    }

    #[track_caller]
    pub fn text(&self, column: &str) -> &str {
        let Some(text) = self.maybe(column) else { panic!("{column} is NULL in {self:?}") };
        text
    }

    #[track_caller]
    pub fn get<T: FromStr>(&self, column: &str) -> T {
        parse(self.text(column))
    }

    #[track_caller]
    pub fn int(&self, column: &str) -> i64 {
        self.get(column)
    }

    pub fn columns(&self) -> Vec<&str> {
        self.0.iter().map(|(name, _)| name.as_str()).collect()
    }
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let values: Vec<_> = self.0.iter().map(|(_, value)| value.as_deref().unwrap_or("NULL")).collect();
        f.write_str(&values.join("|"))
    }
}

#[track_caller]
pub(crate) fn parse<T: FromStr>(text: &str) -> T {
    let Ok(value) = text.parse() else { panic!("{text:?} is not a {}", std::any::type_name::<T>()) };
    value
}

/// An error, a warning or a notice. Fields that the server left out are empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Report {
    pub severity: String,
    /// The SQLSTATE; `08006` when the connection broke without a word from the server.
    pub code: String,
    pub message: String,
    pub detail: String,
    pub hint: String,
}

impl Report {
    /// Asserts the SQLSTATE.
    #[track_caller]
    pub fn has_code(&self, code: &str) -> &Self {
        assert_eq!(self.code, code, "{self}");
        self
    }

    /// Asserts that the message, the detail or the hint contains `text`.
    #[track_caller]
    pub fn mentions(&self, text: impl fmt::Display) -> &Self {
        assert!(self.contains(&text.to_string()), "\"{text}\" is not in: {self}");
        self
    }

    pub fn contains(&self, text: &str) -> bool {
        [&self.message, &self.detail, &self.hint].iter().any(|field| field.contains(text))
    }
}

impl From<&postgres::error::DbError> for Report {
    fn from(error: &postgres::error::DbError) -> Self {
        Self {
            severity: error.severity().to_owned(),
            code: error.code().code().to_owned(),
            message: error.message().to_owned(),
            detail: error.detail().unwrap_or_default().to_owned(),
            hint: error.hint().unwrap_or_default().to_owned(),
        }
    }
}

impl From<postgres::Error> for Report {
    fn from(error: postgres::Error) -> Self {
        let lost = || Self {
            severity: "FATAL".to_owned(),
            code: "08006".to_owned(),
            message: format!("{error:?}"),
            ..Self::default()
        };
        error.as_db_error().map_or_else(lost, Self::from)
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {}: {}", self.severity, self.code, self.message)?;
        for (label, text) in [("DETAIL", &self.detail), ("HINT", &self.hint)] {
            if !text.is_empty() {
                write!(f, "\n{label}: {text}")?;
            }
        }
        Ok(())
    }
}
