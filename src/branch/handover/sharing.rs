//! Lets a second role use what has been handed over, and what the owner creates later. The owner could grant all of this.
//!
//! That role can create nothing, so every object stays the owner's, and no code of that role ever runs as the owner.

use std::collections::HashSet;
use std::ffi::CStr;

use pgrx::pg_sys::ObjectType::{
    self, OBJECT_FUNCTION, OBJECT_LARGEOBJECT, OBJECT_SCHEMA, OBJECT_SEQUENCE, OBJECT_TABLE, OBJECT_TYPE,
};
use pgrx::pg_sys::{
    ACL_DELETE, ACL_EXECUTE, ACL_INSERT, ACL_SELECT, ACL_TRUNCATE, ACL_UPDATE, ACL_USAGE, AclMode, Oid,
};

use super::owners::{DEFAULT_PRIVILEGES, LARGE_OBJECTS, TYPES};
use crate::pg::catalog::acl::{self, Privileges};
use crate::pg::catalog::objects::{Address, FUNCTIONS, LARGE_OBJECT, RELATIONS, SCHEMAS};
use crate::pg::catalog::{Catalog, Key, Row, Value, roles};
use crate::pg::process::transaction;

const BY_DEFAULT: [&str; 5] = [
    "SELECT, INSERT, UPDATE, DELETE, TRUNCATE ON TABLES",
    "USAGE, SELECT, UPDATE ON SEQUENCES",
    "USAGE ON SCHEMAS",
    "EXECUTE ON FUNCTIONS",
    "USAGE ON TYPES",
];

/// Nobody else may be in the database.
pub fn grant(owner: Oid, grantee: Oid, is_wanted: impl Fn(Address) -> bool) {
    change(is_wanted, |list, its_owner, wanted| {
        // PUBLIC can use most functions and types already.
        (wanted & !list.given_to(grantee) != 0).then(|| list.granting(its_owner, grantee, wanted))
    });
    roles::while_being(owner, || BY_DEFAULT.iter().for_each(|privileges| acl::grant_by_default(privileges, grantee)));
}

/// Takes back what [`grant`] has given in a source, and whatever else the role has on those objects.
pub fn revoke(grantee: Oid, is_wanted: impl Fn(Address) -> bool) {
    change(is_wanted, |list, its_owner, _| {
        list.within(its_owner, |role| if role == grantee { 0 } else { AclMode::MAX })
    });
    transaction::see_own_changes();
    let owners: HashSet<Oid> = DEFAULT_PRIVILEGES.map(&[], |row| row.get(c"defaclrole")).into_iter().collect();
    for owner in owners.into_iter().filter(|&owner| owner != grantee) {
        roles::while_being(owner, || {
            BY_DEFAULT.iter().for_each(|privileges| acl::revoke_by_default(privileges, grantee))
        });
    }
}

/// `changed` gets each object's list, its owner, and the privileges that sharing it means.
fn change(is_wanted: impl Fn(Address) -> bool, changed: impl Fn(&Privileges, Oid, AclMode) -> Option<Privileges>) {
    let share = |catalog: Catalog,
                 columns: [&'static CStr; 2],
                 keys: &[Key],
                 choose: fn(&Row) -> Option<(ObjectType::Type, u32)>| {
        let class = if catalog.table == LARGE_OBJECTS.table { LARGE_OBJECT } else { catalog.table };
        catalog.update_each(keys, |row| {
            let object = Some(Address { catalog: class, oid: row.get(c"oid") }).filter(|&object| is_wanted(object))?;
            let ((kind, wanted), its_owner, old) = (choose(row)?, row.get(columns[0]), Privileges::of(row, columns[1]));
            let default = Privileges::default_for(kind, its_owner);
            let new = changed(old.as_ref().unwrap_or(&default), its_owner, wanted as AclMode)?;
            Privileges::record_change(object, 0, its_owner, old.as_ref(), Some(&new));
            Some(row.with(&[Value { column: columns[1], datum: Some(new.datum()) }]))
        });
    };
    let users = [Key::AfterInitdb(c"oid")];
    share(SCHEMAS, [c"nspowner", c"nspacl"], &[], |_| Some((OBJECT_SCHEMA, ACL_USAGE)));
    share(RELATIONS, [c"relowner", c"relacl"], &users, |row| match row.get::<i8>(c"relkind") as u8 {
        b'S' => Some((OBJECT_SEQUENCE, ACL_USAGE | ACL_SELECT | ACL_UPDATE)),
        b'r' | b'p' | b'v' | b'm' | b'f' => {
            Some((OBJECT_TABLE, ACL_SELECT | ACL_INSERT | ACL_UPDATE | ACL_DELETE | ACL_TRUNCATE))
        }
        _ => None,
    });
    share(FUNCTIONS, [c"proowner", c"proacl"], &users, |_| Some((OBJECT_FUNCTION, ACL_EXECUTE)));
    share(TYPES, [c"typowner", c"typacl"], &users, |_| Some((OBJECT_TYPE, ACL_USAGE)));
    share(LARGE_OBJECTS, [c"lomowner", c"lomacl"], &[], |_| Some((OBJECT_LARGEOBJECT, ACL_SELECT | ACL_UPDATE)));
}
