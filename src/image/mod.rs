//! Getting the image that a session runs on.

mod accounts;
mod build;
mod context;
mod credentials;
mod history;
mod host;
mod ignore;
mod log;
mod name;
mod pull;
mod recipe;

pub(crate) use build::Freshness;
pub(crate) use history::remove_superseded;
#[cfg(any(test, fuzzing))]
pub(crate) use ignore::Ignore;
use recipe::{DEFAULT, Recipe};

use crate::boundary::Tools;
use crate::error::{Error, ErrorKind, Result};
use crate::notice::Observer;
use crate::provider::engine::{Engine, Image, status_of};
use crate::settings::Settings;
use crate::state::State;

/// The image that is no download: an empty one, with the host's tools mounted into it.
pub(crate) const HOST: &str = "host";

/// What finding an image needs.
#[derive(Clone, Copy)]
pub(crate) struct Supply<'a> {
    pub(crate) engine: &'a Engine,
    pub(crate) settings: &'a Settings,
    pub(crate) state: &'a State,
    /// Labels any container that is made on the way.
    pub(crate) session: &'a str,
    pub(crate) observer: &'a Observer,
}

pub(crate) async fn obtain(supply: Supply<'_>) -> Result<Image> {
    let values = &supply.settings.values;
    let name = values.image.as_ref().map_or(DEFAULT, |image| &image.value).to_owned();
    let (id, name) = match Recipe::of_project(supply.settings).or_else(|| Recipe::embedded(&name)) {
        Some(recipe) => {
            let freshness = Freshness { now: values.build.now.is_some(), ..Freshness::default() };
            (build::ensure(supply, &recipe, freshness).await?, recipe.name)
        }
        None if name == HOST => return Ok(Image { id: host::obtain(supply).await?, name, tools: Tools::Host }),
        None => (find_or_pull(supply, &name).await?, name),
    };
    Ok(Image { tools: Tools::Image(accounts::read(supply, &id).await?), name, id })
}

/// Builds one of our variants, else the project's image, else the default one. Returns its name.
pub(crate) async fn rebuild(supply: Supply<'_>, variant: Option<&str>, freshness: Freshness) -> Result<String> {
    let name = variant.map_or(DEFAULT.into(), |variant| format!("cofferdam-{variant}"));
    let recipe = Recipe::of_project(supply.settings).filter(|_| variant.is_none()).or_else(|| Recipe::embedded(&name));
    let recipe = recipe.ok_or_else(|| {
        Error::invalid(format_args!("Cofferdam has no recipe for {name}"), "choose sandbox, node, python or rust")
    })?;
    build::ensure(supply, &recipe, freshness).await.map(|_| recipe.name)
}

async fn find_or_pull(supply: Supply<'_>, name: &str) -> Result<String> {
    name::check(name)?;
    if let Some(id) = find(supply.engine, name).await? {
        return Ok(id);
    }
    pull::pull(supply, name).await?;
    found(supply.engine, name).await
}

/// The id of an image that has just been made or fetched.
async fn found(engine: &Engine, name: &str) -> Result<String> {
    find(engine, name).await?.ok_or_else(|| {
        Error::new(ErrorKind::Image, format_args!("{} reported no failure, yet has no image {name}", engine.kind))
            .with_remedy("see the engine's log, and try again")
    })
}

/// The id of the image, if the engine has it.
async fn find(engine: &Engine, name: &str) -> Result<Option<String>> {
    let mut answer = engine.api.inspect_image(name).await;
    // Podman fails to describe one image while any other is being removed.
    for _ in 0..10 {
        if answer.as_ref().err().and_then(status_of) != Some(500) {
            break;
        }
        tokio::time::sleep(std::time::Duration::from_millis(50)).await;
        answer = engine.api.inspect_image(name).await;
    }
    match answer {
        Ok(image) => Ok(image.id),
        Err(error) if status_of(&error) == Some(404) => Ok(None),
        Err(error) => Err(engine.failure(format_args!("look up the image {name}"), &error)),
    }
}
