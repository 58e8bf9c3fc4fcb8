-- What the exporters in monitoring/ read. The text columns are labels, and each other column is a gauge.

CREATE FUNCTION pg_clone_label(name text) RETURNS text STRICT STABLE
LANGUAGE c AS 'MODULE_PATHNAME', 'label_wrapper';
COMMENT ON FUNCTION pg_clone_label(text) IS 'internal: a name as valid UTF-8, without which a whole scrape fails';

CREATE VIEW pg_clone_database_metrics AS
WITH measured AS (
    SELECT c.oid, c.database, c.kind, c.source, c.created_at, c.expires_at, c.owner, c.last_used_at, s.*,
           greatest(
               pg_catalog.age(d.datfrozenxid)::float8
                   / pg_catalog.current_setting('autovacuum_freeze_max_age')::float8,
               pg_catalog.mxid_age(d.datminmxid)::float8
                   / pg_catalog.current_setting('autovacuum_multixact_freeze_max_age')::float8
           ) AS freeze_age_ratio
    FROM pg_clone_databases c
    JOIN pg_catalog.pg_database d ON d.oid = c.oid
    CROSS JOIN LATERAL pg_clone_database_sizes(c.oid) s
), ranked AS (
    SELECT *,
           pg_catalog.row_number() OVER (ORDER BY coalesce(exclusive_bytes, logical_bytes, 0) DESC, oid) AS by_cost,
           pg_catalog.row_number() OVER (ORDER BY (expires_at > pg_catalog.now()) IS TRUE, created_at, oid) AS by_age,
           pg_catalog.row_number() OVER (ORDER BY kind <> 'snapshot', freeze_age_ratio DESC, oid) AS by_freeze
    FROM measured
)
SELECT oid::text AS datid,
       pg_clone_label(database) AS datname,
       kind,
       coalesce(pg_clone_label(source), '') AS source,
       logical_bytes, shared_bytes, exclusive_bytes, reserved_bytes, pending_bytes, extents,
       pg_catalog.date_part('epoch', created_at) AS created_timestamp_seconds,
       pg_catalog.date_part('epoch', expires_at) AS expiry_timestamp_seconds,
       freeze_age_ratio, cached_bytes,
       pg_clone_label(owner) AS owner,
       pg_catalog.date_part('epoch', last_used_at) AS last_used_timestamp_seconds
FROM ranked
-- However many clones there are, the number of series is bounded, and those that an alert is about are kept.
WHERE by_cost <= 1000 OR by_age <= 20 OR by_freeze <= 20;
COMMENT ON VIEW pg_clone_database_metrics IS 'gauges for the costliest databases, and the oldest clones and snapshots';

CREATE VIEW pg_clone_relation_metrics AS
SELECT pg_clone_label(pg_catalog.current_database()::text) AS datname,
       pg_clone_label(n.nspname::text) AS schemaname,
       pg_clone_label(c.relname::text) AS relname,
       r.logical_bytes, r.exclusive_bytes
FROM pg_clone_relations r
JOIN pg_catalog.pg_class c ON c.oid = r.relation::oid
JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
WHERE r.exclusive_bytes > 0 AND c.relpersistence <> 't'
ORDER BY r.exclusive_bytes DESC, c.oid
LIMIT 20;
COMMENT ON VIEW pg_clone_relation_metrics IS 'gauges for the most diverged relations of this database';

CREATE VIEW pg_clone_tablespace_metrics AS
SELECT pg_clone_label(tablespace::text) AS tablespace, filesystem,
       total_bytes AS capacity_bytes, free_bytes, logical_bytes, physical_bytes, reflink::integer AS reflink_supported
FROM pg_clone_storage
WHERE tablespace <> 'pg_global' AND filesystem IS NOT NULL;
COMMENT ON VIEW pg_clone_tablespace_metrics IS 'gauges for each tablespace that can hold a clone';

CREATE VIEW pg_clone_cluster_metrics AS
SELECT *
FROM (SELECT pg_catalog.count(*) FILTER (WHERE kind = 'clone') AS clones,
             pg_catalog.count(*) FILTER (WHERE kind = 'snapshot') AS snapshots
      FROM pg_clone_databases) databases,
     (SELECT pg_catalog.count(*) AS orphans, coalesce(pg_catalog.sum(logical_bytes), 0)::bigint AS orphan_bytes
      FROM pg_clone_orphans) orphans;
COMMENT ON VIEW pg_clone_cluster_metrics IS 'gauges that count clones, snapshots and orphaned folders';

GRANT SELECT ON pg_clone_database_metrics, pg_clone_relation_metrics, pg_clone_tablespace_metrics TO PUBLIC;
GRANT SELECT ON pg_clone_cluster_metrics TO pg_monitor;
