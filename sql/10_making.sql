\echo Use "CREATE EXTENSION pg_clone" to load this file. \quit

-- Everybody may call these. Each checks the privileges of CREATE DATABASE or DROP DATABASE itself.

CREATE TYPE pg_clone_result AS (
    database text,
    method text,
    files bigint,
    logical_bytes bigint,
    copied_bytes bigint,
    paused interval,
    elapsed interval
);
COMMENT ON TYPE pg_clone_result IS 'how a database was cloned, and what that took';

CREATE FUNCTION clone_database(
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
COMMENT ON FUNCTION clone_database IS 'make a new database that shares its blocks with the source';

CREATE FUNCTION snapshot_database(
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
COMMENT ON FUNCTION snapshot_database IS 'make a clone that refuses connections, to restore from later';

CREATE FUNCTION restore_database(
    target text,
    snapshot text,
    force boolean DEFAULT false,
    keep_as text DEFAULT NULL
) RETURNS pg_clone_result
LANGUAGE c AS 'MODULE_PATHNAME', 'restore_database_wrapper';
COMMENT ON FUNCTION restore_database IS 'put a database back as it was in one of its snapshots';

CREATE FUNCTION keep_ready(source text, clones integer) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'keep_ready_wrapper';
COMMENT ON FUNCTION keep_ready IS 'keep the files of this many clones of the source ready; 0 stops';

CREATE FUNCTION drop_clone(
    target text,
    force boolean DEFAULT false,
    if_exists boolean DEFAULT false,
    cascade boolean DEFAULT false
) RETURNS boolean
LANGUAGE c AS 'MODULE_PATHNAME', 'drop_clone_wrapper';
COMMENT ON FUNCTION drop_clone IS 'drop a clone or a snapshot when the transaction commits';

CREATE FUNCTION set_clone_expiry(target text, expires_in interval) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'set_clone_expiry_wrapper';
COMMENT ON FUNCTION set_clone_expiry IS 'set when a clone or a snapshot expires; NULL keeps it for good';

CREATE FUNCTION drop_expired_clones() RETURNS SETOF text
LANGUAGE c AS 'MODULE_PATHNAME', 'drop_expired_clones_wrapper';
COMMENT ON FUNCTION drop_expired_clones IS 'drop the expired clones that the caller owns and that nobody is connected to';

CREATE FUNCTION remove_clone_orphans() RETURNS SETOF text
LANGUAGE c AS 'MODULE_PATHNAME', 'remove_clone_orphans_wrapper';
COMMENT ON FUNCTION remove_clone_orphans IS 'remove the folders that pg_clone_orphans lists';
REVOKE EXECUTE ON FUNCTION remove_clone_orphans FROM PUBLIC;

CREATE FUNCTION repair_clone_lineage() RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'repair_clone_lineage_wrapper';
COMMENT ON FUNCTION repair_clone_lineage IS 'make each database''s protected lineage and its setting pg_clone.origin agree, for pg_upgrade';
REVOKE EXECUTE ON FUNCTION repair_clone_lineage FROM PUBLIC;
SELECT repair_clone_lineage();
