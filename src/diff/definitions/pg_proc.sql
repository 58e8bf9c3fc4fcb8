-- PostgreSQL has no deparser for aggregates. The constructors of a range come with their type.
-- A handover takes one word from the line after the language, and leaves dblink to superusers.
SELECT oid, 0,
       CASE WHEN prokind = 'a' THEN (
           SELECT format('CREATE AGGREGATE %s(%s) %s', aggfnoid::regproc, pg_get_function_arguments(oid),
                         to_jsonb(a) - 'aggfnoid' || jsonb_build_object(
                             'aggsortop', aggsortop::regoperator, 'aggtranstype', aggtranstype::regtype,
                             'aggmtranstype', aggmtranstype::regtype, 'proparallel', proparallel))
           FROM pg_aggregate a WHERE aggfnoid = oid
       ) WHEN NOT EXISTS (SELECT FROM pg_depend WHERE (classid, objid, deptype) = ($2, oid, 'i'))
       THEN rtrim(CASE WHEN lost IS NULL THEN pg_get_functiondef(oid) ELSE
           regexp_replace(regexp_replace(pg_get_functiondef(oid), '(\n LANGUAGE [^\n]*\n[^\n]*) ' || lost, '\1'),
                          '(\n LANGUAGE [^\n]*\n)\n', '\1') END, E'\n') END,
       proowner, CASE WHEN $4 AND oid >= 16384 AND probin LIKE '%dblink' THEN '{}' ELSE proacl END, 'f'
FROM pg_proc, LATERAL (
    SELECT CASE WHEN NOT $4 OR $5 IS NULL THEN NULL
                WHEN pronamespace::regnamespace::text IN ('pg_catalog', 'information_schema')
                    THEN CASE WHEN prosecdef THEN 'SECURITY DEFINER' END
                WHEN proleakproof THEN 'LEAKPROOF' END AS lost) handover
WHERE oid = ANY ($1)
