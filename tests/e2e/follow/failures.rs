//! Errors, cancels, crashes and failovers, on either side.

use super::*;

#[test]
fn a_call_that_fails_leaves_nothing_and_a_refresh_keeps_the_old_follower() {
    let pair = Pair::new();
    let admin = pair.here.admin();
    for step in STEPS {
        admin.exec(format!("SET pg_clone.fault = '{step}:error'")).fails(pair.call("logical", "")).mentions(step);
        pair.assert_nothing_is_left();
    }
    pair.follow("logical");
    pair.app().exec("DROP VIEW names");
    admin.exec("SET pg_clone.fault = 'follow_restored:error'").fails("SELECT refresh_follower('prod')");
    pair.assert_tidy();
    assert_eq!(pair.on_production(), "1|1");
    assert_eq!(pair.here.connect("prod").int("SELECT count(*) FROM names"), 100);
    assert!(admin.is("SELECT last_error LIKE '%follow_restored' FROM pg_clone_followers"));

    let ballast = pair.here.volume().fill(64 * MIB);
    admin.exec("RESET pg_clone.fault").fails("SELECT refresh_follower('prod')").has_code("53100");
    drop(ballast);
    eventually("there is room", || pair.here.volume().free_bytes() > GIB);
    assert!(pair.refresh());
    pair.assert_current();
}

#[test]
fn a_cancel_or_a_lost_connection_ends_the_programs() {
    let pair = Pair::new();
    let (admin, root, locker) = (pair.here.admin(), pair.production.admin(), pair.app());
    let endings: [&dyn Fn(&Background); 3] = [
        &|call| {
            eventually("progress is reported", || admin.notices().iter().any(|it| it.contains("pg_dump has written")));
            call.cancel();
        },
        &|_| _ = root.exec("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'app'"),
        &|_| {
            _ = pair
                .here
                .admin()
                .exec("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE query LIKE 'SELECT follow_%'")
        },
    ];
    for end in endings {
        let (hold, call) = pair.here.run_until(&admin, "follow_surveyed", pair.call("logical", ""));
        locker.exec("BEGIN; LOCK cache");
        hold.release();
        root.wait_until("SELECT count(*) > 0 FROM pg_locks WHERE NOT granted");
        end(&call);
        call.fails();
        pair.assert_tidy();
        locker.exec("ROLLBACK");
        pair.assert_nothing_is_left();
    }
}

#[test]
fn a_crash_at_any_step_leaves_no_slot_that_is_not_watched() {
    let pair = Pair::new();
    pair.follow("logical");
    for (number, step) in STEPS.into_iter().enumerate() {
        pair.app().exec(format!("ALTER TABLE customer ADD c{number} int DEFAULT 1"));
        let admin = pair.here.admin();
        pair.here.crashing(|| {
            admin.exec(format!("SET pg_clone.fault = '{step}:crash'")).fails("SELECT refresh_follower('prod')")
        });
        let subscriptions = pair.here.admin().int("SELECT count(*) FROM pg_subscription");
        pair.app().wait_until(format!("SELECT count(*) = {subscriptions} FROM pg_replication_slots"));
    }
    assert!(pair.refresh());
    pair.assert_current();
    pair.assert_tidy();
    assert_eq!(pair.on_production(), "1|1");
}

#[test]
fn restarts_cost_no_copy_and_a_failover_or_a_restored_backup_loses_no_row() {
    let mut pair = Pair::new();
    pair.follow("logical");
    pair.production.restart();
    pair.app().exec(CHANGES);
    pair.here.kill();
    pair.here.start();
    assert!(!pair.refresh());
    pair.assert_current();

    for is_promoted in [true, false] {
        // The slot counts these changes as delivered, and the copy never gets them.
        let copy = pair.here.standby();
        copy.stop();
        pair.app().exec(CHANGES);
        pair.refresh();
        let end = pair.app().value("SELECT pg_current_wal_flush_lsn()");
        pair.app().wait_until(format!("SELECT confirmed_flush_lsn >= '{end}' FROM pg_replication_slots"));
        pair.here.kill();
        if is_promoted {
            copy.start();
            copy.promote();
        } else {
            fs::remove_file(copy.data_dir().join("standby.signal")).unwrap();
            copy.start();
        }
        pair.here = copy;
        pair.refresh();
        pair.assert_current();
        assert_eq!(pair.on_production(), "1|1");
    }
}

#[test]
fn a_restored_backup_leaves_the_slot_to_a_server_that_still_uses_it() {
    let pair = Pair::new();
    pair.follow("logical");
    for call in ["", "SELECT refresh_follower('prod')", "DROP DATABASE prod WITH (FORCE)"] {
        // The watcher's first round comes after this long.
        let interval = if call.is_empty() { "1s" } else { "10s" };
        let copy = pair.here.backup_with(Fs::Xfs, |recipe| recipe.set("wal_receiver_status_interval", interval));
        copy.start();
        if !call.is_empty() {
            eventually("the apply worker is stopped", || {
                copy.log().text().contains("ERROR:  this server has been promoted")
            });
        }
        copy.admin().exec(call).wait_until("SELECT count(*) = 0 FROM pg_clone_followers WHERE method = 'logical'");
        pair.app().exec(CHANGES);
        assert!(!pair.refresh());
        pair.assert_current();
        assert_eq!(pair.on_production(), "1|1");
    }
}

#[test]
fn what_is_left_on_an_unreachable_production_is_named() {
    let pair = Pair::new();
    let admin = pair.follow("logical");
    // PostgreSQL makes another slot to copy this table, and fails.
    pair.app().exec("CREATE TABLE picky (id int PRIMARY KEY CHECK (current_database() = 'shop'))");
    pair.app().exec("INSERT INTO picky VALUES (1)");
    admin.fails("SELECT refresh_follower('prod')").mentions("picky");
    pair.here.alter_system("wal_retrieve_retry_interval", "'1h'");
    admin.wait_until("SELECT count(*) = 0 FROM pg_stat_subscription WHERE relid IS NOT NULL");
    pair.app().wait_until("SELECT count(*) = 2 FROM pg_replication_slots");

    pair.production.stop();
    admin.wait_until("SELECT last_error LIKE '%connection to production failed%' FROM pg_clone_followers");
    admin.fails("SELECT refresh_follower('prod')").has_code("08001");
    let warning = admin.exec("SELECT unfollow_database('prod')").warnings().pop().unwrap();
    pair.production.start();
    pair.app().exec(warning.mentions("may be left on production").hint.split_once(": ").unwrap().1);
    assert_eq!(pair.on_production(), "0|0");
}
