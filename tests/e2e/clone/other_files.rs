//! Databases whose data is not in the files where pg_clone has seen it, or would look for it.

use std::fs;

use super::*;

#[test]
fn database_with_data_outside_its_files_is_neither_cloned_nor_replaced() {
    // A ready folder would be trusted, since these files are written by no session.
    let cluster = with_source(quiet_cluster(Fs::Xfs, true).set("pg_clone.max_spare_folders", "0"));
    let admin = cluster.admin();
    admin.exec("SELECT snapshot_database('src', 'snap'), clone_database('src', 'trial')");
    let promote = "SELECT promote_clone('trial', replacing => 'src')";
    let restore = "SELECT restore_database('src', 'snap')";
    let reset = "SELECT reset_clone('trial')";
    let before = admin.rows("SELECT oid, datname FROM pg_database ORDER BY 1");
    for (database, calls) in
        [("src", &[CLONE, restore, reset, promote][..]), ("snap", &[restore]), ("trial", &[reset, promote])]
    {
        // Table access methods with storage of their own use either place.
        let beside = cluster.data_dir().join(format!("columns/{}", cluster.database_oid(database)));
        for (folder, name) in [(beside, "columns/"), (cluster.dirs_of(database)[0].join("segments"), "segments")] {
            fs::create_dir_all(&folder).unwrap();
            fs::write(folder.join("1"), "rows").unwrap();
            for call in calls {
                admin.fails(call).has_code("0A000").mentions(format!("\"{database}\"")).mentions(name);
            }
            fs::remove_dir_all(folder).unwrap();
        }
    }
    assert_eq!(admin.rows("SELECT oid, datname FROM pg_database ORDER BY 1"), before);
    admin.exec(restore);
}

/// `name` gets 2 MB of rows with this value, in a file whose number is the same in all clones of `src`.
fn make_template(cluster: &Cluster, name: &str, value: i32) {
    cluster.admin().exec(format!("CREATE DATABASE {name} TEMPLATE src"));
    cluster.visit(name, |session| {
        _ = session.exec(format!("INSERT INTO marked SELECT {value} FROM generate_series(1, 60000)"))
    });
}

#[test]
fn spare_folder_does_not_stand_in_for_another_database_with_its_sources_oid() {
    let cluster = quiet_cluster(Fs::Xfs, true).start();
    cluster.disconnect(cluster.create_database("src"));
    cluster.visit("src", |src| _ = src.exec("CREATE TABLE marked (n int)"));
    make_template(&cluster, "old", 1);
    make_template(&cluster, "new", 2);
    let admin = cluster.admin();
    // The first spare is trusted for lack of sessions, and the second for what the WAL names.
    let values = [(false, 99998), (true, 99999)].map(|(is_in_use, oid)| {
        let create = |template| format!("CREATE DATABASE app{oid} TEMPLATE {template} OID {oid} STRATEGY file_copy");
        admin.exec(create("old"));
        let user = is_in_use.then(|| cluster.connect(&format!("app{oid}")));
        admin.exec(format!("SELECT keep_ready('app{oid}', 1)"));
        cluster.wait_until_ready_folders(&format!("app{oid}"), 1);
        // The preparer is kept busy with another source.
        let hold = cluster.hold("ready_listed");
        cluster.alter_system("pg_clone.fault", "'ready_listed:hold'");
        admin.exec("SELECT keep_ready('src', 1)");
        cluster.disconnect(cluster.connect("src"));
        hold.wait_until_reached();
        drop(user);
        admin.exec(format!("DROP DATABASE app{oid}")).exec(create("new"));
        let _user = is_in_use.then(|| cluster.connect(&format!("app{oid}")));
        admin.exec(format!("SELECT clone_database('app{oid}', 'dst{oid}')"));
        cluster.connect(&format!("dst{oid}")).value("SELECT min(n) FROM marked")
    });
    assert_eq!(values, ["2", "2"]);
}
