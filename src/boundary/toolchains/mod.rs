//! The user's own toolchains: programs are read-only, downloads go to the project's package cache, and
//! credentials stay out.

mod downloads;
mod place;
mod programs;
mod settings;
mod table;

pub(super) use downloads::{Offer, add as add_caches};
pub(super) use programs::grant;
pub(super) use settings::{carry as carry_settings, show_authorities};

/// The sign in the table that a file of this name is, if it is one.
pub(super) fn sign(name: &std::ffi::OsStr) -> Option<&'static str> {
    table::TOOLCHAINS.iter().flat_map(|toolchain| toolchain.signs).copied().find(|sign| name == *sign)
}
