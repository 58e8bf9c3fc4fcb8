//! Runs the SQL of the README and the manual.

use std::fs;

use crate::common::*;

/// Their SQL is no `psql` session on a running server. `tests/install` follows the first.
const NOT_RUN: [&str; 3] = ["installing.md", "contributing.md", "how-it-works.md"];
const NEED_PRELOADING: [&str; 2] = ["docs/schedules.md", "docs/branches.md"];
const END_OF_BLOCK: &str = "end-of-block";

/// A fenced block. A `text` block that follows it directly is what it prints.
struct Block {
    code: String,
    shown: Option<String>,
}

fn blocks(page: &str, language: &str) -> Vec<Block> {
    let text = fs::read_to_string(repo().join(page)).unwrap();
    let parts: Vec<_> = text.split("```").collect();
    let block = |at: usize| {
        let code = parts[at].strip_prefix(language)?.strip_prefix('\n')?.to_owned();
        let shown = parts.get(at + 2).filter(|_| parts[at + 1] == "\n").and_then(|next| next.strip_prefix("text\n"));
        Some(Block { code, shown: shown.map(str::to_owned) })
    };
    (1..parts.len()).step_by(2).filter_map(block).collect()
}

#[track_caller]
pub fn code_with(page: &str, language: &str, text: &str) -> String {
    blocks(page, language).into_iter().find(|block| block.code.contains(text)).expect(text).code
}

fn pages() -> Vec<String> {
    let names = fs::read_dir(repo().join("docs")).unwrap().map(|file| file.unwrap().file_name().into_string().unwrap());
    let manual = names.filter(|name| name.ends_with(".md") && !NOT_RUN.contains(&name.as_str()));
    manual.map(|name| format!("docs/{name}")).chain(["README.md".into()]).collect()
}

pub fn psql(cluster: &Cluster, script: &str) -> String {
    let file = cluster.socket_dir().join("recipe.sql");
    fs::write(&file, script).unwrap();
    let options = ["--no-psqlrc", "--quiet", "--set=ON_ERROR_STOP=1", "--pset=footer=off", "--file"];
    cluster.program("psql").args(options).arg(file).run()
}

fn words(text: &str) -> Vec<&str> {
    text.split_whitespace().collect()
}

/// Runs each page as one session, on a new server that has the example database.
fn run_pages(preloaded: bool) {
    let example = code_with("docs/cloning.md", "sql", "CREATE DATABASE shop");
    let (volume, mut compared) = (Volume::new(Fs::Xfs), 0);
    for page in pages() {
        let blocks: Vec<_> = blocks(&page, "sql").into_iter().filter(|block| block.code != example).collect();
        let Some(first) = blocks.first().filter(|_| preloaded || !NEED_PRELOADING.contains(&page.as_str())) else {
            continue;
        };
        eprintln!("{page}");
        let cluster = &quiet_cluster(&volume, preloaded).without_extension().start();
        psql(cluster, &example);
        if !first.code.contains("CREATE EXTENSION pg_clone") {
            cluster.admin().exec("CREATE EXTENSION pg_clone");
        }
        // Its statements for each snapshot would otherwise run on none.
        if page == "docs/dump-and-upgrade.md" {
            cluster.admin().exec("SELECT snapshot_database('shop', 'snap')");
        }

        let script: Vec<_> = blocks.iter().map(|block| format!("{}\n\\echo {END_OF_BLOCK}", block.code)).collect();
        for (block, printed) in blocks.iter().zip(psql(cluster, &script.join("\n")).split(END_OF_BLOCK)) {
            if let Some(shown) = &block.shown {
                assert_eq!(words(printed), words(shown), "{page}:\n{}", block.code);
                compared += 1;
            }
        }
        cluster.admin().exec("CREATE EXTENSION IF NOT EXISTS pg_clone");
        assert_tidy(cluster);
    }
    assert!(compared >= 15, "only {compared} results were compared");
}

#[test]
fn the_recipes_print_what_the_pages_show() {
    run_pages(false);
}

#[test]
fn the_recipes_print_the_same_when_preloaded() {
    run_pages(true);
}

#[test]
fn the_query_from_blocks_to_rows_finds_the_changed_pages_of_a_partitioned_table() {
    let cluster = &quiet_cluster(Fs::Xfs, false).start();
    cluster.visit("postgres", |admin| _ = admin.exec("CREATE DATABASE src"));
    cluster.visit("src", |source| {
        source.exec(
            "CREATE TABLE accounts (id int, balance int) PARTITION BY RANGE (id);
             CREATE TABLE low PARTITION OF accounts FOR VALUES FROM (1) TO (50001);
             CREATE TABLE high PARTITION OF accounts DEFAULT PARTITION BY RANGE (id);
             CREATE TABLE changed PARTITION OF high FOR VALUES FROM (50001) TO (100001);
             CREATE TABLE untouched PARTITION OF high DEFAULT;
             INSERT INTO accounts SELECT id, 0 FROM generate_series(1, 150000) id",
        );
        source.exec("VACUUM (FREEZE, ANALYZE)");
    });
    cluster.admin().exec("SELECT clone_database('src', 'dst')");
    let clone = cluster.connect("dst");
    let pages = "SELECT tableoid::regclass::text || (ctid::text::point)[0] FROM accounts WHERE id IN (2500, 80000)";
    let before = clone.rows(pages);
    clone.exec("UPDATE accounts SET balance = 1 WHERE id IN (2500, 80000)");
    let changed = [before, clone.rows(pages)].concat().join(",");

    let query = code_with("docs/disk-usage.md", "sql", "ctid >=");
    let found = clone.rows(format!("{} ORDER BY id", query.trim_end().trim_end_matches(';')));
    let expected = clone.rows(format!(
        "SELECT * FROM accounts WHERE tableoid::regclass::text || (ctid::text::point)[0] = ANY ('{{{changed}}}') ORDER BY id"
    ));
    assert_eq!(found.iter().filter(|row| row.ends_with("|1")).collect::<Vec<_>>(), ["2500|1", "80000|1"]);
    assert_eq!(found, expected);
    assert!(!clone.rows(format!("EXPLAIN {query}")).concat().contains("Seq Scan"));
}

#[test]
fn the_search_for_the_extension_lists_each_open_database_that_has_it() {
    let cluster = &quiet_cluster(Fs::Xfs, false).start();
    let admin = app_with_snapshot(cluster);
    // The restore leaves an invalid database.
    admin.exec(RESTORE).exec("SELECT clone_database('template0', 'without'), clone_database('app', 'an odd=name')");
    let version = admin.value("SELECT extversion FROM pg_extension WHERE extname = 'pg_clone'");
    let script = code_with("docs/extension.md", "sh", "pg_extension");
    let printed = cluster.program("/bin/bash").args(["-e", "-c", &script]).run();
    let expected = ["an odd=name", "app", "postgres", "template1"].map(|name| format!("{name}|{version}"));
    assert_eq!(printed.lines().collect::<Vec<_>>(), expected);
}
