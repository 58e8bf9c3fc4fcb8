\set ECHO queries
CREATE EXTENSION pg_clone;
SELECT pg_size_pretty(pg_database_size('src')) AS source_size;

\echo '-- Clone it.'
\timing on
SELECT * FROM clone_database('src', 'dst');
\timing off

\connect dst
\echo '\n-- In the clone: which blocks does it share with its source?'
SELECT fork, first_block, physical_offset, length, shared FROM relation_extents('pgbench_accounts') LIMIT 5;
SELECT pg_size_pretty(shared_bytes('pgbench_accounts')) AS shared,
       pg_size_pretty(exclusive_bytes('pgbench_accounts')) AS exclusive;

\echo '-- Change five rows. Only the pages that were written become the clone''s own.'
UPDATE pgbench_accounts SET abalance = 100 WHERE aid IN (1, 25000, 50000, 75000, 100000);
SELECT pg_size_pretty(shared_bytes('pgbench_accounts')) AS shared,
       pg_size_pretty(exclusive_bytes('pgbench_accounts')) AS exclusive,
       pg_size_pretty(shared_bytes()) AS shared_in_database;
SELECT relation, state, logical_bytes, shared_bytes, exclusive_bytes
FROM pg_clone_relations WHERE relation::text LIKE 'pgbench%' ORDER BY logical_bytes DESC;
SELECT sum(abalance) AS balance_in_clone FROM pgbench_accounts WHERE aid <= 100000;

\connect src
\echo '-- The source is as it was, and every database knows where it came from.'
SELECT sum(abalance) AS balance_in_source FROM pgbench_accounts WHERE aid <= 100000;
SELECT database, kind, source, created_at FROM pg_clone_databases ORDER BY oid;

\echo '-- For comparison, PostgreSQL''s own way.'
\timing on
CREATE DATABASE plain_copy TEMPLATE src;
