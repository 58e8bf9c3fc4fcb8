//! Cuts the current database off from other servers.

use pgrx::IntoDatum;
use pgrx::pg_sys::{self, Oid};

use super::acl::Privileges;
use super::objects::{Address, FUNCTIONS};
use super::{Catalog, Key, Value, erase, settings};
use crate::pg::base::ids::DatabaseOid;
use crate::pg::base::text::Text;
use crate::pg::process::transaction;

const WRAPPERS: Catalog = Catalog::new(2328, 112);
const SERVERS: Catalog = Catalog::new(1417, 113);
const MAPPINGS: Catalog = Catalog::new(1418, 174);
const SUBSCRIPTIONS: Catalog = Catalog::new(6100, 6114);
const SUBSCRIBED_TABLES: Catalog = Catalog::new(6102, 6117);

/// Drops every user mapping, empties the options of servers and wrappers, and does what [`disable`] does.
///
/// This writes the catalogs itself, since DDL would fire the database's event triggers. False if it has found nothing.
pub fn cut_off() -> bool {
    forget_others_subscriptions();
    for oid in MAPPINGS.map(&[], |row| row.get::<Oid>(c"oid")) {
        Address { catalog: MAPPINGS.table, oid }.drop();
    }
    for server in SERVERS.rows(&[]) {
        SERVERS.update(&server.with(&[Value { column: c"srvoptions", datum: None }]));
    }
    for wrapper in WRAPPERS.rows(&[]) {
        WRAPPERS.update(&wrapper.with(&[Value { column: c"fdwoptions", datum: None }]));
    }
    // `pg_stats` would go on showing the options.
    [WRAPPERS, SERVERS, MAPPINGS].iter().for_each(|catalog| erase::forget_samples(catalog.table));
    transaction::see_own_changes();
    disable()
}

/// Takes each wrapper's handler away. Only a superuser can give one back. Without it no foreign table can be used, not even
/// file_fdw's, which need no mapping. dblink needs no server either, so its functions are left to superusers.
///
/// Options and user mappings stay, so that a script can alter them. False if it has found nothing.
pub fn disable() -> bool {
    let mut has_found = false;
    for wrapper in WRAPPERS.rows(&[]) {
        WRAPPERS.update(&wrapper.with(&[Value { column: c"fdwhandler", datum: Some(Oid::INVALID.into()) }]));
        has_found = true;
    }
    let is_dblinks =
        |row: &super::Row| row.nullable::<Text>(c"probin").is_some_and(|file| file.as_bytes().ends_with(b"dblink"));
    for function in FUNCTIONS.rows(&[Key::AfterInitdb(c"oid")]).into_iter().filter(is_dblinks) {
        let (address, nobody) = (Address { catalog: FUNCTIONS.table, oid: function.get(c"oid") }, Privileges::none());
        let before = Privileges::of(&function, c"proacl");
        Privileges::record_change(address, 0, function.get(c"proowner"), before.as_ref(), None);
        FUNCTIONS.update(&function.with(&[Value { column: c"proacl", datum: Some(nobody.datum()) }]));
        has_found = true;
    }
    has_found
}

/// The option of a wrapper that names its validator, during pg_upgrade.
const VALIDATOR: &[u8] = b"pg_clone_validator=";

/// pg_upgrade creates each server again, and a validator can refuse one that has been cut off.
pub fn set_validators_aside() {
    for wrapper in WRAPPERS.rows(&[]) {
        let [handler, validator] = [c"fdwhandler", c"fdwvalidator"].map(|column| wrapper.get::<Oid>(column));
        if handler == Oid::INVALID && validator != Oid::INVALID && wrapper.datum(c"fdwoptions").is_none() {
            // SAFETY: any OID is allowed, and the result is a C string.
            let name = unsafe { Text::from_ptr(pg_sys::format_procedure_qualified(validator)) };
            let options = Value::new(c"fdwoptions", vec![Text::new([VALIDATOR, name.as_bytes()].concat())]);
            WRAPPERS
                .update(&wrapper.with(&[options, Value { column: c"fdwvalidator", datum: Some(Oid::INVALID.into()) }]));
        }
    }
}

/// A validator also checks who may give a foreign table which options, so it has to come back.
pub fn put_validators_back() {
    for wrapper in WRAPPERS.rows(&[]) {
        // SAFETY: the column holds an array of text.
        let options =
            wrapper.datum(c"fdwoptions").map(|array| unsafe { settings::from_array(array) }).unwrap_or_default();
        let Some(name) = options.first().and_then(|option| option.as_bytes().strip_prefix(VALIDATOR)) else { continue };
        // SAFETY: the function takes a text, and returns NULL if there is no such function. Both objects then exist.
        unsafe {
            let found = pgrx::direct_function_call_as_datum(pg_sys::to_regprocedure, &[Text::new(name).into_datum()]);
            let validator = Value { column: c"fdwvalidator", datum: found.or(Some(Oid::INVALID.into())) };
            WRAPPERS.update(&wrapper.with(&[validator, Value { column: c"fdwoptions", datum: None }]));
            if let Some(function) =
                found.map(|oid| Address { catalog: FUNCTIONS.table, oid: (oid.value() as u32).into() })
            {
                let wrapper = Address { catalog: WRAPPERS.table, oid: wrapper.get(c"oid") };
                pg_sys::recordDependencyOn(
                    &wrapper.whole(),
                    &function.whole(),
                    pg_sys::DependencyType::DEPENDENCY_NORMAL,
                );
            }
        }
    }
}

/// A clone has the table states of its source's subscriptions, and not the subscriptions.
pub fn forget_others_subscriptions() {
    let is_own =
        |row: super::Row| (row.get::<Oid>(c"subdbid") == DatabaseOid::current().oid()).then(|| row.get(c"oid"));
    let own: Vec<Option<Oid>> = SUBSCRIPTIONS.map(&[], is_own);
    let mut others = SUBSCRIBED_TABLES.map(&[], |row| (row.get::<Oid>(c"srrelid"), row.get::<Oid>(c"srsubid")));
    others.retain(|&(_, subscription)| !own.contains(&Some(subscription)));
    for (table, subscription) in others {
        SUBSCRIBED_TABLES.delete(&[Key::Oid(c"srrelid", table), Key::Oid(c"srsubid", subscription)]);
    }
}
