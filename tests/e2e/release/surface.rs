//! The SQL interface changes only on purpose.

use std::fs;

use super::*;

#[test]
fn sql_surface_is_as_pinned_and_every_object_has_a_comment() {
    let cluster = Cluster::on(Fs::Tmpfs).start();
    let actual = surface(&cluster.admin());
    let uncommented: Vec<_> = actual.iter().filter(|line| line.ends_with("comment IS MISSING")).collect();
    assert!(uncommented.is_empty(), "{uncommented:#?}");

    let file = repo().join("tests/e2e/release/surface.txt");
    if std::env::var_os("PG_CLONE_PIN_SURFACE").is_some() {
        fs::write(&file, actual.join("\n") + "\n").unwrap();
    }
    let pinned: Vec<_> = fs::read_to_string(file).unwrap().lines().map(str::to_owned).collect();
    assert_same_lines(
        &pinned,
        &actual,
        "If this is meant, see \"Changing the SQL interface\" in docs/contributing.md.",
    );
}

#[test]
fn every_file_names_the_same_version() {
    let read = |name| fs::read_to_string(repo().join(name)).unwrap();
    let version = env!("CARGO_PKG_VERSION");
    assert!(read("pg_clone.control").contains(&format!("default_version = '{version}'")));
    let meta: serde_json::Value = serde_json::from_str(&read("META.json")).unwrap();
    let provided = &meta["provides"]["pg_clone"];
    assert_eq!([&meta["version"], &provided["version"]], [version; 2]);
    for key in ["file", "docfile"] {
        assert!(repo().join(provided[key].as_str().unwrap()).exists(), "{key}");
    }
}
