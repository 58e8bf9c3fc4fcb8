//! The limit of PostgreSQL's file-copy record on a standby, which the manual states and a clone warns of.

use pg_clone_tests::*;

use super::{Crash, clone_sql, write_out};

#[test]
fn stock_record_warns_where_there_is_a_standby_or_a_physical_slot() {
    let cluster = quiet_cluster(Fs::Xfs, true).start();
    let admin = cluster.admin();
    let warnings = |records: &str, clone: &str| {
        admin.exec(format!("SET pg_clone.wal_record = {records}")).exec(clone_sql("template1", clone)).warnings()
    };
    assert_eq!(warnings("stock", "alone"), []);
    admin.exec("SELECT pg_create_physical_replication_slot('slot')");
    warnings("stock", "slot")[0].mentions("next restartpoint").mentions("shared_preload_libraries");
    assert_eq!(warnings("auto", "own"), []);

    admin.exec("SELECT pg_drop_replication_slot('slot')");
    let standby =
        cluster.backup_with(Fs::Tmpfs, |builder| builder.set("primary_conninfo", cluster.conninfo("postgres")));
    standby.write_file("standby.signal", "");
    standby.start();
    standby.catch_up(&cluster);
    admin.wait_until("SELECT count(*) = 1 FROM pg_stat_replication");
    warnings("stock", "streaming")[0].mentions("next restartpoint");
}

#[test]
fn standby_crash_corrupts_a_stock_clone_as_it_does_a_file_copy_unless_a_restartpoint_came_first() {
    for checksums in [true, false] {
        let primary = quiet_cluster(Fs::Xfs, true).checksums(checksums).start();
        let insert = "INSERT INTO t SELECT generate_series(1, 10000)";
        primary.create_database("src").exec("CREATE TABLE t (n int)").exec(insert);
        let (standby, admin) = (primary.standby(), primary.admin());
        admin.exec("SET pg_clone.wal_record = stock").exec(clone_sql("src", "as_hinted"));
        standby.catch_up(&primary);
        standby.admin().exec("CHECKPOINT");
        admin.exec(clone_sql("src", "stock")).exec("CREATE DATABASE built_in TEMPLATE src STRATEGY FILE_COPY");
        admin.exec("RESET pg_clone.wal_record").exec(clone_sql("src", "own"));
        primary.connect("src").exec(insert);
        standby.catch_up(&primary);
        write_out(&standby, "src");
        Crash::Kill.and_recover(&standby);
        standby.catch_up(&primary);

        let rows = |cluster: &Cluster, database| cluster.connect(database).int("SELECT count(*) FROM t");
        let clones = ["as_hinted", "own", "stock", "built_in"];
        let [as_hinted, own, stock, built_in] = clones.map(|clone| rows(&standby, clone));
        println!("on the standby: {stock} rows with the stock record, {built_in} with FILE_COPY");
        assert_eq!(clones.map(|clone| rows(&primary, clone)), [10000; 4]);
        assert_eq!((as_hinted, own), (10000, 10000));
        assert!(stock > 10000 && built_in > 10000);
    }
}
