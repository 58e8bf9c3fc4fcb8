-- Undoes rehearsal-old.sql.
ALTER VIEW pg_clone_databases RENAME COLUMN parent TO source;
GRANT SELECT ON pg_clone_usage TO PUBLIC;
