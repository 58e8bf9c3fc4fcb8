-- The tables of TPC-C, for one warehouse with a third of its customers and a fifth of its items.
CREATE TABLE warehouse (w int PRIMARY KEY, name text, ytd numeric);
CREATE TABLE district (w int, d int, name text, ytd numeric, next_order int, PRIMARY KEY (w, d));
CREATE TABLE customer (w int, d int, c int, name text, balance numeric, data text, PRIMARY KEY (w, d, c));
CREATE TABLE history (w int, d int, c int, at timestamptz, amount numeric);
CREATE TABLE item (i int PRIMARY KEY, name text, price numeric);
CREATE TABLE stock (w int, i int, quantity int, data text, PRIMARY KEY (w, i));
CREATE TABLE orders (w int, d int, o int, c int, at timestamptz, PRIMARY KEY (w, d, o));
CREATE TABLE new_order (w int, d int, o int, PRIMARY KEY (w, d, o));
CREATE TABLE order_line (w int, d int, o int, n int, i int, amount numeric, PRIMARY KEY (w, d, o, n));

INSERT INTO warehouse VALUES (1, 'main', 0);
INSERT INTO district SELECT 1, d, md5(d::text), 0, 1001 FROM generate_series(1, 10) d;
INSERT INTO customer SELECT 1, d, c, md5(c::text), 0, repeat(md5(c::text), 12) FROM district, generate_series(1, 1000) c;
INSERT INTO history SELECT w, d, c, now(), 10 FROM customer;
INSERT INTO item SELECT i, md5(i::text), i % 100 FROM generate_series(1, 20000) i;
INSERT INTO stock SELECT 1, i, 50, repeat(name, 8) FROM item;
INSERT INTO orders SELECT w, d, c, c, now() FROM customer;
INSERT INTO new_order SELECT w, d, o FROM orders WHERE o > 700;
INSERT INTO order_line SELECT w, d, o, n, 1 + o * n % 20000, n FROM orders, generate_series(1, 10) n;
CREATE INDEX ON customer (w, d, name);
