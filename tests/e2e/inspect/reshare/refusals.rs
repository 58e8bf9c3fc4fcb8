//! Who may call, and where it cannot work.

use std::process::Command;

use super::*;

#[test]
fn caller_must_own_each_database_that_it_names() {
    let cluster = quiet(Fs::Xfs).start();
    create_aged(&cluster, 1);
    let owner = alice(&cluster);
    for call in ["defragment_database('old')", "share_blocks('src', 'old')", "share_blocks('old', 'src')"] {
        owner.fails(format!("SELECT {call}")).has_code("42501").mentions("must be owner of database \"old\"");
        cluster.admin().exec(format!("SELECT {call}"));
    }
    for (call, code) in [
        ("defragment_database(NULL)", "22004"),
        ("defragment_database('SRC')", "3D000"),
        ("share_blocks('src', NULL)", "22004"),
        ("share_blocks('src', 'src')", "22023"),
    ] {
        owner.fails(format!("SELECT {call}")).has_code(code);
    }

    let sources = || cluster.connect_as("bob", "postgres").rows("SELECT datname FROM pg_clone_source_metrics");
    assert_eq!(sources(), ["src"]);
    cluster.admin().exec("REVOKE CONNECT ON DATABASE src FROM PUBLIC");
    assert_eq!(sources(), [""; 0]);

    cluster.admin().exec("UPDATE pg_database SET datconnlimit = -2 WHERE datname = 'src'");
    owner.fails(DEFRAGMENT).has_code("55000");
    cluster.admin().fails("SELECT share_blocks('src', 'old')").has_code("55000");
}

#[test]
fn file_system_that_cannot_share_blocks_is_named() {
    for (fs, cause) in [(Fs::Ext4, "ext4"), (Fs::Tmpfs, "tmpfs"), (Fs::XfsWithoutReflink, "reflink=0")] {
        let cluster = quiet(fs).start();
        let admin = cluster.admin();
        admin.exec("SELECT clone_database('template0', 'src')");
        for sql in [DEFRAGMENT, "SELECT share_blocks('template0', 'src')"] {
            admin.fails(sql).has_code("0A000").mentions("pg_default").mentions(cause).mentions("or btrfs");
        }
        assert_eq!(admin.int("SELECT count(*) FROM pg_clone_source_metrics"), 0);
    }
}

#[test]
fn tablespace_that_is_missing_or_cannot_share_is_skipped_with_a_warning() {
    let (cluster, other) = (quiet(Fs::Xfs).start(), Volume::new(Fs::Ext4));
    let folder = cluster.create_tablespace("other", &other);
    create_aged(&cluster, 300);
    cluster.visit("src", |src| _ = src.exec("CREATE TABLE elsewhere TABLESPACE other AS SELECT 1"));
    cluster.settle();
    let owner = alice(&cluster);
    assert!(owner.row(DEFRAGMENT).int("copied_bytes") > 0);
    owner.warnings().remove(0).has_code("0A000").mentions("\"other\"");

    fs::rename(&folder, folder.with_extension("away")).unwrap();
    owner.exec(DEFRAGMENT).warnings().pop().unwrap().has_code("58P01").mentions("\"other\"");
}

#[test]
fn btrfs_files_that_disagree_on_nocow_are_refused() {
    let cluster = quiet(Fs::Btrfs).start();
    create_pages(&cluster, 10);
    cluster.admin().exec("SELECT clone_database('src', 'copy', owner => 'alice')");
    let file = cluster.relation_file("copy", "pages");
    let bytes = fs::read(&file).unwrap();
    fs::write(&file, "").unwrap();
    Command::new("chattr").arg("+C").arg(&file).run();
    fs::write(&file, bytes).unwrap();
    alice(&cluster).fails("SELECT share_blocks('src', 'copy')").has_code("0A000").mentions("chattr +C");
}
