# The whole cluster, from a connection to any one database that has the extension.
collector_name: pg_clone
# The views visit every file, so scrapes in between are answered from the exporter's cache.
min_interval: 1m

queries:
  - { query_name: database, query: SELECT * FROM pg_clone_database_metrics }
  - { query_name: source, query: SELECT * FROM pg_clone_source_metrics }
  - { query_name: schedule, query: SELECT * FROM pg_clone_schedule_metrics }
  - { query_name: follower, query: SELECT * FROM pg_clone_follower_metrics }
  - { query_name: tablespace, query: SELECT * FROM pg_clone_tablespace_metrics }
  - { query_name: cluster, query: SELECT * FROM pg_clone_cluster_metrics }

metrics:
  - &database
    type: gauge
    query_ref: database
    key_labels: [datid, datname, kind, source, owner]
    metric_name: pg_clone_database_logical_bytes
    help: Size of the database's files.
    values: [logical_bytes]
  - <<: *database
    metric_name: pg_clone_database_shared_bytes
    help: Bytes stored in blocks that another file uses too.
    values: [shared_bytes]
  - <<: *database
    metric_name: pg_clone_database_exclusive_bytes
    help: Bytes stored in blocks that no other file uses.
    values: [exclusive_bytes]
  - <<: *database
    metric_name: pg_clone_database_reserved_bytes
    help: Bytes allocated beyond the data.
    values: [reserved_bytes]
  - <<: *database
    metric_name: pg_clone_database_pending_bytes
    help: Changes not yet written to disk.
    values: [pending_bytes]
  - <<: *database
    metric_name: pg_clone_database_cached_bytes
    help: Bytes of the database's files in the kernel's page cache.
    values: [cached_bytes]
  - <<: *database
    metric_name: pg_clone_database_extents
    help: Number of extents in the database's files.
    values: [extents]
  - <<: *database
    metric_name: pg_clone_database_created_timestamp_seconds
    help: When the clone or snapshot was made.
    values: [created_timestamp_seconds]
  - <<: *database
    metric_name: pg_clone_database_expiry_timestamp_seconds
    help: When the clone or snapshot expires.
    values: [expiry_timestamp_seconds]
  - <<: *database
    metric_name: pg_clone_database_last_used_timestamp_seconds
    help: When a session was last in the branch.
    values: [last_used_timestamp_seconds]
  - <<: *database
    metric_name: pg_clone_database_freeze_age_ratio
    help: Progress towards an anti-wraparound vacuum, which starts at 1.
    values: [freeze_age_ratio]

  - type: gauge
    query_ref: source
    key_labels: [datid, datname, kind]
    metric_name: pg_clone_source_excess_extents
    help: Extents that defragment_database would do away with.
    values: [excess_extents]

  - &schedule
    type: gauge
    query_ref: schedule
    key_labels: [name, source]
    metric_name: pg_clone_schedule_last_success_timestamp_seconds
    help: When the schedule's last good run ended.
    values: [last_success_timestamp_seconds]
  - <<: *schedule
    metric_name: pg_clone_schedule_last_duration_seconds
    help: How long that run took.
    values: [last_duration_seconds]
  - <<: *schedule
    metric_name: pg_clone_schedule_due_timestamp_seconds
    help: When the next snapshot is due. Failed runs do not move this.
    values: [due_timestamp_seconds]
  - <<: *schedule
    metric_name: pg_clone_schedule_failures
    help: Runs that have failed since the last good one.
    values: [failures]

  - &follower
    type: gauge
    query_ref: follower
    key_labels: [datname, method]
    metric_name: pg_clone_follower_refreshed_timestamp_seconds
    help: When the follower's last good refresh began.
    values: [refreshed_timestamp_seconds]
  - <<: *follower
    metric_name: pg_clone_follower_lag_seconds
    help: Age of the follower's rows, or of those that are replicated.
    values: [lag_seconds]
  - <<: *follower
    metric_name: pg_clone_follower_lag_bytes
    help: WAL that the follower's subscription has not confirmed.
    values: [lag_bytes]
  - <<: *follower
    metric_name: pg_clone_follower_retained_wal_bytes
    help: WAL that production keeps for the follower.
    values: [retained_wal_bytes]
  - <<: *follower
    metric_name: pg_clone_follower_max_retained_wal_bytes
    help: The WAL at which the follower's slot is given up.
    values: [max_retained_wal_bytes]
  - <<: *follower
    metric_name: pg_clone_follower_failing
    help: 1 if the follower has a last_error.
    values: [failing]

  - &tablespace
    type: gauge
    query_ref: tablespace
    key_labels: [tablespace, filesystem]
    metric_name: pg_clone_tablespace_capacity_bytes
    help: Size of the tablespace's file system.
    values: [capacity_bytes]
  - <<: *tablespace
    metric_name: pg_clone_tablespace_free_bytes
    help: Free space on the tablespace's file system.
    values: [free_bytes]
  - <<: *tablespace
    metric_name: pg_clone_tablespace_logical_bytes
    help: Size of all databases' files in the tablespace.
    values: [logical_bytes]
  - <<: *tablespace
    metric_name: pg_clone_tablespace_physical_bytes
    help: The same files with each stored block counted once.
    values: [physical_bytes]
  - <<: *tablespace
    metric_name: pg_clone_tablespace_reflink_supported
    help: 1 if clones share blocks in the tablespace, 0 if they are copies.
    values: [reflink_supported]

  - &cluster
    type: gauge
    query_ref: cluster
    metric_name: pg_clone_cluster_clones
    help: Number of clones.
    values: [clones]
  - <<: *cluster
    metric_name: pg_clone_cluster_snapshots
    help: Number of snapshots.
    values: [snapshots]
  - <<: *cluster
    metric_name: pg_clone_cluster_orphans
    help: Number of folders that a crash left behind.
    values: [orphans]
  - <<: *cluster
    metric_name: pg_clone_cluster_orphan_bytes
    help: Size of the files in those folders.
    values: [orphan_bytes]
