//! Runs the SQL of the README and the manual.

use std::fs;

use crate::common::*;

const PAGES: [&str; 4] = ["README.md", "docs/guide.md", "docs/masking.md", "docs/operations.md"];
const NEED_PRELOADING: [&str; 3] = ["max_age", "schedule_snapshots", "keep_ready"];
const END_OF_BLOCK: &str = "end-of-block";

/// A fenced block. A `text` block that follows it directly is what it prints.
struct Block {
    code: String,
    shown: Option<String>,
}

fn read(page: impl AsRef<std::path::Path>) -> String {
    fs::read_to_string(repo().join(page)).unwrap()
}

fn blocks(text: &str, language: &str) -> Vec<Block> {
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
    blocks(&read(page), language).into_iter().find(|block| block.code.contains(text)).expect(text).code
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

/// Runs each section as one session, on a new server that has the example database.
fn run_pages(preloaded: bool) {
    let example = code_with("docs/guide.md", "sql", "CREATE DATABASE shop");
    let (volume, mut compared) = (Volume::new(Fs::Xfs), 0);
    for section in PAGES.map(read).iter().flat_map(|page| page.split("\n## ")) {
        let blocks: Vec<_> = blocks(section, "sql").into_iter().filter(|block| block.code != example).collect();
        let needs_preloading = blocks.iter().any(|block| NEED_PRELOADING.iter().any(|word| block.code.contains(word)));
        let Some(first) = blocks.first().filter(|_| preloaded || !needs_preloading) else { continue };
        let heading = section.lines().next().unwrap();
        eprintln!("{heading}");
        let cluster = &quiet_cluster(&volume, preloaded).without_extension().start();
        psql(cluster, &example);
        if !first.code.contains("CREATE EXTENSION pg_clone") {
            cluster.admin().exec("CREATE EXTENSION pg_clone");
        }
        // Its calls for upgrades would otherwise meet no snapshot.
        if ["Dumps", "Upgrading"].contains(&heading) {
            cluster.admin().exec("SELECT snapshot_database('shop', 'snap')");
        }

        let script: Vec<_> = blocks.iter().map(|block| format!("{}\n\\echo {END_OF_BLOCK}", block.code)).collect();
        for (block, printed) in blocks.iter().zip(psql(cluster, &script.join("\n")).split(END_OF_BLOCK)) {
            if let Some(shown) = &block.shown {
                assert_eq!(words(printed), words(shown), "{heading}:\n{}", block.code);
                compared += 1;
            }
        }
        cluster.admin().exec("CREATE EXTENSION IF NOT EXISTS pg_clone");
        assert_tidy(cluster);
    }
    assert!(compared >= if preloaded { 11 } else { 9 }, "only {compared} results were compared");
}

#[test]
fn the_recipes_print_what_the_pages_show() {
    run_pages(false);
}

#[test]
fn the_recipes_print_the_same_when_preloaded() {
    run_pages(true);
}

/// That needs a second server, so a test of `follow` runs it.
#[test]
fn the_readme_shows_the_set_up_of_the_page_on_following() {
    let set_up = |page, language| code_with(page, language, "follow_database");
    assert_eq!(set_up("README.md", "pgsql"), set_up("docs/following.md", "sql"));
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

    let query = code_with("docs/guide.md", "sql", "ctid >=");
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
    let script = code_with("docs/operations.md", "sh", "pg_extension");
    let printed = cluster.program("/bin/bash").args(["-e", "-c", &script]).run();
    let expected = ["an odd=name", "app", "postgres", "template1"].map(|name| format!("{name}|{version}"));
    assert_eq!(printed.lines().collect::<Vec<_>>(), expected);
}

#[test]
fn the_recipe_for_erasing_leaves_nothing_and_its_check_sees_each_omission() {
    let cluster = &quiet_cluster(Fs::Xfs, true).start();
    psql(cluster, &code_with("docs/guide.md", "sql", "CREATE DATABASE shop"));
    psql(
        cluster,
        "SELECT schedule_snapshots('shop', 'safe', '1 day', 2, empty => '{orders}');
         SELECT grant_branch('safe', 'app'), keep_ready('safe', 1), clone_database('shop', 'trial');
         SELECT prepare_clone_upgrade();
         DROP EXTENSION pg_clone;",
    );
    cluster.configure([("shared_preload_libraries", "")]);
    cluster.restart();
    let [erase, check] = ["DELETE FROM", "AS remaining"].map(|text| code_with("docs/operations.md", "sql", text));
    for (step, omission, left) in [
        ("{origin,carried}", "{origin}", "pg_clone.carried="),
        ("{origin,carried}", "{carried}", "pg_clone.origin="),
        ("(1262, 2964)", "(1262)", "pg_clone.schedule_"),
        ("(1262, 2964)", "(2964)", "pg_clone.grants="),
        ("REVOKE", "-- REVOKE", "pg_clone.origin"),
        ("oid = 16383", "false", "pgclone_key"),
    ] {
        let printed = psql(cluster, &format!("BEGIN; {} {check} ROLLBACK;", erase.replace(step, omission)));
        assert!(printed.contains(left), "{omission}: {printed}");
    }
    psql(cluster, &erase);
    let admin = cluster.admin();
    assert_eq!(admin.rows(check), [""; 0]);
    let settings = admin.rows("SELECT DISTINCT setrole, setconfig FROM pg_db_role_setting");
    assert_eq!(settings, ["0|{restrict_nonsystem_relation_kind=foreign-table}"]);
    assert!(admin.is("SELECT NOT EXISTS (TABLE pg_parameter_acl)"));
    assert_eq!(admin.rows("SELECT rolname FROM pg_roles WHERE rolname !~ '^pg_' ORDER BY 1"), ["app", "postgres"]);
}

#[test]
fn every_link_of_the_manual_resolves() {
    let anchor = |heading: &str| {
        let kept = heading.trim_start_matches(['#', ' ']).matches(|c: char| c.is_alphanumeric() || " -_".contains(c));
        kept.collect::<String>().to_lowercase().replace(' ', "-")
    };
    let manual = fs::read_dir(repo().join("docs")).unwrap().map(|file| file.unwrap().path());
    for page in manual.filter(|path| path.is_file()).chain([repo().join("README.md")]) {
        let text = read(&page);
        let links = text.split("](").skip(1).map(|rest| rest.split(')').next().unwrap());
        for link in links.filter(|link| !link.starts_with("https://")) {
            let (file, wanted) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.parent().unwrap().join(file) };
            let has_heading = || read(&target).lines().any(|line| line.starts_with('#') && anchor(line) == wanted);
            assert!(target.exists() && (wanted.is_empty() || has_heading()), "{}: {link}", page.display());
        }
    }
}
