-- The default privileges that the role $1 has given for each kind of object when it shared its branch, and has no entry for
-- any more. Revoking the last one deletes the entry, so the catalog cannot show that.
SELECT ascii(letter)::oid AS oid, format('for role %s on %s', $1::regrole, kind) AS identity,
       ARRAY(SELECT item::text FROM unnest(acldefault(translate(letter, 'S', 's')::"char", $1)) item
             ORDER BY item::text COLLATE "C")::text AS definition
FROM (VALUES ('r', 'tables'), ('S', 'sequences'), ('n', 'schemas'), ('f', 'functions'), ('T', 'types')) shared (letter, kind)
WHERE NOT EXISTS (SELECT FROM pg_default_acl WHERE (defaclrole, defaclnamespace, defaclobjtype::text) = ($1, 0, letter))
