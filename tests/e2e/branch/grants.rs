//! Who may branch, how many and for how long.

use super::*;

const GRANTS: &str = "SELECT source, role, max_branches, max_age, grantor, in_force FROM pg_clone_grants ORDER BY 1, 2";

#[test]
fn a_grant_allows_branching_one_source_and_nothing_else() {
    let cluster = &team(false);
    let (admin, keeper, ann) = (cluster.admin(), login(cluster, "keeper"), login(cluster, "ann"));
    ann.fails(BRANCH).has_code("42501").mentions("grant_branch");
    ann.fails("SELECT grant_branch('app', 'ann')").has_code("42501");
    keeper.exec("SELECT grant_branch('app', 'developers', 2)");
    assert_eq!(ann.rows(GRANTS), ["app|developers|2|NULL|keeper|t"]);
    login(cluster, "stranger").fails(BRANCH).has_code("42501");
    ann.exec(BRANCH);
    keeper.exec("SELECT clone_database('app', 'copy'), snapshot_database('app', 'snap')");
    for call in [
        "branch_database('copy', 'x')",
        "branch_database('snap', 'x')",
        "branch_database('template1', 'x')",
        "clone_database('app', 'x')",
        "snapshot_database('app', 'x')",
        "clone_database('mine', 'x')",
        "grant_branch('mine', 'stranger')",
        "revoke_branch('app', 'developers')",
        "reset_clone('mine', source => 'copy')",
    ] {
        ann.fails(format!("SELECT {call}")).has_code("42501");
    }

    // No setting is a grant, and no statement removes one.
    admin.exec("ALTER DATABASE app RESET ALL");
    let stored = admin.value("SELECT c FROM pg_db_role_setting, unnest(setconfig) c WHERE c LIKE 'pg_clone.grants=%'");
    let _ = admin.try_query(format!("ALTER DATABASE copy SET {}'", stored.replacen('=', " = '", 1)));
    assert_eq!(ann.rows(GRANTS).len(), 1);

    admin.exec("ALTER ROLE keeper NOCREATEDB");
    assert!(!ann.is("SELECT in_force FROM pg_clone_grants"));
    ann.fails("SELECT reset_clone('mine')").has_code("42501");
    admin.exec("ALTER ROLE keeper CREATEDB");
    keeper.exec("SELECT revoke_branch('app', 'ann')").warnings().last().unwrap().has_code("01006");
    ann.exec("SELECT reset_clone('mine')");
    keeper.exec("SELECT revoke_branch('app', 'developers'), grant_branch('app', 'stranger')");
    ann.fails("SELECT reset_clone('mine')").has_code("42501");
    admin.exec("DROP ROLE stranger");
    assert_eq!(ann.rows(GRANTS), [""; 0]);
    assert_eq!(run_as(cluster, "ann", "mine", "TABLE t"), "1");
}

#[test]
fn a_grant_that_is_revoked_while_the_call_waits_gives_no_data() {
    let cluster = &team(true);
    cluster.admin().exec("SELECT grant_branch('app', 'ann')");
    let (hold, call) = cluster.run_until(&login(cluster, "ann"), "quiet", BRANCH);
    cluster.admin().exec("SELECT revoke_branch('app', 'ann')");
    hold.release();
    call.fails().has_code("42501");
    assert_eq!(copies(cluster), [""; 0]);
}

#[test]
fn no_call_gets_a_role_past_its_number_of_branches() {
    let cluster = &team_on(quiet_cluster(Fs::Xfs, true).set("max_worker_processes", 16));
    let (admin, ann) = (cluster.admin(), login(cluster, "ann"));
    admin.exec("SELECT grant_branch('app', 'developers', max_branches => 2)");
    // All four have found room before any has made a database.
    let sessions = [(); 4].map(|()| login(cluster, "ann"));
    let call = |(number, session)| {
        cluster.run_until(session, "checkpointed", format!("SELECT branch_database('app', 'b{number}')"))
    };
    let (holds, calls): (Vec<_>, Vec<_>) = sessions.iter().enumerate().map(call).unzip();
    drop(holds);
    let refusals: Vec<_> = calls.into_iter().filter_map(|call| call.try_join().err()).collect();
    assert_eq!(refusals.iter().map(|error| error.code.as_str()).collect::<Vec<_>>(), ["53400"; 2]);

    let [first, second] = &copies(cluster)[..] else { panic!("{:?}", copies(cluster)) };
    ann.fails(BRANCH).has_code("53400").mentions(first).mentions("drop_clone");
    ann.fails("SELECT branch_database('app', 'mine', owner => 'developers')").has_code("53400");
    ann.exec("SET ROLE developers").fails(BRANCH).has_code("53400");
    ann.exec("RESET ROLE").exec(format!("ALTER DATABASE {first} RESET ALL")).fails(BRANCH).has_code("53400");
    ann.fails(format!("SELECT promote_clone('{first}')")).has_code("42501").mentions("under a grant");
    ann.fails(format!("SELECT reset_clone('{first}', keep_as => 'kept')")).has_code("53400");
    login(cluster, "bob").exec("SELECT branch_database('app', 'his')");

    ann.exec(format!("SELECT reset_clone('{first}')")).exec(format!("SELECT drop_clone('{second}')"));
    ann.exec(format!("SELECT reset_clone('{first}', keep_as => 'kept')")).fails(BRANCH).has_code("53400");
    admin.exec(format!("SELECT promote_clone('{first}')"));
    ann.exec(BRANCH);
}

#[test]
fn no_call_keeps_a_branch_past_its_age() {
    let cluster = &team(true);
    let (admin, ann) = (cluster.admin(), login(cluster, "ann"));
    let hours = |name: &str| {
        admin.int(format!("SELECT round(extract(epoch FROM expires_at - now()) / 3600) FROM pg_clone_databases WHERE database = '{name}'"))
    };
    admin.exec("SELECT grant_branch('app', 'developers', max_age => '10 hours')");
    ann.exec(BRANCH).exec("SELECT branch_database('app', 'long', expires_in => '1 year')").warnings()[0]
        .mentions("max_age");
    assert_eq!([hours("mine"), hours("long")], [10, 10]);
    for later in ["NULL", "'11 hours'"] {
        ann.fails(format!("SELECT set_clone_expiry('mine', {later})")).has_code("42501").mentions("last until");
    }
    ann.exec("SELECT set_clone_expiry('mine', '1 hour')").exec("SELECT set_clone_expiry('mine', '9 hours')");
    admin.exec("SELECT grant_branch('app', 'developers'), set_clone_expiry('long', '20 hours')");
    ann.exec("SELECT reset_clone('mine', keep_as => 'kept')");
    ann.fails("SELECT set_clone_expiry('kept', NULL)").has_code("42501");
    assert_eq!([hours("mine"), hours("kept"), hours("long")], [9, 10, 20]);

    ann.exec("SELECT branch_database('app', 'named')");
    admin.exec("SELECT grant_branch('app', 'developers', max_age => '3 hours')");
    ann.exec("SELECT reset_clone('named')").exec("SELECT set_clone_expiry('named', '1 hour')");
    admin.exec("ALTER DATABASE named RENAME TO renamed");
    assert_eq!(hours("renamed"), 3);

    // Neither a session, nor the template flag, nor a lock keeps it.
    admin.exec("SELECT grant_branch('app', 'developers', max_age => '1 hour')");
    admin.exec("CREATE ROLE cy LOGIN NOINHERIT IN ROLE developers");
    let cy = login(cluster, "cy");
    cy.exec("SET ROLE developers").exec("SELECT branch_database('app', 'briefer')");
    cy.exec("BEGIN; COMMENT ON DATABASE briefer IS 'held'");
    ann.exec("SELECT branch_database('app', 'brief')").exec("ALTER DATABASE brief IS_TEMPLATE true");
    let inside = cluster.connect_as("ann", "brief");
    ann.exec("BEGIN; COMMENT ON DATABASE brief IS 'held'");
    // Their time is up only now that all of those are in place. The expiry of another branch starts the worker.
    admin.exec(
        r"UPDATE pg_db_role_setting
          SET setconfig = regexp_replace(setconfig::text, '(expires|until)=\d+', '\1=1', 'g')::text[]
          WHERE setdatabase IN (SELECT oid FROM pg_database WHERE datname IN ('brief', 'briefer'))",
    );
    admin.exec("SELECT set_clone_expiry('long', '1 ms')");
    eventually("the branches are dropped", || !copies(cluster).concat().contains("brief"));
    assert!(inside.try_query("SELECT 1").is_err() && ann.try_query("SELECT 1").is_err());
}

#[test]
fn an_age_limit_is_refused_where_nothing_would_enforce_it() {
    let (cluster, grant) = (&team(true), "SELECT grant_branch('app', 'ann', max_age => '36 hours')");
    assert_eq!(login(cluster, "keeper").exec(grant).rows(GRANTS), ["app|ann|NULL|1 day 12:00:00|keeper|t"]);
    cluster.configure([("shared_preload_libraries", "")]);
    cluster.restart();
    login(cluster, "keeper").fails(grant).has_code("55000").mentions("shared_preload_libraries");
    login(cluster, "ann").fails(BRANCH).has_code("55000").mentions("max_age");
    login(cluster, "keeper").exec("SELECT grant_branch('app', 'ann')");
    login(cluster, "ann").exec(BRANCH);
}

#[test]
fn grants_and_counts_survive_restores_replacements_restarts_and_failover() {
    let primary = &team(true);
    let (admin, standby) = (primary.admin(), primary.standby());
    admin.exec(
        "SELECT snapshot_database('app', 'nightly'), grant_branch('nightly', 'ann', 1), grant_branch('app', 'bob', 1)",
    );
    login(primary, "ann").exec("SELECT branch_database('nightly', 'hers')");
    login(primary, "bob").exec("SELECT branch_database('app', 'his')");
    let expected = admin.rows(GRANTS);
    admin.exec("SELECT restore_database('app', 'nightly', keep_as => 'before')");
    run_as(primary, "keeper", "app", "INSERT INTO t VALUES (2)");
    admin.exec("SELECT snapshot_database('app', 'nightly', replace => true)");
    admin.exec("SELECT clone_database('app', 'next')").exec("SELECT promote_clone('next', replacing => 'app')");
    primary.restart();
    assert_eq!(primary.admin().rows(GRANTS), expected);
    standby.catch_up(primary);
    primary.stop();
    standby.promote();

    assert_eq!(standby.admin().rows(GRANTS), expected);
    for (role, source, branch) in [("ann", "nightly", "hers"), ("bob", "app", "his")] {
        let session = login(&standby, role);
        session.fails(format!("SELECT branch_database('{source}', 'more')")).has_code("53400");
        session.exec(format!("SELECT reset_clone('{branch}')"));
        assert_eq!(run_as(&standby, role, branch, "TABLE t"), "1,2");
    }
}

#[test]
fn deleting_the_protected_rows_unmasks_nothing_and_lifts_no_limit() {
    for spared in ["false", "setdatabase = 1"] {
        let cluster = &team(true);
        let (admin, ann) = (cluster.admin(), login(cluster, "ann"));
        admin
            .exec("SELECT mask_database('app', 'safe', 'DELETE FROM t')")
            .exec("SELECT clone_database('safe', 'copy')");
        admin.exec("SELECT grant_branch('app', 'ann', max_age => '1 day')");
        ann.exec(BRANCH).exec("ALTER DATABASE mine RESET pg_clone.origin");
        let facts = "SELECT database, is_masked, expires_at FROM pg_clone_databases ORDER BY 1";
        let before = admin.rows(facts);
        admin.exec(format!("DELETE FROM pg_db_role_setting WHERE setrole = 1262 AND NOT {spared}"));
        ann.exec("ALTER DATABASE mine RESET ALL").exec("ALTER DATABASE mine RESET pg_clone.origin");
        for _ in ["before the repair", "after it"] {
            assert_eq!(admin.rows(facts), before);
            ann.fails("SELECT set_clone_expiry('mine', NULL)").has_code("42501");
            ann.fails("SELECT branch_database('app', 'more')").has_code("42501");
            admin.fails("SELECT restore_database('app', 'safe')").has_code("42809");
            admin.exec("SELECT clone_database('copy', 'heir')");
            admin.fails("SELECT promote_clone('heir', 'app', discard_writes => true)").mentions("masked");
            admin.exec("SELECT drop_clone('heir')").exec("SELECT repair_clone_lineage()");
        }
    }
}
