//! `suggest_masking`, and masking by what it suggests.

use super::*;

const SUGGESTED: &str =
    "SELECT mask_database('app', 'safe', rules => (SELECT jsonb_object_agg(name, rule) FROM suggest_masking('app')))";

#[test]
fn each_column_gets_a_rule_that_works_and_no_value_is_quoted() {
    let (cluster, ann) = &start();
    as_ann(
        cluster,
        r#"CREATE TABLE "Orders" (
               id int, buyer text REFERENCES users (email), contact text, "billingPhone" varchar(20), state text CHECK (state IN ('new', 'paid')),
               colour text, remark text NOT NULL, extra jsonb, scan bytea, born date, lat float8, words tsvector, unseen text
           ) PARTITION BY RANGE (id);
           CREATE TABLE part PARTITION OF "Orders" DEFAULT;
           INSERT INTO "Orders" SELECT id, email, 'qzx7co' || id || '@mail.test', 'qzx7ph', 'new', 'red', 'qzx7re said so',
                                       '{"by": "qzx7js"}', 'qzx7sc', '2000-01-01', 51.5237, 'qzx7wo' FROM users"#,
    );
    let suggested = ann.rows("SELECT name || ' ' || rule::text FROM suggest_masking('app')").join(", ");
    assert_eq!(
        suggested.replace("public.", "").replace("\"Orders\".", "").replace('"', ""),
        "users.id keep, users.email email, id keep, buyer email, contact email, billingPhone phone, state keep, colour keep, \
         remark text, extra text, scan null, born pseudonym, lat {sql: round(lat)}, words text, unseen text"
    );
    assert_eq!(
        ann.int(format!("SELECT count(*) FROM suggest_masking('app') s WHERE s::text ~ '{MARK}' OR reason = ''")),
        0
    );
    ann.exec(SUGGESTED);
    assert_masked(cluster, "safe");
    assert_eq!(ann.int("SELECT count(*) FROM suggest_masking('safe')"), 15);

    cluster.admin().exec("CREATE ROLE bob LOGIN CREATEDB");
    cluster.connect_as("bob", "postgres").fails("SELECT suggest_masking('app')").has_code("42501");
    ann.fails("SELECT suggest_masking('missing')").has_code("3D000");
}

#[test]
fn what_may_be_personal_is_not_kept_because_no_fake_fits_it() {
    let (cluster, ann) = &start();
    as_ann(
        cluster,
        "CREATE EXTENSION hstore; CREATE TYPE sex AS ENUM ('f', 'm'); CREATE TYPE pair AS (n int, v text);
         CREATE TABLE odd (h hstore NOT NULL, p point NOT NULL, gender sex NOT NULL, doc oid NOT NULL, c pair NOT NULL,
                           remark text CHECK (left(remark, 1) IN ('q', 'r')), state varchar(3) CHECK (state IN ('new', 'old')));
         INSERT INTO odd VALUES ('a => qzx7hs', '(1, 2)', 'm', lo_from_bytea(0, 'qzx7lo'), (1, 'qzx7pa'), 'qzx7re said so', 'new')",
    );
    ann.fails(SUGGESTED).has_code("55000").mentions("undecided: public.odd.c");
    let decided = r#" || '{"public.odd.c": {"value": "(,)"}, "public.odd.remark": "null"}' FROM"#;
    assert_eq!(ann.value("SELECT rule FROM suggest_masking('app') WHERE name ~ 'remark'"), r#""pseudonym""#);
    ann.exec(SUGGESTED.replace(" FROM", decided));
    assert_masked(cluster, "safe");
    assert_eq!(query_in(cluster, "safe", "SELECT h, p, gender, doc, state FROM odd"), "|(0,0)|f|0|new");
}

/// Runs Python with Django's own applications set up and migrated.
fn django(cluster: &Cluster, role: &str, database: &str, code: &str) -> String {
    let setup = format!(
        "import django; from django.conf import settings; from django.core.management import call_command
apps = ['django.contrib.' + app for app in 'admin auth contenttypes sessions sites flatpages'.split()]
settings.configure(INSTALLED_APPS=apps, SECRET_KEY='k', PASSWORD_HASHERS=['django.contrib.auth.hashers.MD5PasswordHasher'],
                   DATABASES={{'default': {{'ENGINE': 'django.db.backends.postgresql', 'NAME': '{database}', 'USER': '{role}'}}}})
django.setup(); call_command('migrate', skip_checks=True, verbosity=0)
from django.contrib.admin.models import LogEntry
from django.contrib.auth.models import Permission, User
from django.contrib.sessions.backends.db import SessionStore
{code}"
    );
    let python = std::env::var("PG_CLONE_PYTHON").expect("scripts/test sets PG_CLONE_PYTHON");
    cluster.program(&python).args(["-c", &setup]).run()
}

#[test]
fn django_migrates_and_queries_in_a_branch_of_what_was_masked_as_suggested() {
    let (cluster, ann) = &start();
    let fill = "for n in range(60):
    user = User.objects.create_user(f'qzx7un{n}', f'qzx7em{n}@mail.test', 'secret', first_name='qzx7fi', last_name='qzx7la')
    user.user_permissions.add(Permission.objects.get(codename='add_user'))
    LogEntry.objects.log_actions(user.pk, [user], 1, f'Wrote to {user.email}')
    SessionStore(f'qzx7se{n:026}').save(must_create=True)";
    django(cluster, "ann", "app", fill);
    assert_eq!(marks(cluster, "app"), ["em", "fi", "la", "ro", "se", "un"]);
    ann.exec(SUGGESTED);
    assert_masked(cluster, "safe");

    cluster.admin().exec("CREATE ROLE dev LOGIN");
    ann.exec("SELECT grant_branch('safe', 'dev')");
    cluster.connect_as("dev", "postgres").exec("SELECT branch_database('safe', 'dev_work')");
    let work = "call_command('migrate', 'auth', '0011', skip_checks=True, verbosity=0); call_command('migrate', skip_checks=True, verbosity=0)
for user in User.objects.all(): user.full_clean(); assert user.has_perm('auth.add_user') and not user.check_password('secret')
User.objects.create_user('new'); print(User.objects.count(), LogEntry.objects.filter(user__email__endswith='example.com').count())";
    assert_eq!(django(cluster, "dev", "dev_work", work).trim(), "61 60");
}
