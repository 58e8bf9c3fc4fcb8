CREATE EXTENSION bloom;
CREATE EXTENSION btree_gin;
CREATE EXTENSION btree_gist;
CREATE EXTENSION citext;
CREATE EXTENSION cube;
CREATE EXTENSION hstore;
CREATE EXTENSION intarray;
CREATE EXTENSION ltree;
CREATE EXTENSION pg_trgm;
DO $$ BEGIN
    CREATE COLLATION numeric_german (provider = icu, locale = 'de-u-kn');
EXCEPTION WHEN feature_not_supported THEN  -- a server that is built without ICU
    CREATE COLLATION numeric_german FROM "C";
END $$;

CREATE TABLE items (
    id serial PRIMARY KEY,
    title text GENERATED ALWAYS AS (md5(id::text)) STORED,
    email citext, token text, label text COLLATE numeric_german, tags int[], attributes hstore, path ltree,
    features cube, place point, body jsonb, shelf int, bin int, batch int, weight int, price int
);
CREATE INDEX items_trigram ON items USING gin (title gin_trgm_ops);
CREATE INDEX items_citext ON items (email);
CREATE INDEX items_hash ON items USING hash (token);
CREATE INDEX items_icu ON items (label);
CREATE INDEX items_intarray ON items USING gist (tags gist__intbig_ops);
CREATE INDEX items_hstore ON items USING gin (attributes);
CREATE INDEX items_ltree ON items USING gist (path);
CREATE INDEX items_cube ON items USING gist (features);
CREATE INDEX items_spgist ON items USING spgist (place);
CREATE INDEX items_jsonb ON items USING gin (body jsonb_path_ops);
CREATE INDEX items_bloom ON items USING bloom (shelf, bin);
CREATE INDEX items_brin ON items USING brin (batch) WITH (pages_per_range = 2);
CREATE INDEX items_btree_gin ON items USING gin (weight);
CREATE INDEX items_btree_gist ON items USING gist (price);

CREATE TABLE events (item int, day date) PARTITION BY RANGE (day);
CREATE TABLE events_early PARTITION OF events FOR VALUES FROM (MINVALUE) TO ('2020-07-01');
CREATE TABLE events_late PARTITION OF events DEFAULT PARTITION BY HASH (item);
CREATE TABLE events_late_0 PARTITION OF events_late FOR VALUES WITH (MODULUS 2, REMAINDER 0);
CREATE TABLE events_late_1 PARTITION OF events_late FOR VALUES WITH (MODULUS 2, REMAINDER 1);
CREATE INDEX ON events (day);

CREATE MATERIALIZED VIEW shelves AS SELECT shelf, sum(id) AS total FROM items GROUP BY shelf;
CREATE UNIQUE INDEX shelves_shelf ON shelves (shelf);
CREATE MATERIALIZED VIEW never_filled AS SELECT id FROM items WITH NO DATA;

CREATE PROCEDURE churn() LANGUAGE plpgsql AS $$
DECLARE
    first int := (SELECT coalesce(max(id), 0) + 1 FROM items);
BEGIN
    INSERT INTO items (email, token, label, tags, attributes, path, features, place, body, shelf, bin, batch, weight, price)
    SELECT 'User' || n % 200 || '@Example.org', 'token' || n % 300, 'Äpfel ' || n % 500, ARRAY[n % 17, 20 + n % 31],
           hstore('size', (n % 40)::text), ('top.a' || n % 9 || '.b' || n % 50)::ltree, cube(ARRAY[n % 60, n % 47]),
           point(n % 101, n % 103), jsonb_build_object('colour', n % 23), n % 29, n % 7, n / 100, n % 97, n % 89
    FROM generate_series(first, first + 1499) n;
    UPDATE items SET weight = weight + 1, token = token || '' WHERE id % 11 = first % 11;
    DELETE FROM items WHERE id % 13 = first % 13;
    INSERT INTO events SELECT n, date '2020-01-01' + n % 365 FROM generate_series(first, first + 1499) n;
    REFRESH MATERIALIZED VIEW CONCURRENTLY shelves;
    PERFORM lo_put(lo_from_bytea(0, convert_to(string_agg(title, ''), 'UTF8')), 1000000, 'after a hole') FROM items;
END $$;

INSERT INTO probes VALUES
    ('items_trigram', $$SELECT id FROM items WHERE title LIKE '%abc%'$$),
    ('items_citext', $$SELECT id FROM items WHERE email = 'user7@example.ORG'$$),
    ('items_hash', $$SELECT id FROM items WHERE token = 'token7'$$),
    ('items_icu', $$SELECT id FROM items WHERE label BETWEEN 'Äpfel 9' AND 'Äpfel 11'$$),
    ('items_intarray', $$SELECT id FROM items WHERE tags @> '{3,25}'$$),
    ('items_hstore', $$SELECT id FROM items WHERE attributes @> 'size=>7'$$),
    ('items_ltree', $$SELECT id FROM items WHERE path <@ 'top.a3'$$),
    ('items_cube', $$SELECT id FROM items WHERE features <@ '(0,0),(9,9)'$$),
    ('items_spgist', $$SELECT id FROM items WHERE place <@ box '(10,10),(30,30)'$$),
    ('items_jsonb', $$SELECT id FROM items WHERE body @> '{"colour": 5}'$$),
    ('items_bloom', $$SELECT id FROM items WHERE shelf = 3 AND bin = 4$$),
    ('items_brin', $$SELECT id FROM items WHERE batch BETWEEN 14 AND 16$$),
    ('items_btree_gin', $$SELECT id FROM items WHERE weight = 50$$),
    ('items_btree_gist', $$SELECT id FROM items WHERE price BETWEEN 10 AND 12$$),
    ('events_late_1_day_idx', $$SELECT item FROM events WHERE day BETWEEN '2020-06-29' AND '2020-07-02'$$),
    ('shelves_shelf', $$SELECT total FROM shelves WHERE shelf = 3$$);

-- This probe finds rows only in ICU's numeric order.
DELETE FROM probes
WHERE index = 'items_icu' AND (SELECT collprovider <> 'i' FROM pg_collation WHERE collname = 'numeric_german');
