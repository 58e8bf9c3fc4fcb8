-- The mixed workload's database. Each transaction of a client records in `clients` what it has done elsewhere.

CREATE TABLE accounts (id int PRIMARY KEY, balance bigint NOT NULL, filler text) WITH (fillfactor = 85);
INSERT INTO accounts SELECT n, 0, repeat('x', 500) FROM generate_series(1, 4000) n;
CREATE TABLE branches (id int PRIMARY KEY, visits int);
INSERT INTO branches VALUES (1, 0);
CREATE SEQUENCE tickets;

CREATE TABLE clients (
    id int PRIMARY KEY,
    transfers bigint DEFAULT 0,
    -- The sum of id * balance over all accounts, as far as this client has changed it.
    weight bigint DEFAULT 0,
    ticket bigint DEFAULT 0,
    document oid DEFAULT lo_from_bytea(0, '0'),
    document_text text DEFAULT '0',
    copied int DEFAULT 0,
    made bigint DEFAULT 0,
    noted bigint DEFAULT 0
);
INSERT INTO clients (id) SELECT generate_series(0, 7);
CREATE UNLOGGED TABLE notes (client int PRIMARY KEY, noted bigint);

DO $$ BEGIN
    FOR client IN 0..7 LOOP
        EXECUTE format('CREATE TABLE copied_%s (n int); CREATE TABLE made_%1$s AS SELECT 0::bigint AS made', client);
    END LOOP;
END $$;

-- Locks the lower account first, so that transfers cannot deadlock.
CREATE FUNCTION transfer(client int, low int, high int, amount int) RETURNS void LANGUAGE sql AS $$
    UPDATE accounts SET balance = balance - amount WHERE id = low;
    UPDATE accounts SET balance = balance + amount WHERE id = high;
    UPDATE clients SET transfers = transfers + 1, weight = weight + (high - low) * amount WHERE id = client;
$$;

CREATE FUNCTION faults() RETURNS SETOF text LANGUAGE plpgsql STABLE AS $$
DECLARE
    client clients;
    is_right boolean;
BEGIN
    RETURN QUERY SELECT 'the accounts do not balance' FROM accounts
        HAVING (count(*), sum(balance), sum(id * balance)) <> (4000, 0, (SELECT sum(weight) FROM clients));
    RETURN QUERY SELECT 'a ticket would be given again' FROM clients WHERE ticket > (SELECT last_value FROM tickets);
    RETURN QUERY SELECT 'a large object differs' FROM clients WHERE lo_get(document) <> document_text::bytea;
    RETURN QUERY SELECT 'the unlogged table differs' FROM clients c LEFT JOIN notes n ON n.client = c.id
        WHERE c.noted <> coalesce(n.noted, 0);
    FOR client IN TABLE clients LOOP
        EXECUTE format('SELECT (SELECT count(*) FROM copied_%s) = $1 AND (TABLE made_%1$s) = $2', client.id)
            INTO is_right USING client.copied, client.made;
        RETURN QUERY SELECT 'a copied or made table differs' WHERE is_right IS NOT TRUE;
    END LOOP;
END $$;
