use pg_clone_tests::{Cluster, Fs};

use crate::aging::rest;
use crate::bench::{Bench, PRELOADED, label};
use crate::measure::{Samples, seconds};
use crate::report::{Table, Target, Unit};

pub fn run(bench: &Bench) {
    let table = Table::new(
        "Preloaded, with no spare folders. Each time starts on a rested disk, and ends when all is durable.",
    );
    for fs in bench.each_of(&Fs::REFLINKING) {
        let cluster = bench.server(fs, &[PRELOADED, ("pg_clone.max_spare_folders", "0")]);
        let (tables, relatives) = (bench.size(300, 10), bench.size(30, 3));
        let [mut sharing, mut copying, mut few, mut many] = [(); 4].map(|()| Samples::default());
        for _ in 0..bench.plan(3, 0.0).most {
            create(
                cluster,
                &format!(
                    "DO $$ BEGIN FOR n IN 1..{tables} LOOP
                     EXECUTE format('CREATE TABLE t%s AS SELECT generate_series(1, 1000) id', n);
                 END LOOP; END $$"
                ),
            );
            copying.push(time(cluster, "SELECT clone_database('original', 'copy', reflink => 'never')"));
            sharing.push(time(cluster, "SELECT share_blocks('original', 'copy')"));
            cluster.admin().exec("DROP DATABASE copy").exec("DROP DATABASE original");
            few.push(defragment_beside(cluster, relatives / 3));
            many.push(defragment_beside(cluster, relatives));
        }
        let case = format!("{}, share_blocks with {tables} small tables", label(fs));
        table.row(&case, Unit::Seconds, &sharing, ("making the copy", &copying), Target::UnderTimes(3.0));
        let case = format!("{}, defragment_database with {relatives} relatives", label(fs));
        table.row(&case, Unit::Seconds, &many, ("with a third as many", &few), Target::UnderTimes(3.0));
    }
}

fn create(cluster: &Cluster, sql: &str) {
    let session = cluster.create_database("original");
    session.exec(sql).exec("VACUUM FREEZE");
    cluster.disconnect(session);
}

fn time(cluster: &Cluster, sql: &str) -> f64 {
    let session = cluster.admin();
    rest(cluster);
    seconds(|| {
        session.exec(sql);
        cluster.volume().sync();
    })
}

/// The source has one row in each of 1,000 pages, and has changed every tenth since its relatives were made.
fn defragment_beside(cluster: &Cluster, relatives: u32) -> f64 {
    let admin = cluster.admin();
    create(
        cluster,
        "CREATE TABLE t WITH (fillfactor = 10) AS SELECT id, repeat('x', 500) FROM generate_series(1, 1000) id",
    );
    admin.exec(format!("SELECT clone_database('original', 'relative' || n) FROM generate_series(1, {relatives}) n"));
    cluster.visit("original", |source| _ = source.exec("UPDATE t SET id = id WHERE id % 10 = 0"));
    let time = time(cluster, "SELECT 1 / (copied_bytes > 0)::int FROM defragment_database('original')");
    admin.exec(format!("SELECT drop_clone('relative' || n) FROM generate_series(1, {relatives}) n"));
    admin.exec("DROP DATABASE original");
    time
}
