//! What the shared catalogs say about a database, apart from its contents: owner, privileges, settings and the like.

use pgrx::pg_sys::{self, Oid};

use super::acl::Privileges;
use super::database::Database;
use super::objects::Address;
use super::settings::Settings;
use super::{Catalog, Key};
use crate::pg::base::ids::DatabaseOid;
use crate::pg::base::text::{Name, Text};

const LABELS: Catalog = Catalog::new(3592, 3593);
const COMMENTS: Catalog = Catalog::new(2396, 2397);

pub struct Attributes {
    pub name: Name,
    pub owner: Oid,
    pub allows_connections: bool,
    pub is_template: bool,
    pub connection_limit: i32,
    pub privileges: Option<Privileges>,
    pub settings: Vec<Settings>,
    pub comment: Option<Text>,
    /// Each with its provider first.
    pub labels: Vec<(Text, Text)>,
}

impl Attributes {
    /// What `CREATE DATABASE` gives by default.
    pub fn plain(name: Name, owner: Oid) -> Self {
        let (privileges, settings, comment, labels) = Default::default();
        Self {
            name,
            owner,
            allows_connections: true,
            is_template: false,
            connection_limit: -1,
            privileges,
            settings,
            comment,
            labels,
        }
    }

    pub fn of(database: &Database) -> Self {
        let object = [Key::Oid(c"objoid", database.oid.oid()), Key::Oid(c"classoid", pg_sys::DatabaseRelationId)];
        Self {
            name: database.name.clone(),
            owner: database.owner,
            allows_connections: database.allows_connections,
            is_template: database.is_template,
            connection_limit: database.connection_limit,
            privileges: Privileges::of(&database.row, c"datacl"),
            settings: Settings::of_users(database.oid),
            comment: COMMENTS.map(&object, |row| row.get(c"description")).pop(),
            labels: LABELS.map(&object, |row| (row.get(c"provider"), row.get(c"label"))),
        }
    }

    /// The settings for one role, or for every role. An empty row is added if there is none.
    pub fn settings_of(&mut self, role: Option<Oid>) -> &mut Settings {
        let place = self.settings.iter().position(|row| row.role == role).unwrap_or_else(|| {
            self.settings.push(Settings { database: DatabaseOid(0), role, entries: Vec::new() });
            self.settings.len() - 1
        });
        &mut self.settings[place]
    }

    /// Writes everything that is not in pg_database. The database's row must exist.
    pub fn attach(self, database: DatabaseOid) {
        let (catalog, oid) = (pg_sys::DatabaseRelationId, database.oid());
        // SAFETY: the database exists. Recording a dependency locks the role, and raises an error if it has gone. The
        // statement node is complete, and PostgreSQL does not keep or change its strings.
        unsafe {
            pg_sys::recordDependencyOnOwner(catalog, oid, self.owner);
            Privileges::record_change(Address { catalog, oid }, 0, self.owner, None, self.privileges.as_ref());
            if let Some(comment) = &self.comment {
                pg_sys::CreateSharedComments(oid, catalog, comment.as_ptr());
            }
            for (provider, label) in &self.labels {
                pg_sys::ExecSecLabelStmt(&mut pg_sys::SecLabelStmt {
                    type_: pg_sys::NodeTag::T_SecLabelStmt,
                    objtype: pg_sys::ObjectType::OBJECT_DATABASE,
                    object: pg_sys::makeString(self.name.as_ptr().cast_mut()).cast(),
                    provider: provider.as_ptr().cast_mut(),
                    label: label.as_ptr().cast_mut(),
                });
            }
        }
        for settings in self.settings {
            Settings { database, ..settings }.write();
        }
    }
}
