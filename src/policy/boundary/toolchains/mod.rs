//! The user's own toolchains: programs are read-only, downloads go to the project's package cache, and
//! credentials stay out.

mod downloads;
mod location;
pub(super) mod locked;
mod programs;
mod scrub;
mod settings;
pub(super) mod table;
pub(super) mod venvs;

pub(super) use downloads::{CacheOptions, add as add_caches};
pub(super) use programs::grant;
pub(super) use settings::{copy_settings, show_authorities};
