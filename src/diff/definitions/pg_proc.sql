-- PostgreSQL has no deparser for aggregates. The constructors of a range come with their type.
SELECT oid, 0,
       CASE WHEN prokind = 'a' THEN (
           SELECT format('CREATE AGGREGATE %s(%s) %s', aggfnoid::regproc, pg_get_function_arguments(oid),
                         to_jsonb(a) - 'aggfnoid' || jsonb_build_object(
                             'aggsortop', aggsortop::regoperator, 'aggtranstype', aggtranstype::regtype,
                             'aggmtranstype', aggmtranstype::regtype, 'proparallel', proparallel))
           FROM pg_aggregate a WHERE aggfnoid = oid
       ) WHEN NOT EXISTS (SELECT FROM pg_depend WHERE (classid, objid, deptype) = ($2, oid, 'i'))
       THEN rtrim(pg_get_functiondef(oid), E'\n') END,
       proowner, proacl, 'f'
FROM pg_proc
WHERE oid = ANY ($1)
