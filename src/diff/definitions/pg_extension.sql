SELECT oid, 0, format('CREATE EXTENSION %I SCHEMA %s VERSION %L', extname, extnamespace::regnamespace, extversion),
       NULL::oid, NULL::aclitem[], NULL
FROM pg_extension
WHERE oid = ANY ($1)
