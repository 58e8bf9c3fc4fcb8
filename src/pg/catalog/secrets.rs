//! Encrypts what pg_clone stores in catalogs that every role can read.
//!
//! The key is derived from the password hash of a role that exists for nothing else. pg_authid is the one catalog that
//! ordinary roles cannot read, that standbys and pg_upgrade take over, and that belongs to no database. So no clone, dump,
//! restore or drop of a database spreads the key or loses it. The role cannot log in, and nobody knows its password.

use clone_format::sealed;
use pgrx::pg_sys::{self, Oid};

use super::{Catalog, Key, Row, Value, roles};
use crate::pg::base::error::{Code, Error};
use crate::pg::base::text::{Name, Text};

const ROLES: Catalog = Catalog::new(1260, 2677);

/// `CREATE ROLE` never gives an OID this low, so nobody can make the role first, with a password of their own.
pub const KEY_ROLE: Oid = Oid::from_u32(pg_sys::FirstNormalObjectId - 1);

/// Makes the key if there is none.
pub fn seal(secret: &[u8]) -> Vec<u8> {
    sealed::seal(&key().unwrap_or_else(make_key), &random(), secret)
}

/// `None` if the key has been lost since.
pub fn open(secret: &[u8]) -> Option<Vec<u8>> {
    sealed::open(&key()?, secret)
}

fn role() -> Option<Row> {
    ROLES.rows(&[Key::Oid(c"oid", KEY_ROLE)]).pop()
}

fn key() -> Option<sealed::Key> {
    let role = role()?;
    // SAFETY: the function takes a bytea, whose layout a text has, and the row outlasts the call.
    let hash: Vec<u8> =
        unsafe { pgrx::direct_function_call(pg_sys::sha256_bytea, &[Some(role.datum(c"rolpassword")?)])? };
    hash.try_into().ok()
}

fn make_key() -> sealed::Key {
    // SAFETY: any OID may be locked.
    unsafe { pg_sys::LockSharedObject(ROLES.table, KEY_ROLE, 0, pg_sys::AccessExclusiveLock as i32) };
    if key().is_none() {
        let password = Text::new(random::<32>().map(|byte| format!("{byte:02x}")).concat());
        // SAFETY: the function takes C strings and returns one. SCRAM does not use the role's name.
        let hash = unsafe {
            let scram = pg_sys::PasswordType::PASSWORD_TYPE_SCRAM_SHA_256;
            Text::from_ptr(pg_sys::encrypt_password(scram, c"".as_ptr(), password.as_ptr()))
        };
        match role() {
            Some(role) => ROLES.update(&role.with(&[Value::new(c"rolpassword", hash)])),
            None => ROLES.insert([new_role(hash)]),
        }
    }
    key().expect("the role has a password")
}

/// pg_upgrade would leave out a role whose name begins with `pg_`. The restore of a dump can have taken the name.
fn new_role(password_hash: Text) -> Row {
    let mut names = (0..).map_while(|count| Name::new(Text::new(format!("pgclone_key{}", "_".repeat(count)))));
    let name = names.find(|name| roles::find(name).is_none()).expect("one of these names is free");
    let attributes = [
        c"rolsuper",
        c"rolinherit",
        c"rolcreaterole",
        c"rolcreatedb",
        c"rolcanlogin",
        c"rolreplication",
        c"rolbypassrls",
    ];
    let mut values = Vec::from(attributes.map(|attribute| Value::new(attribute, false)));
    values.extend([
        Value::new(c"oid", KEY_ROLE),
        Value::new(c"rolname", name),
        Value::new(c"rolconnlimit", 0),
        Value::new(c"rolpassword", password_hash),
    ]);
    ROLES.new_row(&values)
}

pub fn random<const BYTES: usize>() -> [u8; BYTES] {
    let mut bytes = [0; BYTES];
    // SAFETY: the buffer has this length.
    if !unsafe { pg_sys::pg_strong_random(bytes.as_mut_ptr().cast(), BYTES) } {
        Error::new(Code::ERRCODE_INTERNAL_ERROR, "could not generate random bytes")
            .hint("Check the server's source of randomness.")
            .raise();
    }
    bytes
}
