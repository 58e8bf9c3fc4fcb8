-- Masked and scheduled snapshots. Anyone may call these; they check privileges themselves.

CREATE FUNCTION mask_database(
    source text,
    snapshot text,
    script text DEFAULT NULL,
    empty text[] DEFAULT NULL,
    replace boolean DEFAULT false,
    expires_in interval DEFAULT NULL,
    wait interval DEFAULT '5 seconds',
    rules jsonb DEFAULT NULL,
    key text DEFAULT NULL
) RETURNS pg_clone_result
LANGUAGE c AS 'MODULE_PATHNAME', 'mask_database_wrapper';
COMMENT ON FUNCTION mask_database IS 'make a snapshot whose files lack what rules, a script, or the emptying of tables remove';

CREATE FUNCTION suggest_masking(source text) RETURNS TABLE (name text, rule jsonb, reason text)
LANGUAGE c AS 'MODULE_PATHNAME', 'suggest_masking_wrapper';
COMMENT ON FUNCTION suggest_masking IS 'propose a masking rule for each column, from its name, its type and a sample';

CREATE FUNCTION schedule_snapshots(
    source text,
    name text,
    every interval,
    keep integer,
    script text DEFAULT NULL,
    empty text[] DEFAULT NULL,
    starting timestamptz DEFAULT NULL,
    defragment boolean DEFAULT false,
    rules jsonb DEFAULT NULL,
    keep_wal boolean DEFAULT false
) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'schedule_snapshots_wrapper';
COMMENT ON FUNCTION schedule_snapshots IS 'take a snapshot now and at regular times, masked or not, and keep the newest';

CREATE FUNCTION unschedule_snapshots(name text) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'unschedule_snapshots_wrapper';
COMMENT ON FUNCTION unschedule_snapshots IS 'remove a schedule, and leave its snapshots';

CREATE FUNCTION snapshot_at(source text, moment timestamptz) RETURNS text
LANGUAGE c AS 'MODULE_PATHNAME', 'snapshot_at_wrapper';
COMMENT ON FUNCTION snapshot_at IS 'the newest snapshot of the source at or before the moment, leaving out masked ones';

CREATE FUNCTION pg_clone_schedule_states() RETURNS TABLE (
    name text, source text, role oid, every interval, keep integer, script text, empty text[], defragment boolean,
    last_success timestamptz, last_duration interval, failures bigint, last_error_at timestamptz, last_error text,
    due_at timestamptz, next_run timestamptz
)
LANGUAGE c ROWS 5 AS 'MODULE_PATHNAME', 'pg_clone_schedule_states_wrapper';
COMMENT ON FUNCTION pg_clone_schedule_states IS 'internal: use the view pg_clone_schedules';

CREATE FUNCTION pg_clone_schedule_keeps_wal(name text) RETURNS boolean
LANGUAGE c AS 'MODULE_PATHNAME', 'pg_clone_schedule_keeps_wal_wrapper';
COMMENT ON FUNCTION pg_clone_schedule_keeps_wal IS 'internal: use the view pg_clone_schedules';

CREATE FUNCTION pg_clone_histories() RETURNS TABLE (database text, earliest timestamptz, latest timestamptz, wal_bytes bigint)
LANGUAGE c ROWS 5 AS 'MODULE_PATHNAME', 'pg_clone_histories_wrapper';
COMMENT ON FUNCTION pg_clone_histories IS 'internal: use the view pg_clone_history';

CREATE VIEW pg_clone_history AS SELECT * FROM pg_clone_histories();
COMMENT ON VIEW pg_clone_history IS 'the moments at which each of the caller''s databases can be cloned';
GRANT SELECT ON pg_clone_history TO PUBLIC;

CREATE FUNCTION pg_clone_schedule_rules(name text) RETURNS text
LANGUAGE c AS 'MODULE_PATHNAME', 'pg_clone_schedule_rules_wrapper';
COMMENT ON FUNCTION pg_clone_schedule_rules IS 'internal: use the view pg_clone_schedules';

CREATE VIEW pg_clone_schedules AS
SELECT name, source, pg_catalog.pg_get_userbyid(role)::text AS role, every, keep, script, empty, defragment,
       last_success, last_duration, failures, last_error_at, last_error, due_at, next_run,
       pg_clone_schedule_rules(name)::jsonb AS rules, pg_clone_schedule_keeps_wal(name) AS keep_wal
FROM pg_clone_schedule_states();
COMMENT ON VIEW pg_clone_schedules IS 'each schedule of snapshots, how its last run went, and when the next one is';

CREATE VIEW pg_clone_schedule_metrics AS
SELECT pg_clone_label(name) AS name, pg_clone_label(source) AS source,
       pg_catalog.date_part('epoch', last_success) AS last_success_timestamp_seconds,
       pg_catalog.date_part('epoch', last_duration) AS last_duration_seconds,
       pg_catalog.date_part('epoch', due_at) AS due_timestamp_seconds,
       failures
FROM pg_clone_schedules
ORDER BY due_at, name
LIMIT 100;
COMMENT ON VIEW pg_clone_schedule_metrics IS 'gauges for the schedules that are due first';
GRANT SELECT ON pg_clone_schedules, pg_clone_schedule_metrics TO PUBLIC;

CREATE FUNCTION reclaimable_bytes(databases text[]) RETURNS bigint
LANGUAGE c AS 'MODULE_PATHNAME', 'reclaimable_bytes_wrapper';
COMMENT ON FUNCTION reclaimable_bytes IS 'what dropping all of these databases would give back';

CREATE FUNCTION prepare_clone_upgrade() RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'prepare_clone_upgrade_wrapper';
COMMENT ON FUNCTION prepare_clone_upgrade IS 'make snapshots, grants and schedules fit to go through pg_upgrade';

CREATE FUNCTION finish_clone_upgrade() RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'finish_clone_upgrade_wrapper';
COMMENT ON FUNCTION finish_clone_upgrade IS 'after pg_upgrade, close the snapshots and bring back grants and schedules';
REVOKE EXECUTE ON FUNCTION prepare_clone_upgrade, finish_clone_upgrade FROM PUBLIC;
