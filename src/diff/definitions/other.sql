-- An object's row as JSON, with names in the place of OIDs.
WITH reference AS MATERIALIZED (
    SELECT fkcols[1] AS key, pktable FROM pg_get_catalog_foreign_keys() WHERE fktable = $2 AND pkcols = '{oid}'
)
SELECT c.oid, 0,
       (SELECT jsonb_object_agg(key, coalesce(to_jsonb(CASE
                   WHEN key = 'fdwhandler' AND $4 THEN '0'
                   WHEN key = 'evtenabled' AND $4 AND $5 IS NOT NULL AND NOT EXISTS (
                       SELECT FROM pg_event_trigger JOIN pg_proc f ON f.oid = evtfoid
                       WHERE pg_event_trigger.oid = c.oid AND prolang IN (12, 13) AND (f.oid < 16384 OR EXISTS (
                           SELECT FROM pg_depend WHERE (classid, objid, deptype) = ('pg_proc'::regclass, f.oid, 'e'))))
                       THEN 'D'
                   WHEN pktable IS NOT NULL AND field.value #>> '{}' ~ '^[1-9][0-9]*$'
                       THEN (pg_identify_object(pktable, (field.value #>> '{}')::oid, 0)).identity
                   WHEN key = 'prqual'
                       THEN (SELECT pg_get_expr(prqual, prrelid) FROM pg_publication_rel WHERE oid = c.oid)
                   WHEN key = 'prattrs'
                       THEN (SELECT string_agg(quote_ident(attname), ', ' ORDER BY attnum)
                             FROM pg_publication_rel JOIN pg_attribute ON attrelid = prrelid AND attnum = ANY (prattrs)
                             WHERE oid = c.oid)
               END), field.value))
        FROM jsonb_each(to_jsonb(c) - '{oid,collversion}'::text[]) field LEFT JOIN reference USING (key)
        WHERE key !~ 'owner$' AND NOT (key = 'fdwoptions' AND ($3 OR $4 OR field.value = 'null')))::text
       || coalesce((SELECT string_agg(format(E'\nMAPPING FOR %s WITH %s', maptokentype, mapdict::regdictionary), ''
                                      ORDER BY maptokentype, mapseqno)
                    FROM pg_ts_config_map WHERE $2 = 'pg_ts_config'::regclass AND mapcfg = c.oid), ''),
       {owner}::oid, NULL::aclitem[], NULL
FROM {catalog} c
WHERE c.oid = ANY ($1)
