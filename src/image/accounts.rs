//! An image's own `/etc/passwd` and `/etc/group`, read once and kept, so that our user can be added.

use std::io::Read;

use bollard::query_parameters::DownloadFromContainerOptions;
use futures::StreamExt;

use super::Supply;
use crate::boundary::Accounts;
use crate::error::Result;
use crate::files::digest;
use crate::provider::engine::{Engine, status_of};
use crate::state;

/// Far above any real account file. A longer one is cut off here.
const MAX_ARCHIVE: usize = 1 << 20;

pub(super) async fn read(Supply { engine, state, session, .. }: Supply<'_>, image: &str) -> Result<Accounts> {
    let kept = state.folder("images")?.join(&digest([image])[..32]);
    let [passwd_copy, group_copy] = ["passwd", "group"].map(|name| kept.with_extension(name));
    if let (Ok(passwd), Ok(group)) = (std::fs::read(&passwd_copy), std::fs::read(&group_copy)) {
        return Ok(Accounts { passwd, group });
    }
    let container = engine.create_idle(image, state, session).await?;
    let passwd = download(engine, &container, "/etc/passwd").await;
    let group = download(engine, &container, "/etc/group").await;
    engine.remove(&container).await;
    let accounts = Accounts { passwd: passwd?, group: group? };
    state::write_atomically(&passwd_copy, &accounts.passwd, 0o600)?;
    state::write_atomically(&group_copy, &accounts.group, 0o600)?;
    Ok(accounts)
}

/// Empty where the image has no such file.
async fn download(engine: &Engine, container: &str, path: &str) -> Result<Vec<u8>> {
    let mut pieces =
        engine.api.download_from_container(container, Some(DownloadFromContainerOptions { path: path.into() }));
    let mut archive = Vec::new();
    while let Some(piece) = pieces.next().await.filter(|_| archive.len() < MAX_ARCHIVE) {
        match piece {
            Ok(bytes) => archive.extend_from_slice(&bytes),
            Err(error) if status_of(&error) == Some(404) => break,
            Err(error) => return Err(engine.failure(format_args!("read the image's {path}"), &error)),
        }
    }
    let mut content = Vec::new();
    if let Some(mut file) = tar::Archive::new(archive.as_slice()).entries().into_iter().flatten().flatten().next() {
        let _ = file.read_to_end(&mut content);
    }
    Ok(content)
}
