//! What finding an image needs, and asking the engine whether it has one.

use std::path::PathBuf;

use cofferdam_base::error::{Error, ErrorKind, Result};
use cofferdam_base::notice::Observer;
use cofferdam_base::state::State;
use cofferdam_policy::boundary::ImageDefaults;
use cofferdam_policy::settings::Settings;

use crate::engine::{Engine, status_of};

/// What finding an image needs.
#[derive(Clone, Copy)]
pub struct ImageContext<'a> {
    pub engine: &'a Engine,
    pub settings: &'a Settings,
    pub state: &'a State,
    /// Labels any container that is made on the way.
    pub session: &'a str,
    pub observer: &'a Observer,
}

/// An image as its engine describes it.
#[derive(Clone, PartialEq)]
pub(super) struct StoredImage {
    pub(super) id: String,
    pub(super) variables: Vec<String>,
    pub(super) volumes: Vec<PathBuf>,
    pub(super) defaults: ImageDefaults,
}

/// As [`find`], for an image that has just been made or fetched, and so must be there.
pub(super) async fn find_required(engine: &Engine, name: &str) -> Result<StoredImage> {
    find(engine, name).await?.ok_or_else(|| {
        Error::new(ErrorKind::Image, format_args!("{} reported no failure, yet has no image {name}", engine.kind))
            .with_remedy("see the engine's log, and try again")
    })
}

/// The image, if the engine has it.
pub(super) async fn find(engine: &Engine, name: &str) -> Result<Option<StoredImage>> {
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
        Ok(image) => {
            let config = image.config.unwrap_or_default();
            let variables = config.env.unwrap_or_default();
            let mut volumes: Vec<_> = config.volumes.into_iter().flatten().map(PathBuf::from).collect();
            volumes.sort();
            let defaults =
                ImageDefaults { folder: config.working_dir.unwrap_or_default(), user: config.user.unwrap_or_default() };
            Ok(image.id.map(|id| StoredImage { id, variables, volumes, defaults }))
        }
        Err(error) if status_of(&error) == Some(404) => Ok(None),
        Err(error) => Err(engine.failure(format_args!("look up the image {name}"), error)),
    }
}
