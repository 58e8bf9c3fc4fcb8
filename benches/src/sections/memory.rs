use std::fs;

use pg_clone_tests::{Fs, give_to_server_user};

use crate::bench::{Bench, label};
use crate::measure::Samples;
use crate::report::{Table, Target, Unit};
use crate::sources::PAGE;
use crate::strategy::Strategy;

pub fn run(bench: &Bench) {
    let Some(fs) = bench.one_of(&Fs::REFLINKING) else { return };
    let files = bench.size(100_000, 2_000);
    let cluster = bench.server(fs, &[]);
    cluster.create_database("crowded");
    // Neither side reads the catalogs to find the files, so these need no tables.
    let folder = cluster.dirs_of("crowded").remove(0);
    for number in 0..files {
        let file = folder.join((1_000_000 + number).to_string());
        fs::write(&file, vec![0; if number % 4 == 0 { PAGE as usize } else { 0 }]).unwrap();
        give_to_server_user(&file);
    }
    cluster.settle();

    // An fsync for each file would take the built-in clone minutes, and needs no memory.
    let [ours, theirs] = [(Strategy::PgClone, "on"), (Strategy::BuiltInClone, "off")].map(|(how, fsync)| {
        let session = how.connect(bench.server(fs, &[("fsync", fsync)]));
        let before = memory(session.pid(), "VmRSS:");
        how.create(&session, "crowded", "copy");
        let growth = memory(session.pid(), "VmHWM:") - before;
        session.exec("DROP DATABASE copy");
        Samples::one(growth)
    });
    let table = Table::new(&format!("On {}, not preloaded: how far the backend's resident memory rises.", label(fs)));
    let peer = (Strategy::BuiltInClone.name(), &theirs);
    table.row(&format!("{files} files"), Unit::Bytes, &ours, peer, Target::AtMost(64e6));
    cluster.admin().exec("DROP DATABASE crowded");
}

pub fn memory(pid: i32, field: &str) -> f64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let kibibytes = status.lines().find_map(|line| line.strip_prefix(field)?.trim().strip_suffix(" kB"));
    kibibytes.unwrap().parse::<f64>().unwrap() * 1024.0
}
