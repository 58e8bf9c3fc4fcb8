//! Access control lists.

use std::ffi::CStr;
use std::ptr::null_mut;

use pgrx::pg_sys::{self, AclItem, AclMode, Datum, ObjectType, Oid};

use super::objects::Address;
use super::{Row, lasting};
use crate::pg::base::text::Text;

/// The grantee that stands for PUBLIC.
pub const PUBLIC: Oid = Oid::INVALID;

/// A copy of an access control list.
pub struct Privileges(*mut pg_sys::Acl);

impl Privileges {
    /// `None` stands for the defaults of the object's type.
    pub fn of(row: &Row, column: &CStr) -> Option<Self> {
        // SAFETY: callers name a column that holds an ACL, which is copied out of the row.
        row.datum(column)
            .map(|acl| Self(lasting(|| unsafe { pg_sys::pg_detoast_datum_copy(acl.cast_mut_ptr()) }).cast()))
    }

    pub fn none() -> Self {
        // SAFETY: only allocates.
        Self(lasting(|| unsafe { pg_sys::make_empty_acl() }))
    }

    pub fn default_for(kind: ObjectType::Type, owner: Oid) -> Self {
        // SAFETY: raises an error for a type of object that has no privileges.
        Self(lasting(|| unsafe { pg_sys::acldefault(kind, owner) }))
    }

    /// A database's, with nothing for PUBLIC.
    pub fn of_database_for(owner: Oid) -> Self {
        let all = Self::default_for(ObjectType::OBJECT_DATABASE, owner);
        all.within(owner, |_| 0).unwrap_or(all)
    }

    /// As `ALTER … OWNER TO` would leave it.
    pub fn with_new_owner(self, old: Oid, new: Oid) -> Self {
        // SAFETY: the list is valid, and is not changed.
        Self(lasting(|| unsafe { pg_sys::aclnewowner(self.0, old, new) }))
    }

    /// As the owner's `GRANT` would leave it.
    pub fn granting(&self, owner: Oid, grantee: Oid, privileges: AclMode) -> Self {
        let (item, add) =
            (AclItem { ai_grantee: grantee, ai_grantor: owner, ai_privs: privileges }, pg_sys::ACL_MODECHG_ADD);
        // SAFETY: the list is valid, and the result is a new one.
        Self(lasting(|| unsafe {
            pg_sys::aclupdate(self.0, &raw const item, add as i32, owner, pg_sys::DropBehavior::DROP_RESTRICT)
        }))
    }

    /// What the list gives to this grantee by name, or to PUBLIC, grant options included.
    pub fn given_to(&self, grantee: Oid) -> AclMode {
        let applies = |item: &&AclItem| [grantee, PUBLIC].contains(&item.ai_grantee);
        self.items().iter().filter(applies).fold(0, |all, item| all | item.ai_privs)
    }

    /// The roles to which the list gives this privilege by name.
    pub fn holders_of(&self, privilege: AclMode) -> impl Iterator<Item = Oid> {
        let holds = move |item: &&AclItem| item.ai_grantee != PUBLIC && item.ai_privs & privilege != 0;
        self.items().iter().filter(holds).map(|item| item.ai_grantee)
    }

    /// Its grantees and grantors.
    pub fn roles(&self) -> impl Iterator<Item = Oid> {
        self.items().iter().flat_map(|item| [item.ai_grantee, item.ai_grantor]).filter(|&role| role != PUBLIC)
    }

    /// Revokes what any grantee but the owner has beyond `most`. `None` if there is nothing to revoke.
    pub fn within(&self, owner: Oid, most: impl Fn(Oid) -> AclMode) -> Option<Self> {
        let excess = |item: &AclItem| AclItem { ai_privs: item.ai_privs & !most(item.ai_grantee), ..*item };
        let revoked = self.items().iter().filter(|item| item.ai_grantee != owner).map(excess);
        revoked.filter(|item| item.ai_privs != 0).fold(None, |less: Option<Self>, item| {
            let (list, revoke) = (less.as_ref().unwrap_or(self).0, pg_sys::ACL_MODECHG_DEL as i32);
            // SAFETY: the list is valid, and the result is a new one.
            Some(Self(lasting(|| unsafe {
                pg_sys::aclupdate(list, &raw const item, revoke, owner, pg_sys::DropBehavior::DROP_CASCADE)
            })))
        })
    }

    /// Keeps pg_shdepend in step with an object's or a column's list. This locks each new grantee, and raises an error if
    /// one has gone.
    pub fn record_change(object: Address, column: i32, owner: Oid, old: Option<&Self>, new: Option<&Self>) {
        // SAFETY: each list is valid, and PostgreSQL frees the arrays of members.
        unsafe {
            let [(old_count, old), (new_count, new)] = [old, new].map(|list| {
                let mut members = null_mut();
                (list.map_or(0, |list| pg_sys::aclmembers(list.0, &raw mut members)), members)
            });
            pg_sys::updateAclDependencies(object.catalog, object.oid, column, owner, old_count, old, new_count, new);
        }
    }

    /// Valid for as long as this value lives.
    pub fn datum(&self) -> Datum {
        self.0.into()
    }

    fn items(&self) -> &[AclItem] {
        // SAFETY: a list is an array without NULLs. It has no dimension, or one, whose length and lower bound follow the
        // header. The items follow those.
        unsafe {
            let bounds = self.0.add(1).cast::<i32>();
            if (*self.0).ndim == 0 { &[] } else { std::slice::from_raw_parts(bounds.add(2).cast(), *bounds as usize) }
        }
    }
}

/// `ALTER DEFAULT PRIVILEGES GRANT privileges TO grantee` for the current role, where `privileges` is as `USAGE ON TYPES`.
pub fn grant_by_default(privileges: &str, grantee: Oid) {
    alter_defaults(&format!("GRANT {privileges} TO"), grantee);
}

pub fn revoke_by_default(privileges: &str, grantee: Oid) {
    alter_defaults(&format!("REVOKE {privileges} FROM"), grantee);
}

/// Unlike the statement, this fires no event trigger.
fn alter_defaults(action: &str, grantee: Oid) {
    let grantee = super::roles::describe(grantee);
    // SAFETY: the text is one statement of that type, and an error in it is raised.
    unsafe {
        let grantee = Text::from_ptr(pg_sys::quote_identifier(grantee.as_ptr()));
        let text = Text::new([format!("ALTER DEFAULT PRIVILEGES {action} ").as_bytes(), grantee.as_bytes()].concat());
        let parsed = pgrx::PgList::<pg_sys::RawStmt>::from_pg(pg_sys::pg_parse_query(text.as_ptr()));
        let statement = (*parsed.head().expect("there is one statement")).stmt;
        pg_sys::ExecAlterDefaultPrivilegesStmt(pg_sys::make_parsestate(null_mut()), statement.cast());
        pg_sys::CommandCounterIncrement();
    }
}

impl Drop for Privileges {
    fn drop(&mut self) {
        // SAFETY: this value owns the copy.
        unsafe { pg_sys::pfree(self.0.cast()) }
    }
}
