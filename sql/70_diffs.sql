-- Functions that show what has changed. Anyone may call them; they check privileges themselves.

CREATE FUNCTION schema_diff(a text, b text)
RETURNS TABLE (object_type text, object text, change text, old_definition text, new_definition text)
LANGUAGE c AS 'MODULE_PATHNAME', 'schema_diff_wrapper';
COMMENT ON FUNCTION schema_diff(text, text) IS 'the objects that were added, removed or changed from database a to b';

CREATE FUNCTION table_diff(a text, b text)
RETURNS TABLE (relation text, inserted bigint, updated bigint, deleted bigint, rewritten boolean)
LANGUAGE c AS 'MODULE_PATHNAME', 'table_diff_wrapper';
COMMENT ON FUNCTION table_diff(text, text) IS
    'how many rows of each table differ from database a to b; NULL where the caller cannot tell';

CREATE FUNCTION row_diff(a text, b text, relation text)
RETURNS TABLE (change text, key jsonb, old_row jsonb, new_row jsonb)
LANGUAGE c AS 'MODULE_PATHNAME', 'row_diff_wrapper';
COMMENT ON FUNCTION row_diff(text, text, text) IS
    'the rows of a table that were added, removed or changed from database a to b';

CREATE FUNCTION rows_in(relation anyelement, database text, changed_only boolean DEFAULT false)
RETURNS SETOF anyelement
LANGUAGE c AS 'MODULE_PATHNAME', 'rows_in_wrapper';
COMMENT ON FUNCTION rows_in(anyelement, text, boolean) IS
    'the rows that the table NULL::name has in another database, or only those that are different or gone here';

CREATE FUNCTION rehearse(source text, script text, keep_as text DEFAULT NULL, single_transaction boolean DEFAULT false)
RETURNS TABLE (step integer, statement text, elapsed interval, locks jsonb, rewritten text[], wal_bytes bigint, error text,
               detail text, hint text)
LANGUAGE c AS 'MODULE_PATHNAME', 'rehearse_wrapper';
COMMENT ON FUNCTION rehearse(text, text, text, boolean) IS
    'run a script on a throw-away clone, and report each statement''s time, locks, rewrites, WAL and error';
