-- The facts of a schema: the catalog and OID of an object as pg_dump knows it, and a hash. Owners, privileges and whatever
-- changes by itself are in none. Then whether the fact is a column that is NULL in every old row, and the statement that adds
-- it, unless its table inherits it. The object (0, 0) is the database, to which nothing can be added.
WITH space AS (
    SELECT oid, nspname FROM pg_namespace WHERE nspname !~ '^(pg_t|information_schema$)'
), relation AS (
    SELECT * FROM pg_class WHERE oid >= 16384 AND relnamespace IN (SELECT oid FROM space)
), other (catalog, row) AS (
    SELECT tableoid, to_jsonb(x) - 'proowner' - 'proacl' FROM pg_proc x WHERE oid >= 16384 AND pronamespace IN (SELECT oid FROM space)
    UNION ALL
    SELECT tableoid, to_jsonb(x) - 'typowner' - 'typacl' FROM pg_type x
    WHERE oid >= 16384 AND typnamespace IN (SELECT oid FROM space) AND typcategory <> 'A'
      AND typrelid NOT IN (SELECT oid FROM relation WHERE relkind <> 'c')
    UNION ALL SELECT tableoid, to_jsonb(x) FROM pg_type x WHERE oid >= 16384 AND typtype = 'd' AND typcategory = 'A'
    UNION ALL SELECT tableoid, to_jsonb(x) FROM pg_trigger x WHERE NOT tgisinternal AND tgrelid IN (SELECT oid FROM relation)
    UNION ALL SELECT tableoid, to_jsonb(x) FROM pg_statistic_ext x WHERE stxrelid IN (SELECT oid FROM relation)
    UNION ALL SELECT tableoid, to_jsonb(x) FROM pg_operator x WHERE oid >= 16384
    UNION ALL SELECT tableoid, to_jsonb(x) FROM pg_cast x WHERE oid >= 16384
    UNION ALL SELECT tableoid, to_jsonb(x) - 'collversion' FROM pg_collation x WHERE oid >= 16384
    UNION ALL SELECT tableoid, to_jsonb(x) FROM pg_conversion x WHERE oid >= 16384
    UNION ALL SELECT tableoid, to_jsonb(x) FROM pg_ts_dict x WHERE oid >= 16384
    UNION ALL SELECT tableoid, to_jsonb(x) FROM pg_ts_config x WHERE oid >= 16384
), fact (catalog, object, text) AS (
    SELECT 0::oid, 0::oid, ''
    UNION ALL SELECT 0, 0, (oid, extversion, extnamespace)::text FROM pg_extension
    UNION ALL SELECT 0, 0, (oid, xmin)::text FROM pg_publication WHERE pubname = :publication
    UNION ALL
    SELECT 0, 0, setconfig::text FROM pg_db_role_setting
    WHERE setrole = 0 AND setdatabase = (SELECT oid FROM pg_database WHERE datname = current_database())
    UNION ALL SELECT catalog, (row ->> 'oid')::oid, row::text FROM other
    UNION ALL SELECT 2615, oid, nspname::text FROM space
    UNION ALL
    SELECT 1259, oid, (relname, relnamespace, relkind, relpersistence, relam, reloftype, reloptions, relrowsecurity,
                       relforcerowsecurity, relreplident, relispopulated, pg_get_expr(relpartbound, oid))::text
    FROM relation WHERE relkind NOT IN ('i', 'I')
    UNION ALL
    -- pg_dump passes over an index until it is valid.
    SELECT 1259, oid, (relname, reloptions, indisreplident, indisclustered)::text FROM relation JOIN pg_index ON indexrelid = oid
    WHERE indisvalid OR relkind = 'I'
    UNION ALL SELECT 1259, inhrelid, (x, xmin)::text FROM pg_inherits x WHERE inhrelid IN (SELECT oid FROM relation)
    UNION ALL SELECT 1259, seqrelid, x::text FROM pg_sequence x WHERE seqrelid IN (SELECT oid FROM relation)
    UNION ALL
    SELECT 1259, objid, (refobjid, refobjsubid)::text FROM pg_depend
    WHERE (classid, refclassid, deptype) = (1259, 1259, 'a') AND objid IN (SELECT oid FROM relation WHERE relkind = 'S')
    UNION ALL SELECT 1259, adrelid, (oid, adnum)::text FROM pg_attrdef WHERE adrelid IN (SELECT oid FROM relation)
    UNION ALL SELECT 2604, oid, '' FROM pg_attrdef WHERE adrelid IN (SELECT oid FROM relation)
    UNION ALL SELECT 1259, polrelid, x::text FROM pg_policy x WHERE polrelid IN (SELECT oid FROM relation)
    UNION ALL SELECT 2618, oid, x::text FROM pg_rewrite x WHERE ev_class IN (SELECT oid FROM relation)
    UNION ALL SELECT 2606, oid, x::text FROM pg_constraint x WHERE oid >= 16384 AND connamespace IN (SELECT oid FROM space)
    -- These are part of their table's or domain's definition.
    UNION ALL SELECT 1259, conrelid, oid::text FROM pg_constraint WHERE contype IN ('c', 'n') AND conrelid IN (SELECT oid FROM relation)
    UNION ALL SELECT 1247, contypid, oid::text FROM pg_constraint WHERE contypid >= 16384
    UNION ALL SELECT 1247, enumtypid, x::text FROM pg_enum x
    UNION ALL SELECT 1255, aggfnoid::oid, x::text FROM pg_aggregate x WHERE aggfnoid::oid >= 16384
    UNION ALL SELECT 3602, mapcfg, x::text FROM pg_ts_config_map x WHERE mapcfg >= 16384
    UNION ALL SELECT 2609, 0, x::text FROM pg_description x WHERE objoid >= 16384
    UNION ALL
    SELECT 1259, prrelid, x.oid::text FROM pg_publication_rel x JOIN pg_publication p ON p.oid = prpubid WHERE pubname = :publication
    UNION ALL
    -- A table that a publication has without listing it can have been unlogged for a while, which only its new file shows.
    SELECT 1259, r.oid, relfilenode::text FROM pg_publication_tables t JOIN space s ON nspname = schemaname
    JOIN relation r ON (relnamespace, relname) = (s.oid, tablename)
    WHERE t.pubname = :publication
      AND NOT EXISTS (SELECT FROM pg_publication_rel JOIN pg_publication p ON p.oid = prpubid
                      WHERE (prrelid, p.pubname) = (r.oid, t.pubname))
)
SELECT catalog, object, hashtextextended(text COLLATE "C", 0), false, '', 0 FROM fact
UNION ALL
-- The row's version shows an ALTER COLUMN … USING that has changed the values and left the type.
SELECT 1259, attrelid,
       hashtextextended((attnum, attname, atttypid, CASE WHEN relkind IN ('r', 'p') THEN a.xmin END)::text COLLATE "C", 0),
       relkind IN ('r', 'p') AND NOT (attisdropped OR attnotnull OR atthasdef OR atthasmissing OR typtype = 'd')
           AND attstorage = typstorage AND coalesce(attoptions::text, '') !~ 'n_distinct' AND coalesce(attstattarget, -1) < 0
           AND coalesce(to_jsonb(a) ->> 'attcompression', '') = '',
       CASE WHEN attinhcount = 0 THEN
           format('ALTER TABLE %s ADD COLUMN %I %s', attrelid::regclass, attname, format_type(atttypid, atttypmod))
           || coalesce((SELECT format(' COLLATE %s.%I', collnamespace::regnamespace, collname) FROM pg_collation
                        WHERE oid = attcollation AND oid <> typcollation), '')
       END,
       attnum
FROM pg_attribute a
JOIN relation r ON r.oid = attrelid
LEFT JOIN pg_type t ON t.oid = atttypid
WHERE attnum > 0 AND relkind NOT IN ('i', 'I', 'S')
ORDER BY 6
