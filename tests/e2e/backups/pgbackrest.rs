//! pgBackRest, which picks the files of an incremental backup by their size and time.

use super::history::History;
use super::*;

struct Repository(Scratch);

impl Repository {
    fn new() -> Self {
        let home = Scratch::new("pgbackrest");
        let at = home.display();
        let configuration = format!(
            "[global]\nrepo1-path={at}/repo\nlock-path={at}/lock\nspool-path={at}/spool\nlog-level-file=off\n\
             repo1-retention-full=9\nrepo1-bundle=y\ncompress-type=lz4\nstart-fast=y\n"
        );
        std::fs::write(home.join("conf"), configuration).unwrap();
        Self(home)
    }

    fn options(&self) -> [String; 2] {
        [format!("--config={}/conf", self.0.display()), "--stanza=test".into()]
    }

    fn command(&self, verb: &str, data: &Path) -> Command {
        let mut command = as_server_user("pgbackrest");
        command.args(self.options()).arg(verb).arg("--pg1-path").arg(data);
        command
    }

    fn on(&self, verb: &str, cluster: &Cluster) -> Command {
        let mut command = self.command(verb, cluster.data_dir());
        command.arg("--pg1-user=postgres").arg("--pg1-socket-path").arg(cluster.socket_dir());
        command
    }
}

#[test]
fn incremental_backup_and_its_wal_restore_every_clone() {
    let setup = OWN;
    let (volume, repository) = (Volume::new(Fs::Xfs), Repository::new());
    let pgbackrest = format!("pgbackrest {}", repository.options().join(" "));
    let archiving = setup.on(&volume).set("archive_mode", "on");
    let primary = archiving.set("archive_command", format!("{pgbackrest} archive-push $PWD/%p")).start();
    repository.on("stanza-create", &primary).run();

    let history = History::begin(&primary);
    repository.on("backup", &primary).arg("--type=full").run();
    history.go_on(setup);
    let report = repository.on("backup", &primary).args(["--type=incr", "--log-level-console=info"]).run();
    assert!(report.contains("incr backup size") && !report.contains("WARN"), "{report}");

    primary.admin().exec("SELECT drop_clone('new')").exec("SELECT clone_database('kept', 'in_wal')");
    change(&primary, "kept");
    let state = State::of(&primary);
    // This waits until the archive is complete.
    repository.on("check", &primary).run();

    let copy = setup.on(&volume).restore(|data| _ = repository.command("restore", data).run());
    recover(&copy);
    history.assert_restored(&state, &copy);
}
