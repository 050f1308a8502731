//! The boundary: plain data that says what a sandbox has and lacks, whichever provider makes it.
//!
//! Settings and defaults become [`PathRules`]; the rules become mounts. All path logic lives here.

mod abilities;
mod compose;
mod controls;
mod denials;
mod draft;
mod environment;
mod explain;
pub(crate) mod git;
mod grants;
mod identity;
mod layout;
mod leads;
mod model;
mod network;
pub(crate) mod path;
mod patterns;
mod plan;
mod provenance;
mod rules;
pub(crate) mod secrets;
mod survey;
pub(crate) mod system;
mod toolchains;

pub(crate) use abilities::{Abilities, Accounts, FileDenial, RootPowers, Tools};
pub(crate) use compose::{Found, Surroundings};
use draft::Draft;
pub(crate) use environment::Variables;
pub use explain::{Access, Explanation};
pub(crate) use identity::Identity;
pub(crate) use layout::{Layout, Places, SUPPORT, Scaffold};
pub(crate) use model::{Boundary, Relay, Seed};
pub(crate) use patterns::IGNORE_FILES;
pub(crate) use provenance::Provenance;
pub(crate) use rules::{Effect, Exposure, PathRules, PrivateFolder, Rank};
pub(crate) use survey::{Matchers, is_env_file};
