//! A clone holds what its source held, and nothing else.

use std::fs::{self, File};
use std::path::Path;

use super::*;

fn names_in(folder: &Path) -> Vec<String> {
    files_below(folder).iter().map(|file| file.file_name().unwrap().to_str().unwrap().to_owned()).collect()
}

#[test]
fn works_right_after_create_extension_with_no_preloading() {
    let cluster = with_source(Cluster::on(Fs::Xfs).without_extension());
    cluster.admin().exec("CREATE EXTENSION pg_clone").exec(CLONE);
    cluster.assert_same("src", "dst");
}

#[test]
fn result_describes_the_files_that_were_made() {
    let cluster = on_xfs();
    let admin = cluster.admin();
    let made = admin.row(CLONE);
    assert_eq!(made.columns(), ["database", "method", "files", "logical_bytes", "copied_bytes", "paused", "elapsed"]);
    assert_eq!((made.text("database"), made.text("method"), made.int("copied_bytes")), ("dst", "reflink", 0));
    let files = files_below(&cluster.dirs_of("dst")[0]);
    assert_eq!(made.get::<usize>("files"), files.len());
    assert_eq!(made.get::<u64>("logical_bytes"), files.iter().map(|file| file.metadata().unwrap().len()).sum::<u64>());
    assert!(admin.is(format!("SELECT interval '{}' > '0'", made.text("elapsed"))));
    assert!(admin.is(format!("SELECT interval '{}' = '0'", made.text("paused"))), "only preloading pauses writers");
    assert_eq!(admin.warnings(), []);
}

#[test]
fn rows_that_no_checkpoint_wrote_are_cloned() {
    at_both_levels(|cluster| {
        let src = cluster.connect("src");
        src.exec("CREATE UNLOGGED TABLE scratch (n int PRIMARY KEY)").exec("CHECKPOINT");
        src.exec("INSERT INTO scratch SELECT generate_series(1, 5000); UPDATE t SET v = 'late' WHERE id % 100 = 0");
        src.exec("SELECT lo_from_bytea(0, 'large object')");
        cluster.admin().exec(CLONE);
        let dst = cluster.connect("dst");
        assert_eq!(dst.int("SELECT count(*) FROM scratch"), 5000);
        assert_eq!(dst.int("SELECT count(*) FROM t WHERE v = 'late'"), 100);
        assert_eq!(dst.int("INSERT INTO docs (body) VALUES ('') RETURNING id"), 6);
        src.exec("INSERT INTO docs (body) VALUES ('')");
        cluster.assert_same("src", "dst");
        cluster.verify_checksums();
    });
}

#[test]
fn source_and_clone_change_independently() {
    at_both_levels(|cluster| {
        let admin = cluster.admin();
        admin.exec(CLONE);
        let original = cluster.fingerprint("src");
        cluster.connect("src").exec("UPDATE t SET v = 'source'; DROP TABLE docs").exec("VACUUM FULL t");
        cluster.restart();
        assert_eq!(cluster.fingerprint("dst"), original);

        let changed = cluster.fingerprint("src");
        cluster.connect("dst").exec("DELETE FROM t WHERE id > 10").exec("VACUUM");
        cluster.restart();
        assert_eq!(cluster.fingerprint("src"), changed);
        assert_eq!(cluster.connect("dst").int("SELECT count(*) FROM t"), 10);
    });
}

#[test]
fn clone_of_a_clone_outlives_both_ancestors() {
    at_both_levels(|cluster| {
        let (admin, original) = (cluster.admin(), cluster.fingerprint("src"));
        admin.exec(CLONE).exec("SELECT clone_database('dst', 'third')");
        drop_database(cluster, "src");
        drop_database(cluster, "dst");
        assert_eq!(cluster.fingerprint("third"), original);
        cluster.amcheck("third");
    });
}

#[test]
fn origin_is_recorded() {
    let cluster = on_xfs();
    let admin = cluster.admin();
    let before = admin.value("SELECT clock_timestamp()");
    admin.exec(CLONE).exec("SELECT clone_database('dst', 'third')");
    assert_eq!(
        cluster.connect("src").rows(format!(
            "SELECT database, kind, source, created_at BETWEEN '{before}' AND now(), expires_at
             FROM pg_clone_databases WHERE database IN ('src', 'dst', 'third') ORDER BY 1"
        )),
        ["dst|clone|src|t|NULL", "src|database|NULL|NULL|NULL", "third|clone|dst|t|NULL"]
    );
}

#[test]
fn every_tablespace_and_fork_is_cloned() {
    at_both_levels(|cluster| {
        for name in ["tables", "indexes", "unused"] {
            cluster.create_tablespace(name, cluster.volume());
        }
        let src = cluster.connect("src");
        src.exec("ALTER TABLE t SET TABLESPACE tables; ALTER INDEX t_pkey SET TABLESPACE indexes");
        src.exec("CREATE UNLOGGED TABLE scratch TABLESPACE tables AS SELECT 1 AS n").exec("VACUUM t");
        // This removes the files that the moved relations left behind.
        src.exec("CHECKPOINT");
        cluster.admin().exec(CLONE);

        let (sources, clones) = (cluster.dirs_of("src"), cluster.dirs_of("dst"));
        assert_eq!(clones.len(), 3);
        for (source, clone) in sources.iter().zip(&clones) {
            let mut expected = names_in(source);
            expected.retain(|name| name != "pg_internal.init");
            assert_eq!(names_in(clone), expected);
        }
        for fork in ["_fsm", "_vm", "_init"] {
            assert!(names_in(&clones[1]).iter().any(|name| name.ends_with(fork)), "no {fork} file");
        }
        assert!(is_shared(&cluster.relation_file("dst", "t_pkey")));
        cluster.assert_same("src", "dst");
    });
}

#[test]
fn default_tablespace_is_kept() {
    let cluster = Cluster::on(Fs::Xfs).start();
    cluster.create_tablespace("space", cluster.volume());
    cluster.admin().exec("CREATE DATABASE src TABLESPACE space");
    cluster.connect("src").exec("CREATE TABLE here AS SELECT 1; CREATE TABLE there TABLESPACE pg_default AS SELECT 2");
    cluster.admin().exec(CLONE);
    let space = "SELECT spcname FROM pg_database d JOIN pg_tablespace s ON s.oid = dattablespace WHERE datname = 'dst'";
    assert_eq!(cluster.admin().value(space), "space");
    cluster.assert_same("src", "dst");
}

#[test]
fn table_of_more_than_one_segment_is_cloned() {
    let cluster = on_xfs();
    // Pages of zeros are valid empty pages, so a hole fills the first segment without a gigabyte of writes.
    cluster.connect("src").exec("CREATE TABLE big (n int) WITH (autovacuum_enabled = off)");
    File::options().write(true).open(cluster.relation_file("src", "big")).unwrap().set_len(GIB).unwrap();
    cluster.connect("src").exec("INSERT INTO big SELECT generate_series(1, 10000)");

    assert!(cluster.admin().row(CLONE).get::<u64>("logical_bytes") > GIB);
    assert!(is_shared(&cluster.relation_file("dst", "big").with_extension("1")));
    let rows = "SELECT count(*), sum(n), max(ctid) > '(131072,0)' FROM big WHERE ctid > '(131000,0)'";
    assert_eq!(cluster.connect("dst").value(rows), "10000|50005000|t");
}

#[test]
fn temporary_tables_and_cache_files_are_left_out() {
    let cluster = on_xfs();
    let src = cluster.connect("src");
    src.exec("CREATE TEMP TABLE mine AS SELECT * FROM t");
    let source = cluster.dirs_of("src").remove(0);
    fs::write(source.join("pg_internal.init.12345"), "half written").unwrap();
    let transient = |folder: &Path| {
        names_in(folder).into_iter().filter(|name| name.starts_with('t') || name.starts_with("pg_internal")).count()
    };
    assert!(transient(&source) >= 3);

    cluster.admin().exec(CLONE);
    assert_eq!(transient(&cluster.dirs_of("dst")[0]), 0);
    let dst = cluster.connect("dst");
    assert_eq!(dst.exec("CREATE TEMP TABLE mine AS SELECT 1").int("SELECT count(*) FROM mine"), 1);
    dst.exec("VACUUM ANALYZE");
    cluster.assert_same("src", "dst");
}

#[test]
fn rewritten_catalogs_are_found_through_the_relation_map() {
    let cluster = on_xfs();
    cluster.connect("src").exec("VACUUM FULL pg_class, pg_attribute, pg_proc");
    cluster.admin().exec(CLONE);
    cluster.assert_same("src", "dst");
}

#[test]
fn templates_are_cloned_even_if_they_refuse_connections() {
    let cluster = on_xfs();
    let (admin, original) = (cluster.admin(), cluster.fingerprint("src"));
    admin.exec("ALTER DATABASE src IS_TEMPLATE true ALLOW_CONNECTIONS false");
    admin.exec(CLONE).exec("SELECT clone_database('template0', 'blank')");
    assert_eq!(
        admin.rows("SELECT datallowconn, datistemplate FROM pg_database WHERE datname IN ('dst', 'blank')"),
        ["t|f", "t|f"]
    );
    assert_eq!(cluster.fingerprint("dst"), original);
    cluster.amcheck("blank");
}
