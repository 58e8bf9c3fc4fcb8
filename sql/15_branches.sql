-- Branches. Everybody may call these; each checks privileges itself.

CREATE FUNCTION grant_branch(
    source text,
    role text,
    max_branches integer DEFAULT NULL,
    max_age interval DEFAULT NULL,
    max_bytes bigint DEFAULT NULL,
    max_idle interval DEFAULT NULL
) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'grant_branch_wrapper';
COMMENT ON FUNCTION grant_branch IS 'let a role and its members branch the source, and so read all of it';

CREATE FUNCTION revoke_branch(source text, role text) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'revoke_branch_wrapper';
COMMENT ON FUNCTION revoke_branch IS 'take a grant away; the branches that exist stay';

CREATE FUNCTION branch_database(
    source text,
    target text,
    owner text DEFAULT NULL,
    expires_in interval DEFAULT NULL,
    if_not_exists boolean DEFAULT false,
    wait interval DEFAULT '5 seconds',
    shared_with text DEFAULT NULL
) RETURNS pg_clone_result
LANGUAGE c AS 'MODULE_PATHNAME', 'branch_database_wrapper';
COMMENT ON FUNCTION branch_database IS 'make a clone that belongs wholly to one role, and reaches no foreign server';

CREATE FUNCTION branch_base(branch text) RETURNS text
LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'branch_base_wrapper';
COMMENT ON FUNCTION branch_base IS 'the snapshot that a branch began as, or else its source';

CREATE FUNCTION reset_clone(target text, source text DEFAULT NULL, force boolean DEFAULT false, keep_as text DEFAULT NULL)
RETURNS pg_clone_result
LANGUAGE c AS 'MODULE_PATHNAME', 'reset_clone_wrapper';
COMMENT ON FUNCTION reset_clone IS 'give a clone or a branch the present contents of its source, or of another';

CREATE FUNCTION promote_clone(
    target text,
    replacing text DEFAULT NULL,
    force boolean DEFAULT false,
    keep_as text DEFAULT NULL,
    discard_writes boolean DEFAULT false
) RETURNS pg_clone_result
LANGUAGE c AS 'MODULE_PATHNAME', 'promote_clone_wrapper';
COMMENT ON FUNCTION promote_clone IS 'make a clone an ordinary database, under its own name or in the place of another';

CREATE FUNCTION pg_clone_branch_grants()
RETURNS TABLE (
    source text, role text, max_branches integer, max_age interval, grantor text, in_force boolean,
    max_bytes bigint, max_idle interval
)
LANGUAGE c ROWS 5 AS 'MODULE_PATHNAME', 'pg_clone_branch_grants_wrapper';
COMMENT ON FUNCTION pg_clone_branch_grants IS 'internal: use the view pg_clone_grants';

CREATE VIEW pg_clone_grants AS
SELECT source, role, max_branches, pg_catalog.justify_hours(max_age) AS max_age, grantor, in_force,
       max_bytes, pg_catalog.justify_hours(max_idle) AS max_idle
FROM pg_clone_branch_grants();
COMMENT ON VIEW pg_clone_grants IS 'who may branch which source, and within which limits';
GRANT SELECT ON pg_clone_grants TO PUBLIC;
