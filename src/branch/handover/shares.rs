//! Divides a database's objects between the owner of the branch and their old owners.

use std::collections::{HashMap, HashSet};

use pgrx::pg_sys;

use super::owners;
use crate::pg::catalog::objects::{self, Address, Dependency, Tie};

pub struct Shares {
    pub dependencies: Vec<Dependency>,
    /// The members of extensions, what lies in the system's schemas, and the parts of those, such as their indexes.
    staying: HashSet<Address>,
    /// What has an owner, and does not stay.
    given: HashSet<Address>,
    /// The functions that PostgreSQL makes for a range type. They are its own code, and always the first superuser's.
    constructors: HashSet<Address>,
}

impl Shares {
    pub fn work_out() -> Self {
        let (dependencies, owned, system) = (objects::dependencies(), owners::all(), objects::system_schemas());
        let tied = |tie| dependencies.iter().filter(move |dependency| dependency.tie == tie);
        let mut parts = HashMap::<_, Vec<_>>::new();
        tied(Tie::PartOf).for_each(|part| parts.entry(part.on).or_default().push(part.object));

        // What lies in pg_toast is part of a table.
        let is_system = |schema: pg_sys::Oid| system.contains(&schema) && schema.to_u32() != pg_sys::PG_TOAST_NAMESPACE;
        let of_system = owned.iter().filter(|object| object.schema.is_some_and(is_system)).map(|object| object.address);
        let toast = Address { catalog: pg_sys::NamespaceRelationId, oid: pg_sys::PG_TOAST_NAMESPACE.into() };
        let mut next: Vec<_> = tied(Tie::MemberOfExtension).map(|member| member.object).chain(of_system).collect();
        next.push(toast);
        let mut staying = HashSet::new();
        while let Some(object) = next.pop() {
            if staying.insert(object) {
                next.extend(parts.get(&object).into_iter().flatten());
            }
        }

        let is_constructor = |part: &&Dependency| {
            (part.object.catalog, part.on.catalog) == (pg_sys::ProcedureRelationId, pg_sys::TypeRelationId)
        };
        let constructors: HashSet<_> = tied(Tie::PartOf).filter(is_constructor).map(|part| part.object).collect();
        let given = owned.iter().map(|object| object.address);
        let given = given.filter(|object| !staying.contains(object) && !constructors.contains(object)).collect();
        Self { dependencies, staying, given, constructors }
    }

    /// Whether the owner of the branch can change it.
    pub fn is_given(&self, object: Address) -> bool {
        object.catalog == objects::LARGE_OBJECT || self.given.contains(&object)
    }

    /// Whether it belongs to an extension or to the system, or is part of something that does.
    pub fn stays(&self, object: Address) -> bool {
        self.staying.contains(&object)
    }

    pub fn is_constructor(&self, function: Address) -> bool {
        self.constructors.contains(&function)
    }

    pub fn members_of_extensions(&self) -> HashSet<Address> {
        let members = self.dependencies.iter().filter(|dependency| dependency.tie == Tie::MemberOfExtension);
        members.map(|member| member.object).collect()
    }
}
