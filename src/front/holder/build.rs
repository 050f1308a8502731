//! Hashes the sources of all that runs in a holder, so that a client can tell a holder of another build.

use std::hash::{DefaultHasher, Hasher};
use std::path::Path;
use std::{fs, io};

/// Folders of `src/`. A published crate has none of them beside it, and its version identifies them instead.
const DEPENDENCIES: [&str; 8] = ["os", "protocol", "guest", "base", "policy", "egress", "providers", "core"];

fn main() -> io::Result<()> {
    let mut folders = vec![Path::new(".").to_owned()];
    folders.extend(DEPENDENCIES.map(|name| Path::new("../..").join(name)));
    let mut hasher = DefaultHasher::new();
    for folder in folders {
        if folder.join("Cargo.toml").exists() {
            println!("cargo::rerun-if-changed={}", folder.display());
            hash_tree(&folder, &mut hasher)?;
        }
    }
    println!("cargo::rustc-env=SOURCE_HASH={:016x}", hasher.finish());
    Ok(())
}

fn hash_tree(path: &Path, hasher: &mut impl Hasher) -> io::Result<()> {
    if !path.is_dir() {
        // An editor's lock file may be a dangling link.
        hasher.write(&fs::read(path).unwrap_or_default());
        return Ok(());
    }
    let mut entries = Vec::new();
    for entry in path.read_dir()? {
        entries.push(entry?.path());
    }
    entries.sort();
    for entry in entries {
        hash_tree(&entry, hasher)?;
    }
    Ok(())
}
