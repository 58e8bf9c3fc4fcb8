//! What rules give, and which are refused.

use super::*;

#[test]
fn rules_that_cannot_hold_are_refused_and_leave_nothing() {
    let (cluster, ann) = &start();
    as_ann(
        cluster,
        "CREATE TABLE orders (id int NOT NULL, buyer text REFERENCES users (email), code varchar(3) CHECK (code ~ '^x'),
                              paid bool, twice int GENERATED ALWAYS AS (id * 2) STORED);
         INSERT INTO orders VALUES (1, 'qzx7ro1', 'x1', true)",
    );
    run_in(cluster, "app", "CREATE TABLE not_hers (v text)");
    let uncovered =
        ann.fails(r#"SELECT mask_database('app', 'safe', rules => '{"users.id": "keep"}', empty => '{not_hers}')"#);
    uncovered
        .has_code("55000")
        .mentions("public.orders.buyer, public.orders.code, public.orders.id, public.orders.paid, public.users.email");
    for (rules, code, text) in [
        (r#""users.email": "mail""#, "22023", "unknown rule for users.email"),
        (r#""email": "email""#, "22023", "invalid column name"),
        (r#""user.email": "email", "*.phone": "phone""#, "42703", "*.phone, user.email"),
        (r#""users.*": "keep", "*.email": "email""#, "42702", "public.users.email"),
        (r#""orders.id": "null""#, "23502", "public.orders.id"),
        (r#""orders.id": "default""#, "23502", "public.orders.id"),
        (r#""orders.id": {"sql": "nullif(id, 1)"}"#, "23502", "public.orders.id"),
        (r#""orders.paid": "pseudonym""#, "42804", "public.orders.paid"),
        (r#""orders.twice": "pseudonym""#, "22023", "generated"),
        (r#""users.id": {"value": 1}"#, "23505", "users_pkey"),
        (r#""orders.code": {"value": "xlong"}"#, "22001", "public.orders.code"),
        (r#""orders.code": "pseudonym""#, "23514", "orders_code_check"),
        (r#""orders.id": {"sql": "paid"}"#, "42804", "public.orders.id"),
        (r#""orders.id": {"sql": "1), (2"}"#, "42601", "one expression"),
        (r#""orders.id": {"sql": "missing"}"#, "42703", "public.orders.id"),
        (r#""orders.buyer": "email""#, "23503", "public.orders.buyer references public.users.email"),
        (r#""users.email": {"sql": "id"}, "orders.buyer": {"sql": "'none'"}"#, "23503", "orders_buyer_fkey"),
        (r#""not_hers.v": "text""#, "42501", "public.not_hers"),
    ] {
        let error = ann.fails(by_rules(rules, ", key => 'k'"));
        assert!(error.code == code && error.contains(text), "{rules}: {error}");
    }
    for arguments in ["rules => '[]'", "rules => 'null'", "rules => '{}', key => ''", "empty => '{orders}', key => 'k'"]
    {
        ann.fails(format!("SELECT mask_database('app', 'safe', {arguments})")).has_code("22023");
    }
    for key in ["'qzx7''s key'", "$$qzx7's key$$"] {
        ann.fails(by_rules(r#""no.such": "null""#, &format!(", key => {key}"))).has_code("42703");
    }
    let log = cluster.log().text();
    assert!(log.contains("no.such") && !log.contains("s key"));
    assert_eq!(cluster.databases(), ["app", "postgres", "template0", "template1"]);
    assert_tidy(cluster);
}

#[test]
fn a_mistake_in_the_largest_table_shows_before_any_table_is_masked() {
    let (cluster, ann) = &start();
    as_ann(
        cluster,
        "CREATE TABLE large AS SELECT n, n AS id, 1 AS buyer, 1 AS next FROM generate_series(1, 20000) n;
         CREATE UNIQUE INDEX ON large (n); CREATE UNIQUE INDEX ON large (id);
         ALTER TABLE large ADD FOREIGN KEY (buyer) REFERENCES users, ADD FOREIGN KEY (next) REFERENCES large (id);
         CREATE FUNCTION told(n int) RETURNS int LANGUAGE plpgsql AS $$ BEGIN RAISE NOTICE 'masking'; RETURN n; END $$",
    );
    for (rule, code) in [(r#""large.n": {"value": 0}"#, "23505"), (r#""large.buyer": {"value": 0}"#, "23503")] {
        ann.fails(by_rules(&format!(r#""users.email": {{"sql": "told(id)"}}, {rule}"#), "")).has_code(code);
        assert!(!ann.notices().iter().any(|notice| notice.contains("masking")));
    }
    ann.exec(by_rules(r#""large.buyer": {"value": 2}, "large.next": {"value": 10000}"#, ""));
}

const SHOP: &str = r#"
    CREATE DOMAIN mailbox AS varchar(30) CHECK (VALUE ~ '^[^@ ]+@[^@ ]+$');
    CREATE TABLE people (
        id serial PRIMARY KEY, gone text, email mailbox UNIQUE, first char(12), last varchar(6) NOT NULL, nick varchar(20) UNIQUE,
        phone text, born date, ip inet, token uuid UNIQUE, aliases mailbox[], profile jsonb, bio text, score numeric(5, 2),
        level int DEFAULT 7, tags text[], "Odd ""é" text, whole text GENERATED ALWAYS AS (first || ' ' || last) STORED,
        essay text, CHECK (born < '2020-01-01'));
    INSERT INTO people (gone, email, first, last, nick, phone, born, ip, token, aliases, profile, bio, score, level, tags, essay)
        SELECT 'qzx7go', 'qzx7em' || n || '@mail.test', 'qzx7fi', 'qzx7la', 'qzx7ni' || n, '+1 415 555-' || 1000 + n,
               date '1990-01-01' + n, inet '192.0.2.0' + n, md5(n::text)::uuid, ARRAY['qzx7em' || n || '@mail.test', NULL],
               jsonb_build_object('contact', jsonb_build_object('email', 'qzx7em' || n || '@mail.test'), 'visits', 3),
               'qzx7bi, who lives here', n + 0.25, 0, '{qzx7ta}', (SELECT string_agg(md5(k::text), '') FROM generate_series(1, 200) k)
        FROM generate_series(1, 300) n;
    INSERT INTO people (last) VALUES ('');
    ALTER TABLE people DROP gone, ADD late text DEFAULT 'older than its rows', ADD CHECK (late = '') NOT VALID;
    ALTER TABLE people ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
    CREATE UNIQUE INDEX ON people (lower(email));
    CREATE VIEW contacts AS SELECT id, email FROM people;
    CREATE TABLE visits (person int8 REFERENCES people, email text, n int GENERATED ALWAYS AS IDENTITY) PARTITION BY HASH (person);
    CREATE TABLE visits_0 PARTITION OF visits FOR VALUES WITH (MODULUS 2, REMAINDER 0);
    CREATE TABLE visits_1 PARTITION OF visits FOR VALUES WITH (MODULUS 2, REMAINDER 1);
    INSERT INTO visits SELECT n, 'qzx7em' || n || '@mail.test' FROM generate_series(1, 300) n;
    CREATE MATERIALIZED VIEW mailing AS SELECT email FROM visits;
    CREATE TABLE untouched AS SELECT n, md5(n::text) AS v FROM generate_series(1, 5000) n"#;

const RULES: &str = r#"
    "*.email": "email", "people.id": "pseudonym", "people.first": "first_name", "People.Last": "last_name", "people.nick": "name",
    "people.phone": "phone", "people.born": "pseudonym", "people.ip": "ip", "people.token": "pseudonym", "people.aliases": "email",
    "people.profile": "text", "people.bio": "TEXT", "people.score": {"sql": "id -- the real one"}, "people.level": "default",
    "people.tags": {"value": ["a b"]}, "public.people.\"Odd \"\"é\"": {"value": "ü"}"#;

#[test]
fn fakes_fit_their_columns_and_agree_across_tables_and_runs() {
    let (cluster, ann) = &start();
    as_ann(cluster, SHOP);
    run_in(cluster, "app", "VACUUM ANALYZE untouched");
    ann.exec(by_rules(RULES, ", key => 'qzx7ke'"));
    assert_masked(cluster, "safe");
    let rows = "SELECT md5(string_agg(people::text, '' ORDER BY id)) FROM people";
    let first = inside(cluster, "safe", |cluster, clone| {
        cluster.amcheck(clone);
        cluster.visit(clone, |masked| {
            for (sql, expected) in [
                ("SELECT count(*), count(DISTINCT email), count(DISTINCT nick), count(ip), count(bio) FROM people", "301|300|300|300|300"),
                ("SELECT count(*) FROM visits v JOIN people p ON (p.id, p.email, p.score) = (person, v.email, v.n)", "300"),
                ("SELECT count(*) FROM mailing JOIN people USING (email)", "300"),
                ("SELECT count(*) FROM people WHERE email = aliases[1] AND aliases[2] IS NULL AND email = profile #>> '{contact, email}'", "300"),
                ("SELECT count(*) FROM people WHERE email LIKE '%@example.com' AND phone ~ '^\\+1 \\d{3} \\d{3}-\\d{4}$'", "300"),
                ("SELECT count(*) FROM people WHERE id = score OR born = date '1990-01-01' + score::int OR token = md5(score::int::text)::uuid", "0"),
                ("SELECT count(*) FROM people WHERE whole = first || ' ' || last AND length(essay) = 6400", "300"),
                (r#"SELECT DISTINCT level, tags, "Odd ""é", late FROM people"#, r#"7|{"a b"}|ü|older than its rows"#),
                ("SELECT count(*) FROM visits WHERE NOT satisfies_hash_partition('visits'::regclass, 2, right(tableoid::regclass::text, 1)::int, person)", "0"),
                ("SELECT nextval('people_id_seq') > max(id) FROM people", "t"),
                ("SELECT string_agg(conname, ' ') FROM pg_constraint WHERE NOT convalidated", "people_late_check"),
                ("SELECT count(*) FROM pg_stats WHERE tablename = 'people' AND attname = 'email'", "1"),
            ] {
                assert_eq!(masked.value(sql), expected, "{sql}");
            }
            masked.fails("INSERT INTO visits VALUES (0)").has_code("23503");
            masked.value(rows)
        })
    });
    let untouched = run_in(cluster, "app", "SELECT pg_relation_filenode('untouched')").concat();
    assert_eq!(query_in(cluster, "safe", "SELECT pg_relation_filenode('untouched')"), untouched);
    let unshared = format!("SELECT count(*) FROM database_diff('app', 'safe') WHERE relfilenode = {untouched}");
    assert_eq!(cluster.admin().int(unshared), 0);

    ann.exec("SET TimeZone = 'Asia/Tokyo'");
    for (key, is_same) in [("'qzx7ke'", true), ("'other'", false), ("NULL", false)] {
        ann.exec(by_rules(RULES, &format!(", key => {key}")));
        assert_eq!(query_in(cluster, "safe", rows) == first, is_same, "{key}");
    }
}

#[test]
fn rules_work_beside_a_script_and_emptied_tables_and_reach_a_standby() {
    let cluster = &quiet_cluster(Fs::Xfs, true).start();
    let ann = app_of_ann(cluster);
    as_ann(cluster, "CREATE TABLE log AS SELECT 'qzx7lg' AS v; CREATE UNLOGGED TABLE cache AS SELECT 'qzx7ca' AS v");
    let standby = cluster.standby_with(cluster.volume(), |same| same);
    ann.exec(
        r#"SELECT mask_database('app', 'safe', $$INSERT INTO users VALUES (0, 'admin@shop.test')$$, '{log}',
                                rules => '{"users.id": "keep", "users.email": "email", "cache.v": "text"}')"#,
    );
    assert_eq!(query_in(cluster, "safe", "SELECT count(*) FROM cache"), "1");
    standby.catch_up(cluster);
    assert_masked(&standby, "safe");
    drop(standby);
    cluster.power_cut();
    cluster.start();
    assert_masked(cluster, "safe");
    cluster.admin().exec("SET pg_clone.require_unlogged_rows = off; SELECT clone_database('safe', 'dev')");
    let counts =
        "SELECT count(*) FILTER (WHERE email LIKE '%@example.com'), count(*), (SELECT count(*) FROM log) FROM users";
    assert_eq!(run_in(cluster, "dev", counts), ["200|201|0"]);
    cluster.amcheck("dev");
}

#[test]
fn rules_reach_a_database_in_another_encoding() {
    let (cluster, _) = &start();
    let admin = cluster.admin();
    admin.exec("CREATE DATABASE latin TEMPLATE template0 ENCODING 'LATIN1' LOCALE 'C'");
    run_in(cluster, "latin", "CREATE TABLE café AS SELECT 'René Groß' AS né, 'é' AS v, 'Für RENÉ GROSS' AS note");
    let mask = |note| {
        let rules = format!(r#"{{"café.né": "name", "café.v": {{"value": "ü"}}, "café.note": "{note}"}}"#);
        format!("SELECT mask_database('latin', 'safe', rules => '{rules}')")
    };
    admin.fails(mask("keep")).mentions(".note");
    admin.exec(mask("pseudonym"));
    assert_eq!(query_in(cluster, "safe", "SELECT né || note ~ '^[ -~]+$', v FROM café"), "t|ü");
    assert_eq!(admin.value("SELECT min(name COLLATE \"C\") FROM suggest_masking('latin')"), "public.\"café\".\"né\"");
}

#[test]
fn the_locks_do_not_grow_with_the_number_of_tables() {
    let (cluster, ann) = &start();
    as_ann(
        cluster,
        "DO $$ BEGIN FOR n IN 1..250 LOOP
             EXECUTE format('CREATE TABLE t%s (id int PRIMARY KEY REFERENCES users); INSERT INTO t%1$s VALUES (1)', n); COMMIT;
         END LOOP; END $$",
    );
    as_ann(cluster, "CREATE TABLE far (id int REFERENCES t1)");
    let with_few_locks = |call: &str| {
        let (running, admin) = (ann.spawn(call), cluster.admin());
        while !running.is_finished() {
            let locks =
                admin.int("SELECT count(DISTINCT relation) FROM pg_locks, pg_sleep(0.02) WHERE relation >= 16384");
            assert!(locks < 300, "{locks} locks");
        }
        running.join();
    };
    let blocked = ann.fails("SELECT mask_database('app', 'safe', empty => '{users}')");
    blocked.has_code("2BP01").mentions("public.t1, ").mentions("public.t250, public.far");

    with_few_locks("SELECT mask_database('app', 'safe', empty => '{*.*}')");
    assert_masked(cluster, "safe");
    inside(cluster, "safe", |cluster, clone| {
        _ = cluster.connect(clone).fails("INSERT INTO t250 VALUES (1)").has_code("23503")
    });
    with_few_locks(&by_rules(r#""users.id": "pseudonym", "users.email": "email""#, ""));
    assert_eq!(query_in(cluster, "safe", "SELECT id <> 1 FROM t250 JOIN users USING (id)"), "t");
}
