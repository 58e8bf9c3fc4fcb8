SELECT server.oid, 0,
       concat_ws(' ', 'CREATE SERVER', quote_ident(srvname), 'TYPE ' || quote_literal(srvtype), 'VERSION ' || quote_literal(srvversion),
                 'FOREIGN DATA WRAPPER', quote_ident(fdwname), CASE WHEN NOT ($3 OR $4) THEN 'OPTIONS ' || srvoptions::text END),
       srvowner, srvacl, 'S'
FROM pg_foreign_server server JOIN pg_foreign_data_wrapper wrapper ON wrapper.oid = srvfdw
WHERE server.oid = ANY ($1)
