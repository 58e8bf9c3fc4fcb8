//! A WAL record has one encoding, and no length in it makes the reader panic or run out of memory.
#![no_main]

use clone_format::record::Record;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&info, data)) = input.split_first() else { return };
    if let Ok(record) = Record::decode(info, data) {
        assert_eq!(record.encode(), (info, data.to_vec()));
        assert!(record.to_string().starts_with("database "));
    }
});
