-- The size views. They flush nothing and lock none of what they measure, so they never hold up DDL.
-- Each row is measured on its own, so that a WHERE clause spares the files of the other rows.

CREATE FUNCTION pg_clone_relation_sizes(relation oid) RETURNS pg_clone_sizes STRICT
LANGUAGE c AS 'MODULE_PATHNAME', 'relation_sizes_wrapper';
COMMENT ON FUNCTION pg_clone_relation_sizes(oid) IS 'internal: one row of pg_clone_relations';

CREATE VIEW pg_clone_relations AS
SELECT c.oid::pg_catalog.regclass AS relation,
       c.relkind,
       coalesce(toasted.oid, i.indrelid, c.oid)::pg_catalog.regclass AS belongs_to,
       -- pg_class does not hold the file numbers of the catalogs that are needed to read it.
       CASE WHEN c.relfilenode = 0::oid THEN pg_catalog.pg_relation_filenode(c.oid::pg_catalog.regclass)
            ELSE c.relfilenode END AS relfilenode,
       t.spcname AS tablespace,
       CASE WHEN s.logical_bytes = 0 THEN 'empty'
            WHEN s.shared_bytes = 0 THEN 'private'
            WHEN s.shared_bytes > 0 AND s.exclusive_bytes + s.pending_bytes > 0 THEN 'diverged'
            WHEN s.shared_bytes > 0 THEN 'shared' END AS state,
       s.*
FROM pg_catalog.pg_class c
JOIN pg_catalog.pg_database d ON d.datname = pg_catalog.current_database()
LEFT JOIN pg_catalog.pg_tablespace t ON t.oid = coalesce(nullif(c.reltablespace, 0::oid), d.dattablespace)
LEFT JOIN pg_catalog.pg_index i ON i.indexrelid = c.oid
LEFT JOIN pg_catalog.pg_class toasted ON toasted.reltoastrelid = coalesce(i.indrelid, c.oid)
CROSS JOIN LATERAL pg_clone_relation_sizes(c.oid) s
WHERE c.relkind IN ('r', 'i', 'S', 't', 'm') AND NOT c.relisshared;
COMMENT ON VIEW pg_clone_relations IS 'the copy-on-write state of each relation of this database';

CREATE FUNCTION pg_clone_database_sizes(database oid) RETURNS pg_clone_sizes STRICT
LANGUAGE c AS 'MODULE_PATHNAME', 'database_sizes_wrapper';
COMMENT ON FUNCTION pg_clone_database_sizes(oid) IS 'internal: one row of pg_clone_usage';

CREATE VIEW pg_clone_usage AS
SELECT d.database, d.kind, d.source, s.*, d.owner, d.last_used_at
FROM pg_clone_databases d
CROSS JOIN LATERAL pg_clone_database_sizes(d.oid) s;
COMMENT ON VIEW pg_clone_usage IS 'what each database takes on disk, shared and on its own';

CREATE FUNCTION pg_clone_tablespace_storage(
    tablespace oid,
    OUT filesystem text, OUT reflink boolean, OUT fiemap boolean, OUT total_bytes bigint, OUT free_bytes bigint,
    OUT logical_bytes bigint, OUT physical_bytes bigint, OUT advice text, OUT compressed_bytes bigint
) STRICT
LANGUAGE c AS 'MODULE_PATHNAME', 'tablespace_storage_wrapper';
COMMENT ON FUNCTION pg_clone_tablespace_storage(oid) IS 'internal: one row of pg_clone_storage';

CREATE VIEW pg_clone_storage AS
SELECT t.spcname AS tablespace, s.*
FROM pg_catalog.pg_tablespace t
CROSS JOIN LATERAL pg_clone_tablespace_storage(t.oid) s;
COMMENT ON VIEW pg_clone_storage IS 'whether each tablespace can share blocks, and what its databases really take';

GRANT SELECT ON pg_clone_relations, pg_clone_usage, pg_clone_storage TO PUBLIC;
