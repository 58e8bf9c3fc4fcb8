//! A branch that is shared with a second role.

use super::*;

#[test]
fn a_shared_branch_can_be_used_and_not_changed_by_the_members_of_that_role() {
    let cluster = &team(true);
    let (admin, ann) = (cluster.admin(), login(cluster, "ann"));
    admin.exec(r#"CREATE ROLE "Re""viewers"; CREATE ROLE rita LOGIN IN ROLE "Re""viewers""#);
    run_in(
        cluster,
        "app",
        "CREATE SCHEMA s; CREATE TABLE s.orders (id serial); CREATE VIEW s.v AS TABLE s.orders;
         CREATE FUNCTION s.f() RETURNS int RETURN 7; REVOKE ALL ON FUNCTION s.f FROM PUBLIC;
         REVOKE ALL ON SCHEMA public FROM PUBLIC; SELECT lo_from_bytea(77, 'x');
         CREATE VIEW passwords AS TABLE pg_authid; CREATE EXTENSION pg_buffercache",
    );
    admin.exec("SELECT grant_branch('app', 'ann')");
    let share = |arguments: &str| format!(r#"SELECT branch_database('app', {arguments}, shared_with => 'Re"viewers')"#);
    ann.exec(share("'mine'"));
    for _ in ["new", "reset"] {
        run_as(cluster, "ann", "mine", "CREATE SCHEMA later; CREATE TABLE later.t (id serial)");
        let rita = cluster.connect_as("rita", "mine");
        rita.exec("INSERT INTO s.orders DEFAULT VALUES; INSERT INTO later.t DEFAULT VALUES; UPDATE t SET n = 2");
        assert_eq!(rita.value("SELECT id, s.f(), length(lo_get(77)) FROM s.v"), "1|7|1");
        for sql in ["CREATE TABLE s.hers ()", "DROP TABLE t", "TABLE passwords", "TABLE pg_buffercache"] {
            rita.fails(sql).has_code("42501");
        }
        assert!(cluster.try_connect_as("bob", "mine").is_err());
        ann.exec("SELECT reset_clone('mine', force => true)");
        assert!(rita.try_query("SELECT 1").is_err());
    }
    assert_eq!(ann.rows("SELECT shared_with FROM pg_clone_databases WHERE is_branch"), [r#"Re"viewers"#]);
    admin.fails(r#"DROP ROLE "Re""viewers""#).has_code("2BP01");

    let superuser = cluster.connect("mine");
    ann.fails("SELECT drop_clone('mine', force => true)").has_code("42501");
    superuser.exec("SELECT 1");
    ann.exec(share("'mine', if_not_exists => true")).exec("SELECT branch_database('app', 'private')");
    ann.fails(share("'private', if_not_exists => true")).has_code("42P04").mentions("not shared");
    ann.fails("SELECT branch_database('app', 'x', shared_with => 'nobody')").has_code("42704");
    admin.fails(share("'x'")).has_code("22023").mentions("owner");
}

#[test]
fn a_branch_of_a_shared_branch_is_shared_only_if_that_is_asked_for() {
    let cluster = &team(false);
    let (admin, ann) = (cluster.admin(), login(cluster, "ann"));
    run_as(cluster, "keeper", "app", "CREATE SEQUENCE s; SELECT lo_create(77)");
    admin.exec("SELECT grant_branch('app', 'ann')");
    ann.exec("SELECT branch_database('app', 'mine', shared_with => 'stranger')");
    run_as(
        cluster,
        "ann",
        "mine",
        "CREATE SCHEMA later; CREATE TYPE later.e AS ENUM (); CREATE FUNCTION f() RETURNS int RETURN 7",
    );
    ann.exec("SELECT snapshot_database('mine', 'saved')").exec("SELECT branch_database('mine', 'second')");
    ann.exec("SELECT branch_database('saved', 'third', shared_with => 'bob')");
    ann.exec("SELECT branch_database('mine', 'same', shared_with => 'stranger')");
    admin.exec("SELECT branch_database('mine', 'admins')");
    let with_privileges = "SELECT DISTINCT datname FROM pg_shdepend JOIN pg_database d ON d.oid = dbid
                           WHERE refobjid = 'stranger'::regrole ORDER BY 1";
    assert_eq!(admin.rows(with_privileges), ["mine", "same", "saved"]);
    assert_eq!(
        [("bob", "third"), ("stranger", "same")].map(|(role, name)| run_as(cluster, role, name, "TABLE t")),
        ["1"; 2]
    );
}
