//! Who may see which figures.

use super::*;

fn with_roles() -> (Cluster, Session) {
    let cluster = quiet(Fs::Xfs).start();
    let owner = cluster.create_sample("src");
    owner
        .exec("CREATE ROLE reader LOGIN; CREATE ROLE watcher LOGIN IN ROLE pg_monitor; GRANT SELECT ON docs TO reader");
    (cluster, owner)
}

#[test]
fn a_relations_figures_need_select_or_pg_monitor() {
    let (cluster, owner) = with_roles();
    let (reader, watcher) = (cluster.connect_as("reader", "src"), cluster.connect_as("watcher", "src"));
    // A refusal must not wait in the table's lock queue.
    owner.exec("BEGIN; LOCK t");
    let calls = [
        "relation_extents('t')",
        "shared_bytes('t')",
        "exclusive_bytes('t_pkey')",
        "cached_bytes('t')",
        "sharing_map('t')",
    ];
    for call in calls {
        reader.fails(format!("SELECT {call}")).has_code("42501").mentions("pg_monitor");
    }
    owner.exec("COMMIT");
    calls.iter().for_each(|call| _ = watcher.exec(format!("SELECT {call}")));
    assert!(reader.is("SELECT exclusive_bytes('docs', true) = pg_total_relation_size('docs')"));
    assert!(reader.is("SELECT cached_bytes('docs', true) <= cached_bytes()"));

    // Each table has an index, a TOAST table and that one's index.
    let seen =
        "SELECT belongs_to, count(*), count(logical_bytes), count(state), count(cached_bytes) FROM pg_clone_relations
                WHERE belongs_to IN ('t'::regclass, 'docs') GROUP BY 1 ORDER BY 1";
    assert_eq!(reader.rows(seen), ["t|4|0|0|0", "docs|4|4|4|4"]);
    assert_eq!(watcher.rows(seen), ["t|4|4|4|4", "docs|4|4|4|4"]);
}

#[test]
fn a_databases_figures_need_connect_or_pg_monitor() {
    let (cluster, owner) = with_roles();
    let (reader, watcher) = (cluster.connect_as("reader", "postgres"), cluster.connect_as("watcher", "postgres"));
    let calls = ["database_usage('src')", "database_diff('src', 'postgres')", "database_diff('postgres', 'src')"];
    let seen = "SELECT u.logical_bytes > 0, s.physical_bytes > 0, s.reflink FROM pg_clone_usage u, pg_clone_storage s
                WHERE database = 'src' AND tablespace = 'pg_default'";
    let assert_sees = |session: &Session| {
        calls.iter().for_each(|call| _ = session.exec(format!("SELECT {call}")));
        assert_eq!(session.value(seen), "t|t|t");
    };
    assert_eq!(reader.exec(format!("SELECT {}", calls[0])).value(seen), "t|t|t");

    owner.exec("REVOKE CONNECT ON DATABASE src FROM PUBLIC");
    for call in calls {
        reader.fails(format!("SELECT {call}")).has_code("42501").mentions("CONNECT");
    }
    assert_eq!(reader.value(seen), "NULL|NULL|t");
    assert_sees(&watcher);

    owner.exec("GRANT CONNECT ON DATABASE src TO reader");
    assert_sees(&reader);
}
