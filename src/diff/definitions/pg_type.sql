-- Arrays, multiranges and the types of relations' rows come with another object.
SELECT t.oid, 0,
       CASE WHEN NOT EXISTS (SELECT FROM pg_depend WHERE (classid, objid, deptype) = ($2, t.oid, 'i')) THEN CASE typtype
           WHEN 'd' THEN concat_ws(' ', 'CREATE DOMAIN', t.oid::regtype, 'AS', format_type(typbasetype, typtypmod),
               (SELECT 'COLLATE ' || nullif(t.typcollation, typcollation)::regcollation FROM pg_type WHERE oid = t.typbasetype),
               'DEFAULT ' || pg_get_expr(typdefaultbin, 0), CASE WHEN typnotnull THEN 'NOT NULL' END)
           WHEN 'e' THEN format('CREATE TYPE %s AS ENUM (%s)', t.oid::regtype,
               (SELECT string_agg(quote_literal(enumlabel), ', ' ORDER BY enumsortorder) FROM pg_enum WHERE enumtypid = t.oid))
           WHEN 'c' THEN format('CREATE TYPE %s AS (%s)', t.oid::regtype,
               (SELECT string_agg(concat_ws(' ', quote_ident(attname), format_type(atttypid, atttypmod),
                                            'COLLATE ' || nullif(attcollation, field.typcollation)::regcollation,
                                            'COMMENT ' || quote_literal(col_description(attrelid, attnum))), ', ' ORDER BY attnum)
                FROM pg_attribute JOIN pg_type field ON field.oid = atttypid
                WHERE attrelid = t.typrelid AND NOT attisdropped))
           WHEN 'r' THEN (
               SELECT format('CREATE TYPE %s AS RANGE (%s)', t.oid::regtype, concat_ws(', ',
                   'SUBTYPE = ' || rngsubtype::regtype, 'MULTIRANGE_TYPE_NAME = ' || rngmultitypid::regtype,
                   'SUBTYPE_OPCLASS = ' || (pg_identify_object('pg_opclass'::regclass, rngsubopc, 0)).identity,
                   'COLLATION = ' || nullif(rngcollation, 0)::regcollation,
                   'CANONICAL = ' || nullif(rngcanonical::oid, 0)::regproc, 'SUBTYPE_DIFF = ' || nullif(rngsubdiff::oid, 0)::regproc))
               FROM pg_range WHERE rngtypid = t.oid)
           ELSE format('CREATE TYPE %s %s', t.oid::regtype,
               to_jsonb(t) - '{oid,typname,typnamespace,typowner,typarray,typacl,typdefaultbin}'::text[]
               || jsonb_build_object('typelem', typelem::regtype))
       END END,
       typowner, typacl, 'T'
FROM pg_type t
WHERE oid = ANY ($1)
