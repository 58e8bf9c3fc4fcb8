//! Gives a database that has been rolled forward its rows in pg_shdepend, which keep its roles and tablespaces from being dropped.
//!
//! That catalog belongs to the whole cluster, so its past is in no snapshot. The rows are worked out from the database's own.

use std::collections::{BTreeSet, HashMap};
use std::ffi::CStr;

use pgrx::PgLogLevel;
use pgrx::pg_sys::{self, AclMode, Oid};
use serde::{Deserialize, Serialize};

use crate::branch::handover::owners::{DEFAULT_PRIVILEGES, OWNED, Owned, owned};
use crate::job::worker::export_job;
use crate::job::{Job, Link, Rights};
use crate::pg::base::error::{Code, Error, Result, or_raise};
use crate::pg::base::ids::DatabaseOid;
use crate::pg::base::text::Name;
use crate::pg::base::version;
use crate::pg::catalog::acl::Privileges;
use crate::pg::catalog::database::Database;
use crate::pg::catalog::lifecycle::{self, SHARED_DEPENDENCIES};
use crate::pg::catalog::objects::{self, Address, COLUMNS, RELATIONS};
use crate::pg::catalog::{Catalog, Key, Row, Value, roles};
use crate::pg::process::lock::Lock;
use crate::pg::process::{transaction, worker};

const EVENT_TRIGGERS: Catalog = Catalog::new(3466, 3468);
const POLICIES: Catalog = Catalog::new(3256, 3257);
const INITIAL_PRIVILEGES: Catalog = Catalog::new(3394, 3395);
const TABLESPACES: Catalog = Catalog::new(1213, 2697);

/// What has an owner, and is never handed over.
const ALSO_OWNED: [Owned; 5] = [
    owned(Catalog::new(2612, 2682), c"lanowner", None, Some(c"lanacl")),
    owned(Catalog::new(2328, 112), c"fdwowner", None, Some(c"fdwacl")),
    owned(Catalog::new(1418, 174), c"umuser", None, None),
    owned(EVENT_TRIGGERS, c"evtowner", None, None),
    owned(DEFAULT_PRIVILEGES, c"defaclrole", None, Some(c"defaclacl")),
];

#[derive(Serialize, Deserialize)]
pub struct RecordDependencies;

export_job!(pg_clone_record_dependencies => RecordDependencies);

impl Job for RecordDependencies {
    type Reply = ();
    const RIGHTS: Rights = Rights::Superuser;
    const ACTIVITY: &'static CStr = c"pg_clone: noting the roles of a clone";

    fn run(self, _: &Link<()>) -> Result<()> {
        worker::in_transaction(|| or_raise(record));
        Ok(())
    }
}

/// A row of pg_shdepend.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Dependency {
    catalog: u32,
    object: u32,
    column: i32,
    on: Referenced,
    kind: u8,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Referenced {
    Role(u32),
    Tablespace(u32),
}

impl Referenced {
    fn at(catalog: Oid, oid: u32) -> Self {
        if catalog == TABLESPACES.table { Self::Tablespace(oid) } else { Self::Role(oid) }
    }

    fn address(self) -> Address {
        match self {
            Self::Role(oid) => Address { catalog: pg_sys::AuthIdRelationId, oid: oid.into() },
            Self::Tablespace(oid) => Address { catalog: TABLESPACES.table, oid: oid.into() },
        }
    }
}

#[derive(Default)]
struct Found {
    dependencies: BTreeSet<Dependency>,
    /// Whether each role that has been met exists. Those that do are locked.
    roles: HashMap<Oid, bool>,
    has_revoked: bool,
}

fn record() -> Result<()> {
    // The commit that publishes the clone comes later in the WAL, and waits for the disk and the standbys.
    transaction::commit_asynchronously();
    objects::drop_temporary();
    let mut found = Found::default();
    found.read_catalogs();
    let tablespaces: Vec<_> = match found.dependencies.iter().any(|it| matches!(it.on, Referenced::Tablespace(_))) {
        true => Lock::tablespaces().wait::<Error>().map(|()| TABLESPACES.map(&[], |row| row.get::<Oid>(c"oid")))?,
        false => Vec::new(),
    };
    let lost = found.dependencies.iter().find_map(|it| match it.on {
        Referenced::Role(oid) => (!found.roles[&oid.into()]).then_some((it, "role", oid)),
        Referenced::Tablespace(oid) => (!tablespaces.contains(&oid.into())).then_some((it, "tablespace", oid)),
    });
    if let Some((lost, what, oid)) = lost {
        let object = Address { catalog: lost.catalog.into(), oid: lost.object.into() };
        return Err(Error::new(
            Code::ERRCODE_UNDEFINED_OBJECT,
            format!("the {what} with OID {oid} has been dropped since that moment"),
        )
        .detail(format!("It is needed for {object}."))
        .hint("Choose a later moment, or use point-in-time recovery, which brings it back too."));
    }
    if found.has_revoked {
        Error::news("the privileges of roles that have been dropped since are left out").report(PgLogLevel::NOTICE);
    }
    store(&found.dependencies);
    if EVENT_TRIGGERS.map(&[], |row| row.get::<Name>(c"evtevent").text().as_bytes() == b"login").contains(&true) {
        lifecycle::note_login_triggers(&Database::current());
    }
    Ok(())
}

impl Found {
    fn read_catalogs(&mut self) {
        let mut owners_of_relations = HashMap::new();
        for owned in OWNED.iter().chain(&ALSO_OWNED) {
            owned.catalog.update_each(&[], |row| {
                let object = owned.object(row);
                if !object.is_dependent {
                    self.add_role(object.address, 0, object.owner, b'o');
                }
                if owned.catalog.table == RELATIONS.table {
                    owners_of_relations.insert(object.address.oid, object.owner);
                    // Files would keep their tablespace from being dropped.
                    if !b"riStm".contains(&(row.get::<i8>(c"relkind") as u8)) {
                        let tablespace = Referenced::Tablespace(row.get::<Oid>(c"reltablespace").to_u32());
                        self.add(object.address, 0, tablespace, b't');
                    }
                }
                self.add_privileges(row, owned.privileges?, object.address, 0, object.owner)
            });
        }
        COLUMNS.update_each(&[], |row| {
            row.datum(c"attacl").filter(|_| !row.get::<bool>(c"attisdropped"))?;
            let table = Address { catalog: RELATIONS.table, oid: row.get(c"attrelid") };
            self.add_privileges(
                row,
                c"attacl",
                table,
                row.get::<i16>(c"attnum").into(),
                *owners_of_relations.get(&table.oid)?,
            )
        });
        POLICIES.map(&[], |row| {
            let policy = Address { catalog: POLICIES.table, oid: row.get(c"oid") };
            row.get::<Vec<Oid>>(c"polroles").into_iter().for_each(|role| self.add_role(policy, 0, role, b'r'));
        });
        INITIAL_PRIVILEGES.update_each(&[], |row| {
            let (object, privileges) = (
                Address { catalog: row.get(c"classoid"), oid: row.get(c"objoid") },
                Privileges::of(row, c"initprivs")?,
            );
            let fewer = self.without_gone(&privileges, roles::BOOTSTRAP);
            for role in fewer.as_ref().unwrap_or(&privileges).roles() {
                // The grantor can have gone, if the object has got another owner.
                if version::INITIAL_PRIVILEGES_DEPEND && self.exists(role) {
                    self.add_role(object, row.get(c"objsubid"), role, b'i');
                }
            }
            fewer.map(|fewer| row.with(&[Value { column: c"initprivs", datum: Some(fewer.datum()) }]))
        });
    }

    /// Returns the row without the privileges of roles that have gone, if it has any.
    fn add_privileges(
        &mut self,
        row: &Row,
        list: &'static CStr,
        object: Address,
        column: i32,
        owner: Oid,
    ) -> Option<Row> {
        let privileges = Privileges::of(row, list)?;
        let fewer = self.without_gone(&privileges, owner);
        let roles = fewer.as_ref().unwrap_or(&privileges).roles().filter(|&role| role != owner);
        roles.for_each(|role| self.add_role(object, column, role, b'a'));
        self.has_revoked |= fewer.is_some();
        fewer.map(|fewer| row.with(&[Value { column: list, datum: Some(fewer.datum()) }]))
    }

    fn without_gone(&mut self, privileges: &Privileges, owner: Oid) -> Option<Privileges> {
        let gone: Vec<_> = privileges.roles().filter(|&role| !self.exists(role)).collect();
        privileges.within(owner, |role| if gone.contains(&role) { 0 } else { AclMode::MAX })
    }

    fn add_role(&mut self, object: Address, column: i32, role: Oid, kind: u8) {
        self.add(object, column, Referenced::Role(role.to_u32()), kind);
    }

    /// PostgreSQL records none on what initdb has made, which cannot be dropped.
    fn add(&mut self, object: Address, column: i32, on: Referenced, kind: u8) {
        if on.address().oid.to_u32() >= pg_sys::FirstUnpinnedObjectId {
            if let Referenced::Role(role) = on {
                self.exists(role.into());
            }
            let (catalog, object) = (object.catalog.to_u32(), object.oid.to_u32());
            self.dependencies.insert(Dependency { catalog, object, column, on, kind });
        }
    }

    fn exists(&mut self, role: Oid) -> bool {
        *self.roles.entry(role).or_insert_with(|| roles::lock(role))
    }
}

fn store(dependencies: &BTreeSet<Dependency>) {
    let database = DatabaseOid::current().oid();
    let (key, number) = ([Key::Oid(c"dbid", database)], |row: &Row, column| row.get::<Oid>(column).to_u32());
    let stored = SHARED_DEPENDENCIES.map(&key, |row| Dependency {
        catalog: number(&row, c"classid"),
        object: number(&row, c"objid"),
        column: row.get(c"objsubid"),
        on: Referenced::at(row.get(c"refclassid"), number(&row, c"refobjid")),
        kind: row.get::<i8>(c"deptype") as u8,
    });
    if BTreeSet::from_iter(stored) == *dependencies {
        return;
    }
    SHARED_DEPENDENCIES.delete(&key);
    SHARED_DEPENDENCIES.insert(dependencies.iter().map(|it| {
        let on = it.on.address();
        SHARED_DEPENDENCIES.new_row(&[
            Value::new(c"dbid", database),
            Value::new(c"classid", Oid::from(it.catalog)),
            Value::new(c"objid", Oid::from(it.object)),
            Value::new(c"objsubid", it.column),
            Value::new(c"refclassid", on.catalog),
            Value::new(c"refobjid", on.oid),
            Value::new(c"deptype", it.kind as i8),
        ])
    }));
}
