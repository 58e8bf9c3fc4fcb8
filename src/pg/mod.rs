//! Safe wrappers over PostgreSQL. All of them must be called on the backend's own thread.
#![allow(unsafe_code)]

pub mod buffers;
pub mod call;
pub mod catalog;
pub mod database;
pub mod ffi;
pub mod lock;
pub mod relation;
pub mod roles;
pub mod tablespace;
pub mod text;
mod version;
pub mod visibility;
