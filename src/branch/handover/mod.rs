//! Hands an unfinished clone over to the owner of a branch, who must gain nothing outside it. docs/how-it-works.md has
//! the threats, and what is done about each.
//!
//! A job does this as a superuser, in one transaction. It writes the catalogs itself, and runs no code of the database.

mod code;
mod hazards;
pub mod owners;
mod privileges;
mod shares;
mod sharing;

use std::ffi::CStr;

use pgrx::PgLogLevel;
use pgrx::pg_sys::{self, Oid};
use serde::{Deserialize, Serialize};

use self::owners::Object;
use self::shares::Shares;
use crate::fault;
use crate::job::worker::export_job;
use crate::job::{Job, Link, Rights};
use crate::pg::base::error::{Error, Result, or_raise};
use crate::pg::base::ids::DatabaseOid;
use crate::pg::catalog::database::Database;
use crate::pg::catalog::objects::{self, Address};
use crate::pg::catalog::{foreign, roles};
use crate::pg::process::lock::{Lock, Mode};
use crate::pg::process::{transaction, worker};
use crate::session::eviction;

#[derive(Serialize, Deserialize)]
pub struct Handover {
    pub to: Oid,
    /// Only the objects of roles that this one can become are handed over.
    pub by: Oid,
    pub shared_with: Option<Oid>,
    /// The role that the source is shared with, and this branch is not.
    pub unshared: Option<Oid>,
}

export_job!(pg_clone_handover => Handover);

impl Job for Handover {
    type Reply = ();
    const RIGHTS: Rights = Rights::Superuser;
    const ACTIVITY: &'static CStr = c"pg_clone: handing a branch over to its owner";

    fn run(self, _: &Link<()>) -> Result<()> {
        worker::in_transaction(|| or_raise(|| self.change_catalogs()));
        Ok(())
    }
}

impl Handover {
    fn change_catalogs(&self) -> Result<()> {
        keep_autovacuum_out()?;
        // The commit that publishes the branch comes later in the WAL, and waits for the disk and the standbys.
        transaction::commit_asynchronously();
        objects::drop_temporary();
        foreign::cut_off();
        if let Some(role) = self.unshared {
            let shares = Shares::work_out();
            sharing::revoke(role, |object| shares.is_given(object));
        }
        // A superuser can change every object as it is, and would run other roles' code as its owner.
        if roles::while_being(self.to, roles::is_superuser) {
            return Ok(());
        }
        let (shares, functions) = (Shares::work_out(), code::functions());
        hazards::require_none(&shares, &functions)?;
        owners::give(self.to, |object| shares.is_given(object.address) && or_raise(|| self.may_give(object)));
        owners::give_default_privileges(self.to, |role| self.may_give_from(role));
        privileges::revoke_additions(|object| !shares.is_given(object));
        self.shared_with.inspect(|&role| sharing::grant(self.to, role, |object| shares.is_given(object)));

        tell("these run as their callers in a branch", &code::limit_functions(|function| !shares.is_given(function)));
        let is_fixed = |address| functions.iter().any(|found| found.address == address && found.is_compiled);
        let disabled = code::disable_event_triggers(|function| !shares.is_given(function) && is_fixed(function));
        tell("these are disabled in a branch", &disabled);
        fault::point("handed_over");
        Ok(())
    }

    fn may_give_from(&self, role: Oid) -> bool {
        role == self.to || roles::while_being(self.by, || roles::may_become(role))
    }

    fn may_give(&self, object: &Object) -> Result<bool> {
        // A migration seldom needs these, and they hold no data.
        const CAN_STAY: [Oid; 3] =
            [pg_sys::ExtensionRelationId, pg_sys::ForeignServerRelationId, pg_sys::PublicationRelationId];
        if object.owner.to_u32() == pg_sys::ROLE_PG_DATABASE_OWNER {
            return Ok(false);
        }
        if object.is_dependent || self.may_give_from(object.owner) {
            return Ok(true);
        }
        if CAN_STAY.contains(&object.address.catalog) {
            return Ok(false);
        }
        let (owner, by) = (roles::describe(object.owner), roles::describe(self.by));
        Err(Error::permission_denied(format!("permission denied to hand over {}", object.address))
            .detail(format!("It belongs to role \"{owner}\", which role \"{by}\" cannot become."))
            .hint("Have a superuser call grant_branch for this source, or change the object's owner."))
    }
}

/// Nobody else can connect to an unfinished clone.
fn keep_autovacuum_out() -> Result<()> {
    Lock::database(DatabaseOid::current(), Mode::Share).acquire();
    eviction::evict(&Database::current(), false)
}

fn tell(news: &str, objects: &[Address]) {
    if !objects.is_empty() {
        let names: Vec<_> = objects.iter().map(Address::to_string).collect();
        Error::news(format!("{news}: {}", names.join(", "))).report(PgLogLevel::NOTICE);
    }
}
