-- Only their lists are shown. Of several for one schema and type of object, a handover keeps the new owner's, or else the oldest.
WITH entry AS (
    SELECT *, defaclrole = $5 OR $5 IS NOT NULL AND oid <> ALL ($7) AND defaclrole = coalesce($6, defaclrole) AS is_new_owners
    FROM pg_default_acl
)
SELECT oid, 0, NULL::text, defaclrole, defaclacl, CASE WHEN defaclnamespace = 0 THEN translate(defaclobjtype::text, 'S', 's') END
FROM entry
WHERE oid = ANY ($1) AND NOT EXISTS (
    SELECT FROM entry other
    WHERE entry.is_new_owners AND other.is_new_owners
      AND (other.defaclnamespace, other.defaclobjtype) = (entry.defaclnamespace, entry.defaclobjtype)
      AND (other.defaclrole <> $5, other.oid) < (entry.defaclrole <> $5, entry.oid))
