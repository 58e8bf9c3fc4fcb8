-- A column shows its plain NOT NULL, and a trigger its constraint. A partition's foreign keys follow from its parent's.
SELECT c.oid, 0,
       CASE WHEN contype <> 'n' OR NOT convalidated OR connoinherit OR contypid = 0 AND conislocal AND conname <> (
           SELECT format('%s_%s_not_null', relname, attname)
           FROM pg_class JOIN pg_attribute ON attrelid = pg_class.oid WHERE (attrelid, attnum) = (conrelid, conkey[1])
       ) THEN pg_get_constraintdef(c.oid) || CASE WHEN conislocal OR contype <> 'c' THEN '' ELSE ' INHERITED' END END,
       NULL::oid, NULL::aclitem[], NULL
FROM pg_constraint c
WHERE oid = ANY ($1) AND contype <> 't' AND NOT (contype = 'f' AND conparentid <> 0)
