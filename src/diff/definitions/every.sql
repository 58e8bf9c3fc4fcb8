-- Names the objects of the catalog $2, and adds a row for their privileges, comments and security labels.
-- Of an extension's members, and their parts, only privileges that the extension did not grant are left.
WITH object (oid, part, definition, owner, acl, acl_kind) AS MATERIALIZED (
{objects}
), named AS MATERIALIZED (
    SELECT object.*, identity.identity,
           CASE WHEN part <> 0 THEN 'column' WHEN $2 = 'pg_constraint'::regclass THEN 'constraint' ELSE type END AS kind,
           EXISTS (SELECT FROM pg_depend WHERE classid = $2 AND objid = oid AND deptype = 'e'
                   UNION ALL
                   SELECT FROM pg_depend own JOIN pg_depend whole ON (whole.classid, whole.objid) = (own.refclassid, own.refobjid)
                   WHERE own.classid = $2 AND own.objid = oid AND own.deptype IN ('a', 'i') AND whole.deptype = 'e'
                     AND own.classid = ANY ('{pg_amop,pg_amproc}'::regclass[])) AS is_member
    FROM object, pg_identify_object($2, oid, greatest(part, 0)) identity
    WHERE type IS NOT NULL
)
SELECT CASE WHEN part < 0 THEN 'column order' ELSE kind END AS object_type, identity, kind,
       definition || coalesce(E'\nOWNER ' || owner::regrole, '')
       || coalesce((SELECT string_agg(format(E'\nDEPENDS ON EXTENSION %I', extname), '' ORDER BY extname)
                    FROM pg_depend JOIN pg_extension ON pg_extension.oid = refobjid
                    WHERE (classid, objid, objsubid, deptype) = ($2, named.oid, part, 'x')), '') AS definition
FROM named
WHERE definition IS NOT NULL AND NOT is_member
UNION ALL
SELECT 'privileges', identity, kind, sorted.now::text
FROM named,
     LATERAL (SELECT coalesce(
         (SELECT initprivs FROM pg_init_privs WHERE (classoid, objoid, objsubid, privtype) = ($2, oid, part, 'e')),
         acldefault(acl_kind::"char", owner), '{}') AS acl) initial,
     LATERAL (SELECT ARRAY(SELECT item::text FROM unnest(named.acl) item ORDER BY item::text COLLATE "C") AS now,
                     ARRAY(SELECT item::text FROM unnest(initial.acl) item ORDER BY item::text COLLATE "C") AS at_first) sorted
WHERE named.acl IS NOT NULL AND sorted.now <> sorted.at_first
UNION ALL
SELECT 'comment', identity, kind, description
FROM named JOIN pg_description ON (classoid, objoid, objsubid) = ($2, oid, part)
WHERE NOT is_member
UNION ALL
SELECT 'security label', identity, kind, string_agg(format('FOR %I IS %L', provider, label), E'\n' ORDER BY provider)
FROM named JOIN pg_seclabel ON (classoid, objoid, objsubid) = ($2, oid, part)
WHERE NOT is_member
GROUP BY identity, kind
