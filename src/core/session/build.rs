//! Building an image without starting a sandbox.

use std::sync::Arc;

use cofferdam_base::error::{Error, ErrorKind, Result};
use cofferdam_base::notice::{Notice, Observer};
use cofferdam_base::tasks::blocking;
use cofferdam_policy::rules::allow_rules;
use cofferdam_policy::settings::{GlobalSandboxOptions, Settings};
use cofferdam_providers::engine::{Engine, Search};
use cofferdam_providers::image::{self, ImageContext, RebuildOptions};

use crate::state::folder::Folder;

/// What [`build`] builds, and how. The default is the project's image, with the engine's cache.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct BuildOptions {
    /// One of Cofferdam's own images in place of the project's: `sandbox`, `node`, `python` or `rust`.
    pub variant: Option<String>,
    /// Look for newer base images.
    pub pull: bool,
    /// Run every step again.
    pub no_cache: bool,
}

/// Builds the project's Dockerfile, or the default image if it has none, and returns the image's name.
///
/// This is consent to run that Dockerfile. `observer` gets the progress. Dropping the future cancels the build.
pub async fn build(
    options: GlobalSandboxOptions,
    build: BuildOptions,
    observer: impl Fn(Notice) + Send + Sync + 'static,
) -> Result<String> {
    let observer: &Observer = &(Arc::new(observer) as Observer);
    let settings = &blocking("read the settings", || Settings::resolve(&options.build_now(), allow_rules)).await?;
    for notice in &settings.notices {
        observer(notice.clone());
    }
    let host = &settings.host;
    let state = &host.open_state()?;
    let folder = Folder::create(state)?;
    let mut failures = Vec::new();
    for kind in cofferdam_providers::candidates(settings.provider(), settings) {
        cofferdam_providers::check(kind, settings)?;
        let search = Search { kind, host, state, workspace: Some(&settings.workspace), scratch: &folder.path };
        match Engine::find(search).await {
            Ok(engine) => {
                let supply = ImageContext { engine: &engine, settings, state, session: &folder.id, observer };
                let freshness = RebuildOptions { now: true, pull: build.pull, no_cache: build.no_cache };
                let built = image::rebuild(supply, build.variant.as_deref(), freshness).await;
                engine.close().await;
                return built;
            }
            Err(error) if error.kind() == ErrorKind::Unavailable => failures.push(error),
            Err(error) => return Err(error),
        }
    }
    Err(Error::all_of(failures))
}
