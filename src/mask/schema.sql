-- Each table, as `masking::schema::Table` has it. $1 lists the tables, and can have materialized views.
-- $2 lists the triggers, in place of the enabled ones.
SELECT c.oid, json_build_object(
    'oid', c.oid::int8, 'schema', n.nspname, 'name', c.relname, 'quoted', format('%I.%I', n.nspname, c.relname),
    'is_extensions', EXISTS (SELECT FROM pg_depend WHERE classid = c.tableoid AND objid = c.oid AND deptype = 'e' OFFSET 0),
    'has_files', c.relkind <> 'p',
    'is_owned', pg_has_role(c.relowner, 'USAGE'),
    'is_readable', has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT')
        AND (NOT c.relrowsecurity OR pg_has_role(c.relowner, 'USAGE')) AND (c.relpersistence = 'p' OR NOT pg_is_in_recovery()),
    'parents', ARRAY(SELECT inhparent::int8 FROM pg_inherits WHERE inhrelid = c.oid ORDER BY inhseqno),
    'columns', ARRAY(
        SELECT json_build_object(
            'number', attnum, 'name', attname, 'quoted', quote_ident(attname),
            'type_oid', atttypid::int8, 'type_modifier', atttypmod,
            'is_not_null', attnotnull OR typnotnull,
            'has_default', atthasdef OR attidentity <> '' OR typdefault IS NOT NULL,
            'is_generated', attgenerated <> '',
            'is_unique', EXISTS (
                SELECT FROM pg_index WHERE indrelid = c.oid AND (indisunique OR indisexclusion)
                  AND (attnum = ANY ((indkey::int2[])[0:indnkeyatts - 1]) OR indexprs::text LIKE '%:varattno ' || attnum || ' %')
                OFFSET 0),
            'is_checked', typtype = 'd' AND EXISTS (SELECT FROM pg_constraint WHERE contypid = atttypid AND contype = 'c' OFFSET 0)
                OR EXISTS (SELECT FROM pg_constraint WHERE conrelid = c.oid AND contype = 'c' AND attnum = ANY (conkey) OFFSET 0),
            'is_listed', EXISTS (
                SELECT FROM pg_constraint
                WHERE (conrelid = c.oid AND conkey = ARRAY[attnum] OR typtype = 'd' AND conrelid = 0 AND contypid = atttypid)
                  AND contype = 'c' AND convalidated
                  AND conbin::text ~ '^[{]SCALARARRAYOPEXPR [^{]*:useOr true [^{]*([{]RELABELTYPE :arg )?[{](VAR|COERCETODOMAINVALUE) '
                OFFSET 0))
        FROM pg_attribute, LATERAL (SELECT * FROM pg_type WHERE oid = atttypid OFFSET 0) t
        WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum),
    'foreign_keys', ARRAY(
        SELECT json_build_object('columns', conkey, 'referenced_table', confrelid::int8, 'referenced_columns', confkey)
        FROM pg_constraint WHERE conrelid = c.oid AND contype = 'f' ORDER BY oid),
    'triggers', ARRAY(
        SELECT json_build_object(
            'name', tgname, 'source', prosrc, 'language', (SELECT lanname FROM pg_language WHERE oid = prolang),
            'arguments', ARRAY(
                SELECT convert_from(decode(part[1], 'hex'), getdatabaseencoding())
                FROM regexp_matches(encode(tgargs, 'hex'), '((?:[1-9a-f].|0[^0])*)00', 'g') part))
        -- For each row, before an insert or an update.
        FROM pg_trigger t, LATERAL (SELECT prosrc, prolang FROM pg_proc WHERE oid = tgfoid OFFSET 0) f
        WHERE tgrelid = c.oid AND tgtype & 3 = 3 AND tgtype & 20 <> 0
          AND coalesce(t.oid = ANY ($2), tgenabled IN ('O', 'A')))
)::text AS description
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.relkind IN ('r', 'p', 'm') AND c.relpersistence <> 't' AND c.oid >= 16384
  AND (c.oid IN (SELECT unnest($1::oid[])) OR $1 IS NULL AND c.relkind <> 'm')
  AND n.nspname <> 'information_schema'
