SELECT oid, 0, pg_get_statisticsobjdef(oid) || coalesce(E'\nSET STATISTICS ' || nullif(stxstattarget, -1), ''),
       stxowner, NULL::aclitem[], NULL
FROM pg_statistic_ext
WHERE oid = ANY ($1)
