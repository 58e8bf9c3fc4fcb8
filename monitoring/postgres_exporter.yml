# Queries for postgres_exporter's --extend.query-path. They give the same metrics as the sql_exporter collectors.

pg_clone_database:
  query: SELECT * FROM pg_clone_database_metrics
  master: true
  cache_seconds: 60
  metrics:
    - datid: { usage: LABEL }
    - datname: { usage: LABEL }
    - kind: { usage: LABEL }
    - source: { usage: LABEL }
    - owner: { usage: LABEL }
    - logical_bytes: { usage: GAUGE, description: "Size of the database's files." }
    - shared_bytes: { usage: GAUGE, description: "Bytes stored in blocks that another file uses too." }
    - exclusive_bytes: { usage: GAUGE, description: "Bytes stored in blocks that no other file uses." }
    - reserved_bytes: { usage: GAUGE, description: "Bytes allocated beyond the data." }
    - pending_bytes: { usage: GAUGE, description: "Changes not yet written to disk." }
    - cached_bytes: { usage: GAUGE, description: "Bytes of the database's files in the kernel's page cache." }
    - extents: { usage: GAUGE, description: "Number of extents in the database's files." }
    - created_timestamp_seconds: { usage: GAUGE, description: "When the clone or snapshot was made." }
    - expiry_timestamp_seconds: { usage: GAUGE, description: "When the clone or snapshot expires." }
    - last_used_timestamp_seconds: { usage: GAUGE, description: "When a session was last in the branch." }
    - freeze_age_ratio: { usage: GAUGE, description: "Progress towards an anti-wraparound vacuum, which starts at 1." }

pg_clone_source:
  query: SELECT * FROM pg_clone_source_metrics
  master: true
  cache_seconds: 60
  metrics:
    - datid: { usage: LABEL }
    - datname: { usage: LABEL }
    - kind: { usage: LABEL }
    - excess_extents: { usage: GAUGE, description: "Extents that defragment_database would do away with." }

pg_clone_schedule:
  query: SELECT * FROM pg_clone_schedule_metrics
  master: true
  cache_seconds: 60
  metrics:
    - name: { usage: LABEL }
    - source: { usage: LABEL }
    - last_success_timestamp_seconds: { usage: GAUGE, description: "When the schedule's last good run ended." }
    - last_duration_seconds: { usage: GAUGE, description: "How long that run took." }
    - due_timestamp_seconds: { usage: GAUGE, description: "When the next snapshot is due. Failed runs do not move this." }
    - failures: { usage: GAUGE, description: "Runs that have failed since the last good one." }

pg_clone_follower:
  query: SELECT * FROM pg_clone_follower_metrics
  master: true
  cache_seconds: 60
  metrics:
    - datname: { usage: LABEL }
    - method: { usage: LABEL }
    - refreshed_timestamp_seconds: { usage: GAUGE, description: "When the follower's last good refresh began." }
    - lag_seconds: { usage: GAUGE, description: "Age of the follower's rows, or of those that are replicated." }
    - lag_bytes: { usage: GAUGE, description: "WAL that the follower's subscription has not confirmed." }
    - retained_wal_bytes: { usage: GAUGE, description: "WAL that production keeps for the follower." }
    - max_retained_wal_bytes: { usage: GAUGE, description: "The WAL at which the follower's slot is given up." }
    - failing: { usage: GAUGE, description: "1 if the follower has a last_error." }

pg_clone_tablespace:
  query: SELECT * FROM pg_clone_tablespace_metrics
  master: true
  cache_seconds: 60
  metrics:
    - tablespace: { usage: LABEL }
    - filesystem: { usage: LABEL }
    - capacity_bytes: { usage: GAUGE, description: "Size of the tablespace's file system." }
    - free_bytes: { usage: GAUGE, description: "Free space on the tablespace's file system." }
    - logical_bytes: { usage: GAUGE, description: "Size of all databases' files in the tablespace." }
    - physical_bytes: { usage: GAUGE, description: "The same files with each stored block counted once." }
    - reflink_supported: { usage: GAUGE, description: "1 if clones share blocks in the tablespace, 0 if they are copies." }

pg_clone_cluster:
  query: SELECT * FROM pg_clone_cluster_metrics
  master: true
  cache_seconds: 60
  metrics:
    - clones: { usage: GAUGE, description: "Number of clones." }
    - snapshots: { usage: GAUGE, description: "Number of snapshots." }
    - orphans: { usage: GAUGE, description: "Number of folders that a crash left behind." }
    - orphan_bytes: { usage: GAUGE, description: "Size of the files in those folders." }

pg_clone_relation:
  query: SELECT * FROM pg_clone_relation_metrics
  cache_seconds: 60
  metrics:
    - datname: { usage: LABEL }
    - schemaname: { usage: LABEL }
    - relname: { usage: LABEL }
    - logical_bytes: { usage: GAUGE, description: "Size of the relation's files." }
    - exclusive_bytes: { usage: GAUGE, description: "Bytes of the relation stored in blocks that no other file uses." }
