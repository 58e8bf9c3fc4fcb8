-- The view hides the options, which hold passwords, from those who may not see them.
SELECT umid, 0, format('CREATE USER MAPPING FOR %I SERVER %I', usename, srvname)
                || coalesce(CASE WHEN NOT $3 THEN ' OPTIONS ' || umoptions::text END, ''),
       NULL::oid, NULL::aclitem[], NULL
FROM pg_user_mappings
WHERE umid = ANY ($1) AND NOT $4
