//! A clone is part of its caller's transaction.

use super::*;

#[test]
fn clone_appears_at_commit() {
    at_both_levels(|cluster| {
        let admin = cluster.admin();
        admin.exec("BEGIN").exec(CLONE);
        assert!(admin.is("SELECT EXISTS (SELECT FROM pg_database WHERE datname = 'dst')"));
        assert!(!cluster.has_database("dst"));
        cluster.try_connect("dst").err().unwrap().has_code("3D000");
        admin.exec("COMMIT");
        cluster.assert_same("src", "dst");
    });
}

#[test]
fn rolled_back_clone_leaves_no_files() {
    at_both_levels(|cluster| {
        cluster.create_tablespace("space", cluster.volume());
        cluster.connect("src").exec("ALTER TABLE t SET TABLESPACE space; COMMENT ON DATABASE src IS 'noted'");
        let (admin, original) = (cluster.admin(), cluster.fingerprint("src"));
        admin.exec("BEGIN").exec(CLONE);
        assert!(!cluster.stray_files().is_empty());
        admin.exec("ROLLBACK");
        cluster.assert_no_trace_of("dst");
        assert_eq!(cluster.fingerprint("src"), original);

        admin.exec(CLONE);
        cluster.assert_same("src", "dst");
    });
}

#[test]
fn savepoint_undoes_only_the_clones_after_it() {
    at_both_levels(|cluster| {
        cluster.admin().exec(
            "BEGIN;
             SELECT clone_database('src', 'before');
             SAVEPOINT outer_point;
                 SELECT clone_database('src', 'undone');
                 SAVEPOINT inner_point;
                     SELECT clone_database('src', 'released_then_undone');
                 RELEASE inner_point;
             ROLLBACK TO outer_point;
             SAVEPOINT kept_point;
                 SELECT clone_database('src', 'released');
             RELEASE kept_point;
             SAVEPOINT last_point;
             ROLLBACK TO last_point;
             COMMIT",
        );
        cluster.assert_no_trace_of("undone");
        cluster.assert_no_trace_of("released_then_undone");
        cluster.assert_same("src", "before");
        cluster.assert_same("src", "released");
    });
}

#[test]
fn later_error_removes_the_clone() {
    at_both_levels(|cluster| {
        let admin = cluster.admin();
        admin.fails(format!("{CLONE}; SELECT 1 / 0")).has_code("22012");
        cluster.assert_no_trace_of("dst");

        admin.exec("CREATE TABLE once (n int UNIQUE DEFERRABLE INITIALLY DEFERRED)");
        admin.exec("BEGIN").exec(CLONE).exec("INSERT INTO once VALUES (1), (1)");
        admin.fails("COMMIT").has_code("23505");
        cluster.assert_no_trace_of("dst");
    });
}

#[test]
fn error_at_any_step_leaves_nothing() {
    at_both_levels(|cluster| {
        let admin = cluster.admin();
        for point in CLONE_STEPS.into_iter().chain(["published"]) {
            admin.exec(format!("SET pg_clone.fault = '{point}:error'")).fails(CLONE).mentions(point);
            cluster.assert_no_trace_of("dst");
        }
        admin.exec("RESET pg_clone.fault").exec(CLONE);
        cluster.assert_same("src", "dst");
    });
}

#[test]
fn cancel_at_any_step_leaves_nothing() {
    at_both_levels(|cluster| {
        let admin = cluster.admin();
        for point in CLONE_STEPS.into_iter().chain(["published"]) {
            let (_hold, clone) = cluster.run_until(&admin, point, CLONE);
            clone.cancel();
            clone.fails().has_code("57014");
            cluster.assert_no_trace_of("dst");
        }
        cluster.connect("src").exec("DELETE FROM t");
    });
}

#[test]
fn backend_terminated_at_any_step_leaves_nothing() {
    at_both_levels(|cluster| {
        for point in CLONE_STEPS.into_iter().chain(["published"]) {
            let victim = cluster.admin();
            let pid = victim.pid();
            let (_hold, clone) = cluster.run_until(&victim, point, CLONE);
            cluster.admin().exec(format!("SELECT pg_terminate_backend({pid})"));
            assert_eq!(clone.fails().severity, "FATAL");
            cluster.wait_for_exit(pid);
            cluster.assert_no_trace_of("dst");
        }
        cluster.connect("src").exec("DELETE FROM t");
    });
}

#[test]
fn client_that_goes_away_before_commit_leaves_nothing() {
    at_both_levels(|cluster| {
        for terminated in [false, true] {
            let client = cluster.admin();
            let pid = client.exec("BEGIN; SAVEPOINT nested").exec(CLONE).pid();
            if terminated {
                cluster.admin().exec(format!("SELECT pg_terminate_backend({pid})"));
            }
            drop(client);
            cluster.wait_for_exit(pid);
            cluster.assert_no_trace_of("dst");
        }
    });
}

#[test]
fn prepare_transaction_is_refused_while_a_clone_is_pending() {
    at_both_levels(|cluster| {
        let admin = cluster.admin();
        admin.exec("BEGIN").exec(CLONE).fails("PREPARE TRANSACTION 'p'").has_code("0A000").mentions("PREPARE");
        assert_eq!(admin.int("SELECT count(*) FROM pg_prepared_xacts"), 0);
        cluster.assert_no_trace_of("dst");

        admin.exec(CLONE).exec("BEGIN; CREATE TABLE later (); PREPARE TRANSACTION 'p'").exec("COMMIT PREPARED 'p'");
    });
}

#[test]
fn works_in_blocks_procedures_and_multi_row_selects() {
    let cluster = on_xfs();
    let admin = cluster.admin();
    let made = admin.rows("SELECT c.database FROM generate_series(1, 3) n, clone_database('src', 'row' || n) c");
    assert_eq!(made, ["row1", "row2", "row3"]);
    admin.exec(
        "DO $$ BEGIN
             BEGIN
                 PERFORM clone_database('src', 'caught');
                 RAISE 'changed my mind';
             EXCEPTION WHEN raise_exception THEN
                 PERFORM clone_database('src', 'handler');
             END;
         END $$",
    );
    admin.exec(
        "DO $$ BEGIN
             PERFORM clone_database('src', 'committed');
             COMMIT;
             PERFORM clone_database('src', 'rolled_back');
             ROLLBACK;
         END $$",
    );
    cluster.assert_no_trace_of("caught");
    cluster.assert_no_trace_of("rolled_back");
    for clone in ["row1", "row3", "handler", "committed"] {
        assert_eq!(cluster.fingerprint(clone), cluster.fingerprint("src"));
    }
}

#[test]
fn uncommitted_clone_can_be_cloned() {
    at_both_levels(|cluster| {
        cluster.admin().exec("BEGIN").exec(CLONE).exec("SELECT clone_database('dst', 'third')").exec("COMMIT");
        cluster.assert_same("src", "third");
    });
}

#[test]
fn old_snapshot_does_not_make_the_clone_old() {
    let cluster = on_xfs();
    let admin = cluster.admin();
    for (level, target) in [("REPEATABLE READ", "repeatable"), ("SERIALIZABLE", "serializable")] {
        admin.exec(format!("BEGIN ISOLATION LEVEL {level}; SELECT 1"));
        cluster.connect("src").exec(format!("CREATE ROLE {target}_owner; ALTER TABLE t OWNER TO {target}_owner"));
        admin.exec(format!("SELECT clone_database('src', '{target}'); COMMIT"));
        cluster.connect("src").exec("ALTER TABLE t OWNER TO postgres");
        admin.fails(format!("DROP ROLE {target}_owner")).has_code("2BP01").mentions(format!("database {target}"));
    }
}

#[test]
fn read_only_transaction_and_standby_are_refused() {
    let primary = on_xfs();
    primary.admin().exec("BEGIN READ ONLY").fails(CLONE).has_code("25006");
    primary.assert_no_trace_of("dst");

    let standby = primary.standby();
    standby.admin().fails(CLONE).has_code("25006");
    standby.assert_no_trace_of("dst");
    standby.promote();
    standby.admin().exec(CLONE);
    standby.assert_same("src", "dst");
}

#[test]
fn not_even_an_empty_folder_outlasts_a_checkpoint() {
    at_both_levels(|cluster| {
        let (admin, before) = (cluster.admin(), cluster.database_dirs());
        admin.exec("BEGIN").exec(CLONE).exec("ROLLBACK").exec("CHECKPOINT");
        let marks = cluster.data_dir().join("base/pgsql_tmp_clone_claims");
        eventually("all is swept", || cluster.database_dirs() == before && files_below(&marks).is_empty());
    });
}
