//! Which paths the journal knows only by name.

use std::ffi::OsStr;
use std::path::Path;

use cofferdam_os::folder::Kind;
use cofferdam_os::portable::OsStrExt;

use super::checkouts::Level;
use super::manifest::Manifest;
use super::model::Skipped;
use super::scope::Scope;
use cofferdam_policy::boundary::generated_names::{self, MARKERS};

const MAX_DEPTH: usize = 200;
const MAX_PATH: usize = 3_000;

/// A path that a scan has come to.
pub(super) struct Candidate<'a> {
    pub(super) path: &'a Path,
    pub(super) kind: Kind,
    pub(super) depth: usize,
    /// What git says of its folder. None in a git folder.
    pub(super) level: Option<&'a Level>,
    /// Whether the journal has a folder there, with what is in it.
    pub(super) is_recorded: bool,
    /// Whether such a folder may now be found to be generated. Or a command could make one look so, and then empty it.
    pub(super) may_be_given_up: bool,
}

impl Candidate<'_> {
    pub(super) fn reason_to_skip(&self, scope: &Scope, manifest: &Manifest) -> Option<Skipped> {
        // The project's top has no name.
        let name = self.path.file_name()?;
        let is_folder = self.kind == Kind::Folder;
        if scope.forbids(self.path, is_folder) {
            return Some(Skipped::Forbidden);
        }
        if self.kind == Kind::Other || self.depth > MAX_DEPTH || self.path.as_os_str().len() > MAX_PATH {
            return Some(Skipped::Other);
        }
        match self.level {
            None if !is_folder && is_gits_draft(self.path) => Some(Skipped::Other),
            Some(level) if is_folder && self.is_generated(name, level, scope, manifest) => Some(Skipped::Generated),
            Some(_) | None => None,
        }
    }

    fn is_generated(&self, name: &OsStr, level: &Level, scope: &Scope, manifest: &Manifest) -> bool {
        if name == ".git"
            || (self.is_recorded && !self.may_be_given_up)
            || scope.tracked_names.iter().any(|it| it == name)
        {
            return false;
        }
        let has_the_name = generated_names::is_well_known(name) || scope.generated_names.iter().any(|it| it == name);
        let has_marker = if self.is_recorded {
            // One that a command has added to the user's folder does not count.
            let listing = manifest.listing(self.path);
            let is_the_users = |marker: &&str| listing?.get(OsStr::new(marker)).filter(|seen| !seen.node.is_suspect);
            MARKERS.iter().find_map(is_the_users).is_some()
        } else {
            MARKERS.iter().any(|marker| scope.real(&self.path.join(marker)).is_file())
        };
        if !has_the_name && !has_marker {
            return false;
        }
        let real = scope.real(self.path);
        let is_generated = if has_marker { !level.tracks(&real, true) } else { level.leaves_out(&real, true) };
        is_generated && real.join(".git").symlink_metadata().is_err()
    }
}

/// Whether the file at `path`, in a git folder, is only there while git works.
fn is_gits_draft(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().as_bytes();
    let is_temporary = name.starts_with(b"tmp_") || name == b"gc.pid";
    // A branch may have such a name, though none that ends in `.lock`.
    name.ends_with(b".lock") || (is_temporary && !path.iter().any(|step| step == "refs"))
}
