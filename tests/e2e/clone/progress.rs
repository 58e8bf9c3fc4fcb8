//! Slow work reports how far it is, and can be stopped.

use super::*;

/// Adds files, and makes each take this session 50 ms, so that a clone lasts minutes.
fn slow_down<'a>(cluster: &Cluster, session: &'a Session) -> &'a Session {
    let folder = cluster.dirs_of("src").remove(0);
    for number in 1_000_000..1_020_000 {
        let file = folder.join(number.to_string());
        std::fs::write(&file, "x").unwrap();
        give_to_server_user(&file);
    }
    session.exec("SET pg_clone.fault = 'files:slow'")
}

fn threads(pid: i32) -> usize {
    std::fs::read_dir(format!("/proc/{pid}/task")).unwrap().count()
}

#[test]
fn slow_clone_reports_progress_and_can_be_cancelled() {
    let cluster = on_xfs();
    let admin = cluster.admin();
    let pid = admin.pid();
    let clone = slow_down(&cluster, &admin).spawn(CLONE);
    let notice =
        eventually_some("progress is reported", || admin.notices().pop().filter(|notice| notice.contains("files")));
    assert_eq!(notice.severity, "NOTICE");
    notice.mentions("src");

    // Files are still being made, and the backend answers the signal barrier that this waits for.
    cluster.create_database("third");
    cluster.admin().exec("DROP DATABASE third");
    assert!(!clone.is_finished());

    clone.cancel();
    clone.fails().has_code("57014");
    cluster.assert_no_trace_of("dst");
    assert_eq!(threads(pid), 1, "threads outlived the call");
}

#[test]
fn backend_terminated_among_its_files_leaves_nothing() {
    let cluster = on_xfs();
    let victim = cluster.admin();
    let pid = victim.pid();
    let clone = slow_down(&cluster, &victim).spawn(CLONE);
    eventually("files are being made", || cluster.stray_files().len() > 10);
    cluster.admin().exec(format!("SELECT pg_terminate_backend({pid})"));
    assert_eq!(clone.fails().severity, "FATAL");
    cluster.wait_for_exit(pid);
    cluster.assert_no_trace_of("dst");
}

#[test]
fn notice_that_cannot_be_sent_ends_the_clone_like_any_error() {
    let cluster = on_xfs();
    let (admin, folder) = (cluster.admin(), cluster.dirs_of("src").remove(0));
    slow_down(&cluster, &admin).exec("ALTER DATABASE src RENAME TO \"日本\"").exec("SET client_encoding = LATIN1");
    let pid = admin.pid();
    admin.fails(r"SELECT clone_database(U&'\65E5\672C', 'dst')").has_code("22P05");
    cluster.assert_no_trace_of("dst");
    assert_eq!(threads(pid), 1, "threads outlived the call");
    assert!(!open_files(pid).contains(&folder), "the error has jumped over a destructor");
}
