//! Which of the source's triggers, rules and functions run during masking, and as whom.

use super::*;

const HISTORY: &str = "
    CREATE TABLE history (v text);
    CREATE FUNCTION remember() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN INSERT INTO history VALUES (TG_NAME); RETURN NULL; END';";

const STATES: &str = "
    SELECT tgrelid::regclass || '.' || tgname || '=' || tgenabled::text FROM pg_trigger
    UNION ALL SELECT rulename || '=' || ev_enabled::text FROM pg_rewrite WHERE oid >= 16384
    UNION ALL SELECT evtname || '=' || evtenabled::text FROM pg_event_trigger ORDER BY 1";

#[test]
fn only_triggers_that_the_script_turns_on_run_and_the_snapshot_has_them_all_as_they_were() {
    let (cluster, ann) = &start();
    as_ann(cluster, HISTORY);
    as_ann(
        cluster,
        "CREATE TABLE orders (buyer text REFERENCES users (email) ON UPDATE CASCADE) PARTITION BY LIST (buyer);
         CREATE TABLE all_orders PARTITION OF orders DEFAULT; INSERT INTO orders SELECT email FROM users;
         CREATE TABLE log (); CREATE TRIGGER emptied AFTER TRUNCATE ON log EXECUTE FUNCTION remember();
         CREATE TRIGGER plain AFTER UPDATE ON users FOR EACH ROW EXECUTE FUNCTION remember();
         CREATE TRIGGER always AFTER UPDATE ON users EXECUTE FUNCTION remember();
         CREATE TRIGGER replica AFTER UPDATE ON users EXECUTE FUNCTION remember();
         CREATE TRIGGER wanted AFTER UPDATE ON users EXECUTE FUNCTION remember();
         CREATE CONSTRAINT TRIGGER cascaded AFTER UPDATE ON orders FOR EACH ROW EXECUTE FUNCTION remember();
         CREATE RULE soft AS ON DELETE TO users DO INSTEAD INSERT INTO history VALUES (OLD.email);
         ALTER TABLE users ENABLE ALWAYS TRIGGER always, ENABLE REPLICA TRIGGER replica, DISABLE TRIGGER wanted,
                           ENABLE ALWAYS RULE soft",
    );
    run_in(
        cluster,
        "app",
        "CREATE FUNCTION on_ddl() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO history VALUES (TG_TAG); END';
         CREATE EVENT TRIGGER on_ddl ON ddl_command_end EXECUTE FUNCTION on_ddl();
         ALTER DATABASE app SET session_replication_role = replica",
    );
    let script = "ALTER TABLE users ENABLE TRIGGER wanted; UPDATE users SET email = id;
                  DELETE FROM orders WHERE buyer = '1'; DELETE FROM users WHERE id = 1";
    ann.exec(format!("SELECT mask_database('app', 'safe', {}, '{{log}}')", literal(script)));
    assert_masked(cluster, "safe");
    let outcome = "SELECT (SELECT string_agg(DISTINCT v, ' ') FROM history), count(*), count(buyer)
                   FROM users LEFT JOIN orders ON buyer = email";
    assert_eq!(query_in(cluster, "safe", outcome), "wanted|199|199");
    assert_eq!(query_in(cluster, "safe", STATES), run_in(cluster, "app", STATES).join(","));
    ann.fails("SELECT mask_database('app', 'broken', 'DELETE FROM users')").has_code("23503");

    ann.exec("SELECT mask_database('app', 'grown', $$CREATE TABLE more PARTITION OF orders FOR VALUES IN ('')$$)");
    assert!(query_in(cluster, "grown", STATES).contains("more.cascaded=O"));
}

#[test]
fn a_search_column_follows_the_masked_text() {
    let (cluster, ann) = &start();
    as_ann(
        cluster,
        "ALTER TABLE users ADD words tsvector;
         CREATE TRIGGER words BEFORE UPDATE ON users FOR EACH ROW
             EXECUTE FUNCTION tsvector_update_trigger(words, 'pg_catalog.simple', email);
         UPDATE users SET email = email || 'x'",
    );
    ann.exec(format!("SELECT mask_database('app', 'safe', {SCRIPT})"));
    assert_masked(cluster, "safe");
}

#[test]
fn a_write_to_a_view_whose_trigger_is_off_is_an_error() {
    let (cluster, ann) = &start();
    as_ann(cluster, HISTORY);
    as_ann(
        cluster,
        "CREATE VIEW people AS TABLE users;
         CREATE TRIGGER instead INSTEAD OF UPDATE ON people FOR EACH ROW EXECUTE FUNCTION remember()",
    );
    ann.fails("SELECT mask_database('app', 'safe', 'UPDATE people SET email = id')")
        .has_code("55000")
        .mentions("people");
}

#[test]
fn no_function_of_the_owners_runs_as_the_superuser_who_masks() {
    let (cluster, _) = &start();
    as_ann(
        cluster,
        "CREATE FUNCTION checked(n int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN
             ASSERT current_database() = 'app' OR (current_user, session_user) = ('ann', 'ann'); RETURN n;
         END $$;
         ALTER TABLE users ADD CHECK (checked(id) > 0); CREATE INDEX ON users (checked(id));
         CREATE MATERIALIZED VIEW ids AS SELECT checked(id) FROM users",
    );
    let admin = cluster.admin();
    admin.exec(format!("SELECT mask_database('app', 'safe', {SCRIPT})"));
    assert_masked(cluster, "safe");
    admin.exec(format!("BEGIN; SELECT schedule_snapshots('app', 'nightly', '1 day', 1, {SCRIPT}); COMMIT"));
    admin.wait_until("SELECT last_success IS NOT NULL OR failures > 0 FROM pg_clone_schedules");
    assert_eq!(admin.value("SELECT last_error FROM pg_clone_schedules"), "NULL");
    assert_masked(cluster, "nightly");

    // Whoever may only copy a template would run them as itself.
    admin.exec("CREATE ROLE bob LOGIN CREATEDB; ALTER DATABASE app IS_TEMPLATE true");
    let bob = cluster.connect_as("bob", "postgres");
    bob.fails("SELECT mask_database('app', 'bobs', 'SELECT')").has_code("42501").mentions("ann");
}
