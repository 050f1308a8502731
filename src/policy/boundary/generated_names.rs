//! The names that tell a *generated folder*: one that a tool can make again.

use std::ffi::OsStr;

/// A folder that has one of these files is generated, whatever its name.
pub const MARKERS: [&str; 2] = ["CACHEDIR.TAG", "pyvenv.cfg"];

/// Caches in which a tool makes any missing file again, by itself.
const DISPOSABLE: [&str; 4] = ["__pycache__", ".mypy_cache", ".pytest_cache", ".ruff_cache"];

/// `build`, `dist` and `out` are not here, since people keep other things under those names.
#[rustfmt::skip]
const OTHERS: [&str; 27] = [
    "node_modules", "bower_components", ".pnpm-store", ".next", ".nuxt", ".svelte-kit", ".angular", ".astro",
    ".docusaurus", ".parcel-cache", ".turbo", ".vite", ".venv", "venv", ".tox", ".nox", "__pypackages__", "target",
    ".gradle", ".dart_tool", "Pods", "DerivedData", ".stack-work", "dist-newstyle", "elm-stuff", ".zig-cache", ".direnv",
];

pub fn is_disposable(name: &OsStr) -> bool {
    DISPOSABLE.iter().any(|known| name == *known)
}

/// Such a folder is generated if git ignores it.
pub fn is_well_known(name: &OsStr) -> bool {
    is_disposable(name) || OTHERS.iter().any(|known| name == *known)
}
