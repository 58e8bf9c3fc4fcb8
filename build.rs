//! Has the linker pass two of pgrx's calls through src/pg/base/guard.rs.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var("CARGO_CFG_TARGET_OS").unwrap() != "macos" {
        println!("cargo::rustc-link-arg=-Wl,--wrap=CopyErrorData,--wrap=errfinish");
    }
}
