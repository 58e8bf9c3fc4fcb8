//! Who can reach the data and the password, and as whom production's code runs.

use super::*;

#[test]
fn only_a_superuser_follows_and_only_the_owner_reads() {
    let pair = Pair::new();
    let admin = pair.here.admin();
    admin.exec("CREATE ROLE eve LOGIN CREATEDB; CREATE ROLE keeper LOGIN; CREATE ROLE boss IN ROLE postgres");
    pair.here.write_file("pg_hba.conf", "local all all trust\n");
    admin.exec("SELECT pg_reload_conf()");
    let eve = eventually_some("eve can log in", || pair.here.try_connect_as("eve", "postgres").ok());
    eve.fails(pair.call("dump", "")).has_code("42501");
    for owner in ["postgres", "boss"] {
        admin.fails(pair.call("dump", &format!(", owner => '{owner}'"))).mentions("cannot own a follower");
    }
    admin
        .exec("CREATE ROLE pgclone_follower ROLE eve")
        .fails(pair.call("dump", ""))
        .mentions("has a password or members");
    admin.fails(pair.call("dumb", "")).has_code("22023");
    admin.fails(pair.call("dump", ", publication => 'p'")).has_code("22023");
    admin.fails("SELECT refresh_follower('postgres')").has_code("42809");

    admin.exec(pair.call(" Dump ", ", owner => 'keeper'"));
    pair.here.try_connect_as("eve", "prod").err().unwrap().has_code("42501");
    for call in ["refresh_follower('prod')", "unfollow_database('prod')", "clone_database('prod', 'x')"] {
        eve.fails(format!("SELECT {call}")).has_code("42501");
    }
    assert_eq!(eve.value("SELECT database, connection FROM pg_clone_followers"), "prod|NULL");
    admin.fails("DROP ROLE pgclone_key").has_code("2BP01");

    pair.here.connect_as("keeper", "postgres").exec("SELECT refresh_follower('prod')");
    let sessions = [pair.here.connect_as("keeper", "prod"), pair.here.connect("prod")];
    for write in ["DELETE FROM payment", "DROP TABLE cache", "SELECT nextval('ticket')", "TRUNCATE payment"] {
        for session in &sessions {
            session.fails(format!("SET transaction_read_only = off; {write}")).has_code("25006");
        }
    }
    admin.exec("SELECT snapshot_database('prod', 'snap'), clone_database('prod', 'copy')");
    pair.here.connect("copy").exec("DELETE FROM payment");
    admin.exec("SELECT restore_database('prod', 'snap', force => true)");
    let keeper = pair.here.connect_as("keeper", "prod");
    keeper.fails("DELETE FROM payment").has_code("25006");
    assert_eq!(admin.value("SELECT refreshed_at, lag FROM pg_clone_followers"), "NULL|NULL");
    admin.exec("SELECT unfollow_database('prod')");
    keeper.exec("DELETE FROM payment");
    assert_eq!(admin.int("SELECT count(*) FROM pg_clone_followers"), 0);
}

#[test]
fn the_password_shows_nowhere() {
    let pair = Pair::new();
    pair.here.alter_system("log_min_duration_statement", "0");
    let (admin, other, locker) = (pair.here.admin(), pair.here.admin(), pair.app());
    locker.exec("BEGIN; LOCK cache");
    let call = admin.spawn(pair.call("dump", ""));
    pair.production.admin().wait_until("SELECT count(*) > 0 FROM pg_locks WHERE NOT granted");
    let mut seen = programs(&pair.here);
    assert!(seen.concat().contains("user=app"), "{seen:?}");
    seen.extend(other.rows("SELECT query FROM pg_stat_activity"));
    locker.exec("COMMIT");
    call.join();
    admin.exec("DROP DATABASE prod");

    let wrong = admin.fails(pair.call("dump", "").replace("s3cr", "s3crs3cr"));
    seen.push(wrong.has_code("08001").mentions("password authentication failed").to_string());
    for invalid in ["host=x password=a s3cret", "postgresql://app:s3cret%zz@x/shop"] {
        seen.push(admin.fails(format!("SELECT follow_database('{invalid}', 'prod')")).has_code("22023").to_string());
    }
    // None of these gets as far as the function.
    admin.fails(pair.call("dump", ", exclud => '{}'")).has_code("42883");
    admin.fails("SELECT FOLLOW_DATABASE('postgresql://app:s3cret@x/shop)").has_code("42601");
    admin.exec("SET log_statement = 'all'").fails("SELECT follow_database('password = s3cret', 1 / 0 || '')");
    pair.follow("logical");
    for relation in ["pg_clone_followers", "pg_db_role_setting", "pg_stat_subscription", "pg_stat_activity"] {
        seen.extend(other.rows(format!("TABLE {relation}")));
    }
    seen.push(pair.here.log().text());
    assert!(seen.concat().contains("follow_database"));
    assert_eq!(Vec::from_iter(seen.iter().flat_map(|text| text.lines()).filter(|line| line.contains("s3cr"))), [""; 0]);
}

#[test]
fn productions_code_never_runs_as_a_superuser() {
    let pair = Pair::new();
    // The check fails wherever it has a superuser's rights, or runs in a superuser's process.
    pair.app().exec(
        "CREATE FUNCTION is_harmless(int) RETURNS bool IMMUTABLE LANGUAGE plpgsql AS $$
         DECLARE was text := current_setting('role'); is_super bool;
         BEGIN
             IF current_database() = 'shop' THEN RETURN true; END IF;
             BEGIN PERFORM set_config('role', 'none', true); EXCEPTION WHEN insufficient_privilege THEN was := NULL; END;
             is_super := (SELECT bool_or(rolsuper) FROM pg_catalog.pg_roles WHERE rolname IN (current_user, session_user));
             IF was IS NOT NULL THEN PERFORM set_config('role', was, true); END IF;
             IF is_super THEN RAISE 'a superuser runs this'; END IF;
             RETURN true;
         END $$;
         CREATE TABLE checked (id serial PRIMARY KEY CHECK (is_harmless(id)));
         CREATE INDEX ON checked (id) WHERE is_harmless(0);
         CREATE UNLOGGED TABLE copied (id int CHECK (is_harmless(id)));
         CREATE MATERIALIZED VIEW viewed AS SELECT is_harmless(1);
         INSERT INTO checked DEFAULT VALUES",
    );
    pair.follow("logical");
    pair.app().exec("INSERT INTO checked DEFAULT VALUES; INSERT INTO copied VALUES (1); CREATE TABLE later (LIKE checked INCLUDING ALL)");
    pair.app().exec("INSERT INTO later DEFAULT VALUES");
    assert!(!pair.refresh());
    pair.assert_current();
    assert!(!pair.here.log().text().contains("ERROR:  a superuser runs this"));
    let owners = "SELECT DISTINCT relowner::regrole FROM pg_class WHERE relnamespace = 'public'::regnamespace";
    assert_eq!(pair.here.connect("prod").value(owners), "pgclone_follower");
}
