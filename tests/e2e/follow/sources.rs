//! Productions as they are: with more than the role may read, and more than this server can create.

use super::*;

fn create_reader(pair: &Pair) -> Session {
    let root = pair.production.connect("shop");
    root.exec(format!(
        "CREATE ROLE reader LOGIN PASSWORD {}; ALTER ROLE reader SET default_transaction_read_only = on;
         GRANT SELECT ON ALL TABLES IN SCHEMA public TO reader; GRANT SELECT ON ALL SEQUENCES IN SCHEMA public TO reader",
        literal(PASSWORD)
    ));
    root
}

#[test]
fn the_error_names_every_obstacle_and_exclude_leaves_them_out() {
    let pair = Pair::new();
    create_reader(&pair).exec(
        "CREATE EXTENSION hstore; CREATE EXTENSION ltree; CREATE EXTENSION postgres_fdw;
         UPDATE pg_extension SET extname = 'cloud_' || extname WHERE extname IN ('hstore', 'ltree');
         CREATE TABLE tagged (tags hstore); CREATE INDEX by_tag ON customer (hstore(name, name));
         CREATE SCHEMA vault; CREATE TABLE vault.keys (id int PRIMARY KEY); COMMENT ON SCHEMA vault IS 'keep out';
         CREATE TABLE \"Salary\" (id serial PRIMARY KEY) PARTITION BY HASH (id);
         CREATE TABLE part PARTITION OF \"Salary\" FOR VALUES WITH (MODULUS 1, REMAINDER 0);
         ALTER TABLE orders ADD key int REFERENCES vault.keys; CREATE VIEW pay AS TABLE \"Salary\"; COMMENT ON VIEW pay IS 'x';
         CREATE TABLE tenant AS SELECT 1 AS id; ALTER TABLE tenant ENABLE ROW LEVEL SECURITY;
         CREATE SERVER other FOREIGN DATA WRAPPER postgres_fdw; CREATE FOREIGN TABLE remote (id int) SERVER other;
         CREATE USER MAPPING FOR reader SERVER other OPTIONS (password 'theirs');
         CREATE FUNCTION on_ddl() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN END';
         CREATE EVENT TRIGGER on_ddl ON ddl_command_end EXECUTE FUNCTION on_ddl();
         CREATE CAST (varchar AS uuid) WITH INOUT AS IMPLICIT;
         CREATE FUNCTION quietly() RETURNS int LANGUAGE sql SET log_statement = 'none' RETURN 1;
         GRANT SELECT ON tenant, tagged TO reader; ALTER DATABASE shop SET search_path = other, public",
    );
    let (admin, call) = (pair.here.admin(), |exclude: &str| {
        super::call(&pair.production, "reader", "dump", &format!(", exclude => ARRAY[{exclude}]::text[]"))
    });
    let error = admin.fails(call(""));
    for name in
        ["cloud_hstore", "cloud_ltree", "schema vault", "public.\"Salary\"", "rows of public.tenant", "2 of the large"]
    {
        error.has_code("55000").mentions(name);
    }
    admin.fails(call("'salary'")).has_code("42704");
    let most = "'cloud_*', 'vault.*', '\"Salary\"', 'public.tenant', 'pg_largeobject'";
    assert_eq!(admin.fails(call(most)).detail, "- table public.tagged depends on what is left out");
    pair.assert_nothing_is_left();

    admin.exec(call(&format!("{most}, 'tagged'")));
    let warning = admin.warnings().remove(0);
    for name in ["event trigger on_ddl", "server other", "view public.pay", "index public.by_tag", "orders_key_fkey"] {
        warning.mentions(name);
    }
    warning.mentions("cast from character varying to uuid").mentions("function public.quietly()");
    assert_eq!(pair.here.connect("prod").value("SHOW search_path"), "other, public");
    pair.production.connect("shop").exec(
        "DROP EVENT TRIGGER on_ddl; DROP SERVER other CASCADE; DROP TABLE \"Salary\", tenant, tagged CASCADE;
         DROP CAST (varchar AS uuid); DROP FUNCTION quietly; DROP SCHEMA vault CASCADE; DROP EXTENSION cloud_hstore, cloud_ltree CASCADE;
         SELECT lo_unlink(oid) FROM pg_largeobject_metadata",
    );
    pair.assert_current();
    // That an excluded table has gone needs no human.
    admin.exec("SELECT refresh_follower('prod')").warnings()[0].mentions("nothing on production matches");
}

#[test]
fn tables_with_row_security_are_copied_whole() {
    let pair = Pair::new();
    pair.app().exec(
        "CREATE TABLE tenant (id int PRIMARY KEY); INSERT INTO tenant VALUES (1), (2);
         CREATE MATERIALIZED VIEW tenants AS TABLE tenant;
         CREATE POLICY own ON tenant TO app USING (id = 1); COMMENT ON POLICY own ON tenant IS 'one';
         ALTER TABLE tenant ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY",
    );
    let admin = pair.here.admin();
    admin.fails(pair.call("logical", "")).mentions("row security would hide rows of public.tenant");
    pair.production.admin().exec("ALTER ROLE app BYPASSRLS");
    admin.exec(pair.call("logical", ""));
    pair.app().exec("INSERT INTO tenant VALUES (3)");
    assert!(!pair.refresh());
    let follower = pair.here.connect("prod");
    assert_eq!(follower.value("SELECT count(*), (SELECT count(*) FROM tenants) FROM tenant"), "3|3");
    assert_eq!(follower.exec("SET ROLE pgclone_follower").value("TABLE tenant"), "1");
}

#[test]
fn a_standby_with_another_encoding_can_be_dumped() {
    let pair = Pair::new();
    let root = pair.production.admin();
    root.exec("ALTER DATABASE shop RENAME TO utf8")
        .exec("CREATE DATABASE shop OWNER app ENCODING 'LATIN1' TEMPLATE template0");
    pair.production.connect("shop").exec("CREATE EXTENSION citext; CREATE TABLE \"Geheim ß\" ()");
    pair.app().exec(include_str!("shop.sql")).exec("TRUNCATE cache");
    let standby = pair.production.standby();
    standby.catch_up(&pair.production);
    let admin = pair.here.admin();
    admin.fails(call(&standby, "app", "logical", ", exclude => ARRAY['\"Geheim ß\"']")).mentions("is a standby");
    admin.exec(call(&standby, "app", "dump", ", exclude => ARRAY['\"Geheim ß\"']"));
    admin.warnings()[0].mentions("unlogged relations are empty in the copy: public.cache");
    pair.production.connect("shop").exec("DROP TABLE \"Geheim ß\"");
    pair.assert_current();
    assert_eq!(pair.here.connect("prod").value("SHOW server_encoding"), "LATIN1");
}

#[test]
fn a_table_that_is_rewritten_before_pg_dump_locks_it_keeps_its_rows() {
    let pair = Pair::new();
    let rewrites =
        ["TRUNCATE payment; INSERT INTO payment VALUES (7)", "ALTER TABLE payment ALTER id TYPE int USING id + 1"];
    for (method, rewrite) in METHODS.into_iter().zip(rewrites) {
        let admin = pair.here.admin();
        let (hold, call) = pair.here.run_until(&admin, "follow_surveyed", pair.call(method, ""));
        pair.app().exec(rewrite);
        hold.release();
        call.join();
        pair.assert_current();
        admin.exec("DROP DATABASE prod WITH (FORCE)");
    }
}

#[test]
fn the_users_rows_in_an_extensions_table_are_copied() {
    for bindir in [bindir(), bare_bindir()] {
        let folder = as_server_user(bindir.join("pg_config")).arg("--sharedir").run() + "/extension";
        fs::write(format!("{folder}/lookup.control"), "default_version = '1'").unwrap();
        let script =
            "CREATE TABLE codes (id serial PRIMARY KEY, is_own bool DEFAULT true); INSERT INTO codes VALUES (0, false);
                      SELECT pg_extension_config_dump('codes', 'WHERE is_own');
                      SELECT pg_extension_config_dump('codes_id_seq', '')";
        fs::write(format!("{folder}/lookup--1.sql"), script).unwrap();
    }
    let pair = Pair::new();
    let root = pair.production.connect("shop");
    root.exec("CREATE SCHEMA tools; CREATE EXTENSION lookup SCHEMA tools; GRANT pg_read_all_data TO app");
    root.exec("INSERT INTO tools.codes DEFAULT VALUES");
    pair.follow("logical");
    pair.assert_current();
    root.exec("DELETE FROM tools.codes WHERE is_own; INSERT INTO tools.codes DEFAULT VALUES");
    assert!(!pair.refresh());
    pair.assert_current();
    assert_eq!(pair.here.connect("prod").rows("SELECT id FROM tools.codes ORDER BY id"), ["0", "2"]);
}

#[test]
fn an_extra_snapshot_does_not_refresh_the_follower() {
    let pair = Pair::new();
    let admin = pair.follow("dump");
    let schedule = |name| format!("SELECT schedule_snapshots('prod', '{name}', '1 day', 2, keep_wal => true)");
    let second = admin.exec(schedule("one")).value("SELECT clock_timestamp()");
    admin.exec(schedule("two")).wait_until(format!("SELECT min(last_success) > '{second}' FROM pg_clone_schedules"));
    // The first copy, and one for each schedule's first run.
    assert_eq!(pair.here.log().text().matches("its earlier contents").count(), 2);
}
