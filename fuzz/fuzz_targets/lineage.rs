//! Whatever is read as a lineage is written as ASCII that reads the same.
#![no_main]

use clone_format::lineage::Lineage;

libfuzzer_sys::fuzz_target!(|text: &[u8]| {
    if let Some(lineage) = Lineage::parse(text) {
        let written = lineage.to_string();
        assert!(written.bytes().all(|byte| byte == b' ' || byte.is_ascii_graphic()));
        assert_eq!(Lineage::parse(written.as_bytes()), Some(lineage));
    }
});
