SELECT oid, 0,
       pg_get_triggerdef(oid)
       || CASE tgenabled WHEN 'D' THEN E'\nDISABLE' WHEN 'R' THEN E'\nENABLE REPLICA' WHEN 'A' THEN E'\nENABLE ALWAYS' ELSE '' END,
       NULL::oid, NULL::aclitem[], NULL
FROM pg_trigger
WHERE oid = ANY ($1) AND NOT tgisinternal
