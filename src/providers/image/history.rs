//! The ids that each of our images has had, so that the superseded ones can be removed.
//!
//! A label alone proves nothing: every image that a user builds on one of ours inherits it.

use std::path::{Path, PathBuf};
use std::{fs, io};

use bollard::query_parameters::RemoveImageOptions;
use cofferdam_base::error::{IoContext, Result};
use cofferdam_base::lock::Lock;
use cofferdam_base::state::{self, State};
use cofferdam_base::tasks::blocking;

use super::name;
use crate::engine::{Engine, status_of};

/// Its value is the name under which we built the image.
pub(super) const LABEL: &str = "dev.cofferdam.image";

/// The lock held by whoever builds in the image's repository, or changes its history.
pub(super) fn lock_path(engine: &Engine, state: &State, image: &str) -> PathBuf {
    state.root().join(format!("{}-{}.lock", engine.kind, name::split(image).0))
}

fn folder(engine: &Engine, state: &State) -> PathBuf {
    state.root().join("images").join(engine.kind.to_string())
}

pub(super) async fn try_lock(lock: PathBuf) -> Result<Option<Lock>> {
    blocking("lock an image", move || Lock::try_acquire(&lock)).await
}

/// The ids in a history, oldest first.
fn read(file: &Path) -> Result<Vec<String>> {
    match fs::read(file) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        bytes => Ok(String::from_utf8_lossy(&bytes.on("read", file)?).lines().map(str::to_owned).collect()),
    }
}

fn write(file: &Path, ids: &[String]) -> Result<()> {
    state::write_atomically(file, ids.join("\n").as_bytes(), 0o600)
}

pub(super) async fn record(engine: &Engine, state: &State, image: &str, id: &str) -> Result<()> {
    let folder = folder(engine, state);
    let id = id.to_owned();
    let file = folder.join(name::split(image).0);
    blocking("record a build", move || {
        state::private_folder(&folder)?;
        let mut ids = read(&file)?;
        ids.retain(|known| *known != id);
        ids.push(id);
        write(&file, &ids)
    })
    .await
}

/// When this image, or another of its repository, was last built here.
pub(super) fn last_build(engine: &Engine, state: &State, image: &str) -> Option<std::time::SystemTime> {
    folder(engine, state).join(name::split(image).0).metadata().and_then(|found| found.modified()).ok()
}

fn repositories(folder: &Path) -> Result<Vec<String>> {
    let entries = match fs::read_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries.on("list", folder)?,
    };
    entries.map(|entry| Ok(entry.on("list", folder)?.file_name().to_string_lossy().into_owned())).collect()
}

/// Removes all but the latest build of each image, and says how many went. Those in use stay.
pub async fn remove_superseded(engine: &Engine, state: &State) -> Result<usize> {
    let mut removed = 0;
    let histories = folder(engine, state);
    for repository in blocking("list the images built", move || repositories(&histories)).await? {
        let Some(_no_build) = try_lock(lock_path(engine, state, &repository)).await? else { continue };
        let file = folder(engine, state).join(&repository);
        let (mut ids, file) = blocking("read an image's history", move || Ok((read(&file)?, file))).await?;
        let latest = ids.pop();
        let mut kept = Vec::new();
        for id in ids {
            match remove(engine, &repository, &id).await {
                Some(count) => removed += count,
                None => kept.push(id),
            }
        }
        kept.extend(latest);
        blocking("write an image's history", move || write(&file, &kept)).await?;
    }
    Ok(removed)
}

/// How many images went, or `None` if this one has to stay.
async fn remove(engine: &Engine, repository: &str, id: &str) -> Option<usize> {
    let image = match engine.api.inspect_image(id).await {
        Ok(image) => image,
        Err(error) if status_of(&error) == Some(404) => return Some(0),
        Err(_) => return None,
    };
    let built_as = image.config?.labels?.remove(LABEL).filter(|label| name::split(label).0 == repository)?;
    // Keep an image that the user has tagged: they want it.
    let is_ours = |tag: &String| tag.rsplit('/').next().map(name::split) == Some(name::split(&built_as));
    if !image.repo_tags.iter().flatten().all(is_ours) {
        return None;
    }
    engine.api.remove_image(id, None::<RemoveImageOptions>, None).await.ok()?;
    Some(1)
}
