//! No removed value is left in a masked snapshot's files.

use super::*;

/// Each place where a database can hold a value, with the letters of the marks that are planted there.
const PLACES: [(&str, &str); 18] = [
    ("rows: plain, generated, unlogged, in a partition, in a tablespace", "ro he ge un pa ts"),
    ("values that are TOASTed or compressed", "to ci cl ct"),
    ("dead rows", "de"),
    ("tables that are emptied, dropped or rewritten", "em dr ye rt"),
    ("dropped columns", "dc dt"),
    ("what rows that are older than a column have in it", "ma mb"),
    ("indexes: B-tree, INCLUDE, GIN, GiST, SP-GiST, BRIN, dead", "bt in gi gs sp br di"),
    ("materialized views", "mv mf mp ms mt mx"),
    ("large objects: unlinked, overwritten, of an emptied table, of none", "lo lp le ln"),
    ("sequences", "sq"),
    ("statistics: extended, of deleted rows, of a dropped table", "ex sd st"),
    ("statistics of what lies elsewhere: foreign and temporary tables, shared catalogs", "fo tm sh"),
    (
        "expressions: defaults, checks, domains, index predicates, policies, views, partition bounds",
        "df ck do ip po vw pb",
    ),
    ("functions, triggers' arguments, labels of enums, names, comments", "fn tg en na co"),
    ("options of wrappers, servers, user mappings and foreign tables", "ow os pw ot"),
    ("definitions of other sessions' temporary tables", "td"),
    ("files of no table", "sf"),
    ("what a trigger or a rule would copy", "tr ru"),
];

const MASK: &str = "SELECT * FROM mask_database('app', 'safe', empty => '{audit.*}', script => $script$
    CREATE TEMPORARY TABLE copy AS TABLE people;
    ANALYZE copy;
    BEGIN; INSERT INTO rolled_back SELECT name FROM people; ROLLBACK;
    DO $$ BEGIN UPDATE users SET email = id::text; COMMIT; DELETE FROM only_dead; COMMIT; END $$;
    ALTER TABLE people ENABLE TRIGGER note;
    UPDATE people SET name = 'p' || (SELECT max(n) FROM untouched), toasted = NULL, inline = '', packed = '', lz4 = '';
    ALTER TABLE narrowed DROP ssn, DROP scan;
    UPDATE unlogged SET v = ''; DELETE FROM elsewhere; DROP TABLE dropped, year_1;
    ALTER TABLE retyped ALTER v TYPE int USING 0;
    UPDATE part_1 SET v = '';
    SELECT lo_unlink(1001), lo_put(1002, 0, 'xxxxxx');
    COMMENT ON TABLE people IS NULL;
    UPDATE watched SET a = '', b = '';
    SELECT setval('counter', 1);
    DROP TABLE defined, listed; DROP VIEW constant; DROP DOMAIN checked; DROP TYPE labels; DROP FUNCTION keyed;
    ALTER FOREIGN TABLE billed OPTIONS (DROP path);
    SET search_path = '' $script$)";

/// Returns a session in the source that has a temporary table.
fn plant(cluster: &Cluster) -> Session {
    cluster.create_tablespace("other", cluster.volume());
    cluster.admin().exec("GRANT CREATE ON TABLESPACE other TO ann");
    as_ann(cluster, include_str!("places.sql"));
    cluster.write_file("remote.txt", &"qzx7fo\n".repeat(3));
    let source = cluster.connect("app");
    source.exec(
        "CREATE EXTENSION file_fdw; CREATE SERVER files FOREIGN DATA WRAPPER file_fdw;
         CREATE FOREIGN TABLE remote (v text) SERVER files OPTIONS (filename 'remote.txt');
         CREATE FOREIGN DATA WRAPPER plain OPTIONS (key 'qzx7ow');
         CREATE SERVER billing FOREIGN DATA WRAPPER plain OPTIONS (host 'qzx7os');
         CREATE FOREIGN TABLE billed () SERVER billing OPTIONS (path 'qzx7ot'); ALTER TABLE billed OWNER TO ann;
         CREATE TEMPORARY TABLE draft (v text DEFAULT 'qzx7td'); CREATE ROLE qzx7sh;
         CREATE USER MAPPING FOR ann SERVER billing OPTIONS (password 'qzx7pw');
         CREATE TEMPORARY TABLE mine AS SELECT mark('tm') FROM generate_series(1, 5);
         CREATE TABLE sampled AS SELECT mark('st') AS v FROM generate_series(1, 5); ALTER TABLE sampled OWNER TO ann",
    );
    source.exec("VACUUM (FREEZE, ANALYZE)").exec("ANALYZE remote, mine, pg_largeobject, pg_user_mapping");
    source.exec("DELETE FROM thinned; UPDATE overwritten SET v = ''").exec("VACUUM FULL thinned");
    source.exec("DELETE FROM only_dead; DROP TABLE sampled; REFRESH MATERIALIZED VIEW profile");
    source.exec("UPDATE pg_index SET (indisvalid, indisready, indislive) = (false, false, false) WHERE indexrelid = 'dead'::regclass");
    // What a crash leaves of a table that was being loaded.
    for name in ["4000000", "4000001.1"] {
        cluster.write_file(&format!("base/{}/{name}", cluster.database_oid("app")), &format!("{:8192}", "qzx7sf"));
    }
    source
}

#[test]
fn no_removed_value_is_left_in_any_file() {
    at_both_levels(|cluster, _| {
        let ann = app_of_ann(cluster);
        let source = plant(cluster);
        let planted = BTreeSet::from_iter(PLACES.iter().flat_map(|(_, marks)| marks.split(' ')));
        assert_eq!(marks(cluster, "app"), Vec::from_iter(planted));
        let before = cluster.fingerprint("app");

        // While this transaction is open, VACUUM FULL would keep each row that the script removes.
        let bystander = cluster.admin();
        bystander.exec("BEGIN; SELECT pg_current_xact_id()");
        assert_eq!(ann.row(MASK).text("database"), "safe");
        bystander.exec("COMMIT");

        assert_masked(cluster, "safe");
        assert_eq!(cluster.fingerprint("app"), before);
        cluster.try_connect("safe").err().unwrap().has_code("55000");
        inside(cluster, "safe", |cluster, clone| {
            assert_masked(cluster, clone);
            cluster.visit(clone, |masked| {
                let catalogs = "SELECT s::text FROM pg_statistic s UNION ALL SELECT s::text FROM pg_stats_ext s
                                UNION ALL SELECT s::text FROM pg_stats_ext_exprs s";
                assert!(source.rows(catalogs).concat().contains(MARK) && !masked.rows(catalogs).concat().contains(MARK));
                let counts = "SELECT (SELECT count(*) FROM users), (SELECT count(*) FROM audit.log), (SELECT min(v) FROM hidden),
                                     (SELECT count(*) FROM stacked), (SELECT count(*) FROM of_parent), lo_get(1003)";
                assert_eq!(masked.value(counts), "200|0|p20000|20|20|\\x6b657074");
                assert_eq!(masked.int("SELECT count(*) FROM pg_stats WHERE tablename IN ('users', 'untouched')"), 4);
                masked.exec("SET restrict_nonsystem_relation_kind = ''").fails("TABLE remote").mentions("no handler");
                for kept in ["untouched", "of_untouched", "part_2"] {
                    let file = format!("SELECT pg_relation_filepath('{kept}') ~ ('/' || {} || '$')", source.value(format!("SELECT pg_relation_filenode('{kept}')")));
                    assert!(masked.is(file), "{kept} was rewritten");
                }
            });
            cluster.amcheck(clone);
        });
        let untouched = source.value("SELECT pg_relation_filenode('untouched')");
        let unshared = format!("SELECT count(*) FROM database_diff('app', 'safe') WHERE relfilenode = {untouched}");
        assert_eq!(cluster.admin().int(unshared), 0);
    });
}

#[test]
fn a_standby_and_crash_recovery_have_the_masked_files_too() {
    let cluster = &quiet_cluster(Fs::Xfs, true).set("hot_standby_feedback", "on").set("wal_level", "logical").start();
    let ann = app_of_ann(cluster);
    cluster.write_file(&format!("base/{}/4000000", cluster.database_oid("app")), &format!("{:8192}", "qzx7sf"));
    let standby = cluster.standby_with(cluster.volume(), |same| same.set("wal_receiver_status_interval", "1s"));
    // Its feedback holds back every database's horizon on the primary.
    let reader = standby.admin();
    reader.exec("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
    cluster.admin().wait_until("SELECT count(xmin) = 1 FROM pg_replication_slots");

    cluster.admin().exec("SELECT pg_create_logical_replication_slot('decoding', 'pgoutput')");

    ann.exec(format!("SELECT mask_database('app', 'safe', {SCRIPT})"));
    standby.catch_up(cluster);
    assert_eq!(marks(&standby, "app"), ["ro", "sf"]);
    assert_masked(&standby, "safe");
    drop((reader, standby));
    cluster.power_cut();
    cluster.start();
    assert_masked(cluster, "safe");
    assert_eq!(query_in(cluster, "safe", "SELECT count(*) FROM users WHERE email = id::text"), "200");
}

#[test]
fn no_reused_folder_brings_the_real_data_back() {
    let cluster = &quiet_cluster(Fs::Xfs, true).start();
    let ann = app_of_ann(cluster);
    // The failed call, and the dropped clone, each leave a folder full of real data for reuse.
    ann.fails("SELECT mask_database('app', 'safe', script => 'SELECT 1 / 0')").has_code("22012");
    ann.exec("SELECT clone_database('app', 'real')").exec("SELECT drop_clone('real')");
    for _ in 0..2 {
        ann.exec(format!("SELECT mask_database('app', 'safe', {SCRIPT}, replace => true)"));
        ann.exec("SELECT keep_ready('safe', 1)");
        cluster.wait_until_ready_folders("safe", 1);
        ann.exec("SELECT clone_database('safe', 'dev')");
        assert_masked(cluster, "safe");
        assert_masked(cluster, "dev");
        ann.exec("SELECT drop_clone('dev')");
    }
    // Nor does a masked folder pass for the source's.
    ann.exec("SELECT drop_clone('safe')").exec("SELECT clone_database('app', 'real')");
    cluster.assert_same("app", "real");
    assert_tidy(cluster);
}
