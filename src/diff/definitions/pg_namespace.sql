SELECT oid, 0, format('CREATE SCHEMA %I', nspname), nspowner, nspacl, 'n'
FROM pg_namespace
WHERE oid = ANY ($1)
