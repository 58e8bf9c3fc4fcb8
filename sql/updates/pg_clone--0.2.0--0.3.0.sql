\echo Use "ALTER EXTENSION pg_clone UPDATE" to load this file. \quit

-- These functions gain arguments in place. Dropping them would lose their privileges, and users' objects that call them.
CREATE FUNCTION pg_clone_new_clone_database(
    source text,
    target text,
    owner text DEFAULT NULL,
    reflink text DEFAULT 'auto',
    wait interval DEFAULT '5 seconds',
    expires_in interval DEFAULT NULL,
    foreign_tables boolean DEFAULT false
) RETURNS pg_clone_result
LANGUAGE c AS 'MODULE_PATHNAME', 'clone_database_wrapper';

CREATE FUNCTION pg_clone_new_promote_clone(
    target text,
    replacing text DEFAULT NULL,
    force boolean DEFAULT false,
    keep_as text DEFAULT NULL,
    discard_writes boolean DEFAULT false
) RETURNS pg_clone_result
LANGUAGE c AS 'MODULE_PATHNAME', 'promote_clone_wrapper';

UPDATE pg_catalog.pg_proc AS earlier
SET (pronargs, pronargdefaults, proargtypes, proargnames, proargdefaults) =
    (later.pronargs, later.pronargdefaults, later.proargtypes, later.proargnames, later.proargdefaults)
FROM pg_catalog.pg_proc AS later
WHERE (earlier.oid, later.oid) IN (
    ('clone_database(text, text, text, text, interval, interval)'::pg_catalog.regprocedure,
     'pg_clone_new_clone_database(text, text, text, text, interval, interval, boolean)'::pg_catalog.regprocedure),
    ('promote_clone(text, text, boolean, text)'::pg_catalog.regprocedure,
     'pg_clone_new_promote_clone(text, text, boolean, text, boolean)'::pg_catalog.regprocedure)
);
DROP FUNCTION pg_clone_new_clone_database(text, text, text, text, interval, interval, boolean),
              pg_clone_new_promote_clone(text, text, boolean, text, boolean);

DROP FUNCTION pg_clone_spare_folders();

-- Ties each expiry to its database's name.
SELECT repair_clone_lineage();
