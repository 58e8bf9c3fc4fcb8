//! Writes down what Rust assumes of a C struct or constant, as a condition in C. See `server::assumptions`.

pub fn equal(expression: &str, value: impl std::fmt::Display) -> String {
    format!("({expression}) == {value}")
}

/// Each Rust field has the offset and the size of the C field that follows it.
macro_rules! fields {
    ($type:ty = $c_type:literal { $($field:ident = $c_field:expr),+ $(,)? }) => {{
        use $crate::pg::base::c_layout::{equal, size_of_field};
        vec![$(
            equal(&format!("offsetof({}, {})", $c_type, $c_field), std::mem::offset_of!($type, $field)),
            equal(&format!("sizeof((({} *) 0)->{})", $c_type, $c_field), size_of_field(|whole: &$type| &whole.$field)),
        )+]
    }};
}

pub(crate) use fields;

pub fn size_of_field<Whole, Field>(_: fn(&Whole) -> &Field) -> usize {
    size_of::<Field>()
}
