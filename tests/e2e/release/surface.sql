WITH member AS (
    SELECT classid, objid, pg_describe_object(classid, objid, 0) AS object
    FROM pg_depend
    WHERE refclassid = 'pg_extension'::regclass AND deptype = 'e'
      AND refobjid = (SELECT oid FROM pg_extension WHERE extname = 'pg_clone')
      -- Newer majors also list the types that come with a view or another type.
      AND NOT EXISTS (
          SELECT FROM pg_depend AS part
          WHERE (part.classid, part.objid, part.deptype) = (pg_depend.classid, pg_depend.objid, 'i'))
), function AS (
    SELECT object, pg_proc.* FROM member JOIN pg_proc ON classid = 'pg_proc'::regclass AND objid = pg_proc.oid
), relation AS (
    SELECT object, pg_class.* FROM member JOIN pg_class
    ON (classid, objid) IN (('pg_class'::regclass::oid, pg_class.oid), ('pg_type'::regclass::oid, reltype))
), privilege AS (
    SELECT object, proowner AS owner, (aclexplode(coalesce(proacl, acldefault('f', proowner)))).* FROM function
    UNION ALL
    SELECT object, relowner, (aclexplode(relacl)).* FROM relation
), fact (object, rank, fact) AS (
    SELECT object, 0, 'comment ' || coalesce(obj_description(objid, classid::regclass::name), 'IS MISSING') FROM member
    UNION ALL
    SELECT object, 1, format('(%s) returns %s', pg_get_function_arguments(oid), pg_get_function_result(oid))
    FROM function
    UNION ALL
    SELECT object, 2, format('volatility=%s strict=%s parallel=%s security_definer=%s settings=%s',
                             provolatile, proisstrict, proparallel, prosecdef, proconfig)
    FROM function
    UNION ALL
    SELECT object, attnum, format('column %s %s', attname, format_type(atttypid, atttypmod))
    FROM relation JOIN pg_attribute ON attrelid = relation.oid AND attnum > 0 AND NOT attisdropped
    UNION ALL
    SELECT object, 1000, format('%s for %s', privilege_type, coalesce(nullif(grantee, 0)::regrole::text, 'PUBLIC'))
    FROM privilege WHERE grantee <> owner
    UNION ALL
    SELECT 'setting ' || name, 0, format('%s default=%s unit=%s range=%s..%s values=%s context=%s',
                                         vartype, boot_val, unit, min_val, max_val, enumvals, context)
    FROM pg_settings WHERE name LIKE 'pg\_clone.%' AND name NOT LIKE 'pg\_clone.fault%'
)
SELECT object || ': ' || fact FROM fact ORDER BY object COLLATE "C", rank, fact COLLATE "C"
