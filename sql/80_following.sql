-- Followers of databases on other servers. Anyone may call these; they check privileges themselves.

CREATE FUNCTION follow_database(
    connection text,
    target text,
    method text DEFAULT 'dump',
    owner text DEFAULT NULL,
    exclude text[] DEFAULT NULL,
    publication text DEFAULT NULL
) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'follow_database_wrapper';
COMMENT ON FUNCTION follow_database IS 'make a read-only copy of a database on another server, which can be refreshed';

CREATE FUNCTION refresh_follower(target text) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'refresh_follower_wrapper';
COMMENT ON FUNCTION refresh_follower IS 'give a follower what the database that it follows has now';

CREATE FUNCTION unfollow_database(target text) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'unfollow_database_wrapper';
COMMENT ON FUNCTION unfollow_database IS 'make a follower an ordinary database, and remove its slot and publication';

CREATE FUNCTION pg_clone_follower_states() RETURNS TABLE (
    database text, method text, connection text, exclude text[], publication text, slot text,
    copied_at timestamptz, refreshed_at timestamptz, current_as_of timestamptz, lag_bytes bigint,
    retained_wal_bytes bigint, last_error_at timestamptz, last_error text
)
LANGUAGE c ROWS 5 AS 'MODULE_PATHNAME', 'pg_clone_follower_states_wrapper';
COMMENT ON FUNCTION pg_clone_follower_states IS 'internal: use the view pg_clone_followers';

CREATE VIEW pg_clone_followers AS
SELECT database, method, connection, exclude, publication, slot, copied_at, refreshed_at,
       pg_catalog.clock_timestamp() - current_as_of AS lag, lag_bytes, retained_wal_bytes, last_error_at, last_error
FROM pg_clone_follower_states();
COMMENT ON VIEW pg_clone_followers IS 'each follower, how far it is behind, the WAL that is kept for it, and its last error';

CREATE VIEW pg_clone_follower_metrics AS
SELECT pg_clone_label(database) AS datname, method,
       pg_catalog.date_part('epoch', refreshed_at) AS refreshed_timestamp_seconds,
       pg_catalog.date_part('epoch', lag) AS lag_seconds,
       lag_bytes, retained_wal_bytes,
       pg_catalog.pg_size_bytes(pg_catalog.current_setting('pg_clone.max_retained_wal')) AS max_retained_wal_bytes,
       (last_error IS NOT NULL)::integer AS failing
FROM pg_clone_followers
ORDER BY last_error IS NULL, retained_wal_bytes DESC NULLS LAST, database
LIMIT 100;
COMMENT ON VIEW pg_clone_follower_metrics IS 'gauges for followers, those that fail or keep most WAL first';
GRANT SELECT ON pg_clone_followers, pg_clone_follower_metrics TO PUBLIC;
