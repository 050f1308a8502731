//! Explaining the boundary without starting a sandbox.

use std::path::Path;

use crate::boundary::{Abilities, Accounts, Boundary, Explanation, Provenance, RootPowers, Surroundings, Tools};
use crate::error::Result;
use crate::settings::{GlobalSandboxOptions, ProviderKind, Settings};
use crate::{image, provider};

/// What a session with these options could do with this absolute path, and why.
pub fn explain_path(options: &GlobalSandboxOptions, path: &Path) -> Result<Explanation> {
    let settings = Settings::resolve(options)?;
    let provider = provider::candidates(settings.provider(), &settings).first().copied().unwrap_or(ProviderKind::Linux);
    let is_host_image = settings.values.image.as_ref().is_some_and(|image| image.value == image::HOST);
    let tools = match provider {
        ProviderKind::None => Tools::Unconfined,
        _ if provider.is_engine() && !is_host_image => Tools::Image(Accounts::default()),
        _ => Tools::Host,
    };
    let abilities = Abilities { provider, tools, root: RootPowers::None, overlays: false };
    let (home, tmp) = (Path::new("/"), Path::new("/"));
    let surroundings = Surroundings { abilities: &abilities, provenance: &Provenance::new(), home, tmp };
    Boundary::new(&settings, &settings.values.policy, surroundings)?.0.explain(path)
}
