
-- Appended to today's script, this makes a version that differs from it. It is never installed outside the tests.
ALTER VIEW pg_clone_databases RENAME COLUMN source TO parent;
REVOKE SELECT ON pg_clone_usage FROM PUBLIC;
