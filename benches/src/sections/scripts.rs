use pg_clone_tests::{Fs, literal};

use crate::bench::{Bench, label};
use crate::measure::seconds;
use crate::report::{Table, Target, Unit};

pub fn run(bench: &Bench) {
    let Some(fs) = bench.one_of(&Fs::REFLINKING) else { return };
    let cluster = bench.server(fs, &[("max_locks_per_transaction", "1024")]);
    let admin = cluster.admin();
    let table =
        Table::new(&format!("On {}: a rehearsal, beside a clone in which a client runs the script.", label(fs)));
    let (tables, errors, lines) = (bench.size(10_000, 50), bench.size(100_000, 50), bench.size(1_000_000, 50));
    let creations = (0..tables).map(|n| format!("CREATE TABLE t{n} (id int)"));
    let handler = "BEGIN PERFORM 1 / 0; EXCEPTION WHEN division_by_zero THEN END";
    for (case, statements, failures) in [
        (
            format!("{tables} `CREATE TABLE`s in one transaction"),
            Vec::from_iter(["BEGIN".into()].into_iter().chain(creations).chain(["COMMIT".into()])),
            0,
        ),
        (
            format!("{errors} handled exceptions"),
            vec![format!("DO $$ BEGIN FOR n IN 1..{errors} LOOP {handler}; END LOOP; END $$")],
            0,
        ),
        (
            format!("a typo after a string of {lines} statements"),
            vec![format!("SELECT $${}$$ IS NULL FORM t", "SELECT 1;\n".repeat(lines))],
            1,
        ),
    ] {
        let rehearsal = format!("SELECT count(error) FROM rehearse('template1', {})", literal(&statements.join(";\n")));
        let by_hand = || {
            admin.exec("SELECT clone_database('template1', 'tried')");
            let failed =
                cluster.visit("tried", |clone| statements.iter().filter(|sql| clone.try_query(sql).is_err()).count());
            admin.exec("SELECT drop_clone('tried')");
            failed as i64
        };
        let results = bench.plan(5, 6.0).interleave(&[true, false], |&is_ours| {
            [seconds(|| assert_eq!(if is_ours { admin.int(&rehearsal) } else { by_hand() }, failures))]
        });
        table.row(&case, Unit::Seconds, &results[0][0], ("a client", &results[1][0]), Target::UnderTimes(2.0));
    }
}
