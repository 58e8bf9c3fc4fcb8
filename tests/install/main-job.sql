-- What pg_clone is for, with each step checked. The variables `method` and `tablespace` say what to expect, and where.
CREATE DATABASE app TABLESPACE :"tablespace";
\connect app
CREATE EXTENSION pg_clone;
CREATE PROCEDURE expect(got anycompatible, wanted anycompatible) LANGUAGE plpgsql AS $$
BEGIN
    ASSERT got = wanted, format('expected %L, but got %L', wanted, got);
END $$;
CREATE TABLE t AS SELECT n FROM generate_series(1, 50000) n;
VACUUM (FREEZE) t;

SELECT method AS used FROM clone_database('app', 'copy') \gset
CALL expect(:'used', :'method');

\connect copy
SELECT count(*) AS rows, shared_bytes('t') > 0 IS TRUE AS shares FROM t \gset
CALL expect(:rows, 50000);
CALL expect(:'shares', :'method' = 'reflink');
DELETE FROM t;

\connect app
SELECT FROM snapshot_database('app', 'before');
DROP TABLE t;

\connect postgres
SELECT FROM restore_database('app', 'before', force => true);

\connect app
SELECT count(*) AS rows FROM t \gset
CALL expect(:rows, 50000);

\connect postgres
SELECT FROM drop_clone('copy', force => true);
SELECT FROM drop_clone('before');
DROP DATABASE app WITH (FORCE);
