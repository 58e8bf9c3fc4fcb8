CREATE EXTENSION btree_gist;
CREATE TABLE parent (id serial PRIMARY KEY, n int NOT NULL DEFAULT 0);
INSERT INTO parent (n) SELECT 0 FROM generate_series(1, 40);
CREATE TABLE item (
    id bigserial PRIMARY KEY,
    parent int REFERENCES parent,
    n int,
    tags int[],
    place point,
    word text,
    body text,
    visits int DEFAULT 0
) WITH (fillfactor = 80);
CREATE INDEX ON item USING hash (n);
CREATE INDEX ON item USING gin (tags);
CREATE INDEX ON item USING gist (n);
CREATE INDEX ON item USING spgist (word);
CREATE INDEX ON item USING brin (id) WITH (pages_per_range = 2);
CREATE FUNCTION add_items(count int, seed int) RETURNS void LANGUAGE sql AS $$
    INSERT INTO item (parent, n, tags, place, word)
    SELECT 1 + (seed + i) % 40, (seed * i) % 1000, ARRAY[i % 17, seed % 29], point(i, seed), md5((seed + i)::text)
    FROM generate_series(1, count) i
$$;
SELECT add_items(2000, 1);
CREATE TABLE queue (n int PRIMARY KEY, filler text);
CREATE TABLE split (n int) PARTITION BY RANGE (n);
CREATE TABLE split_all PARTITION OF split DEFAULT;
CREATE MATERIALIZED VIEW totals AS SELECT parent, count(*) FROM item GROUP BY 1;
CREATE TABLE commits (n int);
