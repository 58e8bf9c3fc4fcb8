-- Names the objects of the catalog $2, and adds a row for their privileges, comments and security labels.
-- Of an extension's members, and their parts, only privileges that the extension did not grant are left.
WITH object (oid, part, definition, owner, acl, acl_kind) AS MATERIALIZED (
{objects}
), named AS MATERIALIZED (
    SELECT object.*, identity.identity, own.*, is_member, stays, is_given,
           CASE WHEN part <> 0 THEN 'column' WHEN $2 = 'pg_constraint'::regclass THEN 'constraint' ELSE type END AS kind,
           CASE WHEN is_given AND owner <> 'pg_database_owner'::regrole AND owner = coalesce($6, owner)
                THEN coalesce($5, owner) ELSE owner END AS new_owner
    FROM object CROSS JOIN pg_identify_object($2, oid, greatest(part, 0)) identity
         LEFT JOIN LATERAL ({own}) own (own_name, own_schema, stamp) ON true,
         LATERAL (SELECT EXISTS (
             SELECT FROM pg_depend WHERE classid = $2 AND objid = oid AND deptype = 'e'
             UNION ALL
             SELECT FROM pg_depend own JOIN pg_depend whole ON (whole.classid, whole.objid) = (own.refclassid, own.refobjid)
             WHERE own.classid = $2 AND own.objid = oid AND own.deptype IN ('a', 'i') AND whole.deptype = 'e'
               AND own.classid = ANY ('{pg_amop,pg_amproc}'::regclass[])) AS is_member OFFSET 0) member,
         LATERAL (SELECT is_member OR $2 = ANY ('{pg_language,pg_foreign_data_wrapper,pg_event_trigger}'::regclass[])
                         OR coalesce(schema, CASE WHEN $2 = 'pg_namespace'::regclass THEN name END, '')
                            IN ('pg_catalog', 'information_schema', 'pg_toast') AS stays) staying,
         LATERAL (SELECT NOT stays AND oid <> ALL ($7) AS is_given) given
    WHERE type IS NOT NULL
), privileges AS (
    SELECT oid, part, sorted.now::text AS list
    FROM named,
         -- What the role that a branch is shared with gets.
         LATERAL (SELECT ARRAY(
             SELECT format('%s=%s/%s', $8::regrole, letters, new_owner::regrole)::aclitem
             FROM (VALUES ('r', 'arwdD'), ('s', 'rwU'), ('n', 'U'), ('f', 'X'), ('T', 'U')) share (kind, letters)
             WHERE share.kind = acl_kind AND is_given AND $8 <> new_owner) AS items OFFSET 0) share,
         LATERAL (SELECT CASE WHEN $5 IS NULL THEN acl ELSE ARRAY(
             SELECT format('%s=%s/%s', nullif(grantee, 0)::regrole, string_agg(
                        substring(makeaclitem(0, 10, privilege_type, is_grantable)::text FROM '=([^/]*)'), ''), grantor::regrole)::aclitem
             FROM (SELECT CASE grantor WHEN owner THEN new_owner ELSE grantor END AS grantor,
                          CASE grantee WHEN owner THEN new_owner ELSE grantee END AS grantee, privilege_type, is_grantable
                   FROM (SELECT * FROM aclexplode(nullif(acl, '{}'))
                         WHERE (is_given AND part = 0 AND grantee = $9 AND grantee <> owner) IS NOT TRUE) item
                   -- What stays with its owner loses the grants that its installation has not made.
                   WHERE NOT ($4 AND stays AND $2 = ANY ('{pg_class,pg_namespace,pg_proc}'::regclass[])) OR grantee = owner
                      OR kind = 'schema' AND privilege_type = 'USAGE'
                      OR privilege_type = 'SELECT' AND EXISTS (
                          SELECT FROM pg_class c WHERE c.oid = named.oid
                             AND (c.oid >= 16384 AND relkind <> 'v' OR relnamespace::regnamespace::text = 'information_schema'))
                      OR EXISTS (
                          SELECT FROM aclexplode(nullif(coalesce(
                              (SELECT initprivs FROM pg_init_privs WHERE (classoid, objoid, objsubid) = ($2, oid, part)),
                              acldefault(acl_kind::"char", owner)), '{}')) initial
                          WHERE initial.privilege_type = item.privilege_type
                            AND (initial.grantee = 0 OR initial.grantee = item.grantee AND item.grantee < 16384))
                   UNION
                   SELECT * FROM aclexplode(nullif(share.items, '{}'))
                   WHERE $2 = 'pg_default_acl'::regclass OR EXISTS (
                       SELECT privilege_type FROM aclexplode(nullif(share.items, '{}'))
                       EXCEPT SELECT privilege_type FROM aclexplode(nullif(acl, '{}')) WHERE grantee IN (0, $8))) item
             GROUP BY grantee, grantor) END AS items OFFSET 0) present,
         LATERAL (SELECT coalesce(
             (SELECT initprivs FROM pg_init_privs WHERE (classoid, objoid, objsubid, privtype) = ($2, oid, part, 'e')),
             -- A function or a type that PUBLIC can use has the share only if it is newer than the handover.
             acldefault(acl_kind::"char", new_owner)
             || CASE WHEN acl_kind IN ('r', 's', 'n') OR present.items @> share.items THEN share.items END,
             '{}') AS items) initial,
         LATERAL (SELECT ARRAY(SELECT item::text FROM unnest(present.items) item ORDER BY item::text COLLATE "C") AS now,
                         ARRAY(SELECT item::text FROM unnest(initial.items) item ORDER BY item::text COLLATE "C") AS at_first
                  OFFSET 0) sorted
    WHERE acl IS NOT NULL AND sorted.now <> sorted.at_first
), shown (oid, part, object_type, definition) AS (
    SELECT oid, part, CASE WHEN part < 0 THEN 'column order' ELSE kind END,
           definition || coalesce(CASE WHEN part = 0 THEN E'\nOWNER ' || new_owner::regrole END, '')
           || coalesce((SELECT string_agg(format(E'\nDEPENDS ON EXTENSION %I', extname), '' ORDER BY extname)
                        FROM pg_depend JOIN pg_extension ON pg_extension.oid = refobjid
                        WHERE (classid, objid, objsubid, deptype) = ($2, named.oid, part, 'x')), '')
    FROM named
    WHERE definition IS NOT NULL AND NOT is_member
    UNION ALL
    SELECT oid, part, CASE WHEN $2 = 'pg_default_acl'::regclass THEN 'default acl' ELSE 'privileges' END, list
    FROM privileges
    UNION ALL
    SELECT oid, part, 'comment', description
    FROM named JOIN pg_description ON (classoid, objoid, objsubid) = ($2, oid, part)
    WHERE NOT is_member
    UNION ALL
    SELECT oid, part, 'security label', string_agg(format('FOR %I IS %L', provider, label), E'\n' ORDER BY provider)
    FROM named JOIN pg_seclabel ON (classoid, objoid, objsubid) = ($2, oid, part)
    WHERE NOT is_member
    GROUP BY oid, part
)
SELECT oid, part::int, object_type, kind, shown.definition,
       CASE WHEN $2 = 'pg_default_acl'::regclass
            THEN 'for role ' || new_owner::regrole || substr(identity, length('for role ' || owner::regrole) + 1)
            ELSE identity END AS identity,
       coalesce(attname::text, own_name) AS own_name, field.xmin::text::oid AS writer,
       own_schema AS schema, own_schema::regnamespace::text AS schema_name,
       -- The catalog, OID and column of each dependency: its own, its default's, its query's and its fields'. An array or
       -- a table's row type stands for what it is part of.
       CASE WHEN object_type = kind THEN ARRAY(
           WITH RECURSIVE used (class, id, number) AS (
               SELECT link.*
               FROM (SELECT $2, named.oid, part::int
                     UNION ALL SELECT tableoid, oid, 0 FROM pg_attrdef WHERE (adrelid, adnum) = (field.attrelid, field.attnum)
                     UNION ALL SELECT tableoid, oid, 0 FROM pg_rewrite
                     WHERE $2 = 'pg_class'::regclass AND part = 0 AND (ev_class, rulename) = (named.oid, '_RETURN')
                     UNION ALL SELECT 'pg_class'::regclass::oid, typrelid, NULL FROM pg_type
                     WHERE $2 = 'pg_type'::regclass AND oid = named.oid) piece (class, id, number),
                    LATERAL (SELECT refclassid, refobjid, refobjsubid FROM pg_depend
                             WHERE (classid, objid) = (class, id) AND (objsubid = number) IS NOT FALSE OFFSET 0) link
               UNION ALL
               SELECT whole.*
               FROM used, LATERAL (SELECT refclassid, refobjid, refobjsubid FROM pg_depend
                                   WHERE (classid, objid, deptype) = (class, id, 'i') OFFSET 0) whole
               WHERE class = 'pg_type'::regclass)
           SELECT unnest(ARRAY[class, id, number::oid]) FROM used) END AS used,
       CASE WHEN part = 0 THEN stamp ELSE (SELECT xmin::text FROM pg_attrdef WHERE (adrelid, adnum) = (attrelid, attnum)) END AS stamp
FROM named JOIN shown USING (oid, part)
     LEFT JOIN LATERAL (SELECT xmin, attrelid, attnum, attname FROM pg_attribute
                        WHERE part > 0 AND (attrelid, attnum) = (oid, part) OFFSET 0) field ON true
