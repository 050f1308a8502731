//! Sets how the command is linked.

use std::env;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let target = env::var("TARGET").expect("cargo sets TARGET");
    let features = env::var("CARGO_CFG_TARGET_FEATURE").unwrap_or_default();
    if target.contains("linux-gnu") && !features.contains("crt-static") {
        // Relocating the command's tables would take a quarter of a warm `exec`.
        println!("cargo::rustc-link-arg-bins=-no-pie");
        // With the unwinder built in, each call loads one library less.
        println!("cargo::rustc-link-arg-bins=-Wl,--push-state,--whole-archive,-l:libgcc_eh.a,--pop-state");
    }
    if target.contains("msvc") {
        // As much stack as Unix gives a first thread.
        println!("cargo::rustc-link-arg=/STACK:8388608");
    }
}
