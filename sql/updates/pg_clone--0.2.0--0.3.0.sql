\echo Use "ALTER EXTENSION pg_clone UPDATE" to load this file. \quit

-- These functions gain arguments or columns in place. Dropping them would lose their privileges, and users' objects that
-- call them.
CREATE FUNCTION pg_clone_new_clone_database(
    source text,
    target text,
    owner text DEFAULT NULL,
    reflink text DEFAULT 'auto',
    wait interval DEFAULT '5 seconds',
    expires_in interval DEFAULT NULL,
    foreign_tables boolean DEFAULT false,
    as_of timestamptz DEFAULT NULL,
    before_xid xid DEFAULT NULL
) RETURNS pg_clone_result
LANGUAGE c AS 'MODULE_PATHNAME', 'clone_database_wrapper';

CREATE FUNCTION pg_clone_new_snapshot_database(
    source text,
    snapshot text,
    replace boolean DEFAULT false,
    reflink text DEFAULT 'auto',
    wait interval DEFAULT '5 seconds',
    expires_in interval DEFAULT NULL,
    as_of timestamptz DEFAULT NULL,
    before_xid xid DEFAULT NULL
) RETURNS pg_clone_result
LANGUAGE c AS 'MODULE_PATHNAME', 'snapshot_database_wrapper';

CREATE FUNCTION pg_clone_new_drop_clone(
    target text,
    force boolean DEFAULT false,
    if_exists boolean DEFAULT false,
    cascade boolean DEFAULT false
) RETURNS boolean
LANGUAGE c AS 'MODULE_PATHNAME', 'drop_clone_wrapper';

CREATE FUNCTION pg_clone_new_grant_branch(
    source text,
    role text,
    max_branches integer DEFAULT NULL,
    max_age interval DEFAULT NULL,
    max_bytes bigint DEFAULT NULL,
    max_idle interval DEFAULT NULL
) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'grant_branch_wrapper';

CREATE FUNCTION pg_clone_new_branch_database(
    source text,
    target text,
    owner text DEFAULT NULL,
    expires_in interval DEFAULT NULL,
    if_not_exists boolean DEFAULT false,
    wait interval DEFAULT '5 seconds',
    shared_with text DEFAULT NULL
) RETURNS pg_clone_result
LANGUAGE c AS 'MODULE_PATHNAME', 'branch_database_wrapper';

CREATE FUNCTION pg_clone_new_promote_clone(
    target text,
    replacing text DEFAULT NULL,
    force boolean DEFAULT false,
    keep_as text DEFAULT NULL,
    discard_writes boolean DEFAULT false
) RETURNS pg_clone_result
LANGUAGE c AS 'MODULE_PATHNAME', 'promote_clone_wrapper';

CREATE FUNCTION pg_clone_new_pg_clone_branch_grants()
RETURNS TABLE (
    source text, role text, max_branches integer, max_age interval, grantor text, in_force boolean,
    max_bytes bigint, max_idle interval
)
LANGUAGE c ROWS 5 AS 'MODULE_PATHNAME', 'pg_clone_branch_grants_wrapper';

CREATE FUNCTION pg_clone_new_mask_database(
    source text,
    snapshot text,
    script text DEFAULT NULL,
    empty text[] DEFAULT NULL,
    replace boolean DEFAULT false,
    expires_in interval DEFAULT NULL,
    wait interval DEFAULT '5 seconds',
    rules jsonb DEFAULT NULL,
    key text DEFAULT NULL
) RETURNS pg_clone_result
LANGUAGE c AS 'MODULE_PATHNAME', 'mask_database_wrapper';

CREATE FUNCTION pg_clone_new_schedule_snapshots(
    source text,
    name text,
    every interval,
    keep integer,
    script text DEFAULT NULL,
    empty text[] DEFAULT NULL,
    starting timestamptz DEFAULT NULL,
    defragment boolean DEFAULT false,
    rules jsonb DEFAULT NULL,
    keep_wal boolean DEFAULT false
) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'schedule_snapshots_wrapper';

CREATE FUNCTION pg_clone_new_rehearse(source text, script text, keep_as text DEFAULT NULL, single_transaction boolean DEFAULT false)
RETURNS TABLE (step integer, statement text, elapsed interval, locks jsonb, rewritten text[], wal_bytes bigint, error text,
               detail text, hint text)
LANGUAGE c AS 'MODULE_PATHNAME', 'rehearse_wrapper';

UPDATE pg_catalog.pg_proc AS earlier
SET (pronargs, pronargdefaults, proargtypes, proallargtypes, proargmodes, proargnames, proargdefaults) =
    (later.pronargs, later.pronargdefaults, later.proargtypes, later.proallargtypes, later.proargmodes,
     later.proargnames, later.proargdefaults)
FROM pg_catalog.pg_proc AS later
WHERE later.proname::text = pg_catalog.concat('pg_clone_new_', earlier.proname)
  AND (later.pronamespace, later.probin, later.prosrc) = (earlier.pronamespace, earlier.probin, earlier.prosrc);
DROP FUNCTION
    pg_clone_new_clone_database,
    pg_clone_new_snapshot_database,
    pg_clone_new_drop_clone,
    pg_clone_new_grant_branch,
    pg_clone_new_branch_database,
    pg_clone_new_promote_clone,
    pg_clone_new_pg_clone_branch_grants,
    pg_clone_new_mask_database,
    pg_clone_new_schedule_snapshots,
    pg_clone_new_rehearse;
COMMENT ON FUNCTION mask_database IS 'make a snapshot whose files lack what rules, a script, or the emptying of tables remove';

DROP FUNCTION pg_clone_spare_folders();

CREATE FUNCTION branch_base(branch text) RETURNS text
LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'branch_base_wrapper';
COMMENT ON FUNCTION branch_base IS 'the snapshot that a branch began as, or else its source';

CREATE FUNCTION pg_clone_shared_with(database oid) RETURNS text
LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'pg_clone_shared_with_wrapper';
COMMENT ON FUNCTION pg_clone_shared_with IS 'internal: use the view pg_clone_databases';

CREATE FUNCTION pg_clone_last_used(database oid) RETURNS timestamptz
LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'pg_clone_last_used_wrapper';
COMMENT ON FUNCTION pg_clone_last_used IS 'internal: use the view pg_clone_databases';

CREATE FUNCTION suggest_masking(source text) RETURNS TABLE (name text, rule jsonb, reason text)
LANGUAGE c AS 'MODULE_PATHNAME', 'suggest_masking_wrapper';
COMMENT ON FUNCTION suggest_masking IS 'propose a masking rule for each column, from its name, its type and a sample';

CREATE FUNCTION pg_clone_schedule_keeps_wal(name text) RETURNS boolean
LANGUAGE c AS 'MODULE_PATHNAME', 'pg_clone_schedule_keeps_wal_wrapper';
COMMENT ON FUNCTION pg_clone_schedule_keeps_wal IS 'internal: use the view pg_clone_schedules';

CREATE FUNCTION pg_clone_histories() RETURNS TABLE (database text, earliest timestamptz, latest timestamptz, wal_bytes bigint)
LANGUAGE c ROWS 5 AS 'MODULE_PATHNAME', 'pg_clone_histories_wrapper';
COMMENT ON FUNCTION pg_clone_histories IS 'internal: use the view pg_clone_history';

CREATE VIEW pg_clone_history AS SELECT * FROM pg_clone_histories();
COMMENT ON VIEW pg_clone_history IS 'the moments at which each of the caller''s databases can be cloned';
GRANT SELECT ON pg_clone_history TO PUBLIC;

CREATE FUNCTION pg_clone_schedule_rules(name text) RETURNS text
LANGUAGE c AS 'MODULE_PATHNAME', 'pg_clone_schedule_rules_wrapper';
COMMENT ON FUNCTION pg_clone_schedule_rules IS 'internal: use the view pg_clone_schedules';

CREATE OR REPLACE VIEW pg_clone_grants AS
SELECT source, role, max_branches, pg_catalog.justify_hours(max_age) AS max_age, grantor, in_force,
       max_bytes, pg_catalog.justify_hours(max_idle) AS max_idle
FROM pg_clone_branch_grants();

CREATE OR REPLACE VIEW pg_clone_databases AS
SELECT database, oid, pg_catalog.pg_get_userbyid(owner)::text AS owner, kind, source, source_oid,
       created_at, created_lsn::pg_lsn AS created_lsn, expires_at, pg_clone_is_branch(oid) AS is_branch,
       pg_clone_is_masked(oid) AS is_masked, pg_clone_shared_with(oid) AS shared_with,
       pg_clone_last_used(oid) AS last_used_at
FROM pg_clone_lineages();

CREATE OR REPLACE VIEW pg_clone_usage AS
SELECT d.database, d.kind, d.source, s.*, d.owner, d.last_used_at
FROM pg_clone_databases d
CROSS JOIN LATERAL pg_clone_database_sizes(d.oid) s;

CREATE OR REPLACE VIEW pg_clone_database_metrics AS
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

CREATE OR REPLACE VIEW pg_clone_schedules AS
SELECT name, source, pg_catalog.pg_get_userbyid(role)::text AS role, every, keep, script, empty, defragment,
       last_success, last_duration, failures, last_error_at, last_error, due_at, next_run,
       pg_clone_schedule_rules(name)::jsonb AS rules, pg_clone_schedule_keeps_wal(name) AS keep_wal
FROM pg_clone_schedule_states();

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

-- pg_dumpall leaves out every database that refuses connections, and says nothing. So the dump of the database postgres
-- gets a row that names the snapshots, and restoring that row raises an error. The row is an SQL comment, because psql runs
-- it if the table is missing.
CREATE FUNCTION pg_clone_omit_snapshots() RETURNS SETOF text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    names text;
BEGIN
    -- pg_dumpall stays connected while it runs pg_dump, and its last query has listed the databases.
    IF current_database() = 'postgres' AND EXISTS (
        SELECT FROM pg_stat_activity
        WHERE usename = session_user AND (
            application_name = 'pg_dumpall' OR query LIKE 'SELECT datname FROM pg_database d WHERE datallowconn %'))
    THEN
        SELECT string_agg(quote_ident(database), ', ' ORDER BY database) INTO names
        FROM @extschema@.pg_clone_lineages() JOIN pg_database USING (oid)
        WHERE kind = 'snapshot' AND NOT datallowconn;
    END IF;
    IF names IS NOT NULL AND coalesce(current_setting('pg_clone.require_dumped_snapshots', true)::boolean, true) THEN
        RETURN NEXT '-- ' || names;
        -- This reaches the server's log. pg_dump shows it only with --verbose.
        RAISE WARNING 'pg_dumpall leaves out these snapshots: %', names USING
            DETAIL = 'They refuse connections. Restoring this dump will report an error for them.',
            HINT = 'To include them, call prepare_clone_upgrade() before the dump, and finish_clone_upgrade() after it. '
                'To do without them, turn pg_clone.require_dumped_snapshots off.';
    END IF;
EXCEPTION WHEN OTHERS THEN
    -- An error would end the dump, and lose the databases that follow.
    RAISE WARNING 'pg_clone cannot tell which snapshots this dump leaves out: %', SQLERRM;
END $$;
COMMENT ON FUNCTION pg_clone_omit_snapshots IS 'internal: gives pg_dumpall the row of pg_clone_omitted_snapshots';

CREATE FUNCTION pg_clone_refuse_omission() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF coalesce(nullif(current_setting('pg_clone.require_dumped_snapshots', true), '')::boolean, true) THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = 'this dump lacks these snapshots: ' || substr(NEW.names, 4),
            DETAIL = 'pg_dumpall leaves out databases that refuse connections. The others are whole.',
            HINT = 'To move them, dump the old server again after prepare_clone_upgrade(). To do without them, '
                'restore with PGOPTIONS=''-c pg_clone.require_dumped_snapshots=off''.';
    END IF;
    RETURN NULL;
END $$;
COMMENT ON FUNCTION pg_clone_refuse_omission IS 'internal: fails the restore of a dump that lacks snapshots';

-- An application's database gets no table, which its publications, diffs and tools would find. It gets a view that accepts
-- the same COPY, so that a dump of postgres can be restored under any name.
DO $$
BEGIN
    IF pg_catalog.current_database() = 'postgres' THEN
        CREATE TABLE pg_clone_omitted_snapshots (names text);
        CREATE TRIGGER refuse BEFORE INSERT ON pg_clone_omitted_snapshots
        FOR EACH ROW EXECUTE FUNCTION pg_clone_refuse_omission();
        COMMENT ON TABLE pg_clone_omitted_snapshots IS 'internal: always empty, except in a dump that lacks snapshots';
        PERFORM pg_catalog.pg_extension_config_dump(
            'pg_clone_omitted_snapshots', 'WHERE false UNION ALL SELECT @extschema@.pg_clone_omit_snapshots()');
    ELSE
        CREATE VIEW pg_clone_omitted_snapshots AS SELECT NULL::text AS names WHERE false;
        CREATE TRIGGER refuse INSTEAD OF INSERT ON pg_clone_omitted_snapshots
        FOR EACH ROW EXECUTE FUNCTION pg_clone_refuse_omission();
        COMMENT ON VIEW pg_clone_omitted_snapshots IS 'internal: always empty, except in a dump that lacks snapshots';
    END IF;
END $$;
GRANT SELECT, INSERT ON pg_clone_omitted_snapshots TO PUBLIC;

-- Ties each expiry to its database's name.
SELECT repair_clone_lineage();
