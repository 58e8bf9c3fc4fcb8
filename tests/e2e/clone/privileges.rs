//! Who may clone what, and who owns the result.

use super::*;

fn with_roles() -> Cluster {
    let cluster = on_xfs();
    cluster.admin().exec(
        "CREATE ROLE keeper LOGIN CREATEDB;
         CREATE ROLE member LOGIN CREATEDB IN ROLE keeper;
         CREATE ROLE member_without_createdb LOGIN IN ROLE keeper;
         CREATE ROLE member_without_inherit LOGIN CREATEDB NOINHERIT IN ROLE keeper;
         CREATE ROLE stranger LOGIN CREATEDB;
         CREATE ROLE plain LOGIN;
         ALTER DATABASE src OWNER TO keeper;
         SELECT clone_database('src', 'template');
         ALTER DATABASE template IS_TEMPLATE true",
    );
    cluster
}

fn owner_of(cluster: &Cluster, database: &str) -> String {
    cluster.admin().value(format!("SELECT datdba::regrole FROM pg_database WHERE datname = '{database}'"))
}

#[test]
fn privileges_are_those_of_create_database() {
    let cluster = with_roles();
    // The caller, the source, the owner asked for, and the owner of the clone if there is to be one.
    let cases = [
        ("postgres", "src", None, Some("keeper")),
        ("postgres", "src", Some("plain"), Some("plain")),
        ("keeper", "src", None, Some("keeper")),
        ("keeper", "src", Some("stranger"), None),
        ("keeper", "src", Some("postgres"), None),
        ("keeper", "postgres", None, None),
        ("member", "src", None, Some("keeper")),
        ("member", "src", Some("member"), Some("member")),
        ("member_without_createdb", "src", None, None),
        ("member_without_inherit", "src", None, None),
        ("member_without_inherit", "template", None, Some("keeper")),
        ("stranger", "src", None, None),
        ("stranger", "template", None, Some("stranger")),
        ("stranger", "template", Some("keeper"), None),
        ("plain", "template", None, None),
    ];
    for (number, (caller, source, asked, owner)) in cases.into_iter().enumerate() {
        println!("{caller} clones {source} for {asked:?}");
        let (session, target) = (cluster.connect_as(caller, "postgres"), format!("clone{number}"));
        let argument = asked.map_or("NULL".into(), literal);
        let clone = format!("SELECT clone_database('{source}', '{target}', owner => {argument})");
        if let Some(owner) = owner {
            session.exec(clone);
            assert_eq!(owner_of(&cluster, &target), owner);
        } else {
            session.fails(clone).has_code("42501");
            cluster.assert_no_trace_of(&target);
        }
        let create = format!("CREATE DATABASE stock{number} TEMPLATE {source} OWNER {}", asked.unwrap_or("DEFAULT"));
        assert_eq!(session.try_query(create).is_ok(), owner.is_some(), "CREATE DATABASE disagrees");
    }
}

#[test]
fn current_role_counts_not_the_login() {
    let cluster = with_roles();
    let admin = cluster.admin();
    admin.exec("SET ROLE stranger").fails(CLONE).has_code("42501");
    admin.exec(
        "RESET ROLE;
         CREATE FUNCTION copy_for_me() RETURNS text SECURITY DEFINER LANGUAGE sql
             AS $$ SELECT database::text FROM public.clone_database('src', 'dst') $$;
         ALTER FUNCTION copy_for_me OWNER TO keeper",
    );
    cluster.connect_as("plain", "postgres").exec("SELECT copy_for_me()");
    assert_eq!(owner_of(&cluster, "dst"), "keeper");
}

#[test]
fn owner_is_kept_only_if_the_caller_may_become_it() {
    let cluster = with_roles();
    // Before 16, every member may become the role.
    let (grant, owner) = if major() >= 16 { (" WITH SET false", "stranger") } else { ("", "keeper") };
    cluster.admin().exec(format!("GRANT keeper TO stranger{grant}"));
    cluster.connect_as("stranger", "postgres").exec(CLONE);
    assert_eq!(owner_of(&cluster, "dst"), owner);
}

#[test]
fn new_owner_takes_the_old_owners_place_in_the_privileges() {
    let cluster = with_roles();
    let admin = cluster.admin();
    admin.exec("REVOKE ALL ON DATABASE template FROM PUBLIC; GRANT CONNECT ON DATABASE template TO plain");
    cluster.connect_as("stranger", "postgres").exec("SELECT clone_database('template', 'dst')");
    let grants = admin.rows("SELECT unnest(datacl)::text FROM pg_database WHERE datname = 'dst' ORDER BY 1");
    assert_eq!(grants, ["plain=c/stranger", "stranger=CTc/stranger"]);
    cluster.try_connect_as("keeper", "dst").err().unwrap().has_code("42501");
    admin.fails("DROP ROLE stranger").mentions("owner of database dst");
    admin.fails("DROP ROLE plain").mentions("privileges for database dst");
    assert!(!admin.fails("DROP ROLE keeper").contains("database dst"));
}

#[test]
fn new_owner_gets_only_the_settings_that_the_caller_could_make() {
    let cluster = with_roles();
    let admin = cluster.admin();
    admin.exec(
        "ALTER DATABASE template SET work_mem = '7MB';
         ALTER DATABASE template SET session_replication_role = replica;
         ALTER ROLE postgres IN DATABASE template SET search_path = elsewhere",
    );
    cluster.connect_as("stranger", "postgres").exec("SELECT clone_database('template', 'dst')");
    let settings = "SELECT current_setting('work_mem'), current_setting('session_replication_role'),
                           current_setting('search_path')";
    assert_eq!(cluster.connect("dst").value(settings), "7MB|origin|\"$user\", public");

    cluster.connect_as("keeper", "postgres").exec("SELECT clone_database('template', 'same_owner')");
    assert_eq!(cluster.connect("same_owner").value(settings), "7MB|replica|elsewhere");
}
