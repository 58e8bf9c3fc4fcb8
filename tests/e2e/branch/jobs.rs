//! What the caller of a job sees when it is cancelled, ends, or finds no worker.

use super::*;

const JOBS: &str = "FROM pg_stat_activity WHERE backend_type = 'pg_clone job'";

#[track_caller]
fn assert_nothing_is_left(cluster: &Cluster) {
    cluster.admin().wait_until(format!("SELECT count(*) = 0 {JOBS}"));
    assert_eq!(copies(cluster), [""; 0]);
}

#[test]
fn a_job_ends_with_its_callers_statement_or_session_and_leaves_nothing() {
    for preloaded in [false, true] {
        let cluster = &team(preloaded);
        let admin = cluster.admin();
        admin.exec("SELECT grant_branch('app', 'ann')");
        for point in ["placed", "handed_over", "finished"] {
            let ann = login(cluster, "ann");
            let pid = ann.pid();
            ann.exec(format!("SET pg_clone.fault = '{point}:error'")).fails(BRANCH).has_code("XX000").mentions(point);
            assert_eq!(copies(cluster), [""; 0]);

            let (_hold, call) = cluster.run_until(&ann, point, BRANCH);
            call.cancel();
            call.fails().has_code("57014");
            assert_eq!(copies(cluster), [""; 0], "the cancelled call has returned before the clean-up");

            let (_hold, call) = cluster.run_until(&ann, point, BRANCH);
            admin.exec(format!("SELECT pg_terminate_backend({pid})"));
            call.fails();
            assert_nothing_is_left(cluster);
        }
        let (ann, _hold) = (login(cluster, "ann"), cluster.hold("handed_over"));
        ann.exec("SET pg_clone.fault = 'handed_over:hold'; SET statement_timeout = '500ms'")
            .fails(BRANCH)
            .has_code("57014");
        assert_nothing_is_left(cluster);
    }
}

#[test]
fn a_terminated_job_is_an_error_and_its_caller_goes_on() {
    let cluster = &team(false);
    let (admin, keeper) = (cluster.admin(), login(cluster, "keeper"));
    for database in ["LIKE 'pg_clone_unfinished%'", "= 'postgres'"] {
        let (_hold, call) = cluster.run_until(&keeper, "handed_over", BRANCH);
        admin.exec(format!("SELECT pg_terminate_backend(pid) {JOBS} AND datname {database}"));
        assert_eq!(call.fails().has_code("57P01").severity, "ERROR");
    }
    admin.wait_until(format!("SELECT count(*) = 0 {JOBS}"));
    keeper.exec("RESET pg_clone.fault").exec(BRANCH);
    assert_eq!(copies(cluster), ["mine"]);
}

#[test]
fn a_lack_of_workers_is_a_clear_error() {
    for workers in [0, 1] {
        let server = quiet_cluster(Fs::Xfs, false).set("max_logical_replication_workers", 0);
        let cluster = &team_on(server.set("max_worker_processes", workers));
        let call = "SELECT branch_database('app', 'mine', wait => '0.1 s')";
        login(cluster, "keeper").fails(call).has_code("53400").mentions("max_worker_processes");
        assert_nothing_is_left(cluster);
    }
}

#[test]
fn a_job_needs_no_password_and_crosses_encodings() {
    let cluster = &team(false);
    let admin = cluster.admin();
    admin.exec("CREATE DATABASE latin TEMPLATE template0 ENCODING 'LATIN1' LOCALE 'C' OWNER keeper");
    run_in(cluster, "latin", "CREATE TABLE \"größe\" ()");
    let keeper = login(cluster, "keeper");
    cluster.write_file("pg_hba.conf", "local all all reject\n");
    admin.exec("SELECT pg_reload_conf()");
    eventually("logins are refused", || cluster.try_connect("postgres").is_err());
    keeper.exec(BRANCH).fails("SELECT branch_database('latin', 'x')").has_code("42501").mentions(r"gr\xf6\xdfe");
    cluster.write_file("pg_hba.conf", "local all all trust\n");
    admin.exec("SELECT pg_reload_conf()");
}
