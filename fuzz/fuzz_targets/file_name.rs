//! A relation's file has one spelling, is never taken for a temporary one, and is never left out of a clone.
#![no_main]

use clone_format::file_name::{RelationFile, belongs_in_clone, parse_temporary};

libfuzzer_sys::fuzz_target!(|name: &[u8]| {
    let belongs = belongs_in_clone(name);
    if let Some(file) = RelationFile::parse(name) {
        assert_eq!(file.to_string().as_bytes(), name);
        assert!(belongs);
    }
    if let Some((backend, file)) = parse_temporary(name) {
        assert_eq!(format!("t{backend}_{file}").as_bytes(), name);
        assert!(!belongs);
    }
});
