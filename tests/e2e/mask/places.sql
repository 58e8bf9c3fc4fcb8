-- Marked values in every place that masking has to reach. The script in places.rs removes each of them.
CREATE FUNCTION mark(place text) RETURNS text IMMUTABLE LANGUAGE sql RETURN 'qzx' || 7 || place;
CREATE FUNCTION noise() RETURNS text LANGUAGE sql RETURN (SELECT string_agg(md5(random()::text), '') FROM generate_series(1, 300));

-- Indexes of each kind, statistics of each kind, and values that are TOASTed or compressed.
CREATE TABLE people (id int PRIMARY KEY, name text, toasted text, inline text, packed text, lz4 text);
-- conda-forge builds PostgreSQL 16 without lz4.
DO $$ BEGIN ALTER TABLE people ALTER lz4 SET COMPRESSION lz4; EXCEPTION WHEN feature_not_supported THEN NULL; END $$;
ALTER TABLE people ALTER toasted SET STORAGE EXTERNAL;
INSERT INTO people
    SELECT n, mark('he') || n % 5, mark('to') || noise(), mark('ci') || repeat('a', 3000), mark('ct') || repeat('ab', 300000),
           mark('cl') || repeat('a', 3000)
    FROM generate_series(1, 20) n;
CREATE INDEX ON people (replace(name, 'he', 'bt'));
CREATE INDEX ON people USING gin ((ARRAY[replace(name, 'he', 'gi')]));
CREATE INDEX ON people USING brin (replace(name, 'he', 'br'));
CREATE TYPE span AS RANGE (subtype = text);
CREATE INDEX ON people USING gist (span(replace(name, 'he', 'gs'), NULL));
CREATE INDEX ON people USING spgist (replace(name, 'he', 'sp'));
CREATE INDEX dead ON people (replace(name, 'he', 'di'));
CREATE STATISTICS people_ex ON (replace(name, 'he', 'ex')), (id % 2) FROM people;

ALTER TABLE people ADD derived text GENERATED ALWAYS AS (replace(name, 'he', 'ge')) STORED,
                   ADD included text GENERATED ALWAYS AS (replace(name, 'he', 'in')) STORED;
CREATE INDEX ON people (id) INCLUDE (included);

CREATE TABLE narrowed AS SELECT n, mark('dc') AS ssn, mark('dt') || noise() AS scan FROM generate_series(1, 5) n;
CREATE UNLOGGED TABLE unlogged AS SELECT mark('un') AS v;
CREATE TABLE elsewhere TABLESPACE other AS SELECT mark('ts') AS v;
CREATE TABLE dropped AS SELECT mark('dr') AS v FROM generate_series(1, 5);
CREATE TABLE retyped AS SELECT mark('rt') AS v FROM generate_series(1, 5);
CREATE TABLE rolled_back (v text);
CREATE TABLE only_dead AS SELECT mark('de') AS v FROM generate_series(1, 5);

CREATE TABLE parted (id int, v text) PARTITION BY LIST (id);
CREATE TABLE part_1 PARTITION OF parted FOR VALUES IN (1);
CREATE TABLE part_2 PARTITION OF parted FOR VALUES IN (2);
INSERT INTO parted SELECT 1 + n % 2, CASE n % 2 WHEN 0 THEN mark('pa') ELSE 'kept' END FROM generate_series(1, 20) n;
CREATE TABLE yearly (id int, v text) PARTITION BY LIST (id);
CREATE TABLE year_1 PARTITION OF yearly FOR VALUES IN (1);
INSERT INTO yearly SELECT 1, mark('ye') FROM generate_series(1, 5);

-- The script turns this trigger on, and its UPDATE makes it fill the table that has just been emptied, and a new child of another.
CREATE SCHEMA audit;
CREATE TABLE audit.log (v text);
CREATE TABLE audit.daily (v text);
INSERT INTO audit.log SELECT mark('em') FROM generate_series(1, 5);
CREATE FUNCTION audit.note() RETURNS trigger LANGUAGE plpgsql
    AS 'BEGIN
        CREATE TABLE IF NOT EXISTS audit.today () INHERITS (audit.daily);
        INSERT INTO audit.log VALUES (OLD.name); INSERT INTO audit.today VALUES (OLD.name); RETURN NULL;
    END';
CREATE TRIGGER note AFTER UPDATE ON people FOR EACH ROW EXECUTE FUNCTION audit.note();

CREATE TABLE watched AS SELECT mark('tr') AS a, mark('ru') AS b;
CREATE TABLE history (v text);
CREATE FUNCTION remember() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO history VALUES (OLD.a); RETURN NULL; END';
CREATE TRIGGER remember AFTER UPDATE ON watched FOR EACH ROW EXECUTE FUNCTION remember();
CREATE RULE remember AS ON UPDATE TO watched DO ALSO INSERT INTO history VALUES (OLD.b);

-- The first view reads a later one through a function, so that no dependency shows the order.
CREATE FUNCTION names() RETURNS SETOF text LANGUAGE plpgsql AS 'BEGIN RETURN QUERY SELECT v FROM public.direct; END';
CREATE MATERIALIZED VIEW hidden AS SELECT replace(names(), 'mv', 'mf') AS v WITH NO DATA;
CREATE VIEW plain AS SELECT name FROM people;
CREATE MATERIALIZED VIEW direct AS SELECT replace(name, 'he', 'mv') AS v FROM plain;
CREATE INDEX ON direct (v);
CREATE MATERIALIZED VIEW stacked AS SELECT replace(v, 'mv', 'ms') AS v FROM direct;
CREATE MATERIALIZED VIEW of_parent AS SELECT replace(v, 'pa', 'mp') AS v FROM parted;
CREATE MATERIALIZED VIEW as_xml AS SELECT replace(table_to_xml('people', true, true, '')::text, '7he', '7mx') AS v;
ALTER MATERIALIZED VIEW as_xml ALTER v SET STORAGE EXTERNAL;
REFRESH MATERIALIZED VIEW as_xml;
REFRESH MATERIALIZED VIEW hidden;
CREATE MATERIALIZED VIEW profile AS
    SELECT replace(most_common_vals::text, '7he', '7mt') AS v FROM pg_stats WHERE (tablename, attname) = ('people', 'name');

SELECT lo_from_bytea(1001, mark('lo')::bytea), lo_from_bytea(1002, mark('lp')::bytea), lo_from_bytea(1003, 'kept');
CREATE TABLE documents AS SELECT unnest('{1002, 1003}'::oid[]);
CREATE TABLE audit.scans AS SELECT lo_from_bytea(0, mark('le')::bytea);
SELECT lo_from_bytea(0, mark('ln')::bytea);

-- The mark's six bytes, as a number.
CREATE SEQUENCE counter;
SELECT setval('counter', sum(get_byte(mark('sq')::bytea, n)::int8 << 8 * n)::int8) FROM generate_series(0, 5) n;

-- The source itself takes these values out of its rows, and the script leaves the tables alone.
CREATE TABLE thinned AS SELECT mark('sd') AS v FROM generate_series(1, 5);
CREATE TABLE overwritten AS SELECT 1 AS n;
ALTER TABLE overwritten ADD v text DEFAULT 'qzx7mb';
ALTER TABLE overwritten ALTER v DROP DEFAULT;
ALTER TABLE audit.scans ADD token text DEFAULT 'qzx7ma';
ALTER TABLE audit.scans ALTER token DROP DEFAULT;

COMMENT ON TABLE people IS 'qzx7co';
CREATE TABLE defined (qzx7na text DEFAULT 'qzx7df', v text CHECK (v <> 'qzx7ck'));
CREATE INDEX ON defined (v) WHERE v = 'qzx7ip';
CREATE POLICY own ON defined USING (v = 'qzx7po');
CREATE TRIGGER given AFTER INSERT ON defined EXECUTE FUNCTION remember('qzx7tg');
CREATE TABLE listed (v text) PARTITION BY LIST (v);
CREATE TABLE listed_1 PARTITION OF listed FOR VALUES IN ('qzx7pb');
CREATE VIEW constant AS SELECT 'qzx7vw' AS v;
CREATE DOMAIN checked AS text CHECK (VALUE <> 'qzx7do');
CREATE TYPE labels AS ENUM ('qzx7en');
CREATE FUNCTION keyed() RETURNS text LANGUAGE sql AS $$ SELECT 'qzx7fn' $$;

CREATE TABLE untouched AS SELECT n, md5(n::text) AS v FROM generate_series(1, 20000) n;
CREATE MATERIALIZED VIEW of_untouched AS SELECT upper(v) FROM untouched;
