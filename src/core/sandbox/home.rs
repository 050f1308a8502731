//! Putting the first files into a session's private home, before any command can have touched it.

use std::fs;
use std::path::Path;

use cofferdam_base::error::{IoContext, Result};
use cofferdam_os::portable::symlink;
use cofferdam_policy::boundary::Seed;

use crate::state;
use crate::state::folder::Owner;

pub(super) fn seed(home: &Path, seeds: &[Seed], owner: Owner) -> Result<()> {
    for seed in seeds {
        match seed {
            Seed::File { name, content } => {
                let path = home.join(name);
                make_folders(home, name.parent(), owner)?;
                fs::write(&path, content).on("write", &path)?;
                state::set_mode(&path, 0o644)?;
                owner.take(&path)?;
            }
            Seed::Link { name, to } => {
                make_folders(home, name.parent(), owner)?;
                symlink(to, home.join(name)).on("link to", to)?;
            }
        }
    }
    Ok(())
}

fn make_folders(home: &Path, folders: Option<&Path>, owner: Owner) -> Result<()> {
    let mut path = home.to_owned();
    for name in folders.into_iter().flatten() {
        path.push(name);
        if !path.exists() {
            state::private_folder(&path)?;
            state::set_mode(&path, owner.folder_mode())?;
            owner.take(&path)?;
        }
    }
    Ok(())
}
