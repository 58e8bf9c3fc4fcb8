//! Runs the projects in examples/.

use std::process::Command;

use super::recipes::{code_with, psql};
use crate::common::*;

/// Runs Python in a copy of the example, as a role that has only CREATEDB. Returns what it printed.
fn python(cluster: &Cluster, example: &str, arguments: &[&str]) -> String {
    let copy = Scratch::new("example");
    Command::new("cp").arg("-r").arg(repo().join("examples").join(example).join(".")).arg(&*copy).run();
    let interpreter = std::env::var("PG_CLONE_PYTHON").expect("scripts/test sets PG_CLONE_PYTHON");
    cluster.program(&interpreter).args(arguments).env("PGUSER", "tester").current_dir(&*copy).run()
}

fn server_with_tester(preloaded: bool) -> Cluster {
    let cluster = quiet_cluster(Fs::Xfs, preloaded).set("fsync", "off").start();
    cluster.admin().exec("CREATE ROLE tester LOGIN CREATEDB");
    cluster
}

#[test]
fn the_pytest_fixture_gives_each_test_of_each_worker_a_database() {
    for preloaded in [false, true] {
        let cluster = &server_with_tester(preloaded);
        let printed = python(cluster, "pytest", &["-m", "pytest", "-v", "-n", "2"]);
        assert!(["12 passed", "[gw0]", "[gw1]"].iter().all(|part| printed.contains(part)), "{printed}");
        assert_eq!(cluster.databases(), ["postgres", "template0", "template1"]);
        assert_tidy(cluster);
    }
}

#[test]
fn djangos_parallel_tests_run_in_clones_through_the_intercept() {
    let cluster = &server_with_tester(true);
    cluster.admin().exec("ALTER ROLE tester SET pg_clone.intercept = on");
    // One of the example's two tests checks that its database is a clone.
    let printed = python(cluster, "django", &["manage.py", "test", "--parallel", "2"]);
    assert!(printed.contains("Found 2 test(s)"), "{printed}");
    assert_eq!(cluster.databases(), ["postgres", "template0", "template1"]);
    assert_tidy(cluster);
}

/// Runs the manual's shell commands that contain `text`, then `more`, in a copy of examples/branches and as a grantee.
fn as_developer(text: &str, more: &str) -> (Cluster, String) {
    let cluster = quiet_cluster(Fs::Xfs, true).start();
    psql(&cluster, &code_with("docs/guide.md", "sql", "CREATE DATABASE shop"));
    psql(&cluster, &code_with("docs/guide.md", "sql", "CREATE ROLE developers"));
    let (copy, script) = (Scratch::new("example"), code_with("docs/guide.md", "sh", text) + more);
    Command::new("cp").arg("-r").arg(repo().join("examples/branches/.")).arg(&*copy).run();
    let python = std::path::PathBuf::from(std::env::var("PG_CLONE_PYTHON").expect("scripts/test sets PG_CLONE_PYTHON"));
    let path = format!("{}:{}:/usr/bin:/bin", python.parent().unwrap().display(), bindir().display());
    let branch = format!("Feature/it's \"$(long)\"; größer-{}", "and-longer-".repeat(6)).replace(' ', "-");
    let environment = [("PGUSER", "ann"), ("PATH", &path), ("HOME", copy.to_str().unwrap()), ("GIT_BRANCH", &branch)];
    let printed = cluster.program("/bin/bash").args(["-e", "-c", &script]).envs(environment).current_dir(&*copy).run();
    (cluster, printed)
}

#[test]
fn a_pull_request_gets_a_database_in_which_alembic_migrates() {
    let again = code_with("docs/guide.md", "sh", "alembic upgrade");
    let more = format!("{again}psql -XAtc 'SELECT count(note), user FROM orders'; GIT_BRANCH+=2\n{again}");
    let (cluster, printed) = as_developer("alembic upgrade", &more);
    assert!(printed.lines().any(|line| line == "0|ann"), "{printed}");
    let names = cluster.admin().rows("SELECT database FROM pg_clone_databases WHERE is_branch");
    assert!(
        names.len() == 2 && names.iter().all(|name| name.len() == 63 && name.starts_with("ann_feature_it_s_long_"))
    );
    cluster.connect("shop").fails("SELECT note FROM orders").has_code("42703");
}

#[test]
fn the_database_follows_git_checkout() {
    let count = r#"env "$(cat .env.database)" psql -XAtc 'SELECT count(*) FROM orders'"#;
    let more = format!(
        r#"git -c user.name=test -c user.email= commit --quiet --allow-empty --message=first
           git checkout --quiet -b one; env "$(cat .env.database)" psql -Xqc 'TRUNCATE orders'
           git checkout --quiet -b "$GIT_BRANCH"; {count}
           git checkout --quiet one; {count}
           git checkout --quiet --detach; {count}"#
    );
    assert_eq!(as_developer("post-checkout", &more).1.lines().collect::<Vec<_>>(), ["3", "0", "0"]);
}
