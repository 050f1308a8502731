//! Setuid and setgid programs that a container's root has left in the host's folders.
//!
//! Other privileged commands cannot set those bits at all. This root can, since packages need them in the image.

use std::convert::Infallible;
use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use cofferdam_base::notice::Notice;
use cofferdam_os::folder::{Kind, OpenFolder, Status};
use cofferdam_os::portable::set_mode_of;
use cofferdam_os::stamp::CLOCK_LAG;
use cofferdam_os::walk::{Listing, Subfolder, Visitor, Walker};
use cofferdam_policy::boundary::{Boundary, Exposure, RootPowers};

const SET_USER: u16 = 0o4000;
const SET_GROUP: u16 = 0o2000;
const MAX_NAMED: usize = 5;

#[derive(Debug, Default)]
struct Findings {
    cleared: Vec<PathBuf>,
    /// Programs that we may not change, as when the caller is not root.
    left: Vec<PathBuf>,
    unchecked: Vec<PathBuf>,
}

/// Clears the bits where commands of `boundary` can have set them since `since`, and says so. This blocks.
pub(super) fn disarm(boundary: &Boundary, since: SystemTime) -> Vec<Notice> {
    if !boundary.identity.administrator || boundary.abilities.root != RootPowers::Real {
        return Vec::new();
    }
    let is_writable = |path: &Path| boundary.rules.exposure(path) == Exposure::Write;
    let is_top = |path: &&Path| is_writable(path) && !path.parent().is_some_and(is_writable);
    let findings = clear(boundary.rules.paths().filter(is_top), since, is_writable);
    let mut notices = Vec::new();
    if let Some(names) = some_of(&findings.cleared) {
        notices.push(Notice::warning(format_args!(
            "a command ran as root, so the setuid and setgid bits were cleared from {names}"
        )));
    }
    if let Some(names) = some_of(&findings.left) {
        notices.push(Notice::warning(format_args!(
            "a command ran as root, and left setuid or setgid: {names}; clear that with `sudo chmod ug-s`"
        )));
    }
    if let Some(names) = some_of(&findings.unchecked) {
        notices.push(Notice::warning(format_args!(
            "a command ran as root, and this could not be checked for setuid programs: {names}"
        )));
    }
    notices
}

/// None if there are no paths.
fn some_of(paths: &[PathBuf]) -> Option<String> {
    let mut names: Vec<_> = paths.iter().take(MAX_NAMED).map(|path| path.display().to_string()).collect();
    if paths.len() > MAX_NAMED {
        names.push(format!("and {} more", paths.len() - MAX_NAMED));
    }
    if names.is_empty() { None } else { Some(names.join(", ")) }
}

/// Clears the bits of the files in `folders` that changed since `since`, where they give root's ids or those
/// of anyone but the folder's owner. Follows no link, and enters only what `is_writable`. This blocks.
fn clear<'a>(
    folders: impl IntoIterator<Item = &'a Path>,
    since: SystemTime,
    is_writable: impl Fn(&Path) -> bool,
) -> Findings {
    let mut findings = Findings::default();
    for folder in folders {
        match OpenFolder::holding(folder).and_then(|(parent, name)| Ok((parent.status(name)?, parent, name))) {
            Ok((Some(top), parent, name)) => {
                let mut search =
                    Search { top, since: since - CLOCK_LAG, is_writable: &is_writable, findings: &mut findings };
                if let Some(start) = search.check(&parent, name, folder, &top) {
                    let Ok(()) = Walker::default().walk(&mut search, &parent, folder, start);
                }
            }
            Ok((None, ..)) => {}
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(_) => findings.unchecked.push(folder.to_owned()),
        }
    }
    findings
}

struct Search<'a> {
    top: Status,
    since: SystemTime,
    is_writable: &'a dyn Fn(&Path) -> bool,
    findings: &'a mut Findings,
}

impl Visitor for Search<'_> {
    /// The folder's own status.
    type Context = Status;
    type Error = Infallible;

    fn visit(&mut self, path: &Path, listing: &Listing, _: Status) -> Result<Vec<Subfolder<Status>>, Infallible> {
        let mut subfolders = Vec::new();
        for entry in listing.entries() {
            let inner = path.join(entry.name);
            match entry.status {
                Ok(Some(found)) => subfolders.extend(self.check(&listing.folder, entry.name, &inner, found)),
                Ok(None) => {}
                Err(_) => self.findings.unchecked.push(inner),
            }
        }
        Ok(subfolders)
    }

    fn cannot_list(&mut self, path: &Path, error: io::Error, folder: Status) -> Result<(), Infallible> {
        let is_roots_alone = folder.owner.uid == 0 && folder.mode & 0o011 == 0;
        match error.kind() {
            ErrorKind::NotFound => {}
            // Nobody who would gain by it can run a program in there.
            ErrorKind::PermissionDenied if is_roots_alone => {}
            _ => self.findings.unchecked.push(path.to_owned()),
        }
        Ok(())
    }
}

impl Search<'_> {
    /// Clears a program's bits, or returns a folder to search.
    fn check(&mut self, parent: &OpenFolder, name: &OsStr, path: &Path, found: &Status) -> Option<Subfolder<Status>> {
        if found.kind == Kind::Folder && (self.is_writable)(path) {
            return Some(Subfolder { name: name.to_owned(), context: *found });
        }
        if self.is_armed(found) && (self.is_writable)(path) {
            match self.clear(parent, name) {
                Ok(()) => self.findings.cleared.push(path.to_owned()),
                Err(_) if matches!(parent.status(name), Ok(None)) => {}
                Err(_) => self.findings.left.push(path.to_owned()),
            }
        }
        None
    }

    fn is_armed(&self, file: &Status) -> bool {
        let gives = |bit: u16, id, owners| file.mode & bit != 0 && (id == 0 || id != owners);
        // No program can set the change time.
        let changed = file.stamp.changed();
        let top = self.top.owner;
        file.kind == Kind::File
            && (gives(SET_USER, file.owner.uid, top.uid) || gives(SET_GROUP, file.owner.gid, top.gid))
            && changed >= self.since
    }

    /// By descriptor, since a job may have put something else under the name by now.
    fn clear(&self, parent: &OpenFolder, name: &OsStr) -> io::Result<()> {
        match parent.file(name)? {
            Some((file, found)) if self.is_armed(&found) => {
                set_mode_of(&file, (found.mode & !(SET_USER | SET_GROUP)).into())
            }
            Some(_) | None => Err(ErrorKind::ResourceBusy.into()),
        }
    }
}
