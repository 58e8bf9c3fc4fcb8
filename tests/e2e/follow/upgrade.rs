//! Productions of another major.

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
