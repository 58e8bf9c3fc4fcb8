-- Each table, or only those named $2 in the schemas $1 and those in $3, and after it its partitions: in the order in which
-- queries lock them. A table is "given" if a branch would hand it over on behalf of the role $4; $5 is how that must be a
-- member of the owner. The two catalogs of large objects count as tables. pg_largeobject is readable for a role that may read
-- every object.
WITH RECURSIVE tree (root, member, depth) AS (
    SELECT oid, oid, 0
    FROM pg_class
    WHERE relkind IN ('r', 'p', 'm') AND relpersistence <> 't'
      AND (oid >= 16384 OR oid IN ('pg_largeobject'::regclass, 'pg_largeobject_metadata'::regclass)
                           AND ($2 IS NOT NULL OR EXISTS (SELECT FROM pg_largeobject_metadata)))
      AND ($2 IS NULL AND (NOT relispartition OR oid IN (SELECT inhrelid FROM pg_inherits WHERE inhdetachpending))
           OR relname = $2::name AND relnamespace IN (SELECT oid FROM pg_namespace WHERE nspname = ANY ($1::name[]))
           OR oid = ANY ($3))
  UNION ALL
    SELECT root, inhrelid, depth + 1
    FROM tree JOIN pg_inherits ON inhparent = member JOIN pg_class ON oid = inhrelid
    WHERE relispartition AND NOT inhdetachpending AND relkind IN ('r', 'p')
)
SELECT member, depth = 0 AS is_root, relispartition AND member NOT IN (SELECT inhrelid FROM pg_inherits WHERE inhdetachpending) AS is_partition,
       relfilenode,
       format('%I.%I', (SELECT nspname FROM pg_namespace WHERE oid = relnamespace), relname) AS name,
       depth = 0 AND $4 IS NOT NULL AND member >= 16384
       AND relnamespace NOT IN (SELECT oid FROM pg_namespace WHERE nspname IN ('pg_catalog', 'information_schema'))
       AND (pg_has_role($4, relowner, $5) OR pg_has_role(relowner, 'USAGE'))
       AND NOT EXISTS (
           SELECT FROM pg_depend
           WHERE classid = 'pg_class'::regclass AND objid IN (member, pg_partition_root(member)) AND deptype = 'e')
       AND (has_schema_privilege(relnamespace, 'USAGE') OR (
           SELECT pg_has_role($4, nspowner, $5) AND NOT EXISTS (
               SELECT FROM pg_depend WHERE classid = 'pg_namespace'::regclass AND objid = relnamespace AND deptype = 'e')
           FROM pg_namespace WHERE oid = relnamespace)) AS is_given,
       has_schema_privilege(relnamespace, 'USAGE') AND has_any_column_privilege(member, 'SELECT')
       OR member = 'pg_largeobject'::regclass AND NOT EXISTS (
           SELECT FROM pg_largeobject_metadata
           WHERE NOT pg_has_role(lomowner, 'USAGE') AND pg_has_role($4, lomowner, $5) IS NOT TRUE AND NOT EXISTS (
               SELECT FROM aclexplode(lomacl)
               WHERE privilege_type = 'SELECT' AND (grantee = 0 OR pg_has_role(grantee, 'USAGE')))) AS is_readable,
       (SELECT (indkey::int2[])[:indnkeyatts - 1]
        FROM pg_index
        WHERE indrelid = member AND (indisprimary OR indisreplident) AND indisvalid
        ORDER BY indisprimary DESC
        LIMIT 1) AS key
FROM tree JOIN pg_class ON oid = member
ORDER BY root, depth, member
