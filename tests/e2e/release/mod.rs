//! What must hold from one release to the next.

mod surface;
mod update;

use pg_clone_tests::*;

/// What users' SQL can depend on, a line for each fact. It reads the same on every major.
fn surface(session: &Session) -> Vec<String> {
    session.exec("LOAD 'pg_clone'").rows(include_str!("surface.sql"))
}

#[track_caller]
fn assert_same_lines(expected: &[String], actual: &[String], advice: &str) {
    let only = |sign, these: &[String], those: &[String]| -> String {
        these.iter().filter(|line| !those.contains(line)).map(|line| format!("{sign} {line}\n")).collect()
    };
    assert!(expected == actual, "{}{}{advice}", only('-', expected, actual), only('+', actual, expected));
}
