//! Makes a clone: a new database with its source's contents and attributes.

use clone_format::lineage::{Kind, Lineage};

use crate::capture;
use crate::capture::source::{CloneOptions, Report, Source};
use crate::inherit::{self, foreign_tables, migrated};
use crate::pg::base::error::Result;
use crate::pg::base::text::Name;
use crate::pg::process::lock::Mode;
use crate::policy;
use crate::session::caller::Caller;
use crate::session::names;

pub fn clone(
    caller: &Caller,
    source: &Name,
    target: &Name,
    owner: Option<&Name>,
    options: CloneOptions,
    expires: Option<i64>,
    uses_foreign_tables: bool,
) -> Result<Report> {
    let owner = owner.map(policy::named_owner).transpose()?;
    let source = Source::open(caller, source, options, &[(target, Mode::AccessExclusive)])?;
    names::require_free(target)?;
    let clone = capture::clone_files(&source)?;
    let mut attributes = inherit::for_clone(&clone.source, target.clone(), owner);
    if uses_foreign_tables {
        foreign_tables::allow(&mut attributes);
    } else {
        super::dblink::require_restrictable(&clone)?;
    }
    let inherited = migrated::baseline(&clone.source, &attributes);
    let lineage = Lineage { inherited, ..clone.lineage(Kind::Clone, expires) };
    Ok(clone.publish(attributes, &lineage))
}
