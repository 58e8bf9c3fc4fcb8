CREATE TYPE mood AS ENUM ('sad', 'fine', 'glad');
CREATE TYPE pair AS (x int, y text);

CREATE TABLE items (id int PRIMARY KEY, n int, mood mood, pair pair, tags text[], body text, k int DEFAULT 3) WITH (fillfactor = 90);
ALTER TABLE items ALTER body SET STORAGE EXTERNAL;
INSERT INTO items
SELECT id, id % 7, (enum_range(NULL::mood))[id % 4], (id, 'é' || id)::pair, ARRAY['"', NULL, id::text],
       CASE WHEN id % 200 = 0 THEN repeat(md5(id::text), 100) END
FROM generate_series(1, 600) id;

-- No key, duplicates, and types with no equality operator.
CREATE TABLE "Odd ""heap"".x" (id int, n int, "a, b" json, place point, "é" xid);
INSERT INTO "Odd ""heap"".x" SELECT id / 3, 0, '{"a": [1]}', point(id / 3, 0.1), '7' FROM generate_series(1, 600) id;

CREATE TABLE events (id int, n int, at timestamptz, PRIMARY KEY (id)) PARTITION BY RANGE (id);
CREATE TABLE low PARTITION OF events FOR VALUES FROM (MINVALUE) TO (300);
CREATE TABLE rest PARTITION OF events DEFAULT PARTITION BY HASH (id);
CREATE TABLE even PARTITION OF rest FOR VALUES WITH (MODULUS 2, REMAINDER 0);
CREATE TABLE odd (at timestamptz, gone int, n int, id int NOT NULL);
ALTER TABLE odd DROP gone;
ALTER TABLE rest ATTACH PARTITION odd FOR VALUES WITH (MODULUS 2, REMAINDER 1);
INSERT INTO events SELECT id, 0, to_timestamp(id * 1000.5) FROM generate_series(1, 600) id;

CREATE UNLOGGED TABLE identified (id int NOT NULL, n int, amount numeric);
CREATE UNIQUE INDEX identified_id ON identified (id) INCLUDE (n);
ALTER TABLE identified REPLICA IDENTITY USING INDEX identified_id;
INSERT INTO identified SELECT id, 0, id / 8.0 FROM generate_series(1, 600) id;

CREATE MATERIALIZED VIEW totals AS SELECT id % 5 AS id, count(*) AS n FROM events GROUP BY 1;

-- Writers change these during a comparison, and keep the sum of the balances, and the two logs alike.
CREATE SCHEMA busy;
CREATE TABLE busy.accounts AS SELECT id, 0 AS balance FROM generate_series(1, 1000) id;
ALTER TABLE busy.accounts ADD PRIMARY KEY (id);
CREATE TABLE busy.first_log (id uuid PRIMARY KEY);
CREATE TABLE busy.second_log (id uuid PRIMARY KEY);
