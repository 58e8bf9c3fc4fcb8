CREATE EXTENSION vector;

-- Autovacuum would repair the graph at a moment of its own, and so change what an approximate search finds.
CREATE TABLE passages (id serial PRIMARY KEY, graph vector(3), lists vector(3)) WITH (autovacuum_enabled = off);
CREATE SEQUENCE angles;

CREATE PROCEDURE churn() LANGUAGE sql AS $$
    INSERT INTO passages (graph, lists)
    SELECT embedding, embedding
    FROM (SELECT nextval('angles') AS n FROM generate_series(1, 500)) AS angle,
         LATERAL (SELECT ARRAY[sin(n), cos(n * 1.7), sin(n * 0.3)]::vector AS embedding) AS made;
    DELETE FROM passages WHERE id % 13 = 0;
$$;

CALL churn();
CREATE INDEX passages_hnsw ON passages USING hnsw (graph vector_l2_ops);
CREATE INDEX passages_ivfflat ON passages USING ivfflat (lists vector_cosine_ops) WITH (lists = 5);

INSERT INTO probes VALUES
    ('passages_hnsw', $$SELECT id FROM passages ORDER BY graph <-> '[0.5,0.5,0.5]' LIMIT 20$$, false),
    ('passages_ivfflat', $$SELECT id FROM passages ORDER BY lists <=> '[0.5,0.5,0.5]' LIMIT 20$$, false);
