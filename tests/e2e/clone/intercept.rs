//! `pg_clone.intercept`, compared with PostgreSQL's own statements on the same server.

use crate::common::*;

fn set_up() -> Cluster {
    let cluster = quiet_cluster(Fs::Xfs, true).set("fsync", "off").start();
    create_small(&cluster, "app");
    let admin = cluster.admin();
    admin.exec(
        "CREATE ROLE keeper LOGIN CREATEDB; CREATE ROLE stranger LOGIN CREATEDB; CREATE ROLE plain LOGIN IN ROLE keeper;
         ALTER DATABASE app OWNER TO keeper; ALTER DATABASE app CONNECTION LIMIT 7; ALTER DATABASE app SET work_mem = '7MB';
         ALTER ROLE keeper IN DATABASE app SET work_mem = '8MB'; REVOKE TEMP ON DATABASE app FROM PUBLIC;
         COMMENT ON DATABASE app IS 'not inherited'",
    );
    run_in(&cluster, "app", "ALTER TABLE t OWNER TO stranger");
    cluster
}

/// The role's sessions with the intercept off, and on.
fn sessions(cluster: &Cluster, role: &str) -> [Session; 2] {
    ["off", "on"].map(|intercept| {
        let session = cluster.admin();
        session.exec(format!("SET pg_clone.intercept = {intercept}; SET SESSION AUTHORIZATION {role}"));
        session
    })
}

/// All that the shared catalogs say about `made`, apart from its OID and its lineage.
fn description(admin: &Session) -> Vec<String> {
    admin.rows(
        "SELECT to_jsonb(d) - 'oid', shobj_description(oid, 'pg_database'),
                ARRAY(SELECT entry FROM pg_db_role_setting, unnest(setconfig) entry
                      WHERE setdatabase = d.oid AND entry NOT LIKE 'pg_clone.origin=%'),
                ARRAY(SELECT (classid, refobjid, deptype) FROM pg_shdepend WHERE d.oid IN (dbid, objid) ORDER BY 1)
         FROM pg_database d WHERE datname = 'made'",
    )
}

/// A clone that takes two seconds reports its progress.
fn notices_besides_progress(session: &Session) -> Vec<Report> {
    session.notices().into_iter().filter(|notice| !notice.message.starts_with("cloning database")).collect()
}

#[test]
fn create_database_has_postgresqls_outcome_on_either_path() {
    let cluster = &set_up();
    let admin = cluster.admin();
    admin.exec("CREATE DATABASE invalid").exec("UPDATE pg_database SET datconnlimit = -2 WHERE datname = 'invalid'");
    admin
        .exec("CREATE DATABASE outdated")
        .exec("UPDATE pg_database SET datcollversion = '0' WHERE datname = 'outdated'");
    let locale = if has_icu() { "LOCALE_PROVIDER icu ICU_LOCALE 'en'" } else { "" };
    admin.exec(format!("CREATE DATABASE versioned TEMPLATE template0 {locale}"));
    assert_eq!(admin.is("SELECT datcollversion IS NOT NULL FROM pg_database WHERE datname = 'versioned'"), has_icu());
    admin.exec("CREATE DATABASE unversioned TEMPLATE versioned");
    admin.exec("UPDATE pg_database SET datcollversion = NULL WHERE datname = 'unversioned'");
    admin.exec("CREATE DATABASE unchecked TEMPLATE template0 ENCODING SQL_ASCII LOCALE 'C.utf8' OWNER keeper");
    // The last column is the path taken, or the SQLSTATE.
    for (role, rest, expected) in [
        ("postgres", "made TEMPLATE app", "clone"),
        ("keeper", "made WITH TEMPLATE = 'app' ENCODING 'utf-8' CONNECTION LIMIT 3 ALLOW_CONNECTIONS false", "clone"),
        ("postgres", "made TEMPLATE app OWNER stranger IS_TEMPLATE true", "clone"),
        ("stranger", "made TEMPLATE template0", "clone"),
        ("postgres", "made TEMPLATE versioned", "clone"),
        ("postgres", "made", "database"),
        ("postgres", "made TEMPLATE DEFAULT", "database"),
        ("postgres", "made TEMPLATE app STRATEGY file_copy", "database"),
        ("postgres", "made TEMPLATE app TABLESPACE pg_default", "clone"),
        ("keeper", "made TEMPLATE app LC_COLLATE 'C' LC_CTYPE 'C' LOCALE_PROVIDER 'LIBC' ENCODING 6", "clone"),
        ("keeper", "made TEMPLATE app LOCALE 'C' OWNER DEFAULT TABLESPACE DEFAULT LC_CTYPE DEFAULT", "clone"),
        ("postgres", "made TEMPLATE unversioned", "clone"),
        ("postgres", &format!("made TEMPLATE versioned {locale}"), "clone"),
        ("postgres", "made TEMPLATE template0 LC_COLLATE 'C.utf8'", "database"),
        ("postgres", "made TEMPLATE template0 LOCALE 'C.utf8'", "database"),
        ("keeper", "made TEMPLATE app TABLESPACE pg_default", "42501"),
        ("postgres", "made TEMPLATE app LC_CTYPE 'C.utf8'", "22023"),
        ("postgres", "made TEMPLATE app LOCALE_PROVIDER nonsense", "42P17"),
        ("keeper", "made TEMPLATE unchecked", "22023"),
        ("postgres", "made TEMPLATE app OID 99999", "database"),
        ("postgres", "made TEMPLATE template0 ENCODING 'LATIN1'", "database"),
        ("plain", "made TEMPLATE app", "42501"),
        ("stranger", "made TEMPLATE app", "42501"),
        ("keeper", "made TEMPLATE app OWNER stranger", "42501"),
        ("postgres", "made TEMPLATE app OWNER nobody", "42704"),
        ("postgres", "made TEMPLATE nothing", "3D000"),
        ("postgres", "made TEMPLATE invalid", "55000"),
        ("postgres", "made TEMPLATE outdated", "XX000"),
        ("postgres", "postgres TEMPLATE app", "42P04"),
        ("postgres", "made TEMPLATE app ENCODING 'LATIN1'", "22023"),
        ("postgres", "made TEMPLATE app ENCODING 'nonsense'", "42704"),
        ("postgres", "made TEMPLATE app CONNECTION LIMIT -2", "22023"),
        ("postgres", "made TEMPLATE app IS_TEMPLATE maybe", "42601"),
        ("postgres", "made TEMPLATE app TEMPLATE app", "42601"),
        ("postgres", "made TEMPLATE app nonsense 1", "42601"),
        ("postgres", "made TEMPLATE app; SELECT", "25001"),
    ] {
        let [(_, stock), (path, intercepted)] =
            sessions(cluster, role).map(|session| match session.try_query(format!("CREATE DATABASE {rest}")) {
                Err(error) => (error.code.clone(), Err(error)),
                Ok(_) => {
                    let kind = admin.value("SELECT kind FROM pg_clone_databases WHERE database = 'made'");
                    let outcome = (description(&admin), notices_besides_progress(&session));
                    admin.exec("ALTER DATABASE made IS_TEMPLATE false").exec("DROP DATABASE made");
                    (kind, Ok(outcome))
                }
            });
        assert_eq!(intercepted, stock, "{role}: {rest}");
        assert_eq!(path, expected, "{role}: {rest}");
    }
    assert_tidy(cluster);
}

#[test]
fn drop_database_has_postgresqls_outcome_on_either_path() {
    let cluster = &set_up();
    let admin = cluster.admin();
    admin.exec("SELECT clone_database('app', name) FROM unnest('{made,model,busy}'::text[]) name");
    admin.exec("ALTER DATABASE model IS_TEMPLATE true");
    let _user = cluster.connect("busy");
    for (role, sql, code) in [
        ("stranger", "DROP DATABASE made", "42501"),
        ("keeper", "DROP DATABASE busy WITH (FORCE)", "42501"),
        ("postgres", "DROP DATABASE nothing", "3D000"),
        ("postgres", "DROP DATABASE model", "42809"),
        ("postgres", "DROP DATABASE postgres", "55006"),
        ("postgres", "BEGIN; DROP DATABASE made", "25001"),
        ("postgres", "DO $$ BEGIN DROP DATABASE made; END $$", "25001"),
        ("postgres", "DO $$ BEGIN CREATE DATABASE new TEMPLATE app; END $$", "25001"),
    ] {
        let [stock, intercepted] = sessions(cluster, role).map(|session| session.fails(sql));
        assert_eq!(intercepted.has_code(code), &stock, "{role}: {sql}");
    }
    for sql in ["DROP DATABASE made", "CREATE DATABASE new TEMPLATE app"] {
        let read_only = |session: Session| session.exec("SET default_transaction_read_only = on").fails(sql);
        let [stock, intercepted] = sessions(cluster, "postgres").map(read_only);
        assert_eq!(intercepted.has_code("25006"), &stock);
    }
    let notices = |session: Session| session.exec("DROP DATABASE IF EXISTS nothing").notices();
    let [stock, intercepted] = sessions(cluster, "postgres").map(notices);
    assert_eq!((intercepted.len(), &intercepted), (1, &stock));

    // Each of these waits some seconds, so they run together. A template that is in use is an error, as ever.
    let _reader = cluster.connect("app");
    let waiting = ["DROP DATABASE busy", "CREATE DATABASE new TEMPLATE app"].map(|sql| {
        let [_, intercepted] = sessions(cluster, "postgres");
        intercepted.spawn(sql)
    });
    for statement in waiting {
        statement.fails().has_code("55006").mentions("There is 1 other session using the database.");
    }
    assert_eq!(family(&admin), ["busy:clone", "made:clone", "model:clone"]);
}

#[test]
fn the_intercept_is_off_until_a_superuser_turns_it_on_and_then_needs_no_checkpoint() {
    let cluster = &set_up();
    let (admin, keeper) = (cluster.admin(), cluster.connect_as("keeper", "postgres"));
    keeper.fails("SET pg_clone.intercept = on").has_code("42501");
    keeper.exec("CREATE DATABASE stock TEMPLATE app");
    assert_eq!(family(&admin), [""; 0]);

    admin.exec("ALTER ROLE keeper SET pg_clone.intercept = on").exec("CHECKPOINT");
    let keeper = cluster.connect_as("keeper", "postgres");
    let cycle = |drop: &str| {
        keeper.exec("CREATE DATABASE test TEMPLATE app");
        assert_eq!(numbers(cluster, "test"), "1");
        insert(cluster, "test", 2);
        let _user = drop.contains("FORCE").then(|| cluster.connect_as("keeper", "test"));
        keeper.exec(drop);
    };
    let drops = ["DROP DATABASE test", "DROP DATABASE IF EXISTS test", "DROP DATABASE test WITH (FORCE)"];
    assert_eq!(cluster.checkpoints_during(|| drops.into_iter().for_each(cycle)), 0);
    assert_eq!(cluster.checkpoints_during(|| _ = keeper.exec("DROP DATABASE stock")), 1);

    // Drivers send statements by the extended protocol.
    keeper.client().execute("CREATE DATABASE test TEMPLATE app", &[]).unwrap();
    assert_eq!(family(&admin), ["test:clone"]);

    cluster.configure([("shared_preload_libraries", ""), ("pg_clone.intercept", "on")]);
    cluster.restart();
    let admin = cluster.admin();
    admin.exec("LOAD 'pg_clone'").exec("CREATE DATABASE unloaded TEMPLATE app");
    assert_eq!(family(&admin), ["test:clone"]);
}

#[test]
fn create_database_succeeds_wherever_postgresql_would() {
    let cluster = &set_up();
    let ([other, session], kind) = (sessions(cluster, "postgres"), |name| {
        cluster.admin().value(format!("SELECT kind FROM pg_clone_databases WHERE database = '{name}'"))
    });
    other.exec("SELECT pg_backup_start('test', fast => true)");
    session.exec("CREATE DATABASE during TEMPLATE app");
    other.exec("SELECT pg_backup_stop(wait_for_archive => false)");

    // This backup begins when the clone has been logged.
    let (hold, create) = cluster.run_until(&session, "logged", "CREATE DATABASE overtaken TEMPLATE app");
    other.exec("SELECT pg_backup_start('test', fast => true)");
    hold.release();
    create.join();
    other.exec("SELECT pg_backup_stop(wait_for_archive => false)");

    // Each of these outlasts the wait of clone_database.
    other.exec("BEGIN; SELECT clone_database('template0', 'named'); ALTER DATABASE app RENAME TO renamed");
    let [_, second] = sessions(cluster, "postgres");
    let waiting = [
        session.spawn("CREATE DATABASE locked TEMPLATE app"),
        second.spawn("CREATE DATABASE named TEMPLATE template0"),
    ];
    cluster.admin().wait_until("SELECT count(*) = 2 FROM pg_locks WHERE waitstart < now() - interval '5.1s'");
    other.exec("ROLLBACK");
    waiting.into_iter().for_each(|statement| _ = statement.join());

    assert_eq!(["during", "overtaken", "locked", "named"].map(kind), ["database", "database", "clone", "database"]);
    assert_eq!(["during", "overtaken", "locked"].map(|name| numbers(cluster, name)), ["1"; 3]);
    assert_tidy(cluster);
}
