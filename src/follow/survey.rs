//! Reads production's catalogs: what a copy takes, what it leaves out, and what stands in its way.
//!
//! It leaves out what `exclude` matches, what only a superuser could create here, and whatever depends on those, as
//! `DROP … CASCADE` would. But no table loses its rows in that way: the user has to exclude it too.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use clone_format::pattern::TablePattern;

use super::task::{self, Task, listed, literal};
use crate::pg::base::error::{Code, Error, Result};
use crate::pg::process::libpq::{Connection, Row};

/// The OIDs of a catalog and of a row in it, on production.
pub type Object = (u32, u32);

pub const RELATIONS: u32 = 1259;
pub const SCHEMAS: u32 = 2615;
pub const EXTENSIONS: u32 = 3079;
const LARGE_OBJECTS: Object = (RELATIONS, 2613);

const OLDEST_MAJOR: u32 = 12;

/// Whether publishing the table `c` leaves its updates and deletes working, and a subscriber finds its rows by an index.
/// From release 18 on, they fail once a table with `REPLICA IDENTITY FULL` gets a generated column.
pub const HAS_IDENTITY: &str = "EXISTS (
    SELECT FROM pg_index i
    WHERE indrelid = c.oid AND indisvalid AND indimmediate
      AND CASE c.relreplident WHEN 'i' THEN indisreplident WHEN 'd' THEN indisprimary
          WHEN 'f' THEN indisprimary AND current_setting('server_version_num')::int < 180000 ELSE false END
      AND NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attgenerated <> '' AND NOT attisdropped
                                                 AND (c.relreplident = 'f' OR attnum = ANY (i.indkey))))";

/// A table or a sequence that the copy takes.
pub struct Relation {
    pub oid: u32,
    /// Quoted, and with its schema.
    pub name: String,
    pub kind: char,
    pub file: u32,
    /// Those that are not generated, quoted.
    pub columns: String,
    /// For an extension's table, the `WHERE` clause that selects the rows that are the user's.
    pub condition: String,
    pub is_extensions: bool,
    pub is_referenced: bool,
    /// Whether an apply worker would leave the follower's table equal to production's.
    pub can_apply: bool,
    pub has_identity: bool,
    pub is_owned: bool,
}

pub struct Extension {
    pub oid: u32,
    pub name: String,
    pub schema: (u32, String),
}

pub struct Survey {
    pub left_out: BTreeSet<Object>,
    /// Those that make pg_dump pass over what it may be unable to read.
    pub dump_options: Vec<OsString>,
    pub relations: Vec<Relation>,
    /// In the order of their creation.
    pub extensions: Vec<Extension>,
    pub takes_large_objects: bool,
    /// What the user should know of a copy.
    pub warnings: Vec<Error>,
}

impl Survey {
    /// The session should be in a transaction with one snapshot. Only in the first copy must each pattern match.
    pub fn take(task: &Task, production: &Connection) -> Result<Self> {
        require_version(production)?;
        let (mut matched, mut warnings) = (BTreeSet::new(), Vec::new());
        for pattern in &task.follower.exclude {
            let found = matches(production, pattern)?;
            if found.is_empty() {
                let message = format!("nothing on production matches pattern \"{}\" of exclude", listed([pattern], ""));
                let error = Error::new(Code::ERRCODE_UNDEFINED_OBJECT, message).hint(
                    "Write table, schema.table, schema.* or an extension's name. Double quotes keep the letter case.",
                );
                if task.follower.copied == 0 {
                    return Err(error);
                }
                warnings.push(error);
            }
            matched.extend(found);
        }
        let takes_large_objects = !matched.remove(&LARGE_OBJECTS);
        let left_out = production.query(&include_str!("left_out.sql").replace(":matched", &as_rows(&matched)))?;
        let described =
            |wanted: fn(&Row) -> bool| left_out.iter().filter(move |row| wanted(row)).map(|row| row.text(2));
        if described(|row| row.is(4)).next().is_some() {
            warnings.push(
                Error::warning(format!("follower \"{}\" lacks some of production's objects", task.name))
                    .detail(format!("Left out: {}.", listed(described(|row| row.is(4)), ", ")))
                    .hint("They depend on what is excluded, reach other servers, or take a superuser to create."),
            );
        }
        let mut survey = Self {
            left_out: left_out.iter().map(|row| (row.number(0), row.number(1))).collect(),
            dump_options: left_out
                .iter()
                .filter(|row| !row.text(5).is_empty())
                .map(|row| from_hex(row.text(5)))
                .collect(),
            relations: Vec::new(),
            extensions: Vec::new(),
            takes_large_objects,
            warnings,
        };
        survey.dump_options.extend((!takes_large_objects).then(|| "-B".into()));
        let mut obstacles = survey.read_extensions(production)?;
        obstacles.extend(survey.read_relations(production)?);
        obstacles.extend(described(|row| row.is(3)).map(|table| format!("{table} depends on what is left out")));
        if takes_large_objects && let count @ 1.. = production.row(UNREADABLE_LARGE_OBJECTS)?.number::<u64>(0) {
            obstacles.push(format!(
                "the role may not read {count} of the large objects: grant SELECT on each, or exclude pg_largeobject"
            ));
        }
        if obstacles.is_empty() {
            return Ok(survey);
        }
        Err(Error::wrong_state("production has objects that cannot be copied")
            .detail(listed(obstacles.iter().map(|obstacle| format!("- {obstacle}")), "\n"))
            .hint(
                "Leave them out, as in exclude => ARRAY['extension', 'schema.*', 'schema.table'], or else install the \
                   extensions here, and give the role pg_read_all_data and BYPASSRLS on production.",
            ))
    }

    pub fn tables(&self) -> impl Iterator<Item = &Relation> {
        self.relations.iter().filter(|relation| relation.kind == 'r')
    }

    fn read_extensions(&mut self, production: &Connection) -> Result<Vec<String>> {
        let rows = production.query(
            "SELECT e.oid, extname, n.oid, nspname FROM pg_extension e JOIN pg_namespace n ON n.oid = extnamespace ORDER BY 1",
        )?;
        let extension = |row: &Row| Extension {
            oid: row.number(0),
            name: row.text(1).into(),
            schema: (row.number(2), row.text(3).into()),
        };
        self.extensions =
            rows.iter().map(extension).filter(|it| !self.left_out.contains(&(EXTENSIONS, it.oid))).collect();
        let mut wanted = self.extensions.iter().filter(|extension| extension.name != "plpgsql").peekable();
        let installed = wanted
            .peek()
            .map_or(Vec::new(), |_| task::select("SELECT name::text AS value FROM pg_available_extensions()"));
        let missing = wanted.filter(|extension| !installed.contains(&extension.name));
        Ok(missing.map(|extension| format!("extension {} is not installed on this server", extension.name)).collect())
    }

    fn read_relations(&mut self, production: &Connection) -> Result<Vec<String>> {
        let (mut obstacles, mut unlogged) = (BTreeSet::new(), Vec::new());
        let rows = production.query(&include_str!("relations.sql").replace(":has_identity", HAS_IDENTITY))?;
        for row in rows.iter().filter(|row| !self.left_out.contains(&(RELATIONS, row.number(0)))) {
            obstacles.extend(Some(row.text(10).to_owned()).filter(|obstacle| !obstacle.is_empty()));
            unlogged.extend(row.is(11).then(|| row.text(1)));
            self.relations.push(Relation {
                oid: row.number(0),
                name: row.text(1).into(),
                kind: row.number(2),
                file: row.number(3),
                columns: row.text(4).into(),
                condition: row.text(5).into(),
                is_extensions: row.is(12),
                is_referenced: row.is(6),
                can_apply: row.is(7),
                has_identity: row.is(8),
                is_owned: row.is(9),
            });
        }
        if !unlogged.is_empty() {
            self.warnings.push(
                Error::warning(format!("these unlogged relations are empty in the copy: {}", listed(unlogged, ", ")))
                    .hint("A standby does not have their rows. Follow the primary to get them."),
            );
        }
        Ok(Vec::from_iter(obstacles))
    }
}

const UNREADABLE_LARGE_OBJECTS: &str = "
    SELECT count(*) FROM pg_largeobject_metadata
    WHERE NOT (current_setting('lo_compat_privileges')::bool OR current_setting('is_superuser')::bool
               OR EXISTS (SELECT FROM aclexplode(coalesce(lomacl, acldefault('L', lomowner)))
                          WHERE privilege_type = 'SELECT' AND CASE grantee WHEN 0 THEN true ELSE pg_has_role(grantee, 'USAGE') END))";

pub fn own_major() -> u32 {
    pgrx::pg_sys::PG_MAJORVERSION_NUM
}

fn require_version(production: &Connection) -> Result<()> {
    let (major, own) = (production.major(), own_major());
    if (OLDEST_MAJOR..=own).contains(&major) {
        return Ok(());
    }
    let message = format!("cannot follow PostgreSQL {major} from a server with PostgreSQL {own}");
    Err(Error::new(Code::ERRCODE_FEATURE_NOT_SUPPORTED, message)
        .hint(format!("Production must have PostgreSQL {OLDEST_MAJOR} or later, and no later major than this server.")))
}

pub fn parse_pattern(pattern: &str) -> Result<TablePattern> {
    TablePattern::parse(pattern.as_bytes()).ok_or_else(|| {
        Error::invalid_argument(format!("invalid pattern \"{}\" in exclude", listed([pattern], "")))
            .hint("Write table or schema.table, with * for any characters, and close each double quote.")
    })
}

/// `schema.*` takes the schema too. A pattern without a dot takes extensions and the relations on the role's search path, and
/// if there are none, schemas.
fn matches(production: &Connection, pattern: &str) -> Result<Vec<Object>> {
    let TablePattern { schema, table } = parse_pattern(pattern)?;
    let is_like = |column: &str, pattern: &[u8]| {
        format!("{column} ~ {} COLLATE \"default\"", literal(&String::from_utf8_lossy(pattern)))
    };
    let relations = |schemas: &str| {
        format!(
            "SELECT c.tableoid, c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
             WHERE relkind IN ('r', 'p', 'm', 'v', 'f', 'S') AND relpersistence <> 't'
               AND (c.oid >= 16384 OR c.oid = 2613) AND {} AND {schemas}",
            is_like("relname", &table)
        )
    };
    let schemas = |pattern: &[u8]| {
        let is_users = "nspname !~ '^(pg_|information_schema$)'";
        format!("SELECT tableoid, oid FROM pg_namespace WHERE {is_users} AND {}", is_like("nspname", pattern))
    };
    let rows = production.query(&match &schema {
        Some(schema) if table == b"^(.*)$" => schemas(schema),
        Some(schema) => relations(&is_like("nspname", schema)),
        None => format!(
            "WITH found AS ({} UNION ALL SELECT tableoid, oid FROM pg_extension WHERE oid >= 16384 AND {})
             TABLE found UNION ALL {} AND NOT EXISTS (TABLE found)",
            relations("nspname = ANY (current_setting('follow.schemas')::name[])"),
            is_like("extname", &table),
            schemas(&table)
        ),
    })?;
    Ok(rows.iter().map(|row| (row.number(0), row.number(1))).collect())
}

fn as_rows(objects: &BTreeSet<Object>) -> String {
    let (catalogs, oids): (Vec<_>, Vec<_>) = objects.iter().copied().unzip();
    format!("unnest(ARRAY{catalogs:?}::oid[], ARRAY{oids:?}::oid[])")
}

fn from_hex(digits: &str) -> OsString {
    let byte = |pair| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok();
    OsString::from_vec(digits.as_bytes().chunks(2).filter_map(byte).collect())
}
