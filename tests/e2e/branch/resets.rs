//! A reset changes a clone's contents, and nothing else about it.

use super::*;

const ABOUT: &str = "SELECT owner, kind, is_branch, expires_at - created_at BETWEEN '23:50' AND '24:00', datacl, datconnlimit, shobj_description(oid, 'pg_database'),
                            ARRAY(SELECT c FROM pg_db_role_setting, unnest(setconfig) c WHERE setdatabase = oid AND c !~ '^pg_clone')
                     FROM pg_clone_databases JOIN pg_database USING (oid) WHERE database = 'mine'";

#[test]
fn a_reset_keeps_the_name_privileges_settings_and_expiry() {
    for (preloaded, role, function) in
        [(false, "keeper", "clone"), (true, "keeper", "clone"), (false, "ann", "branch"), (true, "ann", "branch")]
    {
        let cluster = &team(preloaded);
        let (caller, mark) = (login(cluster, role), cluster.log().mark());
        cluster.admin().exec("SELECT grant_branch('app', 'ann')");
        caller.exec(format!("SELECT {function}_database('app', 'mine', expires_in => '1 day')"));
        caller.exec("ALTER DATABASE mine SET work_mem = '9MB'; ALTER DATABASE mine CONNECTION LIMIT 9");
        caller.exec("GRANT CONNECT ON DATABASE mine TO bob; COMMENT ON DATABASE mine IS 'hers'");
        run_as(cluster, role, "mine", "INSERT INTO t VALUES (9)");
        run_as(cluster, "keeper", "app", "INSERT INTO t VALUES (2); CREATE TABLE later ()");
        let about = caller.value(ABOUT);

        let inside = cluster.connect_as(role, "mine");
        inside.fails("SELECT reset_clone('mine')").has_code("55006").mentions("currently open");
        login(cluster, "bob").fails("SELECT reset_clone('mine', force => true)").has_code("42501");
        assert_eq!(caller.value("SELECT database FROM reset_clone('mine', force => true, keep_as => 'kept')"), "mine");
        assert!(inside.try_query("SELECT 1").is_err());
        assert_eq!(run_as(cluster, role, "mine", "DROP TABLE later; TABLE t"), "1,2");
        assert_eq!(caller.value(ABOUT), about);
        cluster.log().wait_for(mark, &format!(r#"are kept as "kept" (role "{role}")"#));

        cluster.admin().exec("SELECT restore_database('mine', 'kept')");
        assert_eq!(run_as(cluster, role, "mine", "TABLE t"), "1,9");
        assert_eq!((caller.value(ABOUT), copies(cluster)), (about, vec!["kept".into(), "mine".into()]));
    }
}

#[test]
fn a_reset_follows_its_source_or_takes_another() {
    let cluster = &team(true);
    let (admin, keeper, ann) = (cluster.admin(), login(cluster, "keeper"), login(cluster, "ann"));
    keeper.exec("SELECT clone_database('app', 'other'), clone_database('app', 'plain', owner => 'keeper')");
    run_as(cluster, "keeper", "other", "INSERT INTO t VALUES (5)");
    keeper.exec("BEGIN; SELECT reset_clone('plain', 'other'); ROLLBACK");
    assert_eq!(run_in(cluster, "plain", "TABLE t"), "1");
    keeper.exec("SELECT reset_clone('plain', 'other')").exec("ALTER DATABASE other RENAME TO renamed");
    run_as(cluster, "keeper", "renamed", "INSERT INTO t VALUES (6)");
    assert_eq!(run_in(cluster, "plain", "TABLE t"), "1,5");
    keeper.exec("SELECT reset_clone('plain')").fails("SELECT reset_clone('plain', 'plain')").has_code("22023");
    assert_eq!(run_in(cluster, "plain", "TABLE t"), "1,5,6");

    keeper.exec("SELECT grant_branch('app', 'ann'), grant_branch('renamed', 'ann', max_age => '1 day')");
    ann.exec(BRANCH).exec("SELECT reset_clone('mine', source => 'renamed')").warnings()[0].mentions("now expires");
    assert_eq!(run_as(cluster, "ann", "mine", "TABLE t"), "1,5,6");
    // A grant is for branches only: a clone keeps its owners and foreign servers.
    admin.exec("SELECT clone_database('app', 'unsafe', owner => 'ann')");
    ann.fails("SELECT reset_clone('unsafe')").has_code("42501");

    // A grantee's database does not become a source by taking the name of one that has gone.
    keeper.exec("SELECT drop_clone('renamed')");
    ann.exec("SELECT branch_database('app', 'renamed')");
    admin.fails("SELECT reset_clone('plain')").has_code("3D000").mentions("no longer exists");
}
