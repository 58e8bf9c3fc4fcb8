//! Writers, clones, diffs and drops during a call.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;

use super::*;

#[test]
fn write_after_the_copy_is_kept_and_holds_back_only_its_own_blocks() {
    for fs in Fs::REFLINKING {
        let cluster = quiet(fs).start();
        create_aged(&cluster, 500);
        let (hold, call) = held_at(&cluster, "reshare_read", DEFRAGMENT);
        let changed = [("src", 100), ("old", 200)].map(|(database, id)| {
            let session = cluster.connect(database);
            session
                .exec(format!("UPDATE pages SET n = 7 WHERE id = {id}; INSERT INTO pages SELECT * FROM pages LIMIT 9"));
            session.fingerprint()
        });
        cluster.settle();
        let differences = unshared_blocks(&cluster, "src", "old");
        hold.release();
        call.join();
        assert!(excess_extents(&cluster) < 10);
        assert_eq!(unshared_blocks(&cluster, "src", "old"), differences);
        cluster.power_cut();
        cluster.start();
        assert_eq!(["src", "old"].map(|database| cluster.fingerprint(database)), changed);
    }
}

#[test]
fn files_and_databases_can_shrink_or_go_meanwhile() {
    for fs in Fs::REFLINKING {
        let cluster = quiet(fs).start();
        create_aged(&cluster, 300);
        let admin = cluster.admin();
        let shrink = |database| {
            let session = cluster.connect(database);
            session.exec("DELETE FROM pages WHERE id >= 150").exec("VACUUM pages").fingerprint()
        };
        for name in ["shrinks", "is_truncated", "is_dropped"] {
            admin.exec(format!("SELECT clone_database('old', '{name}', owner => 'alice')"));
        }
        let during = |point, database: &str, action: &mut dyn FnMut()| {
            scatter(&cluster, database, 7);
            let (hold, call) = held_at(&cluster, point, &format!("SELECT defragment_database('{database}')"));
            action();
            hold.release();
            call.try_join()
        };

        let mut expected = None;
        during("reshare_read", "shrinks", &mut || expected = Some(shrink("shrinks"))).unwrap();
        assert_eq!(Some(cluster.fingerprint("shrinks")), expected);
        during("reshare_read", "is_truncated", &mut || _ = cluster.connect("is_truncated").exec("TRUNCATE pages"))
            .unwrap();
        let dropped = during("reshare_read", "is_dropped", &mut || _ = admin.exec("DROP DATABASE is_dropped"));
        dropped.unwrap_err().has_code("55000").mentions("is_dropped");
        let mut lose_relatives = || {
            expected = Some(shrink("old"));
            admin.exec("DROP DATABASE shrinks");
        };
        during("reshare_moved", "src", &mut lose_relatives).unwrap();
        assert_eq!(Some(cluster.fingerprint("old")), expected);
    }
}

#[test]
fn slow_call_reports_progress() {
    let cluster = quiet(Fs::Xfs).start();
    create_aged(&cluster, 300);
    let (hold, session) = (cluster.hold("reshare_read"), alice(&cluster));
    let call = session.exec("SET pg_clone.fault = 'reshare_read:hold'").spawn(DEFRAGMENT);
    hold.wait_until_reached();
    // A notice is due two seconds after the work began or after the last notice, and both are past by now.
    let admin = cluster.admin();
    let due = admin.value("SELECT now() + interval '2.1 s'");
    admin.wait_until(format!("SELECT now() > '{due}'"));
    hold.release();
    call.join();
    let notices = session.notices();
    let report = notices.iter().find(|notice| notice.contains("2400 kB read"));
    report.unwrap_or_else(|| panic!("{notices:?}")).mentions("defragmenting database \"src\"");
}

/// Each transaction keeps the sum of `n`, and the files are large enough for steps to run on threads.
#[test]
fn databases_stay_whole_under_writers_clones_and_diffs() {
    const PAGES: u32 = 2200;
    for fs in Fs::REFLINKING {
        let cluster = Cluster::on(fs).preloaded(true).set("shared_buffers", "4MB").set("autovacuum", "off").start();
        create_aged(&cluster, PAGES);
        cluster.admin().exec("SELECT clone_database('old', 'still', owner => 'alice')");
        scatter(&cluster, "still", 29);
        cluster.visit("src", |src| _ = src.exec("CREATE INDEX ON pages (id)"));
        let total = |database: &str| cluster.visit(database, |session| session.value("SELECT sum(n) FROM pages"));
        let (sum, idle) = (total("src"), Contents::of(&cluster, &["old", "still"]));
        let (changed, is_done) = (unshared_blocks(&cluster, "old", "still"), AtomicBool::new(false));

        thread::scope(|scope| {
            scope.spawn(|| {
                let writer = cluster.connect("src");
                writer.exec(format!("SELECT setseed({} / 1000.0)", Random::seeded().seed() % 1000));
                while !is_done.load(SeqCst) {
                    writer.exec(format!(
                        "UPDATE pages SET n = n + CASE WHEN id = one THEN 1 ELSE -1 END
                         FROM (SELECT floor(random() * ({PAGES} - 99))::int) AS chosen (one) WHERE id IN (one, one + 99)"
                    ));
                }
            });
            let mover = scope.spawn(|| {
                let owner = alice(&cluster);
                for _ in 0..3 {
                    owner.exec(DEFRAGMENT).exec("SELECT defragment_database('still'), share_blocks('still', 'src')");
                }
            });
            let _stop_the_writer = SetOnDrop(&is_done);
            while !mover.is_finished() {
                let reported = unshared_blocks(&cluster, "old", "still");
                assert!(changed.iter().all(|block| reported.contains(block)), "unequal blocks were called equal");
                cluster.admin().exec("SELECT clone_database('src', 'live', wait => '60s')");
                assert_eq!(total("live"), sum);
                cluster.admin().exec("SELECT drop_clone('live')");
            }
        });
        let expected = cluster.fingerprint("src");
        cluster.power_cut();
        idle.assert_unchanged();
        cluster.start();
        assert_eq!((cluster.fingerprint("src"), total("src")), (expected, sum));
        cluster.verify_checksums();
    }
}

struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}
