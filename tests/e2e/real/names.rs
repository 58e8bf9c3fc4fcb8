//! Names and option values as users type them, and a search path that is set against us.

use std::collections::BTreeSet;

use super::*;

#[test]
fn odd_names_stay_text_in_every_operation() {
    let cluster = Cluster::on(Fs::Xfs).preloaded(true).set("pg_clone.intercept", "on").start();
    cluster.create_database("src").exec("CREATE TABLE t AS SELECT 1 AS n");
    let admin = cluster.admin();
    let lineage = |name: &str| {
        admin.rows(format!("SELECT kind, source FROM pg_clone_databases WHERE database = {}", literal(name)))
    };
    let (longest, multibyte) = ("x".repeat(62), "é".repeat(31));
    for odd in
        ["Src", " a b ", "q\"; DROP DATABASE src; --", "it's \\ %s %n {0}", "../1", "a=b,c", &longest, &multibyte]
    {
        let names = ["1", "2", "3", "4"].map(|suffix| format!("{odd}{suffix}"));
        let [clone, snapshot, kept, _] = names.each_ref().map(|name| literal(name));
        assert_eq!(admin.value(format!("SELECT database FROM clone_database('src', {clone})")), names[0]);
        admin.exec(format!("SELECT snapshot_database({clone}, {snapshot})"));
        cluster.connect(&names[0]).exec("UPDATE t SET n = 2");
        assert!(admin.is(format!("SELECT count(*) > 0 FROM database_diff({clone}, {snapshot})")));
        assert_eq!(admin.value(format!("SELECT * FROM table_diff({snapshot}, {clone})")), "public.t|1|0|1|f");
        assert!(admin.is(format!("SELECT shared_bytes > 0 FROM database_usage({clone})")));
        admin.exec(format!("SELECT restore_database({clone}, {snapshot}, force => true, keep_as => {kept})"));
        assert_eq!(cluster.connect(&names[0]).int("TABLE t"), 1);

        admin.exec(format!("CREATE DATABASE {} TEMPLATE {}", ident(&names[3]), ident(&names[2])));
        assert_eq!(cluster.connect(&names[3]).int("TABLE t"), 2);
        let (of_clone, of_kept) = (format!("snapshot|{}", names[0]), format!("clone|{}", names[2]));
        assert_eq!(names.each_ref().map(|name| lineage(name)).concat(), ["clone|src", &of_clone, &of_clone, &of_kept]);

        let branch = literal(&names[3]);
        admin.exec(format!("DROP DATABASE {} WITH (FORCE)", ident(&names[3])));
        admin.exec(format!("CREATE ROLE {}", ident(&names[0]))).exec(format!("SELECT grant_branch({kept}, {clone})"));
        admin.exec(format!("SET ROLE {}", ident(&names[0])));
        assert_eq!(admin.value(format!("SELECT database FROM branch_database({kept}, {branch})")), names[3]);
        admin.exec(format!("SELECT reset_clone({branch})")).exec("RESET ROLE");
        admin.exec(format!("SELECT drop_clone({branch})")).exec(format!("SELECT clone_database({kept}, {branch})"));
        admin.exec(format!(
            "SELECT promote_clone({branch}, replacing => {clone}, force => true, discard_writes => true)"
        ));
        assert_eq!(cluster.connect(&names[0]).int("TABLE t"), 2);

        admin
            .exec(format!("DROP DATABASE {} WITH (FORCE)", ident(&names[0])))
            .exec(format!("SELECT drop_clone({snapshot})"));
        admin.exec(format!("SELECT set_clone_expiry({kept}, '0')"));
        eventually("the snapshot has expired", || lineage(&names[2]).is_empty());
        assert_eq!(cluster.databases(), ["postgres", "src", "template0", "template1"]);
    }
}

#[test]
fn option_values_count_in_any_letter_case() {
    let cluster = Cluster::on(Fs::Xfs).preloaded(true).start();
    let source = cluster.create_sample("src");
    for (value, method) in [("AUTO", "reflink"), ("Always", "reflink"), ("nEVER", "copy")] {
        assert_eq!(
            source.value(format!("SELECT method FROM clone_database('src', '{value}', reflink => '{value}')")),
            method
        );
    }
    source.exec("VACUUM t");
    for fork in ["MAIN", "Fsm", "vM"] {
        assert_eq!(
            source.value(format!("SELECT DISTINCT fork FROM relation_extents('t', '{fork}')")),
            fork.to_lowercase()
        );
    }
}

/// Each comparison of these types, each function that our SQL calls, and each catalog has a decoy that raises an error.
const DECOYS: &str = r#"
    CREATE SCHEMA decoy;
    DO $$ DECLARE found record; BEGIN
        FOR found IN SELECT oprname, oprleft::regtype AS one, oprright::regtype AS other FROM pg_operator
                     WHERE oprname IN ('=', '<>', '<', '>', '<=') AND oprleft = oprright
                       AND oprleft = ANY ('{oid,text,name,int8,int4,xid,timestamptz}'::regtype[]) LOOP
            EXECUTE format('CREATE OR REPLACE FUNCTION decoy.trap(%s, %s) RETURNS boolean LANGUAGE plpgsql AS %L;
                            CREATE OPERATOR decoy.%s (FUNCTION = decoy.trap, LEFTARG = %1$s, RIGHTARG = %2$s)',
                           found.one, found.other, 'BEGIN RAISE ''decoy ran''; END', found.oprname);
        END LOOP;
        FOR found IN SELECT proname, oidvectortypes(proargtypes) AS arguments FROM pg_proc
                     WHERE proname IN ('current_database', 'current_setting', 'pg_get_userbyid', 'pg_relation_filenode',
                                       'now', 'age', 'mxid_age', 'date_part', 'pg_prepared_xact') LOOP
            EXECUTE format('CREATE FUNCTION decoy.%I(%s) RETURNS text LANGUAGE plpgsql AS %L',
                           found.proname, found.arguments, 'BEGIN RAISE ''decoy ran''; END');
        END LOOP;
        FOR found IN SELECT relname FROM pg_class WHERE relnamespace = 'pg_catalog'::regnamespace AND relkind IN ('r', 'v') LOOP
            EXECUTE format('CREATE VIEW decoy.%I AS SELECT decoy.now()', found.relname);
        END LOOP;
    END $$;
    CREATE DOMAIN decoy.text AS int;
    SET search_path = decoy, pg_catalog"#;

const CALLS: &[&str] = &[
    "clone_database('src', 'dst')",
    "snapshot_database('dst', 'snap')",
    "restore_database('dst', 'snap')",
    "relation_extents('pg_catalog.pg_class')",
    "shared_bytes()",
    "shared_bytes('pg_catalog.pg_class', true)",
    "exclusive_bytes()",
    "exclusive_bytes('pg_catalog.pg_class', true)",
    "cached_bytes()",
    "cached_bytes('pg_catalog.pg_class', true)",
    "sharing_map('pg_catalog.pg_class')",
    "database_usage('dst')",
    "database_diff('src', 'dst')",
    "schema_diff('src', 'postgres')",
    "table_diff('src', 'dst')",
    "row_diff('src', 'postgres', 'public.t')",
    "rows_in(NULL::public.docs, 'src', true)",
    "rehearse('src', 'TABLE t')",
    "set_clone_expiry('snap', '1 day')",
    "keep_ready('dst', 0)",
    "defragment_database('src')",
    "share_blocks('src', 'dst')",
    "grant_branch('src', 'pg_monitor')",
    "revoke_branch('src', 'pg_monitor')",
    "branch_database('src', 'branch', 'pg_monitor')",
    "branch_base('branch')",
    "reset_clone('branch')",
    "promote_clone('branch')",
    "follow_database('CONNECTION', 'follower')",
    "refresh_follower('follower')",
    "unfollow_database('follower')",
    "suggest_masking('src')",
    "mask_database('src', 'masked', empty => '{public.docs}')",
    "schedule_snapshots('src', 'nightly', '1 day', 1, 'DELETE FROM public.t')",
    "unschedule_snapshots('nightly')",
    "snapshot_at('dst', 'infinity')",
    "reclaimable_bytes('{masked, nightly}')",
    "prepare_clone_upgrade()",
    "finish_clone_upgrade()",
    "repair_clone_lineage()",
    "drop_clone('snap')",
    "drop_expired_clones()",
    "remove_clone_orphans()",
];

#[test]
fn callers_search_path_redirects_no_function_or_view() {
    let cluster = Cluster::on(Fs::Xfs).preloaded(true).without_extension().start();
    let (source, admin) = (cluster.create_sample("src"), cluster.admin());
    admin.exec(r#"CREATE SCHEMA "Clone Tools"; COMMENT ON DATABASE src IS 'real'"#);
    admin.exec("CREATE TABLE docs (id int, body text)");
    let hostile = cluster.admin();
    hostile.exec(DECOYS).exec(r#"CREATE EXTENSION pg_clone SCHEMA "Clone Tools""#);
    for sql in ["SELECT 1::oid = 1::oid", "SELECT current_database()", "TABLE pg_database"] {
        hostile.fails(sql).mentions("decoy ran");
    }

    // The views call the functions whose names begin with pg_clone_.
    let schema = r#"'"Clone Tools"'::regnamespace"#;
    let functions =
        admin.rows(format!("SELECT proname FROM pg_proc WHERE pronamespace = {schema} AND proname !~ '^pg_clone_'"));
    let called: BTreeSet<_> = CALLS.iter().map(|call| call.split_once('(').unwrap().0).collect();
    assert_eq!(called, functions.iter().map(String::as_str).collect());
    let views = admin.rows(format!("SELECT relname FROM pg_class WHERE relnamespace = {schema} AND relkind = 'v'"));
    assert!(views.len() >= 10);
    for item in CALLS.iter().copied().chain(views.iter().map(String::as_str)) {
        let item = item.replace("CONNECTION", &cluster.conninfo("template1"));
        hostile.exec(format!(r#"SELECT * FROM "Clone Tools".{item}"#));
    }
    let comment = "SELECT shobj_description(oid, 'pg_database') FROM pg_database WHERE datname = 'dst'";
    assert_eq!(admin.value(comment), "real");
    cluster.assert_same("src", "dst");

    // Naming a prepared transaction takes the only query that the library sends.
    source.exec("BEGIN; DELETE FROM t; PREPARE TRANSACTION 'in doubt'");
    hostile.exec(r#"SELECT "Clone Tools".snapshot_database('src', 'beside', wait => '0')"#);
    hostile.exec(r#"SELECT "Clone Tools".clone_database('src', 'then', as_of => pg_catalog.now())"#);
    cluster.alter_system("full_page_writes", "off");
    hostile.fails(r#"SELECT "Clone Tools".clone_database('src', 'late', wait => '0')"#).mentions("\"in doubt\"");
}
