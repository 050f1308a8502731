//! The image `host`: nothing but the links, such as `/bin`, that the host has among its top folders.

use std::io;
use std::path::{Path, PathBuf};

use bollard::query_parameters::CreateImageOptions;
use cofferdam_base::error::{Error, IoContext, Result};
use cofferdam_base::files::digest;
use cofferdam_base::lock::Lock;
use cofferdam_base::tasks::blocking;
use cofferdam_os::names::SYSTEM;
use cofferdam_os::portable::OsStrExt;
use cofferdam_policy::boundary::system;
use futures::StreamExt;

use super::{ImageContext, StoredImage, find, find_required};

const REPOSITORY: &str = "cofferdam-host";

pub(super) async fn obtain(supply: ImageContext<'_>) -> Result<StoredImage> {
    let ImageContext { engine, state, .. } = supply;
    if !SYSTEM.is_linux() {
        let message = "the image host needs a Linux host: this machine's programs cannot run in a container";
        return Err(Error::unenforceable(message, "choose another image, or use --provider os"));
    }
    let links = blocking("read the system's links", || Ok(system::links())).await?;
    let tag = digest(links.iter().flat_map(|(link, text)| [link, text]).map(|path| path.as_os_str().as_bytes()));
    let tag = tag[..12].to_owned();
    let name = format!("{REPOSITORY}:{tag}");
    if let Some(image) = find(engine, &name).await? {
        return Ok(image);
    }
    let _one_import = Lock::acquire(&state.root().join("host-image.lock")).await?;
    if find(engine, &name).await?.is_none() {
        let options = CreateImageOptions { from_src: Some("-".into()), repo: Some(name.clone()), ..Default::default() };
        let root = bollard::body_full(archive(&links).on("pack", Path::new(REPOSITORY))?.into());
        let mut reports = engine.api.create_image(Some(options), Some(root), None);
        while let Some(report) = reports.next().await {
            report.map_err(|error| engine.failure("import the image host", error))?;
        }
    }
    find_required(engine, &name).await
}

fn archive(links: &[(PathBuf, PathBuf)]) -> io::Result<Vec<u8>> {
    let header = |kind| {
        let mut header = tar::Header::new_gnu();
        header.set_entry_type(kind);
        header.set_mode(0o755);
        header.set_size(0);
        header
    };
    let mut archive = tar::Builder::new(Vec::new());
    archive.append_data(&mut header(tar::EntryType::Directory), "usr", io::empty())?;
    for (link, text) in links {
        archive.append_link(&mut header(tar::EntryType::Symlink), link.strip_prefix("/").unwrap_or(link), text)?;
    }
    archive.into_inner()
}
