//! Building a recipe on an engine.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use bollard::Docker;
use bollard::query_parameters::{BuildImageOptions, BuilderVersion};
use futures::StreamExt;

use super::context::{self, Project};
use super::log::Log;
use super::recipe::Recipe;
use super::{Supply, credentials, find, found, history, name, pull};
use crate::error::{Error, ErrorKind, Result};
use crate::notice::Notice;
use crate::os::lock::Lock;
use crate::provider::engine::{Flavor, cause_of};
use crate::settings::Network;
use crate::state;

/// An engine may answer only once it has the whole context.
const UPLOAD_PATIENCE: Duration = Duration::from_secs(6 * 3600);

/// How much of what the engine already has a build may use.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Freshness {
    /// Build even if the image exists.
    pub(crate) now: bool,
    pub(crate) pull: bool,
    pub(crate) no_cache: bool,
}

/// The image's id, after building it if need be.
pub(super) async fn ensure(supply: Supply<'_>, recipe: &Recipe<'_>, mut freshness: Freshness) -> Result<String> {
    let Supply { engine, state, observer, .. } = supply;
    let before = find(engine, &recipe.name).await?;
    if let Some(id) = before.clone().filter(|_| !freshness.now) {
        return Ok(id);
    }
    let foundations = recipe.foundations();
    for foundation in &foundations {
        Box::pin(ensure(supply, foundation, Freshness { now: freshness.pull, ..freshness })).await?;
    }
    // Our images are in no registry, and a stranger's of the same name must not replace them.
    freshness.pull &= foundations.is_empty();

    let lock = history::lock_of(engine, state, &recipe.name);
    let _one_build = match Lock::try_acquire(&lock)? {
        Some(lock) => lock,
        None => {
            observer(Notice::progress(format_args!("waiting for another build of {}", recipe.name)));
            Lock::acquire(&lock).await?
        }
    };
    let meanwhile = find(engine, &recipe.name).await?;
    if let Some(id) = meanwhile.filter(|id| Some(id) != before.as_ref() && !freshness.pull && !freshness.no_cache) {
        return Ok(id);
    }
    observer(Notice::progress(format_args!("building {}", recipe.name)));
    build(supply, recipe, freshness).await?;
    let id = found(engine, &recipe.name).await?;
    history::record(engine, state, &recipe.name, &id).map(|()| id)
}

async fn build(supply: Supply<'_>, recipe: &Recipe<'_>, freshness: Freshness) -> Result<()> {
    let Supply { engine, settings, observer, .. } = supply;
    let mut options = BuildImageOptions {
        dockerfile: context::DOCKERFILE.into(),
        t: Some(recipe.name.clone()),
        buildargs: Some(recipe.arguments.clone().into_iter().collect()),
        labels: Some(HashMap::from([(history::LABEL.into(), recipe.name.clone())])),
        pull: freshness.pull.then(|| "true".into()),
        nocache: freshness.no_cache,
        rm: true,
        forcerm: true,
        ..Default::default()
    };
    let mut api = engine.api.clone().with_timeout(UPLOAD_PATIENCE);
    let network = settings.values.build.network.as_ref().map(|given| &given.value);
    let network = network.filter(|&network| *network != Network::Open);
    match (engine.flavor, network) {
        (Flavor::Docker, _) => {
            (options.version, options.session) = (BuilderVersion::BuilderBuildKit, Some(state::random_id()));
            options.networkmode = network.map(ToString::to_string);
        }
        (Flavor::Podman, Some(network)) => api = on_podman_network(api, network, &mut options),
        (Flavor::Podman, None) => {}
    }
    let mut logins = HashMap::new();
    for registry in name::bases(recipe.text).map(name::registry).collect::<BTreeSet<_>>() {
        logins.extend(credentials::find(supply, registry).await.map(|login| (registry.to_owned(), login)));
    }

    let project = recipe.file.map(|file| Project::survey(settings, engine.kind, file)).transpose()?;
    let (archive, packer) = context::stream(recipe.text.to_owned(), project);
    let mut reports = api.build_image(options, Some(logins), Some(bollard::body_try_stream(archive)));
    let mut log = Log::new(observer);
    let cause = loop {
        match reports.next().await {
            Some(Ok(report)) => log.record(report),
            Some(Err(error)) => break cause_of(&error),
            None => return Ok(()),
        }
    };
    drop(reports);
    if let Ok(Some(error)) = packer.await {
        return Err(error);
    }
    let what = recipe.file.map_or_else(|| recipe.name.clone(), |file| file.display().to_string());
    let remedy = pull::remedy(&cause).unwrap_or(match recipe.file {
        Some(_) => "correct the Dockerfile; if its steps cannot reach the network, try --build-network host",
        None => "try --build-network host, or use --image host for this machine's own tools",
    });
    let message = format!("{} could not build {what}: {cause}{}", engine.kind, log.ending());
    Err(Error::new(ErrorKind::Image, message).with_remedy(remedy))
}

/// Podman ignores Docker's names for a build's network. It wants a number, and the namespace spelt out.
fn on_podman_network(api: Docker, network: &Network, options: &mut BuildImageOptions) -> Docker {
    options.networkmode = Some(if *network == Network::None { "1" } else { "2" }.into());
    let path = if let Network::Named(name) = network { name.as_str() } else { "" };
    let namespaces = serde_json::json!([{ "Name": "network", "Host": *network == Network::Host, "Path": path }]);
    let encoded: String = namespaces.to_string().bytes().map(|byte| format!("%{byte:02X}")).collect();
    api.with_request_modifier(move |mut request| {
        if let Ok(uri) = format!("{}&nsoptions={encoded}", request.uri()).parse() {
            *request.uri_mut() = uri;
        }
        request
    })
}
