//! Every function takes effect when, and only if, its transaction commits.

use crate::common::*;

const EVERYTHING: &str = "SELECT clone_database('app', 'new');
                          SELECT snapshot_database('new', 'new_snap');
                          SELECT restore_database('app', 'snap', keep_as => 'before');
                          SELECT snapshot_database('app', 'snap', replace => true);
                          SELECT drop_clone('old');
                          SELECT set_clone_expiry('new', '1 day');";

/// `app` holds 1 and 2. Its snapshot `snap` and its clone `old` hold 1.
fn set_up(cluster: &Cluster) -> Session {
    create_small(cluster, "app");
    let admin = cluster.admin();
    admin.exec("SELECT snapshot_database('app', 'snap'), clone_database('app', 'old')");
    insert(cluster, "app", 2);
    admin
}

#[test]
fn several_operations_commit_or_roll_back_together() {
    at_both_levels(|cluster, _| {
        let (admin, observer) = (set_up(cluster), cluster.admin());
        let state = || observer.rows("SELECT * FROM pg_clone_databases ORDER BY 1");
        let before = state();
        let after = ["before:snapshot", "new:clone", "new_snap:snapshot", "snap:snapshot"];

        admin.exec(format!("BEGIN; {EVERYTHING}"));
        assert_eq!(family(&admin), after);
        assert_eq!(state(), before);
        admin.exec("ROLLBACK");
        admin.exec(format!("BEGIN; SAVEPOINT a; SAVEPOINT b; {EVERYTHING} RELEASE b; ROLLBACK TO a; COMMIT"));
        let body = EVERYTHING.replace("SELECT", "PERFORM");
        admin.exec(format!("DO $$ BEGIN {body} PERFORM 1 / 0; EXCEPTION WHEN division_by_zero THEN NULL; END $$"));
        assert_eq!(state(), before);
        assert_eq!([numbers(cluster, "app"), numbers(cluster, "old")], ["1,2", "1"]);

        // What a savepoint undoes does not take the work before it along.
        admin.exec(format!(
            "BEGIN; SAVEPOINT a; {EVERYTHING} RELEASE a; SAVEPOINT b; SELECT drop_clone('new'); ROLLBACK TO b; COMMIT"
        ));
        assert_eq!(family(&observer), after);
        assert_eq!(
            [numbers(cluster, "app"), numbers(cluster, "new"), inside(cluster, "before", numbers)],
            ["1", "1,2", "1,2"]
        );
    });
}

#[test]
fn a_name_can_be_dropped_and_taken_again_in_one_transaction() {
    at_both_levels(|cluster, _| {
        let admin = set_up(cluster);
        let again = "SELECT drop_clone('old'); SELECT clone_database('app', 'old')";
        admin.exec(format!("BEGIN; {again}; {again}; ROLLBACK"));
        assert_eq!(numbers(cluster, "old"), "1");
        admin.exec(format!("BEGIN; {again}; {again}; COMMIT"));
        assert_eq!(numbers(cluster, "old"), "1,2");

        admin.exec("SELECT clone_database('old', 'a'); SELECT clone_database('a', 'b'); SELECT drop_clone('a'), drop_clone('old')");
        cluster.kill();
        cluster.start();
        assert_eq!(family(&cluster.admin()), ["b:clone", "snap:snapshot"]);
        assert_eq!(numbers(cluster, "b"), "1,2");
    });
}

#[test]
fn prepared_and_read_only_transactions_are_refused() {
    at_both_levels(|cluster, _| {
        let admin = set_up(cluster);
        for call in [
            "snapshot_database('app', 'new')",
            "restore_database('app', 'snap')",
            "drop_clone('old')",
            "set_clone_expiry('old', '1 day')",
        ] {
            admin.exec(format!("BEGIN; SELECT {call}")).fails("PREPARE TRANSACTION 'p'").has_code("0A000");
            admin.exec("BEGIN READ ONLY").fails(format!("SELECT {call}")).has_code("25006");
            admin.exec("ROLLBACK");
        }
        admin.exec("BEGIN; SAVEPOINT a; SELECT drop_clone('old'); ROLLBACK TO a; PREPARE TRANSACTION 'p'");
        admin.exec("COMMIT PREPARED 'p'");
        assert_eq!(family(&admin), ["old:clone", "snap:snapshot"]);
        assert_eq!([numbers(cluster, "app"), numbers(cluster, "old")], ["1,2", "1"]);
    });
}

#[test]
fn the_second_of_two_drops_waits_and_then_finds_nothing() {
    at_both_levels(|cluster, _| {
        let (first, second) = (set_up(cluster), cluster.admin());
        let pid = second.pid();
        first.exec("BEGIN; SELECT drop_clone('old')");
        let waiting = second.spawn("SELECT drop_clone('old', if_exists => true)");
        wait_for_lock(cluster, &format!("pid = {pid}"));
        first.exec("COMMIT");
        assert_eq!(waiting.join()[0].to_string(), "f");

        // Finding nothing takes no privilege, so it reserves nothing.
        first.exec("BEGIN; SELECT drop_clone('old', if_exists => true)");
        second.exec("SELECT clone_database('snap', 'old')");
        first.exec("COMMIT");
    });
}

/// PostgreSQL releases a cursor's locks with the savepoint in which it fails.
#[test]
fn a_cursor_that_fails_later_leaves_its_clone_locked() {
    let cluster = &quiet_cluster(Fs::Xfs, true).start();
    create_small(cluster, "app");
    let admin = cluster.admin();
    admin.exec("BEGIN; DECLARE c CURSOR FOR SELECT clone_database('app', name) FROM unnest('{made,app}'::text[]) name");
    admin.exec("FETCH c; SAVEPOINT s").fails("FETCH c").has_code("42P04");
    admin.exec("ROLLBACK TO s");
    assert_eq!(cluster.admin().rows("SELECT remove_clone_orphans()"), [""; 0]);
    admin.exec("COMMIT");
    assert_eq!(numbers(cluster, "made"), "1");
}
