//! The hooks see every statement, and must not change what it does.

use postgres::error::DbError;

use super::*;

#[test]
fn errors_are_the_same_with_and_without_the_hooks() {
    let failing = [
        "INSERT INTO checked VALUES (-1)",
        "ALTER TABLE checked ADD CONSTRAINT small CHECK (id < 1)",
        "CREATE TABLE made AS SELECT nonsense FROM checked",
        "CREATE TABLE made (id nonsense)",
        "DO 'BEGIN INSERT INTO checked VALUES (1); END'",
        "DO 'BEGIN EXECUTE ''SELECT nonsense''; END'",
        "DO 'BEGIN RAISE SQLSTATE ''ZZ123'' USING COLUMN = ''c'', HINT = ''h''; END'",
        "COPY checked FROM PROGRAM 'echo x'",
        "SELECT nextval('checked')",
        "CREATE DATABASE made NONSENSE 1",
        "DROP DATABASE nonsense",
    ];
    let [plain, hooked] = [false, true].map(|preloaded| {
        let (_cluster, source) = with_source(server(preloaded));
        source.exec("CREATE TABLE checked (id int PRIMARY KEY CONSTRAINT positive CHECK (id > 0)); INSERT INTO checked VALUES (1)");
        failing.map(|sql| -> DbError { source.client().batch_execute(sql).unwrap_err().as_db_error().unwrap().clone() })
    });
    assert_eq!(hooked, plain);
    assert_eq!(hooked[1].constraint(), Some("small"));
    assert!(hooked[2].position().is_some() && hooked[4].where_().is_some());
}
