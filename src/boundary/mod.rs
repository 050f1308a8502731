//! The boundary: plain data that says what a sandbox has and lacks, whichever provider makes it.
//!
//! Settings and defaults become [`PathRules`]; the rules become mounts. All path logic lives here.

mod abilities;
mod additions;
mod agents;
mod cached;
mod compose;
mod controls;
mod copied;
mod credentials;
mod denials;
mod draft;
mod environment;
mod explain;
pub(crate) mod git;
mod grants;
mod identity;
mod layout;
mod leads;
mod linux_names;
mod masking;
mod model;
mod network;
pub(crate) mod path;
mod patterns;
mod plan;
mod premises;
mod provenance;
mod rules;
pub(crate) mod secrets;
mod survey;
pub(crate) mod system;
mod toolchains;
mod variables;
mod windows;

pub(crate) use abilities::{Abilities, Accounts, FileDenial, RootPowers, Tools};
pub(crate) use agents::claudes_tmp;
pub(crate) use cached::{HOME_CACHE, HostLinks, Writable};
pub(crate) use compose::{Found, Surroundings};
pub(crate) use credentials::trusted_files;
use draft::Draft;
pub(crate) use environment::changed_variables;
pub use explain::{Access, Explanation};
pub(crate) use identity::Identity;
pub(crate) use layout::{Layout, Places, Scaffold};
pub(crate) use linux_names::LinuxNames;
pub(crate) use model::Copied;
pub(crate) use model::{Boundary, Relay, Seed};
pub(crate) use patterns::{IGNORE_FILES, read_ignore_list};
pub(crate) use premises::Premises;
pub(crate) use provenance::Provenance;
pub(crate) use rules::{Effect, Exposure, PathRules, PrivateFolder, Rank, Rule};
pub(crate) use survey::{Matchers, is_env_file};
pub(crate) use variables::{Variables, removed_variables};
pub(crate) use windows::USE_AN_ENGINE;
