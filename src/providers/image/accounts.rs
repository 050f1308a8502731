//! An image's own `/etc/passwd` and `/etc/group`, read once and kept, so that our user can be added.

use std::io::{self, Read};
use std::path::Path;

use bollard::query_parameters::DownloadFromContainerOptions;
use cofferdam_base::error::{IoContext, Result};
use cofferdam_base::files::{digest, read_limited};
use cofferdam_base::state::{self, frames};
use cofferdam_base::tasks::blocking;
use cofferdam_policy::boundary::Accounts;
use futures::StreamExt;

use super::ImageContext;
use crate::engine::{Engine, status_of};

/// Far above any real account file. A longer one is cut off here.
const MAX_ARCHIVE: usize = 1 << 20;

pub(super) async fn read(supply: ImageContext<'_>, image: &str) -> Result<Accounts> {
    let ImageContext { engine, state, session, .. } = supply;
    let folder = state.root().join("images");
    let copy = folder.join(&digest([image])[..32]).with_extension("accounts");
    let kept = copy.clone();
    if let Some(accounts) = blocking("read an image's accounts", move || Ok(read_copy(&kept))).await? {
        return Ok(accounts);
    }
    let container =
        engine.create_idle(image, state, session).await.map_err(|error| error.in_step("read the image's accounts"))?;
    let passwd = download(engine, &container, "/etc/passwd").await;
    let group = download(engine, &container, "/etc/group").await;
    engine.remove(&container).await;
    let accounts = Accounts { passwd: passwd?, group: group? };
    blocking("keep an image's accounts", move || {
        state::private_folder(&folder)?;
        let bytes = frames::encode(&(&accounts.passwd, &accounts.group)).on("write", &copy)?;
        state::write_atomically(&copy, &bytes, 0o600)?;
        Ok(accounts)
    })
    .await
}

/// None if it is missing or damaged. It is then made again.
fn read_copy(file: &Path) -> Option<Accounts> {
    let bytes = read_limited(file, 4 * MAX_ARCHIVE as u64).ok()?;
    let ((passwd, group), _) = frames::decode(&bytes).ok()?;
    Some(Accounts { passwd, group })
}

/// The content of the file `path`, which is empty if the image has no such file.
async fn download(engine: &Engine, container: &str, path: &str) -> Result<Vec<u8>> {
    let mut pieces =
        engine.api.download_from_container(container, Some(DownloadFromContainerOptions { path: path.into() }));
    let mut archive = Vec::new();
    while let Some(piece) = pieces.next().await
        && archive.len() < MAX_ARCHIVE
    {
        match piece {
            Ok(bytes) => archive.extend_from_slice(&bytes),
            Err(error) if status_of(&error) == Some(404) => break,
            Err(error) => return Err(engine.failure(format_args!("read the image's {path}"), error)),
        }
    }
    first_file(&archive).on("unpack the image's", Path::new(path))
}

fn first_file(archive: &[u8]) -> io::Result<Vec<u8>> {
    let mut content = Vec::new();
    if let Some(file) = tar::Archive::new(archive).entries()?.next() {
        file?.read_to_end(&mut content)?;
    }
    Ok(content)
}
