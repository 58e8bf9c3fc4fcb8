# promtool test rules monitoring/alerts.test.yml
# Each alert has a series that fires it, and one just short of each of its conditions.
rule_files: [alerts.yml]
evaluation_interval: 5m

tests:
  - name: headroom
    interval: 5m
    input_series:
      - { series: 'pg_clone_tablespace_capacity_bytes{tablespace="tight"}', values: 10240x6 }
      - { series: 'pg_clone_tablespace_free_bytes{tablespace="tight"}', values: 1024x6 }
      - { series: 'pg_clone_tablespace_logical_bytes{tablespace="tight"}', values: 9025x6 }
      - { series: 'pg_clone_tablespace_physical_bytes{tablespace="tight"}', values: 8000x6 }
      - { series: 'pg_clone_tablespace_capacity_bytes{tablespace="fits"}', values: 10240x6 }
      - { series: 'pg_clone_tablespace_free_bytes{tablespace="fits"}', values: 1024x6 }
      - { series: 'pg_clone_tablespace_logical_bytes{tablespace="fits"}', values: 9024x6 }
      - { series: 'pg_clone_tablespace_physical_bytes{tablespace="fits"}', values: 8000x6 }
      - { series: 'pg_clone_tablespace_capacity_bytes{tablespace="roomy"}', values: 10240x6 }
      - { series: 'pg_clone_tablespace_free_bytes{tablespace="roomy"}', values: 2049x6 }
      - { series: 'pg_clone_tablespace_logical_bytes{tablespace="roomy"}', values: 99999x6 }
      - { series: 'pg_clone_tablespace_physical_bytes{tablespace="roomy"}', values: 8000x6 }
    alert_rule_test:
      - { alertname: PgCloneLowHeadroom, eval_time: 10m }
      - alertname: PgCloneLowHeadroom
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, tablespace: tight }
            exp_annotations:
              summary: Clones in tablespace "tight" could outgrow its 1kiB of free space. Drop clones or add space.

  - name: orphans
    interval: 5m
    input_series:
      - { series: 'pg_clone_cluster_orphans{instance="crashed"}', values: 2x6 }
      - { series: 'pg_clone_cluster_orphans{instance="cleaned"}', values: 2x4 0 0 }
    alert_rule_test:
      - alertname: PgCloneOrphans
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: warning, instance: crashed }
            exp_annotations: { summary: A crash left 2 folder(s) behind. Run SELECT remove_clone_orphans(). }

  # The test's clock starts at 0, so the past is negative. postgres_exporter gives NaN where sql_exporter gives nothing.
  - name: forgotten
    interval: 5m
    input_series:
      - series: 'pg_clone_database_created_timestamp_seconds{kind="clone", datname="a\"b\n<i>"}'
        values: -1292400x12
      - { series: 'pg_clone_database_created_timestamp_seconds{kind="clone", datname="nan"}', values: -1292400x12 }
      - series: 'pg_clone_database_expiry_timestamp_seconds{kind="clone", datname="nan"}'
        values: NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN
      - { series: 'pg_clone_database_created_timestamp_seconds{kind="clone", datname="young"}', values: -1200000x12 }
      - { series: 'pg_clone_database_created_timestamp_seconds{kind="clone", datname="kept"}', values: -1292400x12 }
      - { series: 'pg_clone_database_expiry_timestamp_seconds{kind="clone", datname="kept"}', values: 9000x12 }
    alert_rule_test:
      - alertname: PgCloneForgotten
        eval_time: 1h
        exp_alerts:
          - exp_labels: { severity: info, kind: clone, datname: "a\"b\n<i>" }
            exp_annotations:
              summary: The clone "a\"b\n<i>" is 15d 0h 0m 0s old. Drop it, or give it an expiry with set_clone_expiry().
          - exp_labels: { severity: info, kind: clone, datname: nan }
            exp_annotations:
              summary: The clone "nan" is 15d 0h 0m 0s old. Drop it, or give it an expiry with set_clone_expiry().

  - name: freeze
    interval: 5m
    input_series:
      - { series: 'pg_clone_database_freeze_age_ratio{kind="snapshot", datname="old"}', values: 0.9x3 }
      - { series: 'pg_clone_database_freeze_age_ratio{kind="snapshot", datname="new"}', values: 0.8x3 }
      - { series: 'pg_clone_database_freeze_age_ratio{kind="database", datname="app"}', values: 0.9x3 }
    alert_rule_test:
      - alertname: PgCloneSnapshotNearFreeze
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, kind: snapshot, datname: old }
            exp_annotations:
              summary: >-
                The snapshot "old" is 90% of the way to an anti-wraparound vacuum, which unshares every page that it
                freezes. Drop or replace it, or leave room.

  - name: fragmented
    interval: 5m
    input_series:
      - { series: 'pg_clone_source_excess_extents{kind="database", datname="aged"}', values: 27000x12 }
      - { series: 'pg_clone_source_excess_extents{kind="database", datname="fine"}', values: 10000x12 }
      - { series: 'pg_clone_source_excess_extents{kind="database", datname="mended"}', values: 27000x10 0 0 }
      - { series: 'pg_clone_source_excess_extents{kind="snapshot", datname="old"}', values: 27000x12 }
    alert_rule_test:
      - { alertname: PgCloneSourceFragmented, eval_time: 55m }
      - alertname: PgCloneSourceFragmented
        eval_time: 1h
        exp_alerts:
          - exp_labels: { severity: info, kind: database, datname: aged }
            exp_annotations:
              summary: >-
                The source "aged" has 27k more extents than it needs, which slows every clone of it. Run
                defragment_database() on it.

  - name: late
    interval: 5m
    input_series:
      - { series: 'pg_clone_schedule_due_timestamp_seconds{name="never", source="app"}', values: 0x18 }
      - { series: 'pg_clone_schedule_due_timestamp_seconds{name="slow", source="app"}', values: 0x18 }
      - { series: 'pg_clone_schedule_last_duration_seconds{name="slow", source="app"}', values: 7200x18 }
      - { series: 'pg_clone_schedule_due_timestamp_seconds{name="on_time", source="app"}', values: 300+300x18 }
    alert_rule_test:
      - { alertname: PgCloneScheduleLate, eval_time: 1h }
      - alertname: PgCloneScheduleLate
        eval_time: 90m
        exp_alerts:
          - exp_labels: { severity: warning, name: never, source: app }
            exp_annotations:
              summary: The snapshot "never" of "app" is 1h 30m 0s late. See the schedule's last_error.

  - name: followers
    interval: 5m
    input_series:
      - { series: 'pg_clone_follower_failing{datname="broken"}', values: 1x6 }
      - { series: 'pg_clone_follower_failing{datname="mended"}', values: 1x4 0 0 }
      - { series: 'pg_clone_follower_retained_wal_bytes{datname="broken"}', values: 3072x6 }
      - { series: 'pg_clone_follower_retained_wal_bytes{datname="mended"}', values: 2048x6 }
      - { series: 'pg_clone_follower_max_retained_wal_bytes{datname="broken"}', values: 4096x6 }
      - { series: 'pg_clone_follower_max_retained_wal_bytes{datname="mended"}', values: 4096x6 }
      - { series: 'pg_clone_follower_lag_seconds{datname="broken"}', values: 259200x6 }
      - { series: 'pg_clone_follower_lag_seconds{datname="mended"}', values: 86400x6 }
    alert_rule_test:
      - { alertname: PgCloneFollowerFailing, eval_time: 25m }
      - alertname: PgCloneFollowerFailing
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: warning, datname: broken }
            exp_annotations:
              summary: The follower "broken" is failing. See its last_error.
      - alertname: PgCloneFollowerRetainsWal
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: warning, datname: broken }
            exp_annotations:
              summary: >-
                Production keeps 3kiB of WAL for the follower "broken", and its slot will soon be given up. Run
                refresh_follower() on it.
      - alertname: PgCloneFollowerBehind
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: info, datname: broken }
            exp_annotations:
              summary: The follower "broken" is 3d 0h 0m 0s behind. Run refresh_follower() on it, or give it a schedule.
