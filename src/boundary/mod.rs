//! The boundary: plain data that says what a sandbox has and lacks, whichever provider makes it.
//!
//! Settings and defaults become [`Rules`]; the rules become mounts. All path logic lives here.

mod environment;
mod grants;
mod identity;
mod layout;
pub(crate) mod path;
mod plan;
mod rules;
pub(crate) mod system;

use std::path::{Path, PathBuf};

pub(crate) use environment::Variables;
pub(crate) use identity::{Accounts, Identity};
pub(crate) use layout::{Layout, Places, SUPPORT, Scaffold};
use plan::Alias;
use rules::{Effect, Rule};
pub(crate) use rules::{Exposure, Place, Rules};

use crate::error::Result;
use crate::notice::Notice;
use crate::protocol::Environment;
use crate::settings::{ExecutionPolicy, Limits, Network, ProviderKind, Settings, seatbelt};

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

#[derive(Clone, Debug)]
pub(crate) struct Boundary {
    pub(crate) tools: Tools,
    pub(crate) identity: Identity,
    /// The project, under the name that commands start in.
    pub(crate) workspace_name: PathBuf,
    pub(crate) home: PathBuf,
    pub(crate) network: Network,
    pub(crate) limits: Limits,
    pub(crate) seatbelt: Option<seatbelt::Profile>,
    /// The project, with links resolved.
    pub(crate) workspace: PathBuf,
    pub(crate) rules: Rules,
    aliases: Vec<Alias>,
    /// Set for every command.
    variables: Environment,
    pub(crate) notices: Vec<Notice>,
}

/// A boundary in the making.
struct Draft<'a> {
    settings: &'a Settings,
    rules: Rules,
    aliases: Vec<Alias>,
    variables: Environment,
    notices: Vec<Notice>,
}

impl Draft<'_> {
    fn alias(&mut self, name: &Path, real: &Path) {
        if name != real {
            self.aliases.push(Alias { name: name.into(), real: real.into() });
        }
    }

    fn set(&mut self, name: &str, value: impl Into<std::ffi::OsString>) {
        self.variables.push((name.into(), value.into()));
    }
}

impl Boundary {
    /// `policy` is the whole policy: the session's, with a command's own on top.
    pub(crate) fn new(settings: &Settings, policy: &ExecutionPolicy, abilities: &Abilities) -> Result<Self> {
        let (rules, aliases, variables, notices) = Default::default();
        let mut draft = Draft { settings, rules, aliases, variables, notices };
        let identity = Identity::choose(settings, abilities);
        let home = path::resolve(&settings.host.home().unwrap_or_else(|| "/home/sandbox".into()))?;
        let workspace = path::resolve(&settings.workspace_name)?;

        draft.set("SANDBOX", abilities.provider.to_string());
        if abilities.tools != Tools::Unconfined {
            draft.set("HOME", &home.real);
            draft.set("USER", &identity.name);
            draft.set("LOGNAME", &identity.name);
            let tmp = path::resolve(Path::new("/tmp"))?;
            draft.rules.add(&home.real, Rule::default(Effect::Replace(Place::Home), "the home folder is private"));
            draft.rules.add(&tmp.real, Rule::default(Effect::Replace(Place::Tmp), "/tmp is private"));
            draft.alias(&home.name, &home.real);
            draft.alias(&tmp.name, &tmp.real);
            if abilities.tools == Tools::Host {
                system::grant(&mut draft);
            }
            if abilities.provider.is_engine() {
                draft.alias(Path::new("/workspace"), &workspace.real);
            }
            grants::add(&mut draft, &workspace, policy)?;
        }

        let seatbelt = match abilities.provider {
            ProviderKind::Seatbelt => seatbelt::read(&settings.host, &settings.workspace)?,
            _ => None,
        };
        let network = policy.effective_network();
        if network == Network::Host {
            let exposed = "the sandbox shares the host's network: commands reach every service on its loopback";
            draft.notices.push(Notice::warning(exposed));
        }

        let Draft { rules, aliases, variables, notices, .. } = draft;
        let tools = abilities.tools.clone();
        Ok(Self {
            tools,
            identity,
            workspace_name: workspace.name,
            home: home.real,
            network,
            limits: settings.values.limits.clone(),
            seatbelt,
            workspace: workspace.real,
            rules,
            aliases,
            variables,
            notices,
        })
    }
}
