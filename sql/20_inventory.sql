CREATE FUNCTION pg_clone_lineages() RETURNS TABLE (
    database text,
    oid oid,
    owner oid,
    kind text,
    source text,
    source_oid oid,
    created_at timestamptz,
    created_lsn text,
    expires_at timestamptz
)
LANGUAGE c ROWS 20 AS 'MODULE_PATHNAME', 'pg_clone_lineages_wrapper';
COMMENT ON FUNCTION pg_clone_lineages IS 'internal: use the view pg_clone_databases';

CREATE FUNCTION pg_clone_is_branch(database oid) RETURNS boolean
LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'pg_clone_is_branch_wrapper';
COMMENT ON FUNCTION pg_clone_is_branch IS 'internal: use the view pg_clone_databases';

CREATE FUNCTION pg_clone_is_masked(database oid) RETURNS boolean
LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'pg_clone_is_masked_wrapper';
COMMENT ON FUNCTION pg_clone_is_masked IS 'internal: use the view pg_clone_databases';

CREATE FUNCTION pg_clone_shared_with(database oid) RETURNS text
LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'pg_clone_shared_with_wrapper';
COMMENT ON FUNCTION pg_clone_shared_with IS 'internal: use the view pg_clone_databases';

CREATE FUNCTION pg_clone_last_used(database oid) RETURNS timestamptz
LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'pg_clone_last_used_wrapper';
COMMENT ON FUNCTION pg_clone_last_used IS 'internal: use the view pg_clone_databases';

CREATE VIEW pg_clone_databases AS
SELECT database, oid, pg_catalog.pg_get_userbyid(owner)::text AS owner, kind, source, source_oid,
       created_at, created_lsn::pg_lsn AS created_lsn, expires_at, pg_clone_is_branch(oid) AS is_branch,
       pg_clone_is_masked(oid) AS is_masked, pg_clone_shared_with(oid) AS shared_with,
       pg_clone_last_used(oid) AS last_used_at
FROM pg_clone_lineages();
COMMENT ON VIEW pg_clone_databases IS 'every database, and where each clone and snapshot came from';
GRANT SELECT ON pg_clone_databases TO PUBLIC;

CREATE FUNCTION pg_clone_orphan_folders() RETURNS TABLE (path text, logical_bytes bigint)
LANGUAGE c ROWS 5 AS 'MODULE_PATHNAME', 'pg_clone_orphan_folders_wrapper';
COMMENT ON FUNCTION pg_clone_orphan_folders IS 'internal: use the view pg_clone_orphans';

CREATE VIEW pg_clone_orphans AS SELECT path, logical_bytes FROM pg_clone_orphan_folders();
COMMENT ON VIEW pg_clone_orphans IS 'folders of pg_clone that a crash has left without a database';

CREATE FUNCTION pg_clone_spare_states()
RETURNS TABLE (path text, source_oid oid, method text, logical_bytes bigint, ready boolean)
LANGUAGE c ROWS 5 AS 'MODULE_PATHNAME', 'pg_clone_spare_states_wrapper';
COMMENT ON FUNCTION pg_clone_spare_states IS 'internal: use the view pg_clone_spares';
REVOKE EXECUTE ON FUNCTION pg_clone_spare_states FROM PUBLIC;
GRANT EXECUTE ON FUNCTION pg_clone_spare_states TO pg_monitor;

CREATE VIEW pg_clone_spares AS
SELECT spare.path, source.datname::text AS source, spare.source_oid, spare.method, spare.logical_bytes, spare.ready
FROM pg_clone_spare_states() AS spare
LEFT JOIN pg_catalog.pg_database AS source ON source.oid = spare.source_oid;
COMMENT ON VIEW pg_clone_spares IS 'folders that are kept for the next clones of their sources';

REVOKE EXECUTE ON FUNCTION pg_clone_orphan_folders FROM PUBLIC;
GRANT EXECUTE ON FUNCTION pg_clone_orphan_folders TO pg_monitor;
GRANT SELECT ON pg_clone_orphans, pg_clone_spares TO pg_monitor;
