//! The user's own toolchains: programs are read-only, downloads go to the project's package cache, and
//! credentials stay out.

mod downloads;
mod place;
mod programs;
mod settings;
pub(super) mod table;

pub(super) use downloads::{Offer, add as add_caches};
pub(super) use programs::grant;
pub(super) use settings::{carry as carry_settings, show_authorities};
