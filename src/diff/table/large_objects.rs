//! The owners and privileges of large objects, which are compared as the rows of pg_largeobject_metadata.

use pgrx::pg_sys::{self, AclItem, Datum, Oid};

use crate::diff::handover::Handover;

/// The places of `lomowner` and `lomacl`.
const OWNER: usize = 1;
const PRIVILEGES: usize = 2;

/// The row as the handover would leave it, in the current memory context.
///
/// # Safety
/// The values must be a row of pg_largeobject_metadata.
pub unsafe fn handed_over(handover: Handover, values: &[Datum], nulls: &[bool]) -> (Vec<Datum>, Vec<bool>) {
    let (mut values, mut nulls, old) = (values.to_vec(), nulls.to_vec(), Oid::from(values[OWNER].value() as u32));
    let is_given = old.to_u32() != pg_sys::ROLE_PG_DATABASE_OWNER && handover.from.is_none_or(|from| from == old);
    let new = handover.to.filter(|_| is_given).unwrap_or(old);
    // SAFETY: the caller's promise. Each call returns a new list.
    unsafe {
        let mut list = (!nulls[PRIVILEGES]).then(|| pg_sys::pg_detoast_datum(values[PRIVILEGES].cast_mut_ptr()).cast());
        if let Some(role) = handover.unshared.filter(|&role| role != old) {
            let share =
                AclItem { ai_grantee: role, ai_grantor: old, ai_privs: (pg_sys::ACL_SELECT | pg_sys::ACL_UPDATE) as _ };
            let (revoke, behavior) = (pg_sys::ACL_MODECHG_DEL as i32, pg_sys::DropBehavior::DROP_CASCADE);
            list = list.map(|list| pg_sys::aclupdate(list, &raw const share, revoke, old, behavior));
        }
        if new != old {
            list = list.map(|list| pg_sys::aclnewowner(list, old, new));
        }
        if let Some(role) = handover.shared_with.filter(|&role| role != new) {
            let before = list.unwrap_or_else(|| pg_sys::acldefault(pg_sys::ObjectType::OBJECT_LARGEOBJECT, new));
            let share =
                AclItem { ai_grantee: role, ai_grantor: new, ai_privs: (pg_sys::ACL_SELECT | pg_sys::ACL_UPDATE) as _ };
            let (add, behavior) = (pg_sys::ACL_MODECHG_ADD as i32, pg_sys::DropBehavior::DROP_RESTRICT);
            list = Some(pg_sys::aclupdate(before, &raw const share, add, new, behavior));
        }
        (values[OWNER], values[PRIVILEGES], nulls[PRIVILEGES]) =
            (new.into(), list.map_or(Datum::null(), Datum::from), list.is_none());
    }
    (values, nulls)
}
