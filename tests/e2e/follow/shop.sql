-- Production's database, with one of each thing that a copy or a refresh treats in its own way. Role app owns it.
CREATE TYPE mood AS ENUM ('sad', 'glad');
CREATE TABLE customer (id serial PRIMARY KEY, name citext, mood mood, size int GENERATED ALWAYS AS (length(name)) STORED);
COMMENT ON TABLE customer IS 'who''s who';
CREATE TABLE orders (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, customer int REFERENCES customer, total numeric);
CREATE TABLE "Événement's" (at timestamptz, what text);
CREATE UNLOGGED TABLE cache (key text PRIMARY KEY, value json);
CREATE TABLE sales (year int, id serial, PRIMARY KEY (id, year)) PARTITION BY LIST (year);
CREATE TABLE sales_1 PARTITION OF sales FOR VALUES IN (1);
CREATE SEQUENCE ticket;
CREATE VIEW names AS SELECT name FROM customer;
CREATE MATERIALIZED VIEW totals AS SELECT count(*) AS orders, sum(total) FROM orders;
CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql
    AS $$ BEGIN INSERT INTO public."Événement's" VALUES (now(), TG_TABLE_NAME); RETURN NULL; END $$;
CREATE TRIGGER audit AFTER INSERT ON orders FOR EACH ROW EXECUTE FUNCTION audit();
CREATE TABLE payment (id int PRIMARY KEY);
CREATE TRIGGER audit AFTER INSERT ON payment FOR EACH ROW EXECUTE FUNCTION audit();
ALTER TABLE payment ENABLE ALWAYS TRIGGER audit;

INSERT INTO customer (name, mood) SELECT 'Name ' || n, 'glad' FROM generate_series(1, 100) n;
INSERT INTO orders (customer, total) SELECT n, n / 3.0 FROM generate_series(1, 100) n;
INSERT INTO cache VALUES ('a', '{"b": 1}');
INSERT INTO sales VALUES (1), (1);
INSERT INTO payment VALUES (1);
REFRESH MATERIALIZED VIEW totals;
SELECT lo_from_bytea(50001, 'one'), lo_from_bytea(50002, 'two');
