-- An application's database with three owners: a superuser, keeper and billing. reader only reads.
CREATE EXTENSION pg_trgm;
CREATE EXTENSION citext;
CREATE SCHEMA audit;
CREATE TABLE audit.log (at timestamptz DEFAULT now(), what text);
CREATE FUNCTION audit.note() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
    AS 'BEGIN INSERT INTO audit.log (what) VALUES (current_user); RETURN NEW; END';
CREATE OPERATOR FAMILY audit.unused USING btree;
CREATE PUBLICATION everything FOR TABLE audit.log WITH (publish = 'insert');
GRANT USAGE ON SCHEMA audit TO keeper;
CREATE SCHEMA money AUTHORIZATION billing;

SET ROLE keeper;
CREATE TYPE mood AS ENUM ('glad', 'sad');
CREATE TYPE pair AS (a int, b text);
CREATE TYPE span AS RANGE (subtype = float8);
CREATE DOMAIN positive AS int CHECK (VALUE > 0);
CREATE COLLATION bytewise FROM "C";
CREATE TEXT SEARCH DICTIONARY words (TEMPLATE = simple);
CREATE TEXT SEARCH CONFIGURATION plain (COPY = simple);
CREATE CONVERSION recode FOR 'LATIN1' TO 'UTF8' FROM iso8859_1_to_utf8;
CREATE FUNCTION twice(int) RETURNS int LANGUAGE sql IMMUTABLE AS 'SELECT 2 * $1';
CREATE OPERATOR ## (FUNCTION = twice, RIGHTARG = int);
CREATE AGGREGATE total(int) (SFUNC = int4pl, STYPE = int);
CREATE PROCEDURE nothing() LANGUAGE sql AS 'SELECT 1';
CREATE TABLE users (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, email citext UNIQUE, mood mood, level positive);
CREATE INDEX ON users USING gin ((email::text) gin_trgm_ops);
CREATE INDEX ON users (twice(level));
CREATE STATISTICS together ON mood, level FROM users;
CREATE TRIGGER noted AFTER INSERT ON users FOR EACH ROW EXECUTE FUNCTION audit.note();
ALTER TABLE users ENABLE ROW LEVEL SECURITY;
CREATE POLICY glad_only ON users TO reader USING (mood = 'glad');
INSERT INTO users (email, mood, level) VALUES ('a@example.com', 'glad', 1), ('b@example.com', 'sad', 2);
CREATE VIEW moods AS SELECT mood, count(*) FROM users GROUP BY 1;
CREATE MATERIALIZED VIEW levels AS SELECT total(level) FROM users;
GRANT SELECT (id, mood) ON users TO reader;
GRANT REFERENCES ON users TO billing;
ALTER DEFAULT PRIVILEGES IN SCHEMA public GRANT SELECT ON TABLES TO reader;
ALTER DEFAULT PRIVILEGES GRANT USAGE ON SEQUENCES TO reader;
SELECT lo_from_bytea(42, 'low'), lo_from_bytea(0, 'high');
GRANT SELECT ON LARGE OBJECT 42 TO reader;

SET ROLE billing;
CREATE TABLE money.invoices (id serial, payer int REFERENCES users, year int, note text) PARTITION BY LIST (year);
CREATE TABLE money.recent PARTITION OF money.invoices FOR VALUES IN (2026);
CREATE INDEX ON money.invoices (payer);
INSERT INTO money.invoices (payer, year) VALUES (1, 2026);
ALTER DEFAULT PRIVILEGES GRANT SELECT ON SEQUENCES TO keeper;
RESET ROLE;
