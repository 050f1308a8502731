//! Getting the image that a session runs on.

mod accounts;
mod host;

use crate::boundary::Tools;
use crate::error::{Error, ErrorKind, Result};
use crate::provider::engine::{Engine, Image, status_of};
use crate::settings::Settings;
use crate::state::State;

/// The image that is no download: an empty one, with the host's tools mounted into it.
pub(crate) const HOST: &str = "host";
const DEFAULT: &str = "cofferdam-sandbox";

/// What finding an image needs.
#[derive(Clone, Copy)]
pub(crate) struct Supply<'a> {
    pub(crate) engine: &'a Engine,
    pub(crate) settings: &'a Settings,
    pub(crate) state: &'a State,
    /// Labels any container that is made on the way.
    pub(crate) session: &'a str,
}

pub(crate) async fn obtain(supply: Supply<'_>) -> Result<Image> {
    let name = supply.settings.values.image.as_ref().map_or(DEFAULT, |image| &image.value).to_owned();
    if name == HOST {
        return Ok(Image { id: host::obtain(supply).await?, name, tools: Tools::Host });
    }
    check_name(&name)?;
    let id = find(supply.engine, &name).await?.ok_or_else(|| {
        Error::new(ErrorKind::Image, format_args!("{} has no image {name}", supply.engine.kind))
            .with_remedy("pull or build it, or use --image host for this machine's own tools")
    })?;
    Ok(Image { tools: Tools::Image(accounts::read(supply, &id).await?), name, id })
}

/// bollard puts names into URLs as they are.
fn check_name(name: &str) -> Result<()> {
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "_.:/@-".contains(c));
    if is_plain && name.len() <= 512 && name.starts_with(|c: char| c.is_ascii_alphanumeric()) && !name.contains("..") {
        return Ok(());
    }
    Err(Error::invalid(
        format_args!("{name:?} is not an image's name"),
        "write [REGISTRY/]NAME[:TAG][@DIGEST], or host",
    ))
}

/// The id of the image, if the engine has it.
async fn find(engine: &Engine, name: &str) -> Result<Option<String>> {
    match engine.api.inspect_image(name).await {
        Ok(image) => Ok(image.id),
        Err(error) if status_of(&error) == Some(404) => Ok(None),
        Err(error) => Err(engine.failure(format_args!("look up the image {name}"), &error)),
    }
}
