-- A trigger shows its constraint, and a partition's foreign keys follow from its parent's. A column or a domain shows its plain
-- NOT NULL, so one with the name that PostgreSQL would give it has an empty definition.
SELECT c.oid, 0,
       CASE WHEN contype = 'n' AND convalidated AND NOT connoinherit AND conname::text IN (
           SELECT format('%s_%s_not_null', relname, attname)
           FROM pg_class JOIN pg_attribute ON attrelid = pg_class.oid
           WHERE (attrelid, attnum) = (c.conrelid, c.conkey[1]) AND c.conislocal
           UNION ALL
           SELECT typname || '_not_null' FROM pg_type WHERE oid = c.contypid
           UNION ALL
           SELECT parent.conname FROM pg_inherits JOIN pg_constraint parent ON parent.conrelid = inhparent
           WHERE inhrelid = c.conrelid AND parent.contype = 'n' AND NOT c.conislocal
       ) THEN '' ELSE pg_get_constraintdef(c.oid) || CASE WHEN conislocal OR contype <> 'c' THEN '' ELSE ' INHERITED' END END,
       NULL::oid, NULL::aclitem[], NULL
FROM pg_constraint c
WHERE oid = ANY ($1) AND contype <> 't' AND NOT (contype = 'f' AND conparentid <> 0)
