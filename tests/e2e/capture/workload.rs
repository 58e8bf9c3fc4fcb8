//! Transfers between accounts, mixed with every other way to write. See bank.sql.

use std::io::Write;
use std::sync::RwLock;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use pg_clone_tests::*;

pub const CLIENTS: usize = 8;
const ACCOUNTS: u32 = 4000;

#[derive(Default)]
pub struct Workload {
    /// For each client, how many transfers it has begun that it means to commit.
    begun: [AtomicI64; CLIENTS],
    acknowledged: [AtomicI64; CLIENTS],
    is_ending: AtomicBool,
    /// PostgreSQL itself can deadlock when DDL meets VACUUM FULL of a catalog or a concurrent index build.
    catalogs: RwLock<()>,
}

impl Workload {
    /// Takes up where the last one ended, which may have been in a crash.
    pub fn resume(bank: &Session) -> Self {
        for name in bank.rows("SELECT gid FROM pg_prepared_xacts") {
            bank.exec(format!("COMMIT PREPARED '{name}'"));
        }
        bank.exec("DELETE FROM notes; UPDATE clients SET noted = 0");
        let counts = || transfers_in(bank).map(AtomicI64::new);
        Self { begun: counts(), acknowledged: counts(), ..Self::default() }
    }

    pub fn begun(&self) -> [i64; CLIENTS] {
        self.begun.each_ref().map(|count| count.load(SeqCst))
    }

    pub fn acknowledged(&self) -> [i64; CLIENTS] {
        self.acknowledged.each_ref().map(|count| count.load(SeqCst))
    }

    /// From here on, clients stop, and may lose their server.
    pub fn end(&self) {
        self.is_ending.store(true, SeqCst);
    }

    /// Any error before the end fails the test.
    pub fn run_client(&self, id: usize, session: &Session, mut random: Rng) {
        while !self.is_ending.load(SeqCst) {
            let outcome = match random.u32(..100) {
                0..2 => self.maintain(session, &mut random),
                2..14 => read(session, &mut random),
                _ => self.transfer(id, session, &mut random),
            };
            if let Err(error) = outcome {
                assert!(self.is_ending.load(SeqCst), "client {id}: {error}");
            }
            thread::sleep(Duration::from_millis(random.u64(..10)));
        }
    }

    fn transfer(&self, id: usize, session: &Session, random: &mut Rng) -> Result<(), Report> {
        let run = |sql: &str| session.try_query(sql).map(drop);
        let (low, amount) = (random.u32(1..ACCOUNTS), random.u32(1..100));
        let transfer = format!("SELECT transfer({id}, {low}, {}, {amount})", random.u32(low + 1..=ACCOUNTS));
        let record = |what: &str| format!("UPDATE clients SET {what} WHERE id = {id}");
        let kind = random.u32(..40);
        if kind == 0 {
            return run(&format!("BEGIN; {transfer}; ROLLBACK"));
        }
        let _ddl = (kind <= 4).then(|| self.catalogs.read());
        let number = self.begun[id].fetch_add(1, SeqCst) + 1;
        run("BEGIN")?;
        if (10..16).contains(&kind) {
            run(&format!("SAVEPOINT s; {transfer}; ROLLBACK TO s; SAVEPOINT t"))?;
        }
        run(&transfer)?;
        match kind {
            1 => run(&format!(
                "DROP TABLE made_{id}; CREATE TABLE made_{id} AS SELECT {number}::bigint AS made; {}",
                record(&format!("made = {number}"))
            ))?,
            2 => {
                let rows = random.usize(..500);
                run(&format!("TRUNCATE copied_{id}; {}", record(&format!("copied = {rows}"))))?;
                let mut client = session.client();
                let mut copy = client.copy_in(&format!("COPY copied_{id} FROM STDIN"))?;
                copy.write_all("1\n".repeat(rows).as_bytes()).unwrap();
                copy.finish()?;
            }
            3 => {
                run("CREATE TEMPORARY TABLE IF NOT EXISTS mine (n int); DELETE FROM mine; INSERT INTO mine VALUES (1)")?
            }
            4 => run(&format!(
                "SELECT lo_unlink(document) FROM clients WHERE id = {id}; {}",
                record(&format!("document = lo_from_bytea(0, '{number}'), document_text = '{number}'"))
            ))?,
            5..8 => run(&record("ticket = nextval('tickets')"))?,
            8..10 => run(&format!(
                "INSERT INTO notes VALUES ({id}, {number}) ON CONFLICT (client) DO UPDATE SET noted = {number}; {}",
                record(&format!("noted = {number}"))
            ))?,
            // An update of a row that is locked makes a multixact, and so do two locks.
            16..22 => run("SELECT FROM branches FOR KEY SHARE; SAVEPOINT s; UPDATE branches SET visits = visits + 1")?,
            22..25 => run(&format!("PREPARE TRANSACTION 'client {id}'"))?,
            _ => {}
        }
        run(&if (22..25).contains(&kind) { format!("COMMIT PREPARED 'client {id}'") } else { "COMMIT".into() })?;
        self.acknowledged[id].store(number, SeqCst);
        Ok(())
    }

    fn maintain(&self, session: &Session, random: &mut Rng) -> Result<(), Report> {
        let jobs: [&[&str]; 9] = [
            &["VACUUM accounts"],
            &["VACUUM (FREEZE, ANALYZE) clients, branches, notes"],
            &["VACUUM pg_class, pg_attribute, pg_type, pg_depend, pg_largeobject"],
            &["VACUUM FULL accounts"],
            &["VACUUM FULL branches"],
            &["VACUUM FULL pg_class"],
            &["VACUUM FULL pg_largeobject"],
            &["VACUUM FULL pg_shdepend"],
            &[
                "DROP INDEX CONCURRENTLY IF EXISTS by_parity",
                "CREATE INDEX CONCURRENTLY by_parity ON accounts ((id % 2))",
            ],
        ];
        let job = jobs[random.usize(..jobs.len())];
        let _alone = self.catalogs.write();
        job.iter().try_for_each(|sql| session.try_query(sql).map(drop))
    }
}

const SCAN: &str = "SELECT sum(balance) FROM accounts";

fn with_workers(workers: u32, sql: &str) -> String {
    format!(
        "SET LOCAL max_parallel_workers_per_gather = {workers}; SET LOCAL parallel_setup_cost = 0;
         SET LOCAL min_parallel_table_scan_size = 0; {sql}"
    )
}

/// Scans the accounts, which sets hint bits and prunes pages. Some scans are parallel.
fn read(session: &Session, random: &mut Rng) -> Result<(), Report> {
    let rows = session.try_query(with_workers(u32::from(random.u32(..8) == 0), SCAN))?;
    assert_eq!(rows[0].int("sum"), 0);
    Ok(())
}

pub fn assert_scans_in_parallel(bank: &Session) {
    let plan = bank.rows(with_workers(1, &format!("EXPLAIN ANALYZE {SCAN}"))).join("\n");
    assert!(plan.contains("Workers Launched: 1"), "{plan}");
}

pub fn transfers_in(bank: &Session) -> [i64; CLIENTS] {
    let rows = bank.query("SELECT transfers FROM clients ORDER BY id");
    std::array::from_fn(|id| rows[id].int("transfers"))
}
