//! The boundary: plain data that says what a sandbox has and lacks, whichever provider makes it.
//!
//! Settings and defaults become [`PathRules`]; the rules become mounts. All path logic lives here.

mod denials;
mod draft;
mod environment;
mod explain;
mod git;
mod grants;
mod identity;
mod layout;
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
mod watch;

use std::path::{Path, PathBuf};

use draft::Draft;
pub(crate) use environment::Variables;
pub use explain::{Access, Explanation};
pub(crate) use identity::{Accounts, Identity};
pub(crate) use layout::{Layout, Places, SUPPORT, Scaffold};
pub(crate) use network::Relay;
use plan::Alias;
pub(crate) use provenance::Provenance;
pub(crate) use rules::{Exposure, PathRules, PrivateFolder};
pub(crate) use watch::{Intrusion, Repair, Suspect, Watch};

use crate::notice::Notice;
use crate::protocol::Environment;
use crate::settings::{Connections, Limits, Network, ProviderKind, RunFlags, seatbelt};

/// What the boundary must know of its provider.
#[derive(Clone, Debug)]
pub(crate) struct Abilities {
    pub(crate) provider: ProviderKind,
    pub(crate) tools: Tools,
    pub(crate) root: RootPowers,
    /// Whether it can mount a cache so that writes to it stay in the sandbox.
    pub(crate) overlays: bool,
}

/// Where a sandbox's programs come from.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Tools {
    Host,
    Image(Accounts),
    /// There is no sandbox.
    Unconfined,
}

/// What root inside the sandbox is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum RootPowers {
    /// A name only, without capabilities.
    None,
    /// The host's root.
    Real,
    /// The caller, who can also appear under their own id.
    Mapped,
    /// The caller, who has no other id inside.
    IsTheCaller,
}

/// What the boundary must know of its session.
#[derive(Clone, Copy)]
pub(crate) struct Surroundings<'a> {
    pub(crate) abilities: &'a Abilities,
    pub(crate) provenance: &'a Provenance,
    /// The host folders behind the private home and `/tmp`.
    pub(crate) home: &'a Path,
    pub(crate) tmp: &'a Path,
}

/// Something that a new private home starts with. Names are relative to it.
#[derive(Clone, Debug)]
pub(crate) enum Seed {
    File {
        name: PathBuf,
        content: Vec<u8>,
    },
    Link {
        name: PathBuf,
        to: PathBuf,
    },
    /// A folder with a link to each entry of `to`.
    Links {
        name: PathBuf,
        to: PathBuf,
    },
}

#[derive(Clone, Debug)]
pub(crate) struct Boundary {
    pub(crate) tools: Tools,
    pub(crate) identity: Identity,
    /// The project, with links resolved.
    pub(crate) workspace: PathBuf,
    /// The project, under the name that commands start in.
    pub(crate) workspace_name: PathBuf,
    pub(crate) home: PathBuf,
    /// What the provider attaches. Under the relay that is none.
    pub(crate) network: Network,
    pub(crate) relay: Option<Relay>,
    pub(crate) connections: Connections,
    pub(crate) limits: Limits,
    pub(crate) run_flags: RunFlags,
    pub(crate) seatbelt: Option<seatbelt::Profile>,
    pub(crate) rules: PathRules,
    pub(crate) seeds: Vec<Seed>,
    pub(crate) notices: Vec<Notice>,
    provider: ProviderKind,
    has_mounts: bool,
    aliases: Vec<Alias>,
    /// Set for every command.
    variables: Environment,
    /// By name in the support folder.
    support_files: Vec<(&'static str, Vec<u8>)>,
}
