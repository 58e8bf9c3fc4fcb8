//! A crash at each step of a branch, a reset and a promotion, with a standby if the library is preloaded.

use super::*;

/// The fault points that only a function with jobs passes.
pub const STEPS: [&str; 2] = ["handed_over", "finished"];

/// Either server has the branch whole, or has none that is open.
#[track_caller]
fn assert_branch(server: &Cluster, expected: Option<&str>) {
    let open = "SELECT database FROM pg_clone_databases JOIN pg_database d USING (oid) WHERE datallowconn AND kind <> 'database'";
    assert_eq!(server.admin().rows(open), Vec::from_iter(expected.map(|_| "mine")));
    if let Some(rows) = expected {
        assert_eq!(run_as(server, "ann", "mine", "TABLE t"), rows);
        assert_eq!(run_in(server, "mine", "SELECT tableowner FROM pg_tables WHERE tablename = 't'"), "ann");
    }
}

fn crash_at_each_step(preloaded: bool) {
    let primary = &team(preloaded);
    let standby = preloaded.then(|| primary.standby());
    let servers = || standby.iter().chain([primary]);
    primary.admin().exec("SELECT grant_branch('app', 'ann', max_branches => 1)");
    let mut random = Random::seeded_for(preloaded);
    let is_full = std::env::var("PG_CLONE_CRASH_MATRIX").is_ok_and(|matrix| matrix == "full");
    let early: Vec<_> = CLONE_STEPS.into_iter().chain(["published", "before_commit"]).collect();
    let early = if is_full { early } else { vec![random.choice(early).unwrap()] };
    let mut crash = |role: &str, point: &str, sql: &str| {
        println!("{sql} at {point}");
        let (hold, call) = primary.run_until(&login(primary, role), point, sql);
        if random.bool() {
            primary.power_cut()
        } else {
            primary.kill()
        }
        // A power cut takes the file that holds the call, which may then get a little further.
        let _ = call.try_join();
        hold.release();
        primary.start();
        standby.iter().for_each(|standby| standby.catch_up(primary));
    };
    let check = |expected| servers().for_each(|server| assert_branch(server, expected));
    let steps = || early.iter().copied().chain(["after_commit"]).chain(STEPS);

    for point in steps() {
        crash("ann", point, BRANCH);
        check(None);
    }
    if preloaded {
        eventually("the worker has dropped what was unfinished", || copies(primary).is_empty());
    }
    login(primary, "ann").exec(BRANCH);
    run_as(primary, "ann", "mine", "INSERT INTO t VALUES (2)");
    for point in steps().chain(["evicted"]) {
        crash("ann", point, "SELECT reset_clone('mine')");
        check(Some("1,2"));
    }
    login(primary, "ann").exec("SELECT reset_clone('mine')");
    assert_eq!(copies(primary), ["mine"]);

    primary.admin().exec("SELECT drop_clone('mine')").exec("SELECT clone_database('app', 'mine', owner => 'ann')");
    run_in(primary, "mine", "ALTER TABLE t OWNER TO ann; INSERT INTO t VALUES (3)");
    let (superuser, promote) =
        (primary.admin().value("SELECT user"), "SELECT promote_clone('mine', 'app', force => true)");
    for point in ["published", "before_commit"] {
        crash(&superuser, point, promote);
        check(Some("1,3"));
        assert_eq!(run_in(primary, "app", "TABLE t"), "1");
    }
    crash(&superuser, "after_commit", promote);
    check(None);
    servers().for_each(|server| assert_eq!(run_in(server, "app", "TABLE t"), "1,3"));
    primary.admin().exec("SELECT drop_expired_clones()").exec("CHECKPOINT").exec("SELECT remove_clone_orphans()");
    assert_eq!(primary.databases(), ["app", "postgres", "template0", "template1"]);
    primary.amcheck("app");
}

#[test]
fn no_half_made_branch_is_open_or_stays() {
    crash_at_each_step(false);
}

#[test]
fn no_half_made_branch_is_open_or_stays_preloaded() {
    crash_at_each_step(true);
}

#[test]
fn a_half_made_branch_that_is_being_dropped_does_not_use_up_the_grant() {
    let cluster = &team(true);
    cluster.admin().exec("SELECT grant_branch('app', 'ann', max_branches => 1)");
    let (_first, call) = cluster.run_until(&login(cluster, "ann"), "handed_over", BRANCH);
    cluster.kill();
    assert!(call.try_join().is_err());
    let dropping = cluster.hold("before_commit");
    cluster.configure([("pg_clone.fault", "before_commit:hold")]);
    cluster.start();
    dropping.wait_until_reached();

    let (call, admin) = (login(cluster, "ann").exec("SET pg_clone.fault = ''").spawn(BRANCH), cluster.admin());
    eventually("the call waits", || call.is_finished() || admin.is("SELECT NOT bool_and(granted) FROM pg_locks"));
    dropping.release();
    call.join();
    assert_eq!(copies(cluster), ["mine"]);
}
