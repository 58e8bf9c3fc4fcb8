//! Copies of a standby in the worst order: they list the databases before a clone exists, and read its source after.
//!
//! Replay waits for a base backup. It cannot see a copy that the server does not know of, such as pg_rewind makes.

use std::fs;
use std::path::PathBuf;

use super::*;

/// What a backup tool leaves out or, in the case of `pg_wal`, empties.
const LEFT_OUT: [&str; 6] = ["pg_wal/*", "pg_replslot/*", "postmaster.*", "standby.signal", "pgsql_tmp*", "hold_*"];

const IN_PLACE: &str = "allow_in_place_tablespaces";

struct Overlap {
    setup: Setup,
    archive: Archive,
    primary: Cluster,
    standby: Cluster,
    backup: PathBuf,
    /// The source's folders, in the data directory.
    source: Vec<String>,
}

impl Overlap {
    /// `prepare` runs in the source. A tablespace that it makes must lie in the data directory.
    fn new(setup: Setup, prepare: fn(&Session)) -> Self {
        let archive = Archive::new();
        let builder = setup.on(Fs::Xfs).set(IN_PLACE, "on").set("max_standby_streaming_delay", -1);
        let primary = archive.written_by(builder).start();
        prepare(primary.create_sample("src").exec("CREATE TABLE empty (n int)"));
        // With checksums, a reader that sets hint bits changes the source too.
        primary.connect("src").exec("VACUUM FREEZE");
        let standby = primary.standby_with(primary.volume(), |same| {
            same.set("archive_mode", "off").set("pg_clone.fault", "replay_mirrored:hold")
        });
        let relative = |folder: &PathBuf| folder.strip_prefix(primary.data_dir()).unwrap().display().to_string();
        let source = primary.dirs_of("src").iter().map(relative).collect();
        let overlap = Self { setup, archive, backup: primary.volume().folder("backup"), primary, standby, source };
        overlap.write_out();
        overlap
    }

    /// A copy that the standby does not know of, which reads the source only after `meanwhile` has run on the primary.
    fn with(setup: Setup, meanwhile: impl FnOnce(&Cluster)) -> Self {
        Self::prepared(setup, |_| (), meanwhile)
    }

    fn prepared(setup: Setup, prepare: fn(&Session), meanwhile: impl FnOnce(&Cluster)) -> Self {
        let overlap = Self::new(setup, prepare);
        overlap.stop(&overlap.start());
        meanwhile(&overlap.primary);
        overlap.write_out();
        overlap.read_the_rest();
        overlap
    }

    /// Starts a backup, and reads all but the source.
    fn start(&self) -> Session {
        let session = self.standby.admin();
        session.exec("SELECT pg_backup_start('overlap', fast => true)");
        self.read(".", &Vec::from_iter(self.source.iter().map(String::as_str)));
        session
    }

    fn read_the_rest(&self) {
        for folder in self.source.iter().filter(|folder| self.standby.data_dir().join(folder).exists()) {
            self.read(folder, &[]);
        }
        self.read("global/pg_control", &[]);
    }

    fn stop(&self, session: &Session) {
        let label = session.value("SELECT labelfile FROM pg_backup_stop(wait_for_archive => false)");
        fs::write(self.backup.join("backup_label"), label).unwrap();
        give_to_server_user(&self.backup.join("backup_label"));
    }

    fn write_out(&self) {
        self.primary.admin().exec("CHECKPOINT");
        self.standby.catch_up(&self.primary);
        self.standby.admin().exec("CHECKPOINT");
    }

    fn read(&self, path: &str, but: &[&str]) {
        let tar = self.primary.volume().path().join("part.tar");
        let excluded = LEFT_OUT.iter().chain(but).map(|pattern| format!("--exclude={pattern}"));
        // Status 1 says that a file changed while it was read.
        let mut create = Command::new("tar");
        create.arg("-cf").arg(&tar).args(excluded).arg(path).current_dir(self.standby.data_dir());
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
    assert!(log.contains(&warning) && log.contains("The files were copied while the clone was made"), "{log}");
    copy.admin().fails(format!("SELECT clone_database('{clone}', 'damaged')")).has_code("XX001").mentions("is damaged");

    copy.admin().exec(format!("SELECT drop_clone('{clone}')"));
}

#[test]
fn standbys_backup_restores_a_database_that_was_replaced_meanwhile() {
    for starts_during_replay in [false, true] {
        // A bulk load leaves pages that no standby has, so that the source would look truncated if it were checked.
        let overlap = Overlap::new(OWN, |src| _ = src.exec("CREATE TABLE bulk AS SELECT generate_series(1, 50000)"));
        let Overlap { primary, standby, .. } = &overlap;
        let (hold, mark) = (standby.hold("replay_mirrored"), standby.log().mark());
        let early = (!starts_during_replay).then(|| overlap.start());
        change(primary, "src");
        primary.admin().exec("SELECT snapshot_database('src', 'snap')");
        hold.wait_until_reached();
        let session = early.unwrap_or_else(|| overlap.start());
        hold.release();
        primary.visit("src", |src| _ = src.exec("DROP TABLE empty"));
        primary.admin().exec("SELECT restore_database('src', 'snap', force => true)");

        let end = primary.admin().value("SELECT pg_current_wal_flush_lsn()");
        eventually("replay has gone as far as it will", || {
            standby.log().since(mark).contains("pg_clone holds replay")
                || session.is(format!("SELECT pg_last_wal_replay_lsn() >= '{end}'"))
        });
        overlap.read_the_rest();
        overlap.stop(&session);
        standby.catch_up(primary);
        let copy = overlap.recovered();
        State::of(primary).assert_in(&copy);
        assert_eq!(copy.connect("src").int("SELECT count(*) FROM empty"), 0);
    }
}

#[test]
fn clone_is_refused_if_the_source_has_lost_an_empty_table() {
    let overlap = Overlap::with(OWN.without_checksums(), clone);
    let file = overlap.primary.relation_file("src", "empty");
    fs::remove_file(overlap.backup.join(file.strip_prefix(overlap.primary.data_dir()).unwrap())).unwrap();
    assert_refused_and_drop(&overlap.recovered(), "dst");
}

#[test]
fn clone_of_an_unchanged_source_is_restored_whole() {
    for setup in [OWN, OWN.without_checksums()] {
        let unlogged = |src: &Session| _ = src.exec("CREATE UNLOGGED TABLE cache (n int PRIMARY KEY)");
        let overlap = Overlap::prepared(setup, unlogged, |primary| {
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
