//! An image as the root file system: an overlay of its layers, with the sandbox's own changes on top.

use std::ffi::CString;
use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use cofferdam_protocol::failure::Facility;
use cofferdam_protocol::launch::ImageRoot;
use rustix::mount::{self, MountFlags};

use crate::step::Step;

/// Its folders, held open while the host's tree is still in view.
pub(super) struct OpenImage {
    layers: Vec<File>,
    changes: Option<File>,
}

/// By descriptor, so that no character of a path has to survive the option syntax.
fn name_of(folder: &File) -> String {
    format!("/proc/self/fd/{}", folder.as_raw_fd())
}

impl OpenImage {
    pub(super) fn open(image: &ImageRoot) -> io::Result<Self> {
        let layers = image.layers.iter().map(File::open).collect::<Result<_, _>>().step("open the image's layers")?;
        let changes = image.changes.as_ref().map(File::open).transpose().step("open the folder for changes")?;
        Ok(Self { layers, changes })
    }

    /// Mounts it on `target`. The current folder takes the changes, if they have no folder of their own.
    pub(super) fn mount(self, target: &Path) -> io::Result<()> {
        let changes = self.changes.as_ref().map_or(".".to_owned(), name_of);
        for part in ["upper", "work"] {
            fs::create_dir(format!("{changes}/{part}")).step("make the image's writable layer")?;
        }
        fs::set_permissions(format!("{changes}/upper"), fs::Permissions::from_mode(0o755))?;
        let layers = self.layers.iter().map(name_of).collect::<Vec<_>>().join(":");
        // Without `volatile`, each end of a sandbox would wait for all of the disk's pending writes.
        let options = format!("lowerdir={layers},upperdir={changes}/upper,workdir={changes}/work,userxattr,volatile");
        let flags = MountFlags::NOSUID | MountFlags::NODEV;
        mount::mount("overlay", target, "overlay", flags, CString::new(options)?.as_c_str())
            .step_using(Facility::Overlays, "mount the image as an overlay")
    }
}

/// Makes `name` an ordinary folder, whatever the image has there. A link could still lead to the host's files.
pub(super) fn ensure_folder(name: &str) -> io::Result<()> {
    match fs::symlink_metadata(name) {
        Ok(found) if found.is_dir() => return Ok(()),
        Ok(_) => fs::remove_file(name)?,
        Err(error) if error.kind() == io::ErrorKind::NotFound => {}
        Err(error) => return Err(error),
    }
    fs::create_dir(name)
}
