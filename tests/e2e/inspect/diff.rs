//! database_diff.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use super::*;

/// The status of each block, by the name of its file and its number.
type Blocks = BTreeMap<(String, i64), String>;

fn reported(cluster: &Cluster) -> Blocks {
    let rows = cluster.admin().query(
        "SELECT relfilenode || replace('_' || fork, '_main', '') AS file, block, status
         FROM database_diff('src', 'dst'), generate_series(first_block, first_block + blocks - 1) block",
    );
    let blocks: Blocks =
        rows.iter().map(|r| ((r.text("file").into(), r.int("block")), r.text("status").into())).collect();
    assert_eq!(blocks.len(), rows.len(), "a block was reported twice");
    blocks
}

fn compared_byte_by_byte(cluster: &Cluster) -> Blocks {
    let folders = ["src", "dst"].map(|database| cluster.dirs_of(database).remove(0));
    let names = folders.iter().flat_map(|folder| files_below(folder));
    let names: BTreeSet<_> = names.map(|file| file.file_name().unwrap().to_str().unwrap().to_owned()).collect();
    let mut blocks = Blocks::new();
    for name in names.into_iter().filter(|name| name.starts_with(|first: char| first.is_ascii_digit())) {
        let [a, b] = folders.each_ref().map(|folder| fs::read(folder.join(&name)).unwrap_or_default());
        let (mut a, mut b) = (a.chunks(BLOCK as usize), b.chunks(BLOCK as usize));
        for block in 0.. {
            let status = match (a.next(), b.next()) {
                (None, None) => break,
                (Some(a), Some(b)) if a == b => continue,
                (Some(_), Some(_)) => "changed",
                (Some(_), None) => "only_in_a",
                (None, Some(_)) => "only_in_b",
            };
            blocks.insert((name.clone(), block), status.into());
        }
    }
    blocks
}

#[test]
fn diff_misses_no_block_after_random_changes_on_either_side() {
    let mut random = Random::seeded();
    for mount in SHARING {
        let cluster = quiet(mounted(mount)).start();
        create_pages(&cluster, 600).exec("CREATE TABLE other AS SELECT generate_series(1, 2000) n");
        let sides = [clone_as(&cluster, "dst"), cluster.connect("src")];
        for round in 0..4 {
            for step in 0..15 {
                let (id, new) = (random.u32(..600), 1000 + round * 100 + step);
                sides[random.usize(..2)].exec(match random.u8(..12) {
                    0 => format!("INSERT INTO pages VALUES ({new}, 0, repeat('y', 500))"),
                    1 => format!("DELETE FROM pages WHERE id BETWEEN {id} AND {id} + 3"),
                    2 => "DELETE FROM pages WHERE id > 590".into(),
                    3 => "VACUUM pages".into(),
                    4 => format!("CREATE TABLE t{new} AS SELECT 1"),
                    5 => "VACUUM FULL other".into(),
                    6 => "CHECKPOINT".into(),
                    _ => format!("UPDATE pages SET n = n + 1 WHERE id BETWEEN {id} AND {id} + {}", random.u8(..4)),
                });
            }
            // Asked before the checkpoint, so that it has to write out the changes itself.
            let ours = reported(&cluster);
            cluster.settle();
            let theirs = compared_byte_by_byte(&cluster);
            assert!(!theirs.is_empty());
            for (block, status) in &theirs {
                assert_eq!(ours.get(block), Some(status), "{mount:?}: {block:?}");
            }
            // A page can be written with the bytes that it had, but most are not.
            assert!(ours.len() <= 2 * theirs.len() + 20, "{mount:?}: {} blocks for {}", ours.len(), theirs.len());
        }
    }
}

/// btrfs reports a compressed extent and an overwrite that lands right behind it as one extent, at the old address.
#[test]
fn diff_sees_an_overwrite_that_btrfs_reports_at_the_old_address() {
    let volume = mounted(ZSTD);
    let cluster = quiet(Fs::Xfs).start();
    cluster.create_tablespace("own", &volume);
    cluster.admin().exec("CREATE DATABASE src").exec("CREATE DATABASE dst");
    let root = cluster.tablespace_dirs().into_iter().find(|folder| !folder.ends_with("base")).unwrap();
    let [a, b] = ["src", "dst"].map(|database| root.join(cluster.database_oid(database).to_string()).join("99999"));
    let reflink = |from: &Path, to: &Path| Command::new("cp").arg("--reflink=always").arg(from).arg(to).run();
    [&a, &b].iter().for_each(|file| fs::create_dir(file.parent().unwrap()).unwrap());

    // This compresses to one block, so the next extent on disk begins where the second block would.
    let mut contents = vec![0; 16 * BLOCK as usize];
    Random::seeded().fill(&mut contents[..6000]);
    fs::write(&a, contents).unwrap();
    reflink(&a, &b);
    File::options().write(true).open(&b).unwrap().write_all_at(&[1; 15 * BLOCK as usize], BLOCK as u64).unwrap();
    reflink(&b, &volume.path().join("clone of the clone"));
    let map = |file| filefrag(file).into_iter().map(|e| (e.physical, e.length, e.flags)).collect::<Vec<_>>();
    assert_eq!(map(&a), map(&b), "this kernel no longer merges the two");

    let diff =
        "SELECT status, first_block, blocks, tablespace FROM database_diff('src', 'dst') WHERE relfilenode = 99999";
    assert_eq!(cluster.admin().rows(diff), ["changed|1|15|own"]);
}

#[test]
fn diff_tells_what_a_migration_rewrote() {
    let cluster = quiet(Fs::Btrfs).start();
    create_pages(&cluster, 10).exec("CREATE TABLE rewritten AS SELECT 1 AS n");
    let clone = clone_as(&cluster, "dst");
    let old = clone.value("SELECT pg_relation_filenode('rewritten')");
    clone.exec("ALTER TABLE rewritten ALTER n TYPE bigint; ALTER TABLE pages ADD note text DEFAULT 'cheap'");

    let diff = |session: &Session, sides| {
        let columns = format!("relation, relfilenode = {old}, status, blocks");
        session.rows(format!("SELECT {columns} FROM database_diff({sides}) WHERE relfilenode >= 16384"))
    };
    assert_eq!(diff(&clone, "'src', 'dst'"), ["NULL|t|only_in_a|1", "rewritten|f|only_in_b|1"]);
    assert_eq!(diff(&clone, "'dst', 'src'"), ["NULL|t|only_in_b|1", "rewritten|f|only_in_a|1"]);
    assert_eq!(diff(&cluster.connect("src"), "'src', 'dst'"), ["rewritten|t|only_in_a|1", "NULL|f|only_in_b|1"]);
    assert!(cluster.admin().is("SELECT count(relation) = 0 AND count(*) > 2 FROM database_diff('src', 'dst')"));
    assert_eq!(clone.int("SELECT count(*) FROM database_diff('dst', 'dst')"), 0);
}

#[test]
fn the_manuals_example_accounts_for_every_diverged_block() {
    let manual = fs::read_to_string(repo().join("docs/guide.md")).unwrap();
    let examples: Vec<_> = manual.split("```sql\n").skip(1).map(|rest| rest.split("```").next().unwrap()).collect();
    let example = |marker: &str| examples.iter().find(|sql| sql.contains(marker)).unwrap();
    for fs in Fs::REFLINKING {
        let cluster = quiet(fs).start();
        let source = cluster.create_database("src");
        example("CREATE TABLE accounts").split_terminator(";\n").for_each(|sql| _ = source.exec(sql));
        drop(source);
        let clone = clone_as(&cluster, "dst");
        clone.exec("CREATE EXTENSION pageinspect");
        let heap_blocks = "SELECT DISTINCT (ctid::text::point)[0]::bigint FROM accounts WHERE id IN
                               (SELECT generate_series(2500, 100000, 5000)) ORDER BY 1";
        let before = clone.rows(heap_blocks);
        clone.exec(example("UPDATE accounts"));

        let listed = |relation, fork| {
            clone.rows(format!(
                "SELECT generate_series(first_block, first_block + blocks - 1) FROM database_diff('src', 'dst')
                 WHERE relation = '{relation}'::regclass AND fork = '{fork}'"
            ))
        };
        let summary = clone.rows(example("GROUP BY relation, fork"));
        assert_eq!(summary, ["accounts|main|21", "accounts|vm|1", "accounts_pkey|main|20"]);
        assert_eq!(clone.int("SELECT exclusive_bytes('accounts', total => true)"), 42 * BLOCK, "{fs:?}");
        let picture = clone.value("SELECT sharing_map('accounts', 40)");
        assert!(manual.contains(&format!("```\n{picture}\n```")), "{picture}");

        let after = clone.rows(heap_blocks);
        assert_eq!(listed("accounts", "main"), [before, after].concat());
        let leaves_with_new_entries = "SELECT DISTINCT block
            FROM generate_series(1, pg_relation_size('accounts_pkey') / 8192 - 1) block,
                 bt_page_items('accounts_pkey', block) item, bt_page_stats('accounts_pkey', block) page
            WHERE page.type = 'l' AND item.htid IN (SELECT ctid FROM accounts WHERE balance <> 0) ORDER BY 1";
        assert_eq!(listed("accounts_pkey", "main"), clone.rows(leaves_with_new_entries));

        let rows = clone.query(example("ctid >="));
        assert_eq!(rows.iter().filter(|row| row.int("balance") != 0).count(), 20);
        assert!(rows.len() < 5000, "{} rows", rows.len());
        assert!(clone.rows(format!("EXPLAIN {}", example("ctid >="))).concat().contains("Tid Range Scan"));
    }
}
