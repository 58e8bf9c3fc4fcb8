SELECT oid, 0,
       pg_get_ruledef(oid)
       || CASE ev_enabled WHEN 'D' THEN E'\nDISABLE' WHEN 'R' THEN E'\nENABLE REPLICA' WHEN 'A' THEN E'\nENABLE ALWAYS' ELSE '' END,
       NULL::oid, NULL::aclitem[], NULL
FROM pg_rewrite
WHERE oid = ANY ($1) AND rulename <> '_RETURN'
