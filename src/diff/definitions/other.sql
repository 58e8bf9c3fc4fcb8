-- An object's row as JSON, with names in the place of OIDs.
WITH reference AS MATERIALIZED (
    SELECT fkcols[1] AS key, pktable FROM pg_get_catalog_foreign_keys() WHERE fktable = $2 AND pkcols = '{oid}'
)
SELECT c.oid, 0,
       (SELECT jsonb_object_agg(key, coalesce(to_jsonb(CASE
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
        WHERE NOT ($3 AND key IN ('fdwoptions', 'srvoptions')))::text
       || coalesce((SELECT string_agg(format(E'\nMAPPING FOR %s WITH %s', maptokentype, mapdict::regdictionary), ''
                                      ORDER BY maptokentype, mapseqno)
                    FROM pg_ts_config_map WHERE $2 = 'pg_ts_config'::regclass AND mapcfg = c.oid), ''),
       NULL::oid, NULL::aclitem[], NULL
FROM {catalog} c
WHERE c.oid = ANY ($1)
