# Prometheus alerting rules. Names are printed with %q, so that a quote or a newline in one cannot forge a message.
groups:
  - name: pg_clone
    rules:
      - alert: PgCloneLowHeadroom
        # Overwriting a shared block takes a new one, so even an UPDATE in place can fill the disk.
        expr: |
          pg_clone_tablespace_free_bytes < pg_clone_tablespace_logical_bytes - pg_clone_tablespace_physical_bytes
            and pg_clone_tablespace_free_bytes < 0.2 * pg_clone_tablespace_capacity_bytes
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: >-
            Clones in tablespace {{ $labels.tablespace | printf "%q" }} could outgrow its
            {{ $value | humanize1024 }}B of free space. Drop clones or add space.

      - alert: PgCloneOrphans
        expr: pg_clone_cluster_orphans > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: A crash left {{ $value }} folder(s) behind. Run SELECT remove_clone_orphans().

      - alert: PgCloneForgotten
        # A clone with an expiry still to come is not forgotten, however old it is.
        expr: |
          time() - pg_clone_database_created_timestamp_seconds > 14 * 86400
            unless pg_clone_database_expiry_timestamp_seconds > time()
        for: 1h
        labels: { severity: info }
        annotations:
          summary: >-
            The {{ $labels.kind }} {{ $labels.datname | printf "%q" }} is {{ $value | humanizeDuration }} old.
            Drop it, or give it an expiry with set_clone_expiry().

      - alert: PgCloneSnapshotNearFreeze
        expr: pg_clone_database_freeze_age_ratio{kind="snapshot"} > 0.8
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: >-
            The snapshot {{ $labels.datname | printf "%q" }} is {{ $value | humanizePercentage }} of the way to an
            anti-wraparound vacuum, which unshares every page that it freezes. Drop or replace it, or leave room.

      - alert: PgCloneSourceFragmented
        # 10,000 extents add about 0.3 s to each clone on XFS. Snapshots are left out: defragmenting a database
        # fragments its older snapshots, and the other way round, so an alert on both might never end.
        expr: pg_clone_source_excess_extents{kind!="snapshot"} > 10000
        for: 1h
        labels: { severity: info }
        annotations:
          summary: >-
            The source {{ $labels.datname | printf "%q" }} has {{ $value | humanize }} more extents than it needs, which
            slows every clone of it. Run defragment_database() on it.

      - alert: PgCloneScheduleLate
        # This covers runs that fail, runs that hang, and a server that starts none. A run may take as long as the last one.
        expr: |
          time() - pg_clone_schedule_due_timestamp_seconds > 3600
            unless time() - pg_clone_schedule_due_timestamp_seconds <= 3600 + pg_clone_schedule_last_duration_seconds
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: >-
            The snapshot {{ $labels.name | printf "%q" }} of {{ $labels.source | printf "%q" }} is
            {{ $value | humanizeDuration }} late. See the schedule's last_error.

      - alert: PgCloneFollowerFailing
        # While production is unreachable, nothing here can see or drop the slot.
        expr: pg_clone_follower_failing > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: The follower {{ $labels.datname | printf "%q" }} is failing. See its last_error.

      - alert: PgCloneFollowerRetainsWal
        expr: pg_clone_follower_retained_wal_bytes > 0.5 * pg_clone_follower_max_retained_wal_bytes
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: >-
            Production keeps {{ $value | humanize1024 }}B of WAL for the follower {{ $labels.datname | printf "%q" }},
            and its slot will soon be given up. Run refresh_follower() on it.

      - alert: PgCloneFollowerBehind
        expr: pg_clone_follower_lag_seconds > 2 * 86400
        for: 5m
        labels: { severity: info }
        annotations:
          summary: >-
            The follower {{ $labels.datname | printf "%q" }} is {{ $value | humanizeDuration }} behind. Run
            refresh_follower() on it, or give it a schedule.
