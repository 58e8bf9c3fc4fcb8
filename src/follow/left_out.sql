-- Each object that a copy leaves out: its catalog, OID and description, whether it is a table that the user has not asked to
-- lose, whether the user should hear of it, and pg_dump's option for it, in the database's encoding and in hexadecimal.
WITH RECURSIVE matched (catalog, object) AS (
    SELECT * FROM :matched
), named (catalog, object) AS (
    TABLE matched
    UNION
    SELECT tableoid, oid FROM pg_class WHERE (2615::oid, relnamespace) IN (TABLE matched)
    UNION
    SELECT catalog, inhrelid FROM named JOIN pg_inherits ON (catalog, object) = (1259, inhparent)
), privileged (catalog, object) AS (
    SELECT tableoid, oid FROM pg_event_trigger
    UNION ALL SELECT tableoid, oid FROM pg_foreign_data_wrapper
    UNION ALL SELECT tableoid, oid FROM pg_foreign_server
    UNION ALL SELECT tableoid, oid FROM pg_opfamily
    UNION ALL SELECT tableoid, oid FROM pg_language
    UNION ALL SELECT tableoid, oid FROM pg_am
    UNION ALL
    SELECT tableoid, oid FROM pg_proc
    WHERE oid >= 16384 AND prokind <> 'a'
      AND (proleakproof OR prosupport <> 0 OR prolang IN (SELECT oid FROM pg_language WHERE NOT lanpltrusted)
           OR EXISTS (SELECT FROM unnest(proconfig) entry
                      WHERE lower(split_part(entry, '=', 1)) NOT IN (SELECT lower(name) FROM pg_settings WHERE context = 'user')))
    UNION ALL
    -- Creating a cast takes owning one of its types.
    SELECT tableoid, oid FROM pg_cast
    WHERE castmethod = 'b'
       OR NOT EXISTS (SELECT FROM unnest(ARRAY[castsource, casttarget]) type
                      WHERE type >= 16384 AND NOT EXISTS (SELECT FROM pg_depend WHERE (classid, objid, deptype) = (1247, type, 'e')))
), dependent (catalog, object, its_catalog, its_object) AS MATERIALIZED (
    SELECT refclassid, refobjid, classid, objid FROM pg_depend WHERE objid >= 16384
    -- An object cannot be made without its parts.
    UNION ALL SELECT classid, objid, refclassid, refobjid FROM pg_depend WHERE objid >= 16384 AND deptype = 'i'
    UNION ALL SELECT tableoid, oid, 1259, adrelid FROM pg_attrdef
    UNION ALL SELECT tableoid, oid, 1259, conrelid FROM pg_constraint WHERE contype = 'c' AND conrelid <> 0
    UNION ALL SELECT tableoid, oid, 1247, contypid FROM pg_constraint WHERE contypid <> 0
    UNION ALL SELECT 1259, oid, 1247, reltype FROM pg_class WHERE relkind = 'c'
), gone (catalog, object) AS (
    SELECT catalog, object FROM (SELECT *, true FROM named UNION SELECT *, false FROM privileged) seed (catalog, object, is_named)
    WHERE (object >= 16384 OR catalog = 2615)
      AND NOT EXISTS (SELECT FROM pg_depend
                      WHERE (classid, objid) = (catalog, object) AND (deptype = 'e' OR deptype = 'i' AND NOT is_named))
    UNION
    SELECT its_catalog, its_object FROM gone JOIN dependent USING (catalog, object)
), described AS (
    SELECT catalog, object, c.relkind, (catalog, object) IN (TABLE named) AS is_named,
           EXISTS (SELECT FROM pg_depend
                   WHERE (classid, objid) = (catalog, object)
                     AND (deptype IN ('e', 'i')
                          OR (deptype = 'a' OR refclassid = 2615) AND (refclassid, refobjid) IN (TABLE gone))) AS is_part,
           CASE WHEN catalog = 2615 THEN '--exclude-schema="' || replace(n.nspname, '"', '""') || '"'
                WHEN c.relkind IN ('r', 'p', 'S') AND (2615::oid, n.oid) NOT IN (TABLE gone)
                THEN '--exclude-table="' || replace(n.nspname, '"', '""') || '"."' || replace(c.relname, '"', '""') || '"'
           END AS option
    FROM (TABLE gone UNION TABLE named) every
    LEFT JOIN pg_class c ON (catalog, object) = (1259, c.oid)
    LEFT JOIN pg_namespace n ON n.oid = CASE catalog WHEN 2615 THEN object ELSE c.relnamespace END
    WHERE c.relpersistence IS DISTINCT FROM 't'
)
SELECT catalog, object, pg_describe_object(catalog, object, 0),
       relkind IN ('r', 'p') AND NOT is_named
           AND NOT EXISTS (SELECT FROM pg_depend WHERE (classid, objid, deptype) = (catalog, object, 'e')),
       NOT is_named AND NOT is_part AND catalog <> 'pg_user_mapping'::regclass,
       encode(convert_to(option, getdatabaseencoding()), 'hex')
FROM described
ORDER BY 3
