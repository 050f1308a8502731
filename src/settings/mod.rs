//! What the user asked for, from options and variables, resolved into one value with origins.

mod engine;
mod host;
mod layer;
mod limits;
mod options;
mod policy;
mod rebase;
pub(crate) mod seatbelt;
mod values;
mod variables;

use std::path::PathBuf;

pub(crate) use engine::{Build, Dockerfile, RunFlags};
pub(crate) use host::Host;
pub(crate) use layer::{Layer, Origin, Sourced};
pub(crate) use limits::Limits;
pub use limits::{Cpus, Memory};
pub use options::GlobalSandboxOptions;
pub use policy::ExecutionPolicy;
pub(crate) use policy::{EnvRule, PathEffect, PathRule};
pub use values::{Fallback, Network, ProviderChoice, ProviderKind, User, parse_duration};

use crate::error::Result;
use crate::notice::Notice;
use options::Sources;

/// Everything that a session is started from. Nothing below this reads the environment.
#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub(crate) host: Host,
    /// The project, with links resolved.
    pub(crate) workspace: PathBuf,
    /// The project, under the name that the user gave it.
    pub(crate) workspace_name: PathBuf,
    pub(crate) values: Layer,
    pub(crate) notices: Vec<Notice>,
}

impl Settings {
    pub(crate) fn resolve(options: &GlobalSandboxOptions) -> Result<Self> {
        let workspace = options.real_workspace()?;
        let mut values = Self::of_this_call(options)?;
        if options.switched_on && values.provider.as_ref().is_none_or(|given| given.value.is_off_or_open()) {
            values.provider = Some(Sourced::option("--sandbox", ProviderChoice::On));
        }
        if values.build.now.is_some() {
            let files =
                [".cofferdam", ".qwen", ".gemini"].map(|folder| workspace.join(folder).join("sandbox.Dockerfile"));
            values.build.dockerfile = files.into_iter().find_map(|path| {
                let text = std::fs::read_to_string(&path).ok()?;
                Some(Sourced { origin: Origin::File(path.clone()), value: Dockerfile { path, text } })
            });
        }
        Ok(Self {
            host: options.host.clone(),
            workspace,
            workspace_name: options.workspace.clone(),
            values,
            notices: Vec::new(),
        })
    }

    /// What the call itself says, through options and variables.
    pub(crate) fn of_this_call(options: &GlobalSandboxOptions) -> Result<Layer> {
        let mut values = options.given.clone();
        if let Sources::Everywhere = options.sources {
            values.fill_from(variables::read(&options.host)?);
        }
        values.policy.pin_variables(&options.host);
        Ok(values)
    }

    pub(crate) fn provider(&self) -> ProviderChoice {
        self.values.provider.as_ref().map_or(ProviderChoice::Auto, |given| given.value)
    }
}
