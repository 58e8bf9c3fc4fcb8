//! `CREATE DATABASE … TEMPLATE` of a snapshot that a crash has emptied.

use super::*;

#[test]
fn copy_of_a_snapshot_never_lacks_its_unlogged_rows_unasked() {
    let cluster = OWN.on(Fs::Xfs).start();
    cluster.create_database("src").exec("CREATE UNLOGGED TABLE t AS SELECT 1 AS n");
    cluster.admin().exec("SELECT snapshot_database('src', 'snap')").exec("CREATE DATABASE before TEMPLATE snap");
    assert_eq!(cluster.connect("before").rows("TABLE t"), ["1"]);
    cluster.kill();
    cluster.start();

    let admin = cluster.admin();
    admin.fails("CREATE DATABASE copy TEMPLATE snap").has_code("55000").mentions("unlogged");
    admin.exec("SET pg_clone.intercept = on").exec("CREATE DATABASE whole TEMPLATE snap");
    admin.exec("SET pg_clone.intercept = off; SET pg_clone.require_unlogged_rows = off");
    admin.exec("CREATE DATABASE emptied TEMPLATE snap");
    assert_eq!(["whole", "emptied"].map(|name| cluster.connect(name).rows("TABLE t").len()), [1, 0]);
}
