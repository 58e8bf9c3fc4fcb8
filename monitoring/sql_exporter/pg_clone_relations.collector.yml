# The most diverged relations of the database that the exporter is connected to.
collector_name: pg_clone_relations
# The views visit every file, so scrapes in between are answered from the exporter's cache.
min_interval: 1m

queries:
  - { query_name: relation, query: SELECT * FROM pg_clone_relation_metrics }

metrics:
  - &relation
    type: gauge
    query_ref: relation
    key_labels: [datname, schemaname, relname]
    metric_name: pg_clone_relation_logical_bytes
    help: Size of the relation's files.
    values: [logical_bytes]
  - <<: *relation
    metric_name: pg_clone_relation_exclusive_bytes
    help: Bytes of the relation stored in blocks that no other file uses.
    values: [exclusive_bytes]
