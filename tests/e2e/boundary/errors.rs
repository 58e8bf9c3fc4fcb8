//! Errors that PostgreSQL raises beneath pg_clone's code arrive as they would without it.

use std::fs;

use postgres::error::DbError;

use super::*;

const WITH_BACKTRACES: &[&str] = &["env", "RUST_BACKTRACE=1"];

/// A server with `refuser.c`, whose library lies in the folder.
fn with_refuser() -> (Cluster, Scratch) {
    let build = Scratch::new("refuser");
    let library = build.join("refuser.so");
    compiler().args(["-shared", "-fPIC", "-o"]).arg(&library).arg(repo().join("tests/e2e/boundary/refuser.c")).run();
    let cluster = quiet_cluster(Fs::Xfs, true)
        .set("shared_preload_libraries", format!("pg_clone, {}", library.display()))
        .launcher(WITH_BACKTRACES)
        .start();
    cluster.admin().exec("CREATE DATABASE src");
    (cluster, build)
}

/// With every field that the server sent.
#[track_caller]
fn error_of(session: &Session, sql: &str) -> DbError {
    let error = session.client().simple_query(sql).expect_err(sql);
    error.as_db_error().unwrap_or_else(|| panic!("{sql}: {error:?}")).clone()
}

#[test]
fn every_field_arrives_untouched_in_any_encoding() {
    let (cluster, _library) = with_refuser();
    let (admin, refuse) = (cluster.admin(), cluster.data_dir().join("refuse"));
    admin.exec("SELECT clone_database('src', 'old')");
    let words: [(_, _, &[u8]); 3] =
        [("LATIN1", "Köln", b"K\xf6ln"), ("EUC_JP", "東京", b"\xc5\xec\xb5\xfe"), ("UTF8", "Köln", "Köln".as_bytes())];
    for (encoding, word, bytes) in words {
        admin.exec(format!("CREATE DATABASE \"{encoding}\" TEMPLATE template0 ENCODING '{encoding}'"));
        let home = cluster.connect(encoding);
        home.exec("CREATE EXTENSION pg_clone");
        fs::write(&refuse, bytes).unwrap();

        let expected = error_of(&home, "CREATE DATABASE new TEMPLATE src");
        assert_eq!((expected.message(), expected.constraint()), (&*format!("message {word}"), Some(word)));
        home.exec("SET pg_clone.intercept = on");
        for sql in [
            "SELECT clone_database('src', 'new')",
            "SELECT drop_clone('old')",
            "SELECT set_clone_expiry('old', '0'); SELECT drop_expired_clones()",
            "CREATE DATABASE new TEMPLATE src",
            "DROP DATABASE old",
        ] {
            assert_eq!(error_of(&home, sql), expected, "{sql} in {encoding}");
        }
        cluster.assert_no_trace_of("new");
        fs::remove_file(&refuse).unwrap();
    }
}

#[test]
fn callers_add_their_context_once_and_can_handle_the_error() {
    let (cluster, _library) = with_refuser();
    let admin = cluster.admin();
    fs::write(cluster.data_dir().join("refuse"), "word").unwrap();
    let context = "context word\nSQL statement \"SELECT clone_database('src', 'new')\"\n\
                   PL/pgSQL function inline_code_block line 1 at PERFORM";
    for handler in ["", "EXCEPTION WHEN SQLSTATE 'ZZ123' THEN RAISE;"] {
        let error = error_of(&admin, &format!("DO $$ BEGIN PERFORM clone_database('src', 'new'); {handler} END $$"));
        assert_eq!((error.where_(), error.routine()), (Some(context), Some("refuse")));
    }
    admin.exec("DO $$ BEGIN PERFORM clone_database('src', 'new'); EXCEPTION WHEN SQLSTATE 'ZZ123' THEN END $$");
    assert_eq!(admin.int("SELECT count(*) FROM pg_backend_memory_contexts WHERE name LIKE 'pg_clone error%'"), 0);
}

#[test]
fn an_error_that_another_module_has_reworded_arrives_as_reworded() {
    let (cluster, _library) = with_refuser();
    fs::write(cluster.data_dir().join("refuse"), "reworded").unwrap();
    let error = cluster.admin().fails("SELECT clone_database('src', 'new')");
    error.has_code("ZZ124");
    assert_eq!((&*error.message, &*error.detail), ("reworded", ""));
}

#[test]
fn a_worker_logs_the_error_untouched() {
    let (cluster, _library) = with_refuser();
    let (admin, mark) = (cluster.admin(), cluster.log().mark());
    admin.exec("SELECT clone_database('src', 'old')");
    fs::write(cluster.data_dir().join("refuse"), "word").unwrap();
    admin.exec("SELECT set_clone_expiry('old', '0')");
    cluster.log().wait_for(mark, "hint word");
    cluster.log().wait_for(mark, "DETAIL:  for the log word\n");
    cluster.log().wait_for(mark, "CONTEXT:  context word");
}

#[test]
fn no_error_carries_a_backtrace() {
    let cluster = quiet_cluster(Fs::Xfs, true).launcher(WITH_BACKTRACES).start();
    let admin = cluster.admin();
    admin.exec("CREATE DATABASE src");
    let own = admin.fails("SELECT clone_database('missing', 'new')");
    assert_eq!(own.has_code("3D000").detail, "");
    let read_only = admin.fails("SET TRANSACTION READ ONLY; SELECT clone_database('src', 'new')");
    assert_eq!(read_only.has_code("25006").detail, "");

    // The second point is in a transaction callback.
    for point in ["mirrored", "before_commit"] {
        let hold = cluster.hold(point);
        let clone =
            admin.exec(format!("SET pg_clone.fault = '{point}:hold'")).spawn("SELECT clone_database('src', 'new')");
        hold.wait_until_reached();
        clone.cancel();
        assert_eq!(clone.fails().has_code("57014").detail, "");
        cluster.assert_no_trace_of("new");
    }
}
