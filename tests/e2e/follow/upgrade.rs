//! Productions of another major, and pg_upgrade.

use super::*;

fn of_old_major(recipe: ClusterBuilder) -> Cluster {
    let cluster = recipe.installation(old_bindir()).restore(|data| {
        let options = ["--no-sync", "--username=postgres", "--encoding=UTF8", "--locale=C"];
        as_server_user(old_bindir().join("initdb")).args(options).arg(data).run();
    });
    cluster.start();
    cluster
}

#[test]
fn an_older_major_can_be_followed_and_a_newer_one_is_refused() {
    let pair = Pair::of(following_server(), of_old_major(production_recipe()));
    pair.app().exec("ALTER TABLE orders ALTER total SET (n_distinct = 5)");
    pair.follow("logical");
    pair.app().exec(CHANGES).exec("ALTER TABLE customer ADD note text; UPDATE customer SET note = 'x'");
    assert!(!pair.refresh());
    assert_eq!(
        pair.here.logged_fingerprint("prod")["public.customer"],
        pair.production.logged_fingerprint("shop")["public.customer"]
    );

    let old = of_old_major(Cluster::on(Fs::Tmpfs).preloaded(true));
    let call = format!("SELECT follow_database('{}', 'prod')", pair.here.conninfo("postgres"));
    old.admin().exec("CREATE EXTENSION pg_clone").fails(call).has_code("0A000").mentions("no later major");
}

#[test]
fn a_follower_goes_through_pg_upgrade() {
    let (production, old) =
        (of_old_major(production_recipe()), of_old_major(quick(Cluster::on(Fs::Xfs)).preloaded(true)));
    production.admin().exec("CREATE DATABASE shop");
    let admin = old.admin();
    admin.exec("CREATE EXTENSION pg_clone").exec(crate::upgrade::DROP_COLUMN_OPTIONS);
    admin.exec(call(&production, "postgres", "logical", ""));
    admin.exec("SELECT prepare_clone_upgrade()");
    assert_eq!(production.admin().int("SELECT count(*) FROM pg_replication_slots"), 0);
    old.stop();
    let here = quick(Cluster::on(Fs::Xfs)).preloaded(true).checksums(false).without_extension().start();
    here.stop();
    let mut upgrade = here.program("pg_upgrade");
    upgrade.args(["--no-sync", "--old-bindir"]).arg(old_bindir()).arg("--old-datadir").arg(old.data_dir());
    upgrade.arg("--new-datadir").arg(here.data_dir()).run();
    here.start();
    here.admin().exec("SELECT finish_clone_upgrade()");

    let (shop, pair) = (production.connect("shop"), Pair { here, production });
    shop.exec("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)");
    assert!(pair.refresh());
    assert_eq!(pair.here.connect("prod").value("TABLE t"), "1");
    assert_eq!(
        shop.value("SELECT (SELECT count(*) FROM pg_replication_slots), (SELECT count(*) FROM pg_publication)"),
        "1|1"
    );
}
