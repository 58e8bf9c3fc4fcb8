-- The tables and sequences whose contents pg_dump reads, with the fields of `Relation`. Then what keeps the role from reading
-- one, whether a standby lacks its contents, and whether it is an extension's.
SELECT c.oid, name, relkind, relfilenode,
       (SELECT string_agg(quote_ident(attname), ', ' ORDER BY attnum) FROM pg_attribute
        WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped AND attgenerated = ''),
       condition,
       c.oid IN (SELECT confrelid FROM pg_constraint),
       relpersistence = 'p' AND config IS NULL AND NOT (relrowsecurity AND relforcerowsecurity)
           AND NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = c.oid AND tgenabled IN ('A', 'R')),
       :has_identity,
       pg_has_role(relowner, 'USAGE'),
       CASE WHEN NOT has_schema_privilege(n.oid, 'USAGE') THEN format('the role may not use schema %I', nspname)
            WHEN NOT has_table_privilege(c.oid, 'SELECT') THEN 'the role may not read ' || name
            WHEN relkind = 'r' AND row_security_active(c.oid) THEN 'row security would hide rows of ' || name
       END,
       relpersistence = 'u' AND pg_is_in_recovery(),
       config IS NOT NULL
FROM pg_class c
JOIN pg_namespace n ON n.oid = relnamespace
CROSS JOIN format('%I.%I', nspname, relname) name
LEFT JOIN (SELECT unnest(extconfig) AS config, unnest(extcondition) AS condition FROM pg_extension) configs ON config = c.oid
WHERE relkind IN ('r', 'p', 'S') AND nspname !~ '^(pg_|information_schema$)'
  AND (config IS NOT NULL OR NOT EXISTS (SELECT FROM pg_depend WHERE (classid, objid, deptype) = (1259, c.oid, 'e')))
ORDER BY c.oid
