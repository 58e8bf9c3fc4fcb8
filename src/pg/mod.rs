//! Safe wrappers over PostgreSQL. All of them must be called on the backend's own thread.
#![allow(unsafe_code)]

pub mod base;
pub mod catalog;
pub mod function;
pub mod process;
pub mod server;
pub mod storage;
pub mod wal;
