//! pg_rewind lists a running server's files and then reads them, so clones take turns with it as with a base backup.

use super::*;

/// Makes pg_rewind wait for an advisory lock between its listing and its first read.
const SLOW_READS: &str = "
    ALTER FUNCTION pg_read_binary_file(text, bigint, bigint, boolean) RENAME TO read_at_once;
    CREATE FUNCTION pg_catalog.pg_read_binary_file(text, bigint, bigint, boolean) RETURNS bytea LANGUAGE sql
        AS 'SELECT pg_advisory_xact_lock_shared(1); SELECT read_at_once($1, $2, $3, $4)'";

#[test]
fn clone_waits_for_pg_rewind_and_is_whole_on_the_rewound_server() {
    let old = OWN.on(Fs::Xfs).set("wal_keep_size", "128MB").start();
    old.create_sample("src");
    let new = old.standby();
    new.catch_up(&old);
    new.promote();
    change(&old, "src");
    old.stop();

    let admin = new.admin();
    admin.exec(SLOW_READS).exec("CHECKPOINT").exec("SELECT pg_advisory_lock(1)");
    // Other sessions that list folders hold nothing up.
    admin.exec("SELECT pg_ls_dir('.', true, false)").exec("SELECT clone_database('src', 'before')");
    let mut rewind = old.program("pg_rewind");
    rewind.args(["--no-sync", "--source-server", &new.conninfo("postgres"), "--target-pgdata"]).arg(old.data_dir());
    let mut rewind = rewind.spawn().unwrap();
    admin.wait_until("SELECT count(*) = 1 FROM pg_locks WHERE locktype = 'advisory' AND NOT granted");

    admin.fails("SELECT clone_database('src', 'dst', wait => '10ms')").has_code("55006").mentions("backup");
    let clone = new.admin().spawn("SELECT clone_database('src', 'dst', wait => '1min')");
    change(&new, "src");
    admin.exec("CHECKPOINT").exec("SELECT pg_advisory_unlock(1)");
    assert!(rewind.wait().unwrap().success());
    clone.join();

    old.reset_configuration();
    old.follow(&new);
    old.start();
    old.catch_up(&new);
    State::of(&new).assert_in(&old);
}
