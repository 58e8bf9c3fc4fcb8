//! What pg_clone stores about databases.

mod lineage;
