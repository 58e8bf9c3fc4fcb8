//! Base backups that a clone cannot see, in the worst order: they list the databases before the clone exists, and read
//! the source's files after it.

use std::fs;
use std::path::PathBuf;

use super::*;

/// What a backup tool leaves out or, in the case of `pg_wal`, empties.
const LEFT_OUT: [&str; 5] = ["pg_wal/*", "pg_replslot/*", "postmaster.*", "standby.signal", "pgsql_tmp*"];

const IN_PLACE: &str = "allow_in_place_tablespaces";

struct Overlap {
    setup: Setup,
    archive: Archive,
    primary: Cluster,
    /// A preloaded primary sees its own backups, so those are taken here.
    standby: Option<Cluster>,
    backup: PathBuf,
}

impl Overlap {
    /// Takes a backup that reads the source only after `meanwhile` has run on the primary.
    fn with(setup: Setup, meanwhile: impl FnOnce(&Cluster)) -> Self {
        Self::prepared(setup, |_| (), meanwhile)
    }

    /// `prepare` runs in the source before the backup. A tablespace that it makes must lie in the data directory.
    fn prepared(setup: Setup, prepare: fn(&Session), meanwhile: impl FnOnce(&Cluster)) -> Self {
        let archive = Archive::new();
        let primary = archive.written_by(setup.on(Fs::Xfs).set(IN_PLACE, "on")).start();
        prepare(primary.create_sample("src").exec("CREATE TABLE empty (n int)"));
        if setup.checksums {
            // With checksums, a reader that sets hint bits changes the source too.
            primary.connect("src").exec("VACUUM FREEZE");
        }
        let standby = setup.preloaded.then(|| primary.standby_with(primary.volume(), |b| b.set("archive_mode", "off")));
        let overlap = Self { setup, archive, backup: primary.volume().folder("backup"), primary, standby };

        let (folders, data) = (overlap.primary.dirs_of("src"), overlap.primary.data_dir());
        let source: Vec<_> =
            folders.iter().map(|folder| folder.strip_prefix(data).unwrap().to_str().unwrap()).collect();
        overlap.write_out();
        let session = overlap.server().admin();
        session.exec("SELECT pg_backup_start('overlap', fast => true)");
        overlap.read(".", &source);
        meanwhile(&overlap.primary);
        overlap.write_out();
        for folder in source.iter().filter(|folder| overlap.server().data_dir().join(folder).exists()) {
            overlap.read(folder, &[]);
        }
        overlap.read("global/pg_control", &[]);
        let label = session.value("SELECT labelfile FROM pg_backup_stop(wait_for_archive => false)");
        fs::write(overlap.backup.join("backup_label"), label).unwrap();
        give_to_server_user(&overlap.backup.join("backup_label"));
        overlap
    }

    fn server(&self) -> &Cluster {
        self.standby.as_ref().unwrap_or(&self.primary)
    }

    fn write_out(&self) {
        self.primary.admin().exec("CHECKPOINT");
        if let Some(standby) = &self.standby {
            standby.catch_up(&self.primary);
            standby.admin().exec("CHECKPOINT");
        }
    }

    fn read(&self, path: &str, but: &[&str]) {
        let tar = self.primary.volume().path().join("part.tar");
        let excluded = LEFT_OUT.iter().chain(but).map(|pattern| format!("--exclude={pattern}"));
        // Status 1 says that a file changed while it was read.
        let mut create = Command::new("tar");
        create.arg("-cf").arg(&tar).args(excluded).arg(path).current_dir(self.server().data_dir());
        assert!(matches!(create.status().unwrap().code(), Some(0 | 1)));
        Command::new("tar").arg("-xf").arg(&tar).current_dir(&self.backup).run();
    }

    fn restore(&self) -> Cluster {
        self.archive.complete(&self.primary);
        let copy = self.archive.restore(self.setup.on(self.primary.volume()), &self.backup);
        fs::create_dir_all(copy.data_dir().join("pg_wal")).unwrap();
        copy
    }

    fn recovered(&self) -> Cluster {
        let copy = self.restore();
        recover(&copy);
        copy
    }
}

fn clone(primary: &Cluster) {
    primary.admin().exec("SELECT clone_database('src', 'dst')");
}

#[track_caller]
fn assert_refused_and_drop(copy: &Cluster, clone: &str) {
    let log = copy.log().text();
    let refusal = copy.try_connect(clone).map(|session| session.fingerprint()).expect_err("the clone is open");
    refusal.mentions("is not a valid data directory");
    let warning = format!("WARNING:  pg_clone cannot make database {} from", copy.database_oid(clone));
    assert!(log.contains(&warning) && log.contains("The base backup overlapped the clone"), "{log}");
    copy.admin().fails(format!("SELECT clone_database('{clone}', 'damaged')")).has_code("XX001").mentions("is damaged");

    copy.admin().exec(format!("SELECT drop_clone('{clone}')"));
}

#[test]
fn clone_of_an_unchanged_source_is_restored_whole() {
    for setup in [OWN, OWN.without_checksums()] {
        let overlap = Overlap::with(setup, |primary| {
            clone(primary);
            change(primary, "dst");
        });
        change(&overlap.primary, "src");
        change(&overlap.primary, "dst");
        let copy = overlap.recovered();
        State::of(&overlap.primary).assert_in(&copy);
        copy.verify_checksums();
    }
}

#[test]
fn clone_is_refused_if_the_source_has_a_newer_page() {
    clone_is_refused_after("UPDATE t SET v = 'later' WHERE id = 1", OWN);
}

#[test]
fn clone_is_refused_if_an_empty_table_of_the_source_has_grown() {
    clone_is_refused_after("INSERT INTO empty VALUES (1)", OWN.without_checksums());
}

#[test]
fn clone_is_refused_if_the_source_has_lost_a_file() {
    clone_is_refused_after("TRUNCATE t", OWN.without_checksums());
}

#[test]
fn clone_is_refused_if_the_sources_catalog_has_moved() {
    clone_is_refused_after("VACUUM FULL pg_class", OWN);
}

fn clone_is_refused_after(change_to_source: &str, setup: Setup) {
    let overlap = Overlap::with(setup, |primary| {
        clone(primary);
        primary.connect("src").exec(change_to_source);
        change(primary, "dst");
    });
    change(&overlap.primary, "dst");
    let copy = overlap.recovered();
    assert_refused_and_drop(&copy, "dst");
    overlap.primary.admin().exec("SELECT drop_clone('dst')");
    State::of(&overlap.primary).assert_in(&copy);
    copy.verify_checksums();
}

#[test]
fn refusal_survives_a_crash_between_two_tablespaces_and_reaches_later_clones() {
    let in_two =
        |src: &Session| _ = src.exec("CREATE TABLESPACE far LOCATION ''").exec("ALTER TABLE empty SET TABLESPACE far");
    let overlap = Overlap::prepared(OWN.without_checksums(), in_two, |primary| {
        clone(primary);
        primary.connect("src").exec("INSERT INTO empty VALUES (1)");
    });
    overlap.primary.admin().exec("SELECT clone_database('dst', 'heir')");

    let copy = overlap.restore();
    copy.configure([(IN_PLACE, "on"), ("pg_clone.fault", "replay_placed:hold")]);
    let hold = copy.hold("replay_placed");
    copy.launch();
    hold.wait_until_reached();
    copy.kill();
    hold.release();
    recover(&copy);
    for clone in ["dst", "heir"] {
        copy.try_connect(clone).err().expect("the clone is open").mentions("is not a valid data directory");
    }
    copy.log().wait_for(0, &format!("pg_clone cannot make database {} from", copy.database_oid("heir")));
}

#[test]
fn restore_is_completed_when_the_source_was_dropped_meanwhile() {
    let overlap = Overlap::with(OWN.without_checksums(), |primary| {
        clone(primary);
        primary.admin().exec("DROP DATABASE src");
    });
    // Marking a page all-visible logs no image of it, so replay needs the page.
    overlap.primary.connect("dst").exec("VACUUM t");
    overlap.primary.create_sample("other");

    let copy = overlap.restore();
    copy.configure([("hot_standby", "off")]);
    let log = copy.try_start().unwrap_err();
    assert!(log.contains("PANIC:  WAL contains references to invalid pages"), "{log}");
    copy.configure([("ignore_invalid_pages", "on")]);
    recover(&copy);
    let clone = format!("base/{}/", copy.database_oid("dst"));
    let log = copy.log().text();
    let mut invalid = log.lines().filter(|line| line.contains("WARNING:  page ")).peekable();
    assert!(invalid.peek().is_some() && invalid.all(|line| line.contains(&clone)), "{log}");
    assert_refused_and_drop(&copy, "dst");
    assert_eq!(copy.fingerprint("other"), overlap.primary.fingerprint("other"));
    copy.amcheck("other");
    copy.verify_checksums();
}
