//! Fetching something that is outside the copied folders, so that it can be kept in quarantine.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use cofferdam_base::error::{Error, ErrorKind, IoContext, Result};
use cofferdam_os::portable::{OpenOptionsExt, symlink};
use cofferdam_protocol::sync::{Stat, Trouble, What};

use super::remote::{self, Piece, Remote};

const MAX_PATHS: usize = 100_000;
const MAX_BYTES: u64 = 4 << 30;

/// A path of the sandbox's, from the folder that the guest is asked about, and where it goes on the host.
pub(super) struct Wanted {
    pub(super) path: PathBuf,
    pub(super) stat: Stat,
    pub(super) target: PathBuf,
}

/// Copies `top` with all that is in it. Every target is newly made, so no link of the sandbox's is followed.
pub(super) fn download(remote: &mut dyn Remote, root: &Path, top: Wanted) -> Result<()> {
    let mut pending = vec![top];
    let mut files = Vec::new();
    let mut count = 1;
    while let Some(wanted) = pending.pop() {
        match &wanted.stat.what {
            What::File => files.push(wanted),
            What::Link(text) => symlink(text, &wanted.target).on("create", &wanted.target)?,
            What::Folder => {
                fs::create_dir(&wanted.target).on("create", &wanted.target)?;
                for listing in remote::list(remote, root, std::slice::from_ref(&wanted.path))? {
                    for (name, stat) in listing.map_err(|trouble| unreadable(&wanted.path, &trouble))? {
                        pending.push(Wanted { path: wanted.path.join(&name), stat, target: wanted.target.join(&name) });
                        count += 1;
                    }
                }
            }
        }
        if count > MAX_PATHS {
            return Err(Error::new(ErrorKind::Io, format_args!("it has over {MAX_PATHS} paths")));
        }
    }
    download_files(remote, root, &files)
}

fn download_files(remote: &mut dyn Remote, root: &Path, files: &[Wanted]) -> Result<()> {
    let paths: Vec<_> = files.iter().map(|file| file.path.clone()).collect();
    let mut open = None;
    let mut bytes = 0;
    remote::read(remote, root, &paths, |index, piece| {
        let Wanted { path, stat, target } = &files[index];
        let mut file = match open.take() {
            Some(file) => file,
            None => {
                let mode = u32::from(stat.mode & 0o755 | 0o600);
                File::options().write(true).create_new(true).mode(mode).open(target).on("create", target)?
            }
        };
        match piece {
            Piece::Data(data) => {
                bytes += data.len() as u64;
                if bytes > MAX_BYTES {
                    return Err(Error::new(ErrorKind::Io, "it is over 4 GiB"));
                }
                file.write_all(&data).on("write", target)?;
                open = Some(file);
                Ok(())
            }
            Piece::End(Ok(_)) => Ok(()),
            Piece::End(Err(trouble)) => Err(unreadable(path, &trouble)),
        }
    })
}

fn unreadable(path: &Path, trouble: &Trouble) -> Error {
    Error::new(ErrorKind::Io, format_args!("cannot read {}: {trouble}", path.display()))
}
