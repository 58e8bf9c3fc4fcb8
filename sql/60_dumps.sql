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
