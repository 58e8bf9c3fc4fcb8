use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;

use pg_clone_tests::{Cluster, Fs, Random, Session};

use super::crowd::empty_pool;
use crate::aging::rest;
use crate::bench::{Bench, PRELOADED, label};
use crate::measure::{Samples, seconds};
use crate::report::{Table, Target, Unit};
use crate::strategy::Strategy::{self, BuiltInClone, PgClone};

const FAN_OUT: u32 = 10;
const DEPTH: u32 = 25;

pub fn run(bench: &Bench) {
    let (steps, links) = bench.size((1000, DEPTH), (20, 4));
    let table = Table::new(&format!(
        "Preloaded. In the chain, each of {links} clones of 30 tables is written to and then cloned. In the tree, a step \
         clones a live branch of a TPC-C-like database, chosen at random (fan-out {FAN_OUT}, depth up to {DEPTH}), connects, \
         updates a few rows and runs a query. One step in ten drops its clone. Each side takes {steps} steps. \
         A rate includes the preparer's work, and a last checkpoint and sync."
    ));
    let peer = BuiltInClone.name();
    for fs in bench.each_of(&Fs::REFLINKING) {
        let cluster = bench.server(fs, &[PRELOADED]);
        let [ours, theirs] = Strategy::CLONES.map(|how| chain(cluster, how, &bench.small().load(cluster), links));
        let case = format!("{}, a clone of a clone that has just been written to", label(fs));
        table.row(&case, Unit::Seconds, &ours[0], (peer, &theirs[0]), Target::Ratio(15.0));
        table.row("… checkpoints", Unit::Count, &ours[1], (peer, &theirs[1]), Target::AtMost(0.0));

        cluster.create_database("root").exec(include_str!("tree.sql")).exec("VACUUM (FREEZE, ANALYZE)");
        cluster.visit("root", |session| _ = session.exec("SELECT"));
        for (clients, target) in [(1, Target::None), (10, Target::Ratio(10.0))] {
            let [ours, theirs] = Strategy::CLONES.map(|how| tree(cluster, how, clients, steps));
            let case = format!("{}, a call in the tree, {clients} at a time", label(fs));
            table.row(&case, Unit::Seconds, &ours[0], (peer, &theirs[0]), target);
            table.row("… steps", Unit::PerSecond, &ours[1], (peer, &theirs[1]), Target::None);
        }
        cluster.admin().exec("DROP DATABASE root");
    }
}

/// The seconds of each call, and the number of checkpoints.
fn chain(cluster: &Cluster, how: Strategy, template: &str, links: u32) -> [Samples; 2] {
    let (session, mut calls) = (how.connect(cluster), Samples::default());
    how.create(&session, template, "branch0");
    cluster.settle();
    let checkpoints = cluster.checkpoints_during(|| {
        for link in 0..links {
            let (source, write) =
                (format!("branch{link}"), format!("INSERT INTO t1 VALUES (-{link}, 'new') RETURNING id"));
            cluster.visit(&source, |session| session.value(write));
            calls.push(seconds(|| how.create(&session, &source, &format!("branch{}", link + 1))));
        }
    });
    assert_eq!(cluster.connect(&format!("branch{links}")).int("SELECT count(*) FROM t1"), 50 + i64::from(links));
    drop_branches(cluster);
    [calls, Samples::one(checkpoints as f64)]
}

struct Branch {
    name: String,
    depth: u32,
    children: u32,
}

/// The seconds of each call, and the steps in a second.
fn tree(cluster: &Cluster, how: Strategy, clients: usize, steps: usize) -> [Samples; 2] {
    let live = Mutex::new((vec![Branch { name: "root".into(), depth: 0, children: 0 }], Random::seeded()));
    let pick = || {
        let (branches, random) = &mut *live.lock().unwrap();
        let open: Vec<_> = branches.iter_mut().filter(|it| it.children < FAN_OUT && it.depth < DEPTH).collect();
        let parent = random.choice(open).expect("there are no more clients than a branch can have children");
        parent.children += 1;
        (parent.name.clone(), parent.depth + 1)
    };
    let step = |session: &Session, number: usize| {
        let ((parent, depth), name) = (pick(), format!("branch{number}"));
        let call = seconds(|| how.create(session, &parent, &name));
        let payments = cluster.visit(&name, |session| work(session, number));
        assert_eq!(payments, i64::from(depth), "the branch lacks its ancestors' changes, or has others'");
        if number % 10 == 9 {
            how.drop(session, &name);
        }
        let (branches, _) = &mut *live.lock().unwrap();
        match number % 10 {
            9 => branches.iter_mut().filter(|it| it.name == parent).for_each(|it| it.children -= 1),
            _ => branches.push(Branch { name, depth, children: 0 }),
        }
        call
    };
    let (sessions, next) = (Vec::from_iter((0..clients).map(|_| how.connect(cluster))), AtomicUsize::new(0));
    let client = |session| {
        let numbers = std::iter::repeat_with(|| next.fetch_add(1, Relaxed)).take_while(|&number| number < steps);
        numbers.map(|number| step(session, number)).collect::<Vec<_>>()
    };
    cluster.settle();
    let mut calls = Samples::default();
    let elapsed = seconds(|| {
        calls = thread::scope(|scope| {
            let clients: Vec<_> = sessions.iter().map(|session| scope.spawn(|| client(session))).collect();
            clients.into_iter().flat_map(|client| client.join().unwrap()).collect()
        });
        cluster.settle();
    });
    drop_branches(cluster);
    [calls, Samples::one(steps as f64 / elapsed)]
}

/// A payment and a look at the stock. Returns how many payments the branch has had.
fn work(session: &Session, number: usize) -> i64 {
    let (d, c) = (1 + number % 10, 1 + number * 37 % 1000);
    session.exec(format!(
        "UPDATE warehouse SET ytd = ytd + 1;
         UPDATE district SET ytd = ytd + 1 WHERE (w, d) = (1, {d});
         UPDATE customer SET balance = balance - 1 WHERE (w, d, c) = (1, {d}, {c});
         UPDATE stock SET quantity = quantity - 1 WHERE (w, i) = (1, {c} * 19);
         INSERT INTO history VALUES (1, {d}, {c}, now(), 1);
         SELECT sum(quantity) FROM order_line JOIN stock USING (w, i) WHERE (w, d, o) = (1, {d}, {c})"
    ));
    session.int("SELECT ytd FROM warehouse")
}

fn drop_branches(cluster: &Cluster) {
    let admin = cluster.admin();
    admin.exec("SET pg_clone.max_spare_folders = 0");
    for name in admin.rows("SELECT database FROM pg_clone_databases WHERE kind = 'clone' AND database LIKE 'branch%'") {
        PgClone.drop(&admin, &name);
    }
    for name in admin.rows("SELECT datname FROM pg_database WHERE datname LIKE 'branch%'") {
        BuiltInClone.drop(&admin, &name);
    }
    empty_pool(cluster);
    rest(cluster);
}
