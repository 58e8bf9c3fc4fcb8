-- Each table, as `masking::schema::Table` has it. $1 limits the tables. $2 lists the triggers, in place of the enabled ones.
SELECT c.oid, json_build_object(
    'oid', c.oid::int8, 'schema', n.nspname, 'name', c.relname, 'quoted', format('%I.%I', n.nspname, c.relname),
    'is_extensions', EXISTS (SELECT FROM pg_depend WHERE classid = c.tableoid AND objid = c.oid AND deptype = 'e' OFFSET 0),
    'has_files', c.relkind = 'r',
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
                  AND contype = 'c' AND convalidated AND conbin::text LIKE '{SCALARARRAYOPEXPR %:useOr true %'
                OFFSET 0))
        FROM pg_attribute, LATERAL (SELECT * FROM pg_type WHERE oid = atttypid OFFSET 0) t
        WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum),
    'foreign_keys', ARRAY(
        SELECT json_build_object('columns', conkey, 'referenced_table', confrelid::int8, 'referenced_columns', confkey)
        FROM pg_constraint WHERE conrelid = c.oid AND contype = 'f' ORDER BY oid),
    'triggers', ARRAY(
        SELECT json_build_object(
            'name', tgname, 'source', (SELECT prosrc FROM pg_proc WHERE oid = tgfoid),
            'arguments', ARRAY(
                SELECT convert_from(decode(part, 'escape'), getdatabaseencoding())
                FROM string_to_table(encode(tgargs, 'escape'), '\000') part WHERE tgfoid < 16384))
        -- For each row, before an insert or an update.
        FROM pg_trigger t WHERE tgrelid = c.oid AND tgtype & 3 = 3 AND tgtype & 20 <> 0
          AND coalesce(t.oid = ANY ($2), tgenabled IN ('O', 'A')))
)::text AS description
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.relkind IN ('r', 'p') AND c.relpersistence <> 't' AND c.oid >= 16384 AND coalesce(c.oid = ANY ($1), true)
  AND n.nspname <> 'information_schema'
