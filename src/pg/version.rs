//! Everything that differs between PostgreSQL's majors.

use pgrx::pg_sys::{self, Oid};

use super::buffers::PageAddress;
use super::tablespace::TablespaceOid;

#[cfg(not(feature = "pg15"))]
pub use pg_sys::RelFileLocator as FileLocator;
#[cfg(feature = "pg15")]
pub use pg_sys::RelFileNode as FileLocator;

pub fn file_locator(page: PageAddress) -> FileLocator {
    let (tablespace, database, number) = (page.tablespace.0.into(), page.database.oid(), page.relfilenode.into());
    #[cfg(feature = "pg15")]
    return FileLocator { spcNode: tablespace, dbNode: database, relNode: number };
    #[cfg(not(feature = "pg15"))]
    return FileLocator { spcOid: tablespace, dbOid: database, relNumber: number };
}

pub fn page_in(file: FileLocator, fork: i32, block: u32) -> PageAddress {
    #[cfg(feature = "pg15")]
    let (tablespace, database, number) = (file.spcNode, file.dbNode, file.relNode);
    #[cfg(not(feature = "pg15"))]
    let (tablespace, database, number) = (file.spcOid, file.dbOid, file.relNumber);
    let tablespace = TablespaceOid(tablespace.to_u32());
    PageAddress { tablespace, database: database.into(), relfilenode: number.to_u32(), fork, block }
}

pub fn page_address(tag: pg_sys::BufferTag) -> PageAddress {
    #[cfg(feature = "pg15")]
    let file = tag.rnode;
    #[cfg(not(feature = "pg15"))]
    let file = FileLocator { spcOid: tag.spcOid, dbOid: tag.dbOid, relNumber: tag.relNumber };
    page_in(file, tag.forkNum, tag.blockNum)
}

pub fn member_can_set_role(member: Oid, role: Oid) -> bool {
    #[cfg(feature = "pg15")]
    use pg_sys::is_member_of_role as can_set_role;
    #[cfg(not(feature = "pg15"))]
    use pg_sys::member_can_set_role as can_set_role;
    // SAFETY: any OIDs are allowed.
    unsafe { can_set_role(member, role) }
}
