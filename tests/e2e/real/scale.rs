//! Many files, many clones and long chains, on a server with the usual limit of 1,024 descriptors.

use std::fs;

use super::*;

/// `PG_CLONE_SCALE=full` chooses the sizes that the manual states.
fn size(small: i64, full: i64) -> i64 {
    match std::env::var("PG_CLONE_SCALE").as_deref() {
        Ok("full") => full,
        Ok("small") | Err(_) => small,
        Ok(other) => panic!("PG_CLONE_SCALE is {other}, but must be small or full"),
    }
}

fn limited(volume: &Volume) -> Cluster {
    let recipe = Cluster::on(volume).preloaded(true).set("statement_timeout", 0);
    let cluster = recipe.launcher(&["prlimit", "--nofile=1024"]).start();
    let limits = cluster.admin().value("SELECT pg_read_file('/proc/self/limits', 0, 10000)");
    assert!(limits.lines().any(|line| line.split_whitespace().take(5).eq(["Max", "open", "files", "1024", "1024"])));
    cluster
}

fn on_xfs() -> Cluster {
    limited(&Volume::with(Fs::Xfs, 16 * GIB, ""))
}

#[test]
fn source_with_more_files_than_descriptors_is_cloned_measured_and_replayed() {
    let (cluster, files) = (on_xfs(), size(2_000, 100_000));
    let (source, tables) = (cluster.create_database("src"), files / 4);
    // With its key, its TOAST table and that one's index, a table has four files. Few tables fit in one transaction.
    source.exec("SET synchronous_commit = off").exec(format!(
        "DO $$ BEGIN FOR n IN 1..{tables} LOOP
             EXECUTE format('CREATE TABLE t%s (id int PRIMARY KEY, v text); INSERT INTO t%1$s VALUES (%1$s)', n);
             IF n % 100 = 0 THEN COMMIT; END IF;
         END LOOP; END $$"
    ));
    // This backend has as many files open as PostgreSQL lets it.
    source.exec("RESET synchronous_commit");
    let made = source.row("SELECT * FROM clone_database('src', 'dst', wait => '10min')");
    assert!(made.int("files") >= files && made.text("method") == "reflink", "{made}");
    assert!(source.is("SELECT shared_bytes > 0.9 * logical_bytes FROM database_usage('dst')"));
    assert!(source.int("SELECT count(*) FROM pg_clone_relations WHERE state = 'shared'") >= 2 * tables);
    source.exec(format!("UPDATE t{tables} SET v = 'changed'"));
    let changed = source.rows("SELECT relation FROM database_diff('src', 'dst')");
    assert!(changed.contains(&format!("t{tables}")) && !changed.contains(&"t1".to_owned()), "{changed:?}");

    cluster.kill();
    cluster.start();
    cluster.connect("dst").exec(format!(
        "DO $$ DECLARE found int; BEGIN FOR n IN 1..{tables} LOOP
             EXECUTE format('SELECT id FROM t%s WHERE v IS NULL', n) INTO STRICT found;
             ASSERT found = n;
             COMMIT;
         END LOOP; END $$"
    ));
    assert!(cluster.admin().is("SELECT drop_clone('dst', force => true)"));
    println!("{made}");
}

#[test]
fn many_clones_of_one_source_are_made_and_dropped_in_one_statement_each() {
    let (cluster, clones) = (on_xfs(), size(20, 1_000));
    cluster.create_sample("src").exec("VACUUM (FREEZE)");
    let (admin, each) = (cluster.admin(), format!("SELECT count(*) FROM generate_series(1, {clones}) n"));
    assert_eq!(admin.int(format!("{each}, clone_database('src', 'c' || n) WHERE method = 'reflink'")), clones);
    let sharing = "SELECT count(*) FROM pg_clone_usage WHERE source = 'src' AND shared_bytes > 0.9 * logical_bytes";
    assert_eq!(admin.int(sharing), clones);

    cluster.connect("c1").exec("DELETE FROM t");
    cluster.assert_same("src", &format!("c{clones}"));
    assert_eq!(admin.int(format!("{each} WHERE drop_clone('c' || n, force => true)")), clones);
    assert_eq!(admin.int("SELECT count(*) FROM pg_clone_databases WHERE kind = 'clone'"), 0);
    println!("{clones} clones");
}

#[test]
fn end_of_a_chain_of_clones_has_every_change_and_outlives_the_rest() {
    let (cluster, depth) = (on_xfs(), size(8, 100));
    cluster.create_sample("c0");
    let admin = cluster.admin();
    for link in 1..=depth {
        admin.exec(format!("SELECT clone_database('c{}', 'c{link}', reflink => 'always')", link - 1));
        cluster.connect(&format!("c{link}")).exec(format!("UPDATE t SET v = 'changed' WHERE id = {link} * 100"));
    }
    let changes = |link| cluster.connect(&format!("c{link}")).int("SELECT count(*) FROM t WHERE v = 'changed'");
    (0..=depth).for_each(|link| assert_eq!(changes(link), link));

    admin.exec(format!("SELECT drop_clone('c' || n, force => true) FROM generate_series(1, {depth} - 1) n"));
    cluster.power_cut();
    cluster.start();
    assert_eq!([changes(0), changes(depth)], [0, depth]);
    cluster.amcheck(&format!("c{depth}"));
    println!("a chain {depth} deep");
}

#[test]
fn source_in_100_tablespaces_is_cloned_and_one_in_101_is_refused() {
    let cluster = on_xfs();
    let (source, admin) = (cluster.create_database("src"), cluster.admin());
    let spread = |n| {
        cluster.create_tablespace(&format!("space{n}"), cluster.volume());
        source.exec(format!("CREATE TABLE t{n} TABLESPACE space{n} AS SELECT {n} AS n"));
    };
    (2..=100).for_each(spread);
    admin.exec("SELECT clone_database('src', 'fits', reflink => 'always')");
    cluster.assert_same("src", "fits");

    spread(101);
    admin.fails("SELECT clone_database('src', 'dst')").has_code("54000").mentions("100 tablespaces");
    cluster.assert_no_trace_of("dst");
}

#[test]
fn source_with_over_a_million_files_is_refused() {
    // Links on tmpfs are the cheapest way to have that many names.
    let cluster = limited(&Volume::with(Fs::Tmpfs, GIB, "nr_inodes=0"));
    let oid = cluster.create_database("src").value("SELECT oid FROM pg_database WHERE datname = 'src'");
    let folder = cluster.data_dir().join("base").join(oid);
    let empty = cluster.volume().path().join("empty");
    fs::write(&empty, "").unwrap();
    (1_000_000..2_000_000).for_each(|name: u32| fs::hard_link(&empty, folder.join(name.to_string())).unwrap());

    cluster.admin().fails("SELECT clone_database('src', 'dst')").has_code("54000").mentions("1000000 files");
    assert_eq!(cluster.admin().int("SELECT count(*) FROM pg_database WHERE datname = 'dst'"), 0);
}
