//! pg_dumpall, which makes ordinary databases of clones and says so when it leaves out snapshots.

use super::*;

/// Returns the errors that psql met.
fn dump_into(from: &Cluster, to: &Cluster) -> Vec<String> {
    let dump = from.socket_dir().join("dump.sql");
    from.program("pg_dumpall").args(["--no-sync", "--file"]).arg(&dump).run();
    restore(&mut to.program("psql"), &dump)
}

fn restore(psql: &mut Command, dump: &Path) -> Vec<String> {
    let output = psql.args(["--no-psqlrc", "--quiet", "--file"]).arg(dump).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let errors = String::from_utf8(output.stderr).unwrap();
    let errors = errors.lines().filter_map(|line| Some(line.split_once("ERROR:  ")?.1.to_owned()));
    errors.filter(|error| error != "role \"postgres\" already exists").collect()
}

/// Has `src`, its snapshot `snap`, and its clone `dst`, which has expired. All three differ.
fn original() -> (Cluster, Fingerprint) {
    let cluster = STOCK.on(Fs::Xfs).without_extension().start();
    // pg_dump takes an extension that the harness has made for a built-in one.
    cluster.admin().exec("CREATE EXTENSION pg_clone");
    let in_snapshot = cluster.create_sample("src").fingerprint();
    cluster.admin().exec("SELECT snapshot_database('src', 'snap'), clone_database('src', 'dst', expires_in => '1ms')");
    change(&cluster, "src");
    change(&cluster, "dst");
    cluster.admin().wait_until("SELECT expires_at < now() FROM pg_clone_databases WHERE database = 'dst'");
    (cluster, in_snapshot)
}

#[test]
fn dump_loads_into_a_server_without_pg_clone() {
    let (original, _) = original();
    original.admin().exec("SELECT snapshot_database('src', E'; CREATE ROLE a;\\n CREATE ROLE b; --')");
    let bare = STOCK.on(original.volume()).installation(bare_bindir()).without_extension().start();
    let mut errors = dump_into(&original, &bare);
    errors.sort();
    errors.dedup();
    let no_table = "relation \"public.pg_clone_omitted_snapshots\" does not exist";
    assert_eq!(errors, ["extension \"pg_clone\" does not exist", "extension \"pg_clone\" is not available", no_table]);
    assert_eq!(bare.admin().rows("SELECT rolname FROM pg_roles WHERE rolname IN ('a', 'b')"), [""; 0]);

    assert_eq!(bare.databases(), ["dst", "postgres", "src", "template0", "template1"]);
    for database in ["src", "dst"] {
        assert_eq!(bare.fingerprint(database), original.fingerprint(database));
    }
}

#[test]
fn restored_lineage_neither_counts_nor_expires() {
    let (original, in_snapshot) = original();
    original.admin().exec("ALTER DATABASE snap ALLOW_CONNECTIONS true");
    let copy = OWN.on(original.volume()).without_extension().start();
    // The worker's first run grants a privilege that the dump grants too, and two such grants at once conflict.
    copy.admin().wait_until("SELECT count(*) = 1 FROM pg_db_role_setting");
    assert_eq!(dump_into(&original, &copy), [""; 0]);
    assert_eq!(copy.fingerprint("snap"), in_snapshot);

    let origin = |cluster: &Cluster| cluster.connect("dst").value("SELECT current_setting('pg_clone.origin')");
    assert_eq!(origin(&copy), origin(&original));
    let admin = copy.admin();
    assert_eq!(admin.rows("SELECT DISTINCT kind, source, expires_at FROM pg_clone_databases"), ["database|NULL|NULL"]);
    admin.fails("SELECT drop_clone('dst')").mentions("is not a clone");
    admin.fails("SELECT restore_database('src', 'snap')").mentions("snap");
    assert_eq!(admin.rows("SELECT drop_expired_clones()"), [""; 0]);

    admin.exec("SELECT clone_database('src', 'brief', expires_in => '1ms')");
    copy.log().wait_for(0, "pg_clone dropped expired database \"brief\"");
    assert_eq!(copy.fingerprint("dst"), original.fingerprint("dst"));
    assert_eq!(original.admin().rows("SELECT drop_expired_clones()"), ["dst"]);
}

#[test]
fn dump_that_lacks_snapshots_is_whole_and_its_restore_says_what_it_lacks() {
    let (original, in_snapshot) = original();
    let dump = original.socket_dir().join("dump.sql");
    let dump_all = |options: &str| {
        let mut program = original.program("pg_dumpall");
        program.env("PGOPTIONS", options).env("PGAPPNAME", "nightly").args(["--no-sync", "--file"]).arg(&dump);
        program.run();
    };
    let restored = |options: &str| {
        let copy = STOCK.on(original.volume()).without_extension().start();
        let errors = restore(copy.program("psql").env("PGOPTIONS", options), &dump);
        assert_eq!(copy.fingerprint("src"), original.fingerprint("src"));
        (copy, errors)
    };
    let off = "-c pg_clone.require_dumped_snapshots=off";

    dump_all(off);
    assert!(!std::fs::read_to_string(&dump).unwrap().contains("-- snap"));
    dump_all("");
    original.log().wait_for(0, "pg_dumpall leaves out these snapshots: snap");
    assert_eq!(restored("").1, ["this dump lacks these snapshots: snap"]);
    assert_eq!(restored(off).1, [""; 0]);

    original.admin().exec("SELECT prepare_clone_upgrade()");
    dump_all("");
    original.admin().exec("SELECT finish_clone_upgrade()");
    assert!(original.try_connect("snap").is_err());
    let (copy, errors) = restored("");
    assert_eq!((copy.fingerprint("snap"), errors), (in_snapshot, vec![]));
}

#[test]
fn dump_of_one_database_lacks_nothing_and_loads_under_any_name() {
    let (original, _) = original();
    let dump = original.socket_dir().join("dump.sql");
    original.admin().exec("CREATE ROLE reader LOGIN").exec("CREATE DATABASE other");
    original.program("pg_dump").args(["--username=reader", "--no-sync", "--file"]).arg(&dump).arg("postgres").run();
    assert_eq!(restore(original.program("psql").arg("--dbname=other"), &dump), [""; 0]);
    let tables = "SELECT relname FROM pg_class WHERE relnamespace = 'public'::regnamespace AND relkind = 'r'";
    assert_eq!(original.connect("other").rows(tables), [""; 0]);
}
