//! The ids that each of our images has had, so that the superseded ones can be removed.
//!
//! A label alone proves nothing: every image that a user builds on one of ours inherits it.

use std::fs;
use std::path::{Path, PathBuf};

use bollard::query_parameters::RemoveImageOptions;

use super::name;
use crate::error::Result;
use crate::os::lock::Lock;
use crate::provider::engine::{Engine, status_of};
use crate::state::{self, State};

/// Its value is the name under which we built the image.
pub(super) const LABEL: &str = "dev.cofferdam.image";

/// Held by whoever builds in the image's repository, or changes its history.
pub(super) fn lock_of(engine: &Engine, state: &State, image: &str) -> PathBuf {
    state.root().join(format!("{}-{}.lock", engine.kind, name::split(image).0))
}

fn folder(engine: &Engine, state: &State) -> PathBuf {
    state.root().join("images").join(engine.kind.to_string())
}

/// Oldest first.
fn read(file: &Path) -> Vec<String> {
    fs::read_to_string(file).unwrap_or_default().lines().map(str::to_owned).collect()
}

fn write(file: &Path, ids: &[String]) -> Result<()> {
    state::write_atomically(file, ids.join("\n").as_bytes(), 0o600)
}

pub(super) fn record(engine: &Engine, state: &State, image: &str, id: &str) -> Result<()> {
    let folder = folder(engine, state);
    state::private_folder(&folder)?;
    let file = folder.join(name::split(image).0);
    let mut ids = read(&file);
    ids.retain(|known| known != id);
    ids.push(id.to_owned());
    write(&file, &ids)
}

/// Removes all but the latest build of each image, and says how many went. Those in use stay.
pub(crate) async fn remove_superseded(engine: &Engine, state: &State) -> Result<usize> {
    let mut removed = 0;
    for entry in fs::read_dir(folder(engine, state)).into_iter().flatten().flatten() {
        let repository = entry.file_name().to_string_lossy().into_owned();
        let Some(_no_build) = Lock::try_acquire(&lock_of(engine, state, &repository))? else { continue };
        let mut ids = read(&entry.path());
        let latest = ids.pop();
        let mut kept = Vec::new();
        for id in ids {
            match remove(engine, &repository, &id).await {
                Some(count) => removed += count,
                None => kept.push(id),
            }
        }
        kept.extend(latest);
        write(&entry.path(), &kept)?;
    }
    Ok(removed)
}

/// How many images went, or `None` if this one has to stay.
async fn remove(engine: &Engine, repository: &str, id: &str) -> Option<usize> {
    let image = match engine.api.inspect_image(id).await {
        Ok(image) => image,
        Err(error) => return (status_of(&error) == Some(404)).then_some(0),
    };
    let built_as = image.config?.labels?.remove(LABEL).filter(|label| name::split(label).0 == repository)?;
    // A name that the user gave it says that they want it.
    let is_ours = |tag: &String| tag.rsplit('/').next().map(name::split) == Some(name::split(&built_as));
    image.repo_tags.iter().flatten().all(is_ours).then_some(())?;
    engine.api.remove_image(id, None::<RemoveImageOptions>, None).await.ok().map(|_| 1)
}
