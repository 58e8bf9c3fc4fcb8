\set ECHO queries
\echo '-- On production: customers, and a role that can only read.'
CREATE TABLE customer (id serial PRIMARY KEY, email text NOT NULL);
INSERT INTO customer (email) SELECT 'person' || n || '@real.example' FROM generate_series(1, 1000) n;
CREATE ROLE reader LOGIN IN ROLE pg_read_all_data;

\connect postgres postgres - 5432
\echo '\n-- On the team''s server: follow production, mask it every day, and let developers branch the result.'
CREATE EXTENSION pg_clone;
CREATE ROLE developers;
CREATE ROLE ann LOGIN IN ROLE developers;
\timing on
SELECT follow_database(:'production', 'prod');
\timing off

\connect shop postgres - 5433
\echo '-- Production goes on meanwhile. Each scheduled run refreshes the follower first.'
INSERT INTO customer (email) VALUES ('latest@real.example');

\connect postgres postgres - 5432
SELECT schedule_snapshots('prod', 'safe', '1 day', 7,
    rules => '{"customer.id": "keep", "customer.email": "email", "pgbench_*.*": "keep"}');
SELECT grant_branch('safe', 'developers');
SELECT database, method, lag, last_error FROM pg_clone_followers;

\connect postgres ann
\echo '-- Ann has no other privilege, and gets a branch of her own.'
\timing on
SELECT * FROM branch_database('safe', 'ann_work');
\timing off

\connect ann_work
INSERT INTO customer (email) VALUES ('ann@example.com');
SELECT * FROM customer ORDER BY id DESC LIMIT 3;

\echo '-- The real data is out of her reach.'
SELECT has_database_privilege('prod', 'CONNECT') AS may_connect_to_prod;
